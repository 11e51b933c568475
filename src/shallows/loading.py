"""Opening a saved network."""

from __future__ import annotations

import os

from shallows.backend import Backend, get_backend
from shallows.network import Ensemble, Network, file
from shallows.series import NARX
from shallows.series import file as series_file


def load(path: str | os.PathLike[str], backend: str | Backend | None = None) -> Network | NARX:
    """Open a `Network`, `Ensemble` or `NARX` that ``save`` wrote. It runs no code from the file.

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
    chosen = get_backend(backend)
    with file.opened(path) as (model, fields, array):
        if "series" in fields:
            series, horizon = series_file.parse(model, fields["series"], array)
            return NARX.from_model(series, chosen, horizon)
        return (Ensemble if fields["ensemble"] else Network).from_model(model, chosen)
