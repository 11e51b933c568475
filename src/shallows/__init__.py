"""Neural transfer functions and multilayer-perceptron trainers, on NumPy or CuPy."""

from shallows import trainers
from shallows.backend import (
    Backend,
    BackendError,
    available_backends,
    get_backend,
    register_backend,
    use_backend,
)
from shallows.coding import Scaling
from shallows.identification import SeriesRecord
from shallows.likelihoods import Residual
from shallows.loading import load
from shallows.network import Ensemble, Network
from shallows.preparation.slopes import Equation
from shallows.series import NARX
from shallows.training import StopReason, TrainingRecord, fit, train
from shallows.transfer import (
    TransferFunction,
    compet,
    elliot2sig,
    elliotsig,
    elu,
    hardlim,
    hardlims,
    leaky_relu,
    log_softmax,
    logsig,
    netinv,
    poslin,
    purelin,
    radbas,
    radbasn,
    register_transfer,
    satlin,
    satlins,
    silu,
    softmax,
    softplus,
    tansig,
    transfer_function,
    tribas,
)

__all__ = [
    "NARX",
    "Backend",
    "BackendError",
    "Ensemble",
    "Equation",
    "Network",
    "Residual",
    "Scaling",
    "SeriesRecord",
    "StopReason",
    "TrainingRecord",
    "TransferFunction",
    "available_backends",
    "compet",
    "elliot2sig",
    "elliotsig",
    "elu",
    "fit",
    "get_backend",
    "hardlim",
    "hardlims",
    "leaky_relu",
    "load",
    "log_softmax",
    "logsig",
    "netinv",
    "poslin",
    "purelin",
    "radbas",
    "radbasn",
    "register_backend",
    "register_transfer",
    "satlin",
    "satlins",
    "silu",
    "softmax",
    "softplus",
    "tansig",
    "train",
    "trainers",
    "transfer_function",
    "tribas",
    "use_backend",
]
