"""Transfer functions: the catalogue by family, and the class that they are all made with."""

from shallows.transfer.function import TransferFunction
from shallows.transfer.names import register_transfer, transfer_function
from shallows.transfer.peaks import netinv, radbas
from shallows.transfer.piecewise import (
    hardlim,
    hardlims,
    leaky_relu,
    poslin,
    purelin,
    satlin,
    satlins,
    tribas,
)
from shallows.transfer.rectifiers import elu, silu, softplus
from shallows.transfer.sigmoids import elliot2sig, elliotsig, logsig, tansig
from shallows.transfer.vectors import compet, log_softmax, radbasn, softmax

__all__ = [
    "TransferFunction",
    "compet",
    "elliot2sig",
    "elliotsig",
    "elu",
    "hardlim",
    "hardlims",
    "leaky_relu",
    "log_softmax",
    "logsig",
    "netinv",
    "poslin",
    "purelin",
    "radbas",
    "radbasn",
    "register_transfer",
    "satlin",
    "satlins",
    "silu",
    "softmax",
    "softplus",
    "tansig",
    "transfer_function",
    "tribas",
]
