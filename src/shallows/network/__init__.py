"""Networks: their shape and weights, and the passes that run them."""

from shallows.coding import Coding
from shallows.network.architecture import Architecture
from shallows.network.ensemble import Ensemble
from shallows.network.layer import Layer
from shallows.network.model import Model
from shallows.network.network import Network

__all__ = ["Architecture", "Coding", "Ensemble", "Layer", "Model", "Network"]
