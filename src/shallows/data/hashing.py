"""Hashes, which tell equal rows from others and make random draws that need no state."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Keys: TypeAlias = NDArray[np.uint64]


def hashed(numbers: NDArray[Any], seed: int = 1) -> Keys:
    """Map each whole number to an unrelated one, by the output function of SplitMix64."""
    z = (numbers.astype(np.uint64) + np.uint64(seed)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ (z >> np.uint64(31)))


def row_keys(table: NDArray[Any]) -> Keys:
    """Return a key for each row, which is the same for rows of equal numbers and gaps."""
    values = np.add(table, 0.0, dtype=np.float64)  # Adding zero turns -0.0 into 0.0.
    values[np.isnan(values)] = np.nan
    bits = values.view(np.uint64)
    # Round numbers differ only in their high bits, which a product would push out.
    bits ^= bits >> np.uint64(32)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(29)
    return hashed(bits @ (hashed(np.arange(table.shape[1])) | np.uint64(1)))


def equal_rows(table: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Number the distinct rows as they come. Return each row's number, and where each is first."""
    if np.diff(np.sort(keys := row_keys(table))).all():  # This is ten times as quick.
        return np.arange(len(keys)), np.arange(len(keys))
    _, first, sets = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[sets], np.sort(first)
