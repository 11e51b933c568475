"""The manual's examples, the docstrings' and the example programs all run."""

import doctest
import importlib
import pkgutil
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import shallows as sh
from shallows.backend import registry
from shallows.transfer import names

pytestmark = pytest.mark.once

ROOT = Path(__file__).parent.parent
BLOCKS = runpy.run_path(ROOT / "docs/blocks.py")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Run in a folder that has the examples, and forget whatever gets registered."""
    extras = "sklearn", "matio", "onnx", "onnxruntime", "matplotlib", "distributed"
    for extra in *extras, "casadi", "pyomo":
        pytest.importorskip(extra)
    for extra in "fmpy", "xlsxwriter":
        pytest.importorskip(extra)
    importlib.import_module("matplotlib").use("agg")
    # Wine 8 lacks the call that the default, copy2, makes.
    shutil.copytree(ROOT / "examples", tmp_path / "examples", copy_function=shutil.copy)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(names, "_known", dict(names._known))
    registry.backend_names()
    monkeypatch.setattr(registry, "_factories", dict(registry._factories))
    yield
    importlib.import_module("matplotlib.pyplot").close("all")


@pytest.mark.parametrize("page", BLOCKS["PAGES"], ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page):
    if page.name == "simulators.md" and not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    plt, problems = importlib.import_module("matplotlib.pyplot"), re.compile(r"\w+(Warning|Error):")
    for example, printed in BLOCKS["run"](page):
        assert problems.findall(printed) == problems.findall(example["output"] or "")
        assert plt.get_fignums() or not example["picture"]
        plt.close("all")
    text = page.read_text(encoding="utf-8")
    program = re.search(r"```c\n([^`]*)```\n\nBuild it with `(cc [^`]*)`", text)
    if program and shutil.which("cc"):
        Path("main.c").write_text(program[1], encoding="utf-8")
        subprocess.run([*program[2].split(), "-o", "main"], check=True)
        assert re.search(rb"\d\.\d", subprocess.check_output(Path("main").resolve()))
    prose = re.sub(r"```.*?```|`[^`]*`", "", text, flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_recipe_for_ci_passes_on_a_cpu_and_fails_where_the_backend_is_missing(monkeypatch):
    page = (ROOT / "docs/ci.md").read_text(encoding="utf-8")
    Path("test_model.py").write_text(BLOCKS["EXAMPLE"].search(page)["code"], encoding="utf-8")
    for name, outcome in ("", "1 passed"), ("missing", "BackendError"):
        monkeypatch.setenv("SHALLOWS_BACKEND", name)
        run = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True)
        assert outcome in run.stdout


def test_ci_runs_the_readmes_test_command():
    readme, script = (
        (ROOT / each).read_text(encoding="utf-8") for each in ("README.md", ".ci/run")
    )
    install, test = re.search(r"```sh\n(.*?)```", readme, flags=re.DOTALL)[1].splitlines()
    assert install.endswith("examples/quickstart.py")
    assert test in script.splitlines()


def test_docstring_examples_print_what_they_say():
    modules = [module.name for module in pkgutil.walk_packages(sh.__path__, "shallows.")]
    modules.remove("shallows.export.torch_module")  # It imports PyTorch.
    if not shutil.which("cc"):
        modules.remove("shallows.export.fmu")
    results = [doctest.testmod(importlib.import_module(module)) for module in modules]
    assert sum(result.attempted for result in results) > 50
    assert sum(result.failed for result in results) == 0


def test_the_quick_start_beats_guessing(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["quickstart.py", "--backend", "numpy"])
    runpy.run_path("examples/quickstart.py")
    error, guessing = map(float, re.findall(r"\d+\.\d", capsys.readouterr().out.splitlines()[-1]))
    assert error < 0.75 * guessing


def test_only_the_sigmoid_network_learns_xor(capsys):
    runpy.run_path("examples/xor.py")
    learnt = [line.endswith(" 0 wrong") for line in capsys.readouterr().out.splitlines()]
    assert learnt == [True, False, True]


def test_the_surrogate_finds_the_best_yield_with_little_waste():
    found = runpy.run_path("examples/surrogate.py")
    (made, waste), grid = found["simulator"](found["best"]), found["design"](5000, seed=0)
    others, limit = found["simulator"](grid), found["MOST_WASTE"]
    assert made > others[others[:, 1] <= limit, 0].max() - 0.02
    assert waste < limit + 0.005
