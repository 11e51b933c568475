"""The backend contract, the registry, and the tracer that backends compile formulas from."""

from shallows.backend import thread_limit
from shallows.backend.contract import (
    Array,
    Backend,
    BackendError,
    Formula,
    Mask,
    Namespace,
    Numbers,
    Recurrence,
    Speeds,
    Step,
)
from shallows.backend.namespaces import DerivativeRule, DifferentiableNamespace, widest_float
from shallows.backend.registry import (
    available_backends,
    backend_names,
    backend_of,
    call_on,
    get_backend,
    register_backend,
    use_backend,
    with_float64,
)

__all__ = [
    "Array",
    "Backend",
    "BackendError",
    "DerivativeRule",
    "DifferentiableNamespace",
    "Formula",
    "Mask",
    "Namespace",
    "Numbers",
    "Recurrence",
    "Speeds",
    "Step",
    "available_backends",
    "backend_names",
    "backend_of",
    "call_on",
    "get_backend",
    "register_backend",
    "thread_limit",
    "use_backend",
    "widest_float",
    "with_float64",
]
