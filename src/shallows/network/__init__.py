"""Networks: their shape, scaling and weights, and the passes that run them."""

from shallows.network.architecture import Architecture
from shallows.network.coding import Coding
from shallows.network.columns import Column
from shallows.network.ensemble import Ensemble
from shallows.network.features import Feature
from shallows.network.layer import Layer
from shallows.network.model import Model
from shallows.network.network import Network
from shallows.network.scaling import Scaling
from shallows.network.targets import TargetCoding

__all__ = [
    "Architecture",
    "Coding",
    "Column",
    "Ensemble",
    "Feature",
    "Layer",
    "Model",
    "Network",
    "Scaling",
    "TargetCoding",
]
