"""Imports run one way, and only the CuPy backend knows CuPy."""

import ast
from pathlib import Path

import pytest

pytestmark = pytest.mark.once

ROOT = Path(__file__).parent.parent
ORDER = [
    "backend",
    "transfer",
    "tables",
    "coding",
    "network",
    "data",
    "likelihoods",
    "preparation",
    "objective",
    "series",
    "trainers",
    "inference",
    "training",
    "identification",
]
PLUMBING = {"arguments", "display", "files"}


def imports(folder):
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def parts_of_shallows(folder):
    return {name[1] for name in imports(folder) if name[0] == "shallows"}


@pytest.mark.parametrize("layer", ORDER)
def test_a_layer_imports_only_those_below_it(layer):
    allowed = {*ORDER[: ORDER.index(layer) + 1], *PLUMBING}
    assert parts_of_shallows(f"src/shallows/{layer}") <= allowed


def test_backends_know_only_the_contract():
    assert parts_of_shallows("backends") == {"backend"}


def test_the_core_imports_no_backend():
    packages = {name[0] for name in imports("src")}
    assert not packages & {"cupy", "cupyx", "jax", "llvmlite"}
    assert not any(name.startswith("shallows_") for name in packages)
