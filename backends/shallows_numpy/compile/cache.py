"""Keeping machine code on disk, so that later processes need not compile it.

An entry is named for a hash of all that its code was made from, so none is ever stale. It starts
with a hash of that name and the code, so a damaged one is passed over. Any failure is a miss.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import platformdirs

_MOST_ENTRIES = 2000
"""A fit needs under a hundred, of a few kilobytes each."""
_SUFFIX = ".kernel"


def cached(recipe: str, make: Callable[[], bytes]) -> bytes:
    """Return the code that `make` gives, which `recipe` must describe in full."""
    name, folder = hashlib.sha256(recipe.encode()).hexdigest() + _SUFFIX, _folder()
    if folder is None:
        return make()
    with suppress(OSError):
        entry = _read(folder, name)
        if entry == _entry(name, code := entry[hashlib.sha256().digest_size :]):
            return code
    code = make()
    with suppress(OSError):
        _write(folder, name, _entry(name, code))
    return code


def _entry(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest() + code


def _folder() -> Path | None:
    chosen = os.environ.get("SHALLOWS_CACHE")
    if chosen == "off":
        return None
    with suppress(OSError, RuntimeError):  # The user may have no home.
        folder = Path(chosen or platformdirs.user_cache_dir("shallows", False)).expanduser()
        # Windows has no modes that say who may write, but it keeps a user's profile private.
        if os.name != "nt" or folder.resolve().is_relative_to(Path.home().resolve()):
            return folder / "kernels"
    return None


def _read(folder: Path, name: str) -> bytes:
    if os.name == "nt":
        return (folder / name).read_bytes()
    with ExitStack() as opened:  # What is checked is what is read, whatever is renamed meanwhile.
        opened.callback(os.close, parent := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        _require_private(parent)
        opened.callback(os.close, file := os.open(name, os.O_RDONLY, dir_fd=parent))
        return os.read(file, _require_private(file).st_size)


def _write(folder: Path, name: str, entry: bytes) -> None:
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    _require_private(folder)
    names = [each for each in os.listdir(folder) if each.endswith(_SUFFIX)]  # noqa: PTH208
    if len(names) >= _MOST_ENTRIES:
        paths = sorted((folder / each for each in names), key=lambda path: path.lstat().st_mtime)
        for path in paths[: -_MOST_ENTRIES // 2]:
            path.unlink(missing_ok=True)
    # With the suffix, a draft that a killed process leaves behind goes in its turn.
    with ExitStack() as stack:
        with tempfile.NamedTemporaryFile(suffix=_SUFFIX, dir=folder, delete=False) as draft:
            stack.callback(Path(draft.name).unlink, missing_ok=True)
            draft.write(entry)
        Path(draft.name).replace(folder / name)


def _require_private(place: Path | int) -> os.stat_result:
    status = os.stat(place)  # noqa: PTH116
    if os.name != "nt" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        raise PermissionError("Another user can write here.")
    return status
