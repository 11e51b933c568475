"""Networks: their shape, scaling and weights, and the passes that run them."""

from shallows.network.architecture import Architecture
from shallows.network.ensemble import Ensemble
from shallows.network.layer import Layer
from shallows.network.loading import load
from shallows.network.model import Model
from shallows.network.network import Network
from shallows.network.scaling import Scaling

__all__ = ["Architecture", "Ensemble", "Layer", "Model", "Network", "Scaling", "load"]
