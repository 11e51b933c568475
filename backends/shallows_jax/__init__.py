"""The JAX backend: compiled formulas and training steps, under all of JAX's transformations."""

from shallows.backend import Backend, BackendError


def load() -> Backend:
    """Build the backend, or say why it cannot run here. The registry calls this once."""
    try:
        from shallows_jax.backend import JaxBackend
    except ImportError as error:
        cause = "is not installed" if error.name == "jax" else f"does not import ({error})"
        raise BackendError(
            f'JAX {cause}. In a checkout of shallows, run pip install ".[jax]".'
        ) from error
    return JaxBackend()
