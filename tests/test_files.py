"""Saving and exporting onto paths that are not ordinary, writable files."""

import os
import stat
import threading

import pytest

import shallows as sh
from shallows.export import to_c, to_onnx

pytestmark = pytest.mark.once


@pytest.fixture(params=[sh.Network.save, to_c, to_onnx])
def write(request):
    if request.param is to_onnx:
        pytest.importorskip("onnx")
    return lambda path: request.param(sh.Network([1, 1], seed=0), path)


def test_a_read_only_file_is_refused(write, tmp_path):
    (path := tmp_path / "net").write_text("old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only") as caught:
        write(path)
    assert caught.value.filename == str(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="needs named pipes")
def test_a_pipe_is_written_to(write, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        write(tmp_path / "file")
        assert reader.read() == (tmp_path / "file").read_bytes()
    assert pipe.is_fifo()


@pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")
def test_a_link_and_the_permissions_survive(write, tmp_path):
    (path := tmp_path / "net").touch(0o600)
    (link := tmp_path / "link").symlink_to(path)
    write(link)
    assert link.is_symlink()
    assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_size > 0) == (0o600, True)


@pytest.mark.skipif(os.name != "nt", reason="only Windows keeps an open file from being replaced")
def test_a_file_that_is_open_elsewhere_is_waited_for_briefly(write, tmp_path):
    (path := tmp_path / "net").write_bytes(b"old")
    with path.open("rb") as reader:
        with pytest.raises(PermissionError, match="Close any program that has the file open"):
            write(path)
        assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
        threading.Timer(0.3, reader.close).start()
        write(path)
    assert path.read_bytes() != b"old"


def test_errors_name_the_path_as_it_was_given(write, tmp_path, monkeypatch):
    def fail(draft, target):
        raise OSError(28, "No space left on device", str(draft))

    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match=r": 'folder'$"):
        write("folder")
    monkeypatch.setattr("pathlib.Path.replace", fail)
    with pytest.raises(OSError, match=r"No space left on device: 'net'$"):
        write("net")
