"""Networks as C, for running where `shallows` is not installed."""

from shallows.export.c import to_c

__all__ = ["to_c"]
