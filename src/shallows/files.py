"""Writing a file so that a failure leaves the old one as it was."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import time
from pathlib import Path

_IN_USE = 5, 32
"""Windows' error numbers for a file that is open elsewhere, if only in a virus scanner."""
_PAUSES = 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0
"""The seconds to wait before each new try."""


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Put `content` in the file at `path`, whole or not at all. A pipe or device is written to."""
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    try:
        if target.exists() and not target.is_file():
            target.write_bytes(content)
        else:
            _replace(target.resolve(), content)  # Resolved, so that a link to the file survives.
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _replace(target: Path, content: bytes) -> None:
    # Renaming onto a file ignores its permissions, and so does os.access for an administrator.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "The file is read-only")
    draft = target.with_name(f".shallows-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _rename(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _rename(draft: Path, target: Path) -> None:
    for pause in *_PAUSES, 0:
        try:
            draft.replace(target)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
            time.sleep(pause)
        else:
            return
    raise PermissionError(
        errno.EACCES, "Access is denied. Close any program that has the file open"
    )
