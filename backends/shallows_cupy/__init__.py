"""The CuPy backend: formulas as CUDA kernels, cuBLAS and cuSOLVER, and steps as CUDA graphs."""

from shallows.backend import Backend, BackendError

_INSTALL = (
    'In a checkout of shallows, run pip install ".[cuda13]", '
    'or pip install ".[cuda12]" if nvidia-smi shows CUDA 12.'
)


def load() -> Backend:
    """Build the backend, or say why it cannot run here. The registry calls this once."""
    try:
        import cupy
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"does not import ({error})"
        raise BackendError(f"CuPy {cause}. {_INSTALL}") from error

    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise BackendError(
            f"CuPy finds no GPU that it can use ({error}). Check that nvidia-smi lists one, that "
            "the NVIDIA driver is as new as CuPy's CUDA, and that CUDA_VISIBLE_DEVICES does not "
            "hide it; or choose the backend 'numpy'."
        ) from error

    from shallows_cupy import libraries

    for library in ("nvrtc", "cublas", "cusolver"):
        try:
            libraries.open_library(library)
        except (OSError, RuntimeError) as error:
            raise BackendError(f"CuPy lacks the CUDA library {library}. {_INSTALL}") from error

    from shallows_cupy.backend import CuPyBackend

    return CuPyBackend()
