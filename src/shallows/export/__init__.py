"""Networks as ONNX, C or equations, for use where `shallows` is not installed, or as PyTorch."""

from shallows.export.c import to_c
from shallows.export.casadi import to_casadi
from shallows.export.equations import to_equations
from shallows.export.fmu import to_fmu
from shallows.export.fortran import to_fortran
from shallows.export.matlab_function import to_matlab
from shallows.export.onnx import to_onnx
from shallows.export.pyomo import to_pyomo
from shallows.export.torch import to_torch
from shallows.export.xlsx import to_xlsx

__all__ = [
    "to_c",
    "to_casadi",
    "to_equations",
    "to_fmu",
    "to_fortran",
    "to_matlab",
    "to_onnx",
    "to_pyomo",
    "to_torch",
    "to_xlsx",
]
