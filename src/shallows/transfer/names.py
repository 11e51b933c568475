"""Finding a transfer function by its name."""

from __future__ import annotations

from difflib import get_close_matches

from shallows.transfer import links, peaks, piecewise, rectifiers, sigmoids, vectors
from shallows.transfer.function import TransferFunction

BUILT_IN = {
    f.name: f
    for family in (links, peaks, piecewise, rectifiers, sigmoids, vectors)
    for f in vars(family).values()
    if isinstance(f, TransferFunction)
} | {
    "relu": piecewise.poslin,
    "tanh": sigmoids.tansig,
    "sigmoid": sigmoids.logsig,
    "logistic": sigmoids.logsig,
    "identity": piecewise.purelin,
}
_known = dict(BUILT_IN)


def transfer_function(name: str | TransferFunction) -> TransferFunction:
    """Look up a built-in or registered function. A `TransferFunction` is returned as it is.

    ``relu``, ``tanh``, ``sigmoid``, ``logistic`` and ``identity`` are known too.

    Examples
    --------
    >>> transfer_function("relu")
    poslin
    """
    if isinstance(name, TransferFunction):
        return name
    if not isinstance(name, str):
        raise TypeError(
            f"A transfer function is a name such as 'tansig', or a TransferFunction; got {name!r}."
        )
    if name not in _known:
        near = get_close_matches(name.lower(), _known, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"Choose from {', '.join(sorted(_known))}."
        raise ValueError(
            f"There is no transfer function called {name!r}. {hint} "
            "To use your own by name, pass it to register_transfer first."
        )
    return _known[name]


def register_transfer(f: TransferFunction) -> TransferFunction:
    """Make your own function known by its name, to layers and to saved files, and return it.

    It replaces one that you registered under that name before, but never a built-in one.

    Examples
    --------
    >>> cube = TransferFunction("cube", lambda xp, n: n**3, lambda xp, n: 3 * n**2)
    >>> register_transfer(cube) is transfer_function("cube")
    True
    """
    if not isinstance(f, TransferFunction):
        raise TypeError(f"Expected a TransferFunction(name, formula, derivative); got {f!r}.")
    if f.name in BUILT_IN:
        raise ValueError(f"{f.name!r} is a built-in transfer function. Give yours another name.")
    _known[f.name] = f
    return f
