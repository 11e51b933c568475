"""Tests of the CuPy backend alone. They are collected only when it is the backend under test.

``nox -s cuda_offline`` runs them with no GPU, on the stand-ins in ``offline``.
"""

import os

if not os.environ.get("SHALLOWS_BACKEND", "").startswith("cupy"):
    collect_ignore_glob = ["test_*.py"]
