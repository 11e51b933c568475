"""Several networks of one shape, trained together and averaged."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from shallows.backend import Backend, get_backend
from shallows.network.architecture import Architecture
from shallows.network.network import Network, new_model
from shallows.transfer import TransferFunction


class Ensemble(Network):
    """Networks from different random starts, whose outputs are averaged.

    It is used as a `Network` is. The members share their scaling and their rows, and train in
    lockstep; each stops on its own and keeps its own best weights. If the last layer is
    ``log_softmax``, the output is the logarithm of the members' mean probability.

    Parameters
    ----------
    sizes, transfer, scale, dtype, seed, backend
        As for `Network`.
    members : int
        How many networks, at most 10,000.

    Examples
    --------
    >>> ensemble = Ensemble([8, 10, 1], members=5, seed=0)
    >>> len(ensemble.members), ensemble.layers[0].weights.shape
    (5, (5, 8, 10))
    """

    is_ensemble = True

    def __init__(
        self,
        sizes: Iterable[int],
        transfer: Iterable[str | TransferFunction] | None = None,
        *,
        members: int,
        scale: bool = True,
        dtype: Any = None,
        seed: int | None = None,
        backend: str | Backend | None = None,
    ) -> None:
        self._backend = get_backend(backend)
        dtype = self._backend.widest if dtype is None else dtype
        self.model = new_model(Architecture.of(sizes, transfer), members, scale, dtype, seed)

    @property
    def members(self) -> tuple[Network, ...]:
        """Each member as it is now, as a read-only `Network`."""
        models = map(self.model.member, range(self.model.members))
        members = tuple(Network.from_model(model, self._backend) for model in models)
        for member in members:
            member._why_fixed = "it is a member of an ensemble"
        return members
