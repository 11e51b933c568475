"""What is not a trained, plain multilayer perceptron is refused, and the error says what it is."""

import re

import numpy as np
import pytest

pytest.importorskip("matio")
from shallows import matlab

pytestmark = pytest.mark.once


@pytest.fixture
def refused(save):
    """A function that checks that a network is listed, and that loading it gives this reason."""

    def refused(stored, reason, version=8):
        path = save(version, net=stored)
        assert matlab.list_networks(path) == ["net"]
        with pytest.raises(ValueError, match=f"Cannot import net from .*{re.escape(reason)}"):
            matlab.load(path)

    return refused


def connect(net, kind, index, **details):
    net[f"{kind}Connect"][index] = True
    net[f"{kind}Weights"][index] = {"delays": 0, "weightFcn": "dotprod"} | details


def add_input(net):
    for name in "IW", "inputWeights", "inputConnect":
        net[name] = np.hstack([net[name]] * 2)
    net["inputs"] *= 2


@pytest.mark.parametrize("version", [6, 7, 8, 9])
def test_layer_recurrent(configure, refused, version):
    connect(net := configure(), "layer", (0, 0), delays=np.array([[1.0, 2]]))
    refused(net, "(layrecnet or elmannet): net.layerWeights{1,1} has the delays [1, 2]", version)


@pytest.mark.parametrize(
    ("kind", "index", "details", "reason"),
    [
        ("layer", (1, 0), {"delays": 1}, "distdelaynet"),
        ("layer", (1, 2), {"delays": 1}, "layer-recurrent"),
        ("input", (0, 0), {"weightFcn": "negdist"}, "self-organising, competitive or LVQ"),
        ("input", (0, 0), {"weightFcn": "dist"}, "radial basis"),
        ("layer", (1, 0), {"weightFcn": "normprod"}, "'normprod'"),
        ("input", (1, 0), {}, "cascade or custom network: layer 2 is fed from 2 places"),
        ("layer", (2, 0), {}, "cascade or custom network: layer 3 is fed from 2 places"),
    ],
)
def test_other_connections(configure, refused, kind, index, details, reason):
    net = configure(hidden=[3, 3])
    connect(net, kind, index, **details)
    refused(net, reason)


def test_loop_without_a_delay(configure, refused):
    net = configure(hidden=[3, 3])
    net["layerConnect"][1, 0] = False
    connect(net, "layer", (1, 2))
    refused(net, "recurrent network: layer 3 feeds itself")


def test_two_inputs(configure, refused):
    add_input(net := configure())
    refused(net, "2 separate inputs")


def test_two_outputs(configure, refused):
    refused(configure() | {"outputConnect": np.ones((1, 2), bool)}, "2 output layers")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"netInputFcn": "netprod"}, "net.layers{1}.netInputFcn is 'netprod'"),
        ({"transferFcn": "mine"}, "'mine', an unknown function"),
        ({"transferFcn": "elu"}, "The elu of shallows may differ"),
        ({"transferFcn": "relu"}, "The poslin of shallows may differ"),
        ({"transferFcn": 3}, "should be text"),
        ({"transferParam": {"slope": 2}}, "has ['slope'], which tansig does not take"),
        ({"size": 5}, "has 5 units and 3 inputs, but weights of shape (3, 3)"),
        ({"size": np.ones((1, 2))}, "should be one number"),
    ],
)
def test_other_layers(configure, refused, changes, reason):
    net = configure()
    net["layers"][0].update(changes)
    refused(net, reason)


def test_softmax_of_one_unit(configure, refused, t):
    refused(configure(t=t[:2], transfers=["tansig", "softmax"]), "1 for every input")


def test_unknown_processing_step(configure, refused):
    net = configure()
    net["outputs"][1]["processFcns"][1] = "maplog"
    refused(net, "net.outputs{2}.processFcns{2} is 'maplog', an unknown processing step")


def test_training_data_with_unknowns(configure, refused, x):
    x[2, 0] = np.nan
    refused(configure(x, inputs=["fixunknowns"]), "NaN in row 3, which fixunknowns")


def test_outputs_that_come_back_as_nan(configure, refused):
    refused(configure(outputs=["removerows"]), "puts back as NaN")


@pytest.mark.parametrize("version", [6, 7, 8, 9])
def test_network_that_was_never_configured(configure, refused, version):
    nothing = np.empty((0, 1))
    refused(configure(nothing, nothing, inputs=[], outputs=[]), "untrained", version)


@pytest.mark.parametrize("fed_from", [0, 2])
def test_network_that_was_never_configured_is_not_called_a_cascade(configure, refused, fed_from):
    net = configure()
    connect(net, "input", (1, 0))
    net["inputConnect"][1] = net["layerConnect"][1, 0] = bool(fed_from)
    net["layers"][0]["size"] = 0
    refused(net, "untrained")


def test_perceptron_that_was_never_trained(configure, refused):
    net = configure(hidden=[], transfers=["hardlim"])
    net["IW"][0, 0] *= 0
    net["b"][0, 0] *= 0
    refused(net, "untrained: all of its weights and biases are 0")


def test_network_of_no_layers(configure, refused):
    empty = {name: [] if name[0] in "ILb" else None for name in configure()}
    refused(empty, "untrained")


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda net: net.pop("b"), "net.b is missing"),
        (lambda net: net["layers"].pop(), "do not fit its 1 layers"),
        (lambda net: net["inputs"][0]["processSettings"].pop(), "has no element 2"),
        (lambda net: net["inputs"][0].update(size=1e12), "net.inputs{1} do not fit the weights"),
        (lambda net: net["inputs"][0]["processSettings"][0].update(remove=9), "each row once"),
        (lambda net: net["inputs"][0].update(processFcns="mapminmax"), "should be a cell array"),
        (lambda net: net["inputs"][0].pop("processFcns"), "processFcns is missing"),
        (lambda net: net["outputs"].reverse(), "net.outputs{2}.processFcns is missing"),
        (lambda net: net["LW"][1, 0].fill(np.nan), "NaN or infinity"),
        (lambda net: net["b"].fill(np.full((3, 1), 1j)), "should hold real numbers"),
    ],
)
def test_damaged_network(configure, refused, damage, reason):
    damage(net := configure())
    refused(net, reason)
