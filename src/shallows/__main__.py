"""``python -m shallows``: report on each backend."""

import argparse

from shallows.backend import BackendError, backend_names, get_backend


def main() -> None:
    """Print each backend's device and kernels, or why it is unavailable."""
    argparse.ArgumentParser(
        prog="python -m shallows",
        usage="%(prog)s [-h]\nIt only reports on backends. To train, call shallows.fit in Python.",
        description=main.__doc__,
    ).parse_args()
    names = backend_names()
    width = max(map(len, names))
    for name in names:
        try:
            status = get_backend(name).describe()
        except BackendError as error:
            status = f"unavailable. {error}"
        print(f"{name:<{width}}  {status}")


if __name__ == "__main__":
    main()
