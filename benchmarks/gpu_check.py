"""Test the backends on a GPU, and time CuPy's, from a bare checkout, in under eight minutes.

    python benchmarks/gpu_check.py --out DIR [--only PART ...] [--torch-device mps]

Each part runs in a process of its own, and a failure or a missing peer stops nothing else. DIR gets
all output in log.txt, and the tables, which are also printed last, in report.md.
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

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 460
PYTEST = ["-m", "pytest", "-q", "--tb=short", "-pno:cacheprovider"]
PYTEST += ["--continue-on-collection-errors", "--durations=10"]
REPLAY = "tests/cuda/test_replay.py"
WORKERS = ["-pxdist", f"-n{min(os.cpu_count(), 12)}"] if find_spec("xdist") else []
TRAINING = "benchmarks/gpu_training.py"

# Each part's heading, its arguments to Python, and the most seconds that it may take.
PARTS = {
    "suite": ("The suite", [*PYTEST, *WORKERS, f"--ignore={REPLAY}"], 260),
    "replay": ("Replay against the eager step", [*PYTEST, REPLAY], 40),
    "torch": ("The tour on PyTorch", [*PYTEST, *WORKERS, "-mtour"], 60),
    "jax": ("The tour on JAX", [*PYTEST, *WORKERS, "-mtour"], 90),
    "transfer": ("Transfer functions", ["benchmarks/gpu_transfer.py"], 80),
    "adam": ("An Adam step, with graphs on", [TRAINING, "adam"], 150),
    "members": ("An Adam step of an ensemble", [TRAINING, "members"], 30),
    "lm": ("A Levenberg-Marquardt epoch", [TRAINING, "lm"], 90),
    "cpu": ("An epoch, against the NumPy backend", [TRAINING, "cpu"], 60),
}


def run(arguments, seconds, log, backend="cupy"):
    """Run Python in the checkout. Return whether it succeeded, and what it printed."""
    path = [ROOT / "src", ROOT / "backends", *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {"PYTHONPATH": os.pathsep.join(map(str, path)), "SHALLOWS_BACKEND": backend}
    if "pytest" in arguments:
        # Warnings are errors in the suite, and a plug-in that happens to be installed may warn.
        variables |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OPENBLAS_NUM_THREADS": "1"}
        variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The workers share the card.
    with TemporaryFile("w+", encoding="utf-8") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-Xutf8", *arguments],
            cwd=ROOT,
            env=os.environ | variables,
            stdout=output,
            stderr=log,
        )
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            print(f"{arguments} is out of time", file=log, flush=True)
            with suppress(subprocess.TimeoutExpired, ValueError):  # Windows has no such signal.
                process.send_signal(signal.SIGINT)  # pytest then reports its failures so far.
                process.wait(15)
            process.kill()
        succeeded = process.wait() == 0
        output.seek(0)
        printed = output.read().strip()
    print(printed, file=log, flush=True)
    return succeeded, printed


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    parser.add_argument("--torch-device", default="cuda", help="as PyTorch names it")
    parser.add_argument("--jax-device", default="gpu", help="as JAX names its platform")
    options = parser.parse_args()
    frameworks = {"torch": f"torch:{options.torch_device}", "jax": f"jax:{options.jax_device}"}
    options.out.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + SECONDS

    with (options.out / "log.txt").open("w", encoding="utf-8") as log:
        _, backends = run(["-m", "shallows"], 60, log)
        report, verdicts = [f"```\n{backends}\n```"], {}
        for name in options.only:
            heading, arguments, seconds = PARTS[name]
            started = time.monotonic()
            if started >= deadline:
                verdicts[name] = "no time left: run it with --only"
                continue
            if name in frameworks and not find_spec(name):
                verdicts[name] = "not installed"
                continue
            seconds, backend = min(seconds, deadline - started), frameworks.get(name, "cupy")
            succeeded, printed = run(arguments, seconds, log, backend)
            verdicts[name] = "ok" if succeeded else "FAILED: see log.txt"
            print(f"{name}: {verdicts[name]}, in {time.monotonic() - started:.0f} s", flush=True)
            shown = printed.rpartition("\n")[-1] if "pytest" in arguments else printed
            report.append(f"### {heading}\n\n{shown}")
            (options.out / "report.md").write_text("\n\n".join(report) + "\n", encoding="utf-8")

    rows = [("Part", "Result"), ("---", "---"), *verdicts.items()]
    print("", *report, "\n".join(f"| {part} | {result} |" for part, result in rows), sep="\n\n")
    sys.exit(set(verdicts.values()) - {"not installed"} != {"ok"})


if __name__ == "__main__":
    main()
