"""Networks as ONNX, C or equations, for use where `shallows` is not installed."""

from shallows.export.c import to_c
from shallows.export.equations import to_equations
from shallows.export.onnx import to_onnx

__all__ = ["to_c", "to_equations", "to_onnx"]
