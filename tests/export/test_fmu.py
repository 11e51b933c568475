"""Functional mock-up units, run by FMPy."""

import subprocess
import zipfile

import exported
import numpy as np
import pandas as pd
import pytest

import shallows as sh
from shallows.coding import Coding, TargetCoding
from shallows.export import to_fmu
from shallows.tables.columns import Column

pytestmark = pytest.mark.once


@pytest.fixture
def fmpy():
    exported.required("cc")
    return pytest.importorskip("fmpy")


@pytest.fixture
def unit(fmpy, tmp_path):
    """A function that exports a network, and returns its valid file and that file's description."""

    def export(net):
        to_fmu(net, path := str(tmp_path / "2 my unit.fmu"))
        assert pytest.importorskip("fmpy.validation").validate_fmu(path) == []
        return path, fmpy.read_model_description(path)

    return export


@pytest.fixture
def instances(fmpy, unit, tmp_path):
    """Two instances of one binary, whose references are x_1, x_2, y_1 = x_1 + 2 x_2, in_range."""
    net = sh.Network([2, 1])
    net.parameters = [1, 2, 0]
    path, description = unit(net)
    folder = fmpy.extract(path, tmp_path / "unit")
    made = [fmpy.instantiate_fmu(folder, description, logger=lambda *_: None) for _ in range(2)]
    for each in made:
        each.enterInitializationMode()
    yield made
    for each in made:
        each.freeInstance()


def simulated(fmpy, path, description, rows):
    """Return the outputs for each row. One run of them all would interpolate a gap into others."""
    inputs = [each for each in description.modelVariables if each.causality == "input"]
    folder, runs = fmpy.extract(path, f"{path}.d"), []
    instance = fmpy.instantiate_fmu(folder, description)
    for row in rows:
        instance.reset()
        start = {}
        for variable, number in zip(inputs, row, strict=True):
            if kind := variable.declaredType:
                number = len(kind.items) if np.isnan(number) else int(number) + 1
            start[variable.name] = number
        options = {"model_description": description, "fmu_instance": instance}
        result = fmpy.simulate_fmu(
            folder, start_values=start, stop_time=1, output_interval=1, **options
        )
        runs.append(result[-1].item()[1:])
    instance.freeInstance()
    return np.array(runs, float)


@pytest.mark.program
@exported.every_example
def test_a_unit_is_valid_and_predicts_as_the_network_does(fmpy, unit, example):
    net, x = exported.examples()[example]
    path, description = unit(net)
    is_used = [column.kind != "unused" for column in net.input_scaling.columns]
    found = simulated(fmpy, path, description, exported.numbers(net, x)[:, is_used])
    y = np.reshape(net(x), (len(x), -1))
    np.testing.assert_allclose(found[:, : y.shape[1]], y, rtol=1e-9, atol=1e-12)
    labels = found[:, y.shape[1] : -1]
    if example == "several labels":
        np.testing.assert_array_equal(labels, net.classify(x))
    elif example in ("classifier", "one probability"):
        items = description.modelVariables[-2].declaredType.items
        names = {int(item.value): item.name for item in items}
        assert [names[k] for k in labels[:, 0]] == [*net.classify(x)]
    else:
        assert labels.size == 0


@pytest.mark.program
def test_it_starts_within_the_training_range_and_says_when_an_input_leaves_it(fmpy, unit):
    x = pd.DataFrame({"kelvin": np.linspace(300, 400, 40), "gas": ["air", "argon"] * 20})
    path, description = unit(sh.fit(x, x.kelvin.rename("bar") / 9, hidden=2, members=1, epochs=2))
    names = [each.name for each in description.modelVariables]
    assert names == ["kelvin", "gas", "bar", "in_range"]
    assert [a.name for a in description.outputs[0].dependencies] == ["kelvin", "gas"]
    assert fmpy.simulate_fmu(path, stop_time=1)["in_range"].all()
    ramp = np.array([(0, 310), (2, 510)], [("time", float), ("kelvin", float)])
    result = fmpy.simulate_fmu(path, input=ramp, stop_time=2, output_interval=1)
    assert result["in_range"][[0, -1]].tolist() == [True, False]


@pytest.mark.program
def test_outputs_are_fresh_without_a_step_and_instances_share_nothing(instances):
    first, second = instances
    first.setReal([0, 1], [1, 10])
    second.setReal([0], [5])
    assert (first.getReal([2]), second.getReal([2])) == ([21], [5])
    first.setReal([1], [100])
    assert first.getReal([2, 1]) == [201, 100]
    first.reset()
    assert (first.getReal([2]), second.getReal([2])) == ([0], [5])


@pytest.mark.program
def test_a_saved_state_moves_to_another_instance(instances):
    first, second = instances
    first.setReal([0], [3])
    state = first.getFMUstate()
    first.setReal([0], [4])
    second.setFMUstate(copy := second.deSerializeFMUstate(first.serializeFMUstate(state)))
    assert (first.getReal([2]), second.getReal([2])) == ([4], [3])
    first.freeFMUstate(state)
    second.freeFMUstate(copy)


@pytest.mark.program
def test_a_wrong_reference_is_an_error(instances):
    unit, error = instances[0], pytest.importorskip("fmpy.fmi1").FMICallException
    for call in (
        lambda: unit.getReal([4]),
        lambda: unit.getReal([3]),
        lambda: unit.setReal([2], [0]),
    ):
        with pytest.raises(error):
            call()


@pytest.mark.program
def test_names_are_kept_where_they_can_be_and_a_gap_has_no_class(fmpy, unit):
    names = (*exported.HOSTILE, "<&\0", "", "time", "in_range", "label")
    net = sh.Network([len(names), 2], ["softmax"], seed=0)
    ones = np.ones(len(names))
    net.input_scaling = Coding(0 * ones, ones, columns=tuple(map(Column, names)))
    net.output_scaling = TargetCoding([0, 0], [1, 1], classes=("unknown", "b"))
    path, description = unit(net)
    assert [each.name for each in description.modelVariables] == [
        *(name.replace("\n", "\\n") for name in exported.HOSTILE),
        *("<&\\x00", "_", "time_", "in_range_", "label", "P(unknown)", "P(b)", "label_"),
        "in_range",
    ]
    result = fmpy.simulate_fmu(path, start_values={"time_": np.nan}, stop_time=1)
    assert set(result["label_"]) == {3}


def test_the_source_builds_alone_with_a_prefix(tmp_path):
    compiler = exported.required("cc")
    to_fmu(exported.examples()["one probability"][0], tmp_path / "pump.fmu")
    with zipfile.ZipFile(tmp_path / "pump.fmu") as archive:
        assert b'<File name="pump.c"' in archive.read("modelDescription.xml")
        source = archive.extract("sources/pump.c", tmp_path)
    flags = "-std=c99", "-pedantic", "-Wall", "-Werror", "-DFMI2_FUNCTION_PREFIX=pump_"
    subprocess.run([compiler, *flags, "-c", source, "-o", tmp_path / "pump.o"], check=True)
    assert b"pump_fmi2DoStep" in (tmp_path / "pump.o").read_bytes()


@pytest.mark.parametrize(
    ("compiler", "reason"), [("no-such-cc -O1", "needs a C compiler"), ("cc -x nothing", "build")]
)
def test_without_a_working_compiler_nothing_is_written(compiler, reason, monkeypatch, tmp_path):
    exported.required("cc")
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(RuntimeError, match=reason):
        to_fmu(sh.Network([1, 1]), tmp_path / "unit.fmu")
    assert not [*tmp_path.iterdir()]
