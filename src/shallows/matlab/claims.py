"""Finding the elements that a MAT file claims but does not store, before memory is taken for them.

``mat-io`` allocates each array at the size that its header gives, and only then reads it.
"""

from __future__ import annotations

import math
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np

# From MathWorks' "MAT-File Format": the types of data element, and two classes of array.
_BYTES, _ARRAY, _COMPRESSED = 2, 14, 15
_SPARSE, _OPAQUE = 5, 17
_BEST_COMPRESSION = 1032
"""Deflate can shrink data by no more than this factor."""


def unstored_elements(path: str | os.PathLike[str]) -> int:
    """Return how many more elements the file's arrays claim than it has the bytes for."""
    if h5py.is_hdf5(path):
        counts: list[int] = []
        with h5py.File(path) as file:
            file.visititems(lambda _, item: counts.append(_unstored_in_hdf5(item)))
        return sum(counts)
    content = memoryview(Path(path).read_bytes())
    return _unstored(content[128:], ">" if bytes(content[126:128]) == b"MI" else "<")


def _unstored_in_hdf5(item: h5py.Group | h5py.Dataset) -> int:
    if not isinstance(item, h5py.Dataset):
        return 0
    if excess := max(0, int(item.size - _BEST_COMPRESSION * item.id.get_storage_size())):
        return excess
    return math.prod(np.ravel(item).tolist()) if item.attrs.get("MATLAB_empty") else 0


def _unstored(content: memoryview, order: str) -> int:
    total = 0
    for kind, body in _data_elements(content, order):
        with suppress(ValueError, zlib.error):  # Other damage is for mat-io to report.
            if kind == _COMPRESSED:
                total += _unstored(memoryview(zlib.decompressobj().decompress(body)), order)
            elif kind == _BYTES and bytes(body[:4]) in (b"\0\1IM", b"\1\0MI"):
                # The properties of objects are stored in a MAT file within the file.
                total += _unstored(body[8:], order)
            elif kind == _ARRAY:
                total += _unstored(body, order)
                (_, flags), (_, shape), *_ = _data_elements(body, order)
                if flags[0 if order == "<" else -5] not in (_SPARSE, _OPAQUE):
                    count = math.prod(np.frombuffer(shape, f"{order}u4").tolist())
                    total += max(0, count - len(body))
    return total


def _data_elements(content: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    while len(content) >= 8:
        kind, size = struct.unpack_from(f"{order}II", content)
        start, end = 8, 8 + size + (0 if kind == _COMPRESSED else -size % 8)
        if kind >> 16:  # Up to four bytes of data are packed into the tag.
            kind, size, start, end = kind & 0xFFFF, kind >> 16, 4, 8
        if not kind:
            return
        yield kind, content[start : start + size]
        content = content[end:]
