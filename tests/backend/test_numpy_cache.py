"""The NumPy backend's cache of machine code on disk."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shallows_numpy.compile import cache
from shallows_numpy.compile.compiler import Code, Compiler
from shallows_numpy.compile.ir import Function

pytestmark = pytest.mark.once
llvm = pytest.importorskip("llvmlite.binding")
posix = pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SHALLOWS_CACHE", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    return tmp_path / "kernels"


def compiles(number=7, features=None):
    """Run code that stores a number at an address, and return whether it had to be compiled."""
    compiler, texts, word = Compiler(features), [], np.zeros(1, np.int64)
    compile_text = compiler._compile
    compiler._compile = lambda text: texts.append(text) or compile_text(text)
    source = Function("store")
    source.address(word.ctypes.data).store(source.constant(number))
    Code(compiler, source).function()()
    assert word == number
    return bool(texts)


def test_later_processes_compile_nothing_and_get_the_same_bits():
    program = """if True:
        import sys, numpy as np, shallows as sh
        from shallows_numpy.compile.compiler import Compiler
        if sys.argv[1] == "later":
            Compiler._compile = lambda *_: sys.exit("It compiled.")
        x = np.random.default_rng(0).normal(size=(20_000, 10))
        net = sh.Network([10, 4, 1], seed=0)
        sh.train(net, x[:200], x[:200, 0], epochs=2, seed=0, progress=False)
        print(sh.softmax(x).std().hex(), net(x).std().hex())
    """

    def run(when):
        variables = os.environ | {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
        return subprocess.check_output([sys.executable, "-c", program, when], env=variables)

    with ThreadPoolExecutor() as pool:  # These fill the cache at the same time.
        first, second = pool.map(run, ["first"] * 2)
    assert first == second == run("later")


def test_code_is_reused_only_for_the_same_text_processor_and_llvm(monkeypatch):
    assert [compiles(), compiles(), compiles(8), compiles(features="")] == [True, False, True, True]
    for name, other in ("llvm_version_info", (1, 0, 0)), ("get_host_cpu_name", lambda: "generic"):
        monkeypatch.setattr(llvm, name, other)
        assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize("damage", ["emptied", "cut short", "one bit", "another's code"])
def test_a_damaged_entry_is_replaced(folder, damage):
    compiles()
    (path,) = folder.iterdir()
    compiles(8)
    (other,), entry = set(folder.iterdir()) - {path}, path.read_bytes()
    damaged = {
        "emptied": b"",
        "cut short": entry[:-100],
        "one bit": entry[:100] + bytes([entry[100] ^ 1]) + entry[101:],
        "another's code": other.read_bytes(),
    }
    path.write_bytes(damaged[damage])
    assert [compiles(), compiles()] == [True, False]


@posix
@pytest.mark.parametrize("others", [0o020, 0o002])
def test_what_others_can_write_to_is_not_run(folder, others):
    compiles()
    (path,) = folder.iterdir()
    path.chmod(0o600 | others)
    assert [compiles(), compiles()] == [True, False]
    folder.chmod(0o700 | others)
    assert [compiles(), compiles(8)] == [True, True]
    assert list(folder.iterdir()) == [path]


@posix
def test_what_another_user_owns_is_not_run(monkeypatch):
    compiles()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert compiles()


@posix
def test_the_cache_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        compiles()
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_a_read_only_cache_is_still_read(monkeypatch):
    def refuse(**options):  # A mode would not stop root.
        raise OSError("Read-only file system")

    compiles()
    monkeypatch.setattr(cache.tempfile, "NamedTemporaryFile", refuse)
    assert [compiles(), compiles(8), compiles(8)] == [False, True, True]


def test_a_file_in_the_place_of_the_folder_does_no_harm(folder):
    folder.write_text("mine")
    assert [compiles(), compiles(), folder.read_text()] == [True, True, "mine"]


def test_a_full_cache_drops_its_oldest_entries_and_no_other_files(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_ENTRIES", 4)
    folder.mkdir(0o700)
    (folder / "notes.txt").touch()
    for number in range(11):
        compiles(number)
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert len(list(folder.glob("*.kernel"))) <= 4
    assert [compiles(10), compiles(9), compiles(0)] == [False, False, True]
    assert (folder / "notes.txt").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="the variable is Linux's")
def test_the_cache_is_among_the_users_unless_it_is_off(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("SHALLOWS_CACHE", "off")
    assert [compiles(), compiles(), *tmp_path.iterdir()] == [True, True]
    monkeypatch.delenv("SHALLOWS_CACHE")
    compiles()
    assert len(list(tmp_path.glob("shallows/kernels/*"))) == 1


def test_a_write_that_fails_leaves_nothing_behind(folder, monkeypatch):
    def refuse(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(cache.Path, "replace", refuse)
    assert compiles()
    assert not list(folder.iterdir())
