"""Run the manual's examples. As a program, it renews their printed outputs and their pictures.

A ``text`` block straight after a ``python`` block is what that prints, with any warning or
`ValueError`. A picture straight after those is the figure that it leaves open.
"""

import contextlib
import io
import re
import shutil
import sys
import tempfile
import textwrap
import warnings
from pathlib import Path

ROOT = Path(__file__).parent.parent.resolve()
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("docs/[a-z]*/*.md")),
]
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(\n```text\n(?P<output>.*?)^```\n)?"
    r"(\n!\[[^\]]*\]\((?P<picture>[^)]+)\))?",
    flags=re.MULTILINE | re.DOTALL,
)


def run(page):
    """Yield each example of a page with what it printed. They share their variables."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        if re.match("import (torch|jax)", example["code"]):  # tests/frameworks runs these.
            continue
        lines_before = "\n" * text.count("\n", 0, example.start("code"))
        code, shown = compile(lines_before + example["code"], page, "exec"), example["output"] or ""
        with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
            if "UserWarning:" in shown:
                warnings.simplefilter("always", UserWarning)
                warnings.showwarning = show
            try:
                exec(code, namespace)
            except ValueError as error:
                if "ValueError:" not in shown:
                    raise
                show(error)
        yield example, printed.getvalue()


def show(problem, *_):
    print(f"{type(problem).__name__}: {problem}")


def renew(page):
    import matplotlib.pyplot as plt

    text, outputs = page.read_text(encoding="utf-8"), []
    for example, printed in run(page):
        if example["output"] is not None:
            lines = [textwrap.fill(line, 88) for line in printed.splitlines()]
            outputs.append((example.span("output"), "\n".join(lines) + "\n"))
        if example["picture"]:
            plt.savefig(page.parent / example["picture"], dpi=90)
        plt.close("all")
    for (start, end), output in reversed(outputs):
        text = text[:start] + output + text[end:]
    page.write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    chosen = [Path(name).resolve() for name in sys.argv[1:]] or PAGES
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(ROOT / "examples", "examples")
        for each in chosen:
            print(each.relative_to(ROOT))
            renew(each)
