"""Opening the shallow networks that MATLAB saved. Needs the extra ``matlab``."""

from __future__ import annotations

import os

from shallows.backend import Backend, get_backend
from shallows.matlab.conversion import to_model
from shallows.matlab.dynamic import is_dynamic, to_series_model
from shallows.matlab.stored import Workspace
from shallows.network import Network
from shallows.series import NARX

__all__ = ["list_networks", "load"]


def load(
    path: str | os.PathLike[str], name: str | None = None, backend: str | Backend | None = None
) -> Network | NARX:
    """Read a trained static or time-series network from a MAT file, with all of its processing.

    Parameters
    ----------
    path : str or path
        A MAT file of version 5 to 7.3.
    name : str, optional
        Which network, as `list_networks` spells it. Needed only if the file has several.
    backend : str or Backend, optional
        See `get_backend`.

    Returns
    -------
    Network or NARX
        It takes the original inputs and gives MATLAB's outputs, but samples are rows: MATLAB's
        ``net(X)`` is ``net(X.T).T`` here. Training carries on from its weights and scaling.
        A NARX, NAR or time-delay network is the same `NARX` whether it was saved open or closed.

    Raises
    ------
    ValueError
        If the file has no such network, or it is untrained or of another kind.

    Examples
    --------
    >>> net = load("examples/pump.mat")
    >>> net([[3000, 20]]).round(2)
    array([[48.8]])
    """
    workspace, backend = Workspace(path), get_backend(backend)
    networks = workspace.networks()
    if not networks:
        raise ValueError(
            f"{path} holds no shallow network. Its variables are {list(workspace.variables)}."
            + workspace.caveat
        )
    if name is None:
        if len(networks) > 1:
            raise ValueError(f"{path} holds several networks. Pass name=, one of {list(networks)}.")
        [name] = networks
    if name not in networks:
        raise ValueError(
            f"{path} has no network called {name!r}. Choose from {list(networks)}."
            + workspace.caveat
        )
    try:
        if is_dynamic(networks[name]):
            return NARX.from_model(to_series_model(networks[name]), backend)
        model = to_model(networks[name])
    except ValueError as error:
        raise ValueError(f"Cannot import {name} from {path}: {error}") from None
    return Network.from_model(model, backend)


def list_networks(path: str | os.PathLike[str]) -> list[str]:
    """Name every network in a MAT file, at any depth, whether or not `load` can import it.

    A name is what one would type in MATLAB, such as ``runs(2).net`` or ``grid{1,3}``.

    Examples
    --------
    >>> list_networks("examples/pump.mat")
    ['results.Network']
    """
    return list(Workspace(path).networks())
