"""The PyTorch backend: tensors on any of its devices, under autograd and its transformations."""

from shallows.backend import Backend, BackendError


def load() -> Backend:
    """Build the backend, or say why it cannot run here. The registry calls this once."""
    try:
        from shallows_torch.backend import TorchBackend
    except ImportError as error:
        cause = "is not installed" if error.name == "torch" else f"does not import ({error})"
        raise BackendError(
            f'PyTorch {cause}. In a checkout of shallows, run pip install ".[torch]".'
        ) from error
    return TorchBackend()
