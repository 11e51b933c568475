import json
from dataclasses import replace

import numpy as np
import pytest

import shallows as sh
from shallows.export import to_onnx
from shallows.tables.columns import Column

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.once


@pytest.fixture
def exported(tmp_path):
    def load(net):
        to_onnx(net, tmp_path / "net.onnx")
        return onnx.load(tmp_path / "net.onnx")

    return load


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize("flat", [False, True])
def test_any_number_of_samples_comes_out_in_the_network_s_shape(run_onnx, rng, members, flat):
    net = sh.Ensemble([2, 3, 1], ["softmax", "purelin"], members=members, seed=0)
    net.model = replace(net.model, flat_output=flat)
    cases = [(net, rng.normal(size=(count, 2))) for count in (0, 1, 2, 1000)]
    for (_, x), y in zip(cases, run_onnx(cases), strict=True):
        np.testing.assert_allclose(y, net(x), atol=1e-14, strict=True)


def test_a_missing_value_spoils_only_its_own_sample(run_onnx):
    net = sh.Network([1, 3, 2], ["poslin", "softmax"], seed=0)
    y = run_onnx([(net, [[1.0], [np.nan], [2.0]])])[0]
    assert np.isnan(y).tolist() == [[False, False], [True, True], [False, False]]


def test_column_names_are_in_the_metadata(exported):
    names = ["a,b", '"\n\\', "温度", "\ud800", "x", "x"]
    net = sh.Network([len(names), 1])
    assert not exported(net).metadata_props
    net.input_scaling = replace(net.input_scaling, columns=tuple(map(Column, names)))
    (entry,) = exported(net).metadata_props
    assert (entry.key, json.loads(entry.value)) == ("columns", names)


def test_versions_are_those_of_onnx_1_8(exported):
    model = exported(sh.Network([1, 1]))
    assert model.ir_version == 7
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 13)]


def test_more_members_add_no_nodes(exported):
    small, large = (exported(sh.Ensemble([3, 4, 2], members=members)) for members in (2, 200))
    assert len(small.graph.node) == len(large.graph.node)
