"""A network as a functional mock-up unit, for simulators."""

from __future__ import annotations

import io
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
import zipfile
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

from shallows.export.c import joined
from shallows.export.c_printer import CPrinter
from shallows.export.c_syntax import block, comment, literal, loop
from shallows.export.fmu_description import Variable, description, variables_of
from shallows.export.fmu_series import series_parts, series_variables
from shallows.export.legend import identifiers
from shallows.export.program import Program
from shallows.export.step_lowering import program_of
from shallows.files import write_file
from shallows.series import NARX, SeriesModel

_PLATFORMS = {"win32": ("win", "dll"), "darwin": ("darwin", "dylib")}
_TIMELESS = """\
/* A network has no state, so time does nothing. */
static void begin(Values *v) {}
static int advance(Values *v, double time, double step) { return 0; }"""


def to_fmu(net: Any, path: str | os.PathLike[str]) -> None:
    """Write an FMI 2 co-simulation unit, with its C source and a binary for this machine.

    Its inputs and outputs have the user's names and units, and the outputs follow the inputs with
    no delay. A category is an enumeration, a date is in days since 1970, and a gap is NaN. The
    output ``in_range`` says whether the inputs are like those in training, and a classifier gives
    its label too. This needs a C compiler: ``cc``, or the command in the variable ``CC``.

    A `NARX` advances one row every ``step_seconds``, and holds its outputs in between. Before the
    start its inputs are taken to have had their first values, and each output that of its
    parameter, such as ``level_start``. It has no ``in_range``.

    Parameters
    ----------
    net : Network, Ensemble, NARX or fitted estimator
    path : str or path-like
        The file to write, after which the model is named. If the export fails, a file that is
        there stays as it was.

    Examples
    --------
    >>> import pathlib, tempfile, zipfile, shallows as sh
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "strength.fmu")
    ...     to_fmu(sh.Network([8, 10, 1]), path)
    ...     with zipfile.ZipFile(path) as unit:
    ...         print(unit.namelist()[:2])
    ['modelDescription.xml', 'sources/strength.c']
    """
    program = program_of(net, "in_range")
    series = net.model if isinstance(net, NARX) else None
    (name,) = identifiers("", [Path(path).stem or "network"], set())
    variables = series_variables(series, program) if series else variables_of(program)
    model = joined(_parts(program, variables, series))
    guid = f"{{{uuid.uuid5(uuid.NAMESPACE_OID, model + ascii(variables))}}}"
    interface = resources.files(__package__).joinpath("fmu_interface.c").read_text("utf-8")
    source = f'{model}\n#define MODEL_GUID "{guid}"\n\n{interface}'.encode()
    system, suffix = _PLATFORMS.get(sys.platform, ("linux", "so"))
    files = {
        "modelDescription.xml": description(name, guid, program.legend.summary, variables),
        f"sources/{name}.c": source,
        f"binaries/{system}{64 if sys.maxsize > 2**32 else 32}/{name}.{suffix}": _built(source),
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for member, data in files.items():
            archive.writestr(zipfile.ZipInfo(member), data, zipfile.ZIP_DEFLATED)
    write_file(path, content.getvalue())


def _parts(
    program: Program, variables: list[Variable], series: SeriesModel | None
) -> Iterator[list[str]]:
    """Yield what ``fmu_interface.c`` takes as given."""
    printer = CPrinter("network")
    body = printer.body(program.results)
    sizes = {name: each.size for name, each in {**program.inputs, **program.results}.items()}
    parameters = [f"{'const ' * (name in program.inputs)}double *{name}" for name in sizes]
    predict = f"predict({', '.join(f'v->{name}' for name in sizes)});"
    sizes |= {each.array: each.index + 1 for each in variables if each.array == "label"}
    yield comment([program.legend.summary, "It is an FMI 2 co-simulation unit in C99."])
    yield [f"#include <{each}.h>" for each in ("math", "stddef", "stdlib", "string")]
    yield from printer.shared.values()
    unused = [f"(void){name};" for name, a in program.inputs.items() if a not in printer.names]
    yield block(f"static void predict({', '.join(parameters)})", unused + body)
    if series:
        yield from series_parts(series, sizes, predict)
    else:
        yield [
            "typedef struct {",
            *(f"    double {a}[{n}];" for a, n in sizes.items()),
            "} Values;",
        ]
        yield block("static void update(Values *v)", [predict, *_labels(program)])
        yield _TIMELESS.splitlines()
    yield [
        "static const struct { size_t offset; char type; int is_input; double start; } slots[] = {",
        *(
            f"    {{offsetof(Values, {each.array}) + {each.index} * sizeof(double), "
            f"'{each.type[0]}', {int(each.causality != 'output')}, {literal(each.start)}}},"
            for each in variables
        ),
        "};",
    ]


def _labels(program: Program) -> list[str]:
    legend, count = program.legend, program.results["y"].size
    if legend.threshold is not None:
        return loop(count, f"v->label[i] = v->y[i] > {literal(legend.threshold)};")
    if not legend.classes:
        return []
    best = ["int best = 0;", *loop(count, "if (v->y[i] > v->y[best]) best = i;")]
    return [
        *(best if count > 1 else ["const int best = 2 * v->y[0] > 1;"]),
        f"v->label[0] = isnan(v->y[0]) ? {len(legend.classes)} : best;",
    ]


def _built(source: bytes) -> bytes:
    """Return the shared library that a C file compiles to."""
    given = os.environ.get("CC", "").strip() or "cc"
    compiler, *options = [given] if shutil.which(given) else shlex.split(given)
    if not shutil.which(compiler):
        raise RuntimeError(
            f"to_fmu needs a C compiler, but there is no program {compiler!r}. Install GCC or "
            "Clang, or name yours in the environment variable CC."
        )
    with tempfile.TemporaryDirectory() as folder:
        path, library = Path(folder, "unit.c"), Path(folder, "unit.lib")
        path.write_bytes(source)
        command = [compiler, "-std=c99", "-O2", "-shared", "-fPIC", *options, str(path)]
        command += ["-o", str(library), "-lm"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode or not library.exists():
            raise RuntimeError(
                f"{given!r} could not build the FMU's binary. The environment variable CC must "
                f"name a compiler that takes GCC's options.\n{done.stderr[-2000:]}".rstrip()
            )
        return library.read_bytes()
