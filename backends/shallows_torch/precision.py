"""Multiplying float32 matrices in float32, whatever the surrounding program has asked for."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_PRODUCTS = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
_lock, _suspension, _calls = threading.Lock(), ExitStack(), 0


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn off autocast, which is this thread's, and TF32, which is the whole process's.

    Calls in several threads overlap, so the last one to leave puts the program's settings back.
    """
    global _calls
    with _lock:
        if any(each.fp32_precision not in ("none", "ieee") for each in _PRODUCTS):
            _suspension.enter_context(_without_tf32())
        _calls += 1
    try:
        with ExitStack() as stack:
            if torch.amp.is_autocast_available(device.type):
                stack.enter_context(torch.autocast(device.type, enabled=False))
            yield
    finally:
        with _lock:
            _calls -= 1
            if not _calls:
                _suspension.close()


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Set both of PyTorch's interfaces, since it refuses to read them while they disagree."""
    chosen = [each.fp32_precision for each in _PRODUCTS]
    for each in _PRODUCTS:
        each.fp32_precision = "ieee"
    overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for each, precision in zip(_PRODUCTS, chosen, strict=True):
            each.fp32_precision = "none"  # It now reads as the setting that it inherits.
            if each.fp32_precision != precision:
                each.fp32_precision = precision
