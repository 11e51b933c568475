"""The progress bar."""

from __future__ import annotations

import sys
from typing import Any

from shallows.training.record import TrainingRecord

_QUIET_SECONDS = 1.0


class Progress:
    """Shows a bar always (True), never (False), or on a long run that someone watches ("auto")."""

    def __init__(self, mode: bool | str, epochs: float) -> None:
        if mode not in (True, False, "auto"):
            raise ValueError(f"progress must be True, False or 'auto'; got {mode!r}.")
        self._mode = sys.stderr is not None and mode  # A windowed program has nowhere to draw.
        self._epochs = epochs
        self._bar: Any = None

    def show(self, record: TrainingRecord) -> None:
        """Bring the bar up to date."""
        if not self._mode or (self._mode == "auto" and record.seconds < _QUIET_SECONDS):
            return
        if self._bar is None:
            from tqdm.auto import tqdm  # Slow, and a short run never needs it.

            self._bar = tqdm(
                desc=record.trainer,
                total=self._epochs,
                initial=record.epochs,
                unit="epoch",
                disable=None if self._mode == "auto" else False,  # None: unless it is a terminal.
            )
        losses = {record.loss_name: record.loss[-1]}
        if record.validation_loss:
            losses["validation"] = record.validation_loss[-1]
        self._bar.set_postfix(losses, refresh=False)
        self._bar.update(record.epochs - self._bar.n)

    def close(self) -> None:
        """Finish the bar's line."""
        if self._bar is not None:
            self._bar.close()
