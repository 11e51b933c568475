"""Test the backends on a GPU, and time CuPy's, from a bare checkout, in under eight minutes.

    python benchmarks/gpu_check.py --out DIR [--only PART ...] [--torch-device mps]

The most valuable parts come first. Each runs in a process of its own, and a failure or a missing
peer stops nothing else. DIR gets all output in log.txt, and the tables in report.md.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PYTEST = ["-m", "pytest", "-q", "--tb=short", "-pno:cacheprovider"]
PYTEST += ["--continue-on-collection-errors", "--durations=10"]
PYTEST += ["-pxdist", f"-n{min(os.cpu_count(), 12)}"] if find_spec("xdist") else []
FIRST_TESTS = ["tests/cuda", "tests/backend", "tests/test_agreement.py"]
TRAINING = "benchmarks/gpu_training.py"
SECONDS_TO_STOP = 10


class Part(NamedTuple):
    """A part's heading, its arguments to Python, and its share of the time."""

    heading: str
    arguments: list[str]
    share: int


PARTS = {
    "backend": Part("Kernels, graphs, and agreement with NumPy", [*PYTEST, *FIRST_TESTS], 8),
    "leaks": Part("Memory that calls keep", ["benchmarks/gpu_leaks.py"], 5),
    "fit": Part("`fit`, beside the CPU", [TRAINING, "fit"], 26),
    "crossover": Part("Where the GPU overtakes the CPU", ["benchmarks/gpu_crossover.py"], 8),
    "members": Part("An epoch of one network and of 64", [TRAINING, "members"], 4),
    "lm": Part("A Levenberg-Marquardt epoch", [TRAINING, "lm"], 9),
    "transfer": Part("Transfer functions", ["benchmarks/gpu_transfer.py"], 4),
    "adam": Part("An Adam step", [TRAINING, "adam"], 18),
    "suite": Part("The other tests", [*PYTEST, *(f"--ignore={each}" for each in FIRST_TESTS)], 14),
    "torch": Part("The tour on PyTorch", [*PYTEST, "-mtour"], 5),
    "jax": Part("The tour on JAX", [*PYTEST, "-mtour"], 9),
}


def run(arguments, deadline, log, backend="cupy"):
    """Run Python in the checkout. Return the verdict, and what it printed."""
    path = [ROOT / "src", ROOT / "backends", *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {"PYTHONPATH": os.pathsep.join(map(str, path)), "SHALLOWS_BACKEND": backend}
    variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX has to share the card.
    if "pytest" in arguments:
        # Warnings are errors in the suite, and a plug-in that happens to be installed may warn.
        variables |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OPENBLAS_NUM_THREADS": "1"}
    with TemporaryFile("w+", encoding="utf-8") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-Xutf8", *arguments],
            cwd=ROOT,
            env=os.environ | variables,
            stdout=output,
            stderr=log,
        )
        try:
            verdict = "FAILED" if process.wait(deadline - time.monotonic()) else "ok"
        except subprocess.TimeoutExpired:
            verdict = "out of time"
            with suppress(subprocess.TimeoutExpired, ValueError):  # Windows has no such signal.
                process.send_signal(signal.SIGINT)  # It then reports what it has so far.
                process.wait(SECONDS_TO_STOP)
            process.kill()
        output.seek(0)
        printed = output.read().strip()
    print(printed, file=log, flush=True)
    return verdict, printed


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    parser.add_argument("--seconds", type=float, default=460, help="the time for all the parts")
    parser.add_argument("--small", action="store_true", help="try the benchmarks at tiny sizes")
    parser.add_argument("--torch-device", default="cuda", help="as PyTorch names it")
    parser.add_argument("--jax-device", default="gpu", help="as JAX names its platform")
    return parser.parse_args()


def main():
    options = parse()
    end = time.monotonic() + options.seconds
    frameworks = {"torch": f"torch:{options.torch_device}", "jax": f"jax:{options.jax_device}"}
    waiting = [name for name in options.only if name not in frameworks or find_spec(name)]
    verdicts = dict.fromkeys(options.only, "not installed")
    options.out.mkdir(parents=True, exist_ok=True)

    with (options.out / "log.txt").open("w", encoding="utf-8") as log:
        describe = "import shallows; print(shallows.get_backend().describe())"
        verdict, card = run(["-c", describe], end, log, frameworks.get([*waiting, ""][0], "cupy"))
        if verdict != "ok":
            sys.exit(f"The backend does not load:\n{Path(log.name).read_text(encoding='utf-8')}")
        report = [f"{card}; {os.cpu_count()} CPU cores"]
        for index, name in enumerate(waiting):
            heading, arguments, share = PARTS[name]
            is_test, started = "pytest" in arguments, time.monotonic()
            # Time that a part leaves unused goes to the later ones.
            seconds = (end - started) * share / sum(PARTS[each].share for each in waiting[index:])
            arguments = arguments + ["--small"] * (options.small and not is_test)
            backend = frameworks.get(name, "cupy")
            verdicts[name], printed = run(arguments, started + seconds, log, backend)
            outcome = f"{verdicts[name]}, after {time.monotonic() - started:.0f} s"
            print(f"{name}: {outcome}", flush=True)
            shown = printed.rpartition("\n")[-1] if is_test else printed
            report.append(f"### {heading}: {outcome}\n\n{shown}")
            (options.out / "report.md").write_text("\n\n".join(report) + "\n", encoding="utf-8")

    print("", *report, sep="\n\n")
    sys.exit(set(verdicts.values()) - {"not installed"} != {"ok"})


if __name__ == "__main__":
    main()
