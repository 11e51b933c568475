"""The CuPy backend: formulas as CUDA kernels, cuBLAS and cuSOLVER, and work as CUDA graphs."""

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

    card = int(cupy.cuda.Device().compute_capability)
    oldest = min(cupy.cuda.nvrtc.getSupportedArchs())
    if card < oldest:
        raise BackendError(
            f"This GPU's compute capability is {card / 10}, but CuPy's CUDA compiles only for "
            f"{oldest / 10} and later. CUDA 12 goes back to 5.0: uninstall CuPy, and in a checkout "
            "of shallows run pip install \".[cuda12]\". Or choose the backend 'numpy'."
        )

    from shallows_cupy.backend import CuPyBackend

    return CuPyBackend()
