"""Writing a file so that a failure leaves the old one as it was."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
from pathlib import Path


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
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
