"""A network as a PyTorch module. PyTorch is imported only when one is made."""

from __future__ import annotations

from typing import Any

from shallows.backend import get_backend
from shallows.export.lowering import network_of


def to_torch(net: Any) -> Any:
    """Return a ``torch.nn.Module`` that predicts as `net` does, with its weights as parameters.

    It takes a tensor of samples by inputs and answers in the user's units, since the coding is
    inside it. A category is given by its index, a date in days since 1970, and a gap as NaN;
    ``module.numbers(table)`` makes that tensor. ``module.to_network()`` goes back to a network
    that has the module's present weights. This needs the ``torch`` extra.

    Parameters
    ----------
    net : Network, Ensemble or fitted estimator
        It is copied, so training the module leaves it as it was.
    """
    get_backend("torch")  # It says how to install PyTorch, if that is missing.
    from shallows.export.torch_module import NetworkModule

    return NetworkModule(network_of(net))
