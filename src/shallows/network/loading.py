"""Opening a saved network."""

from __future__ import annotations

import os

from shallows.backend import Backend
from shallows.network import file
from shallows.network.ensemble import Ensemble
from shallows.network.network import Network


def load(path: str | os.PathLike[str], backend: str | Backend | None = None) -> Network:
    """Open a `Network` or `Ensemble` that ``net.save(path)`` wrote. It runs no code from the file.

    Parameters
    ----------
    path : path-like
    backend : str or Backend, optional
        See `get_backend`. The file does not record where the network was trained.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Network([8, 10, 1]).save(f"{folder}/net.safetensors")
    ...     load(f"{folder}/net.safetensors").sizes
    (8, 10, 1)
    """
    model, is_ensemble = file.read(path)
    return (Ensemble if is_ensemble else Network).from_model(model, backend)
