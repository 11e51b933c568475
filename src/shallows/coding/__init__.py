"""The maps from a user's columns to a network's inputs, and from its outputs to the targets."""

from shallows.coding.features import Feature
from shallows.coding.inputs import Coding
from shallows.coding.scaling import Scaling
from shallows.coding.targets import TargetCoding

__all__ = ["Coding", "Feature", "Scaling", "TargetCoding"]
