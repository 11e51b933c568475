"""The manual's page on PyTorch and JAX runs, less the blocks that import the other library."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.tour


def test_the_pages_examples_run(backend):
    text = (Path(__file__).parents[2] / "docs/pytorch-and-jax.md").read_text(encoding="utf-8")
    first, *others = re.findall(r"^```python\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL)
    own = [block for block in others if block.startswith(f"import {backend.name}")]
    assert own
    exec("\n".join([first, *own]), {})
