"""Stand-ins for MATLAB: configuring a network, simulating it, and saving it in each layout.

A network here is a dict with MATLAB's fields. Lists and object arrays are cells, and samples are
columns.
"""

from itertools import pairwise

import numpy as np
import pytest
from scipy import special

TRANSFERS = {
    "compet": lambda n: 1.0 * (np.arange(len(n))[:, None] == n.argmax(axis=0)),
    "elliotsig": lambda n: n / (1 + abs(n)),
    "elliot2sig": lambda n: np.sign(n) * n**2 / (1 + n**2),
    "hardlim": lambda n: 1.0 * (n >= 0),
    "hardlims": lambda n: 2.0 * (n >= 0) - 1,
    "logsig": special.expit,
    "netinv": lambda n: 1 / n,
    "poslin": lambda n: np.maximum(n, 0),
    "purelin": lambda n: n,
    "radbas": lambda n: np.exp(-(n**2)),
    "radbasn": lambda n: special.softmax(-(n**2), axis=0),
    "satlin": lambda n: n.clip(0, 1),
    "satlins": lambda n: n.clip(-1, 1),
    "softmax": lambda n: special.softmax(n, axis=0),
    "tansig": np.tanh,
    "tribas": lambda n: np.maximum(1 - abs(n), 0),
}


@pytest.fixture(params=TRANSFERS)
def each_transfer(request):
    return request.param


def fit(name, x, ymin=-1.0, ymax=1.0):
    """Return the settings of a processing step for these data."""
    low, high = x.min(axis=1, keepdims=True), x.max(axis=1, keepdims=True)
    varies, rows = high > low, np.arange(1.0, len(x) + 1)
    if name == "mapminmax":
        gain = np.where(varies, (ymax - ymin) / np.where(varies, high - low, 1), 1)
        ranges = {"xmin": low, "xmax": high, "ymin": ymin, "ymax": ymax}
        return ranges | {"gain": gain, "xoffset": np.where(varies, low, ymin), "no_change": False}
    if name == "mapstd":
        mean, std = x.mean(axis=1, keepdims=True), varies * x.std(axis=1, ddof=1, keepdims=True)
        gain, offset = (
            np.where(varies, 2 / np.where(varies, std, 1), 1),
            np.where(varies, mean, 0.5),
        )
        return {
            "xmean": mean,
            "xstd": std,
            "ymean": 0.5,
            "ystd": 2,
            "gain": gain,
            "xoffset": offset,
        }
    if name == "processpca":
        transform = np.linalg.svd(x)[0].T[:-1]
        return {"transform": transform, "inverseTransform": transform.T}
    if name == "removeconstantrows":
        keep = varies[:, 0]
        return {"keep": rows[keep], "remove": rows[~keep], "constants": low[~keep], "xrows": len(x)}
    if name == "removerows":
        return {"keep_ind": rows[1:], "remove_ind": rows[:1]}
    return {"unknown": rows[np.isnan(x).any(axis=1)]}


def apply(name, s, x):
    if s.get("no_change") or name == "fixunknowns":
        return x
    if name == "processpca":
        return s["transform"] @ x
    if name.startswith("remove"):
        return x[s.get("keep", s.get("keep_ind")).astype(int) - 1]
    return (x - s["xoffset"]) * s["gain"] + s.get("ymin", s.get("ymean"))


def reverse(name, s, y):
    if s.get("no_change") or name == "fixunknowns":
        return y
    if name == "processpca":
        return s["inverseTransform"] @ y
    if name == "removeconstantrows":
        x = np.empty((s["xrows"], y.shape[1]))
        x[s["keep"].astype(int) - 1], x[s["remove"].astype(int) - 1] = y, s["constants"]
        return x
    return (y - s.get("ymin", s.get("ymean"))) / s["gain"] + s["xoffset"]


def port(data, steps):
    """Return an input or output that is configured for these data, and its processed size."""
    fields = {"size": len(data), "processFcns": [], "processSettings": []}
    for step in steps:
        name, *options = [step] if isinstance(step, str) else step
        fields["processFcns"].append(name)
        fields["processSettings"].append(settings := fit(name, data, *options))
        data = apply(name, settings, data)
    return fields, len(data)


def cell(*shape):
    return np.full(shape, None, dtype=object)


@pytest.fixture
def x(rng):
    """Four inputs of unlike sizes, of which the second is constant."""
    return rng.normal([[0], [14.62], [300], [-2]], [[1], [0], [50], [0.01]], (4, 60))


@pytest.fixture
def t(rng):
    """Four targets, of which the first and the third are constant."""
    return rng.normal([[7.3], [40], [0], [-1]], [[0], [9], [0], [0.2]], (4, 60))


@pytest.fixture
def configure(rng, x, t):
    """A function that returns a network with random weights, its processing fitted to the data."""
    usual = ("removeconstantrows", "mapminmax")

    def configure(x=x, t=t, hidden=(3,), transfers=None, inputs=usual, outputs=usual):
        (source, first), (sink, last) = port(x, inputs), port(t, outputs)
        sizes, count = [first, *hidden, last], len(hidden) + 1
        transfers = transfers or ["tansig"] * len(hidden) + ["purelin"]
        net = {
            "inputs": [source],
            "outputs": [None] * (count - 1) + [sink],
            "layers": [
                {"size": size, "transferFcn": f, "netInputFcn": "netsum", "transferParam": {}}
                for size, f in zip(sizes[1:], transfers, strict=True)
            ],
            "biasConnect": np.ones((count, 1), bool),
            "inputConnect": np.eye(count, 1, dtype=bool),
            "layerConnect": np.eye(count, k=-1, dtype=bool),
            "outputConnect": np.eye(1, count, count - 1, dtype=bool),
            **{name: cell(count, 1) for name in ("IW", "inputWeights", "b")},
            **{name: cell(count, count) for name in ("LW", "layerWeights")},
        }
        for i, (fed, units) in enumerate(pairwise(sizes)):
            matrices, details = ("LW", "layerWeights") if i else ("IW", "inputWeights")
            net[matrices][i, max(i - 1, 0)] = rng.normal(size=(units, fed))
            net[details][i, max(i - 1, 0)] = {"delays": 0, "weightFcn": "dotprod"}
            net["b"][i, 0] = rng.normal(size=(units, 1))
        net["revert"] = {name: cell(*net[name].shape) for name in ("IW", "LW", "b")}
        return net

    return configure


@pytest.fixture(scope="session")
def processed():
    """A function that applies an input's processing."""

    def processed(source, a):
        for step in zip(source["processFcns"], source["processSettings"], strict=True):
            a = apply(*step, a)
        return a

    return processed


@pytest.fixture(scope="session")
def sim(processed):
    """A function that gives a network's outputs, as MATLAB's of that name does."""

    def sim(net, a):
        a, sink = processed(net["inputs"][0], a), net["outputs"][-1]
        for i, layer in enumerate(net["layers"]):
            n = (net["LW"][i, i - 1] if i else net["IW"][0, 0]) @ a
            a = TRANSFERS[layer["transferFcn"]](
                n + (net["b"][i, 0] if net["biasConnect"][i] else 0)
            )
        for step in reversed([*zip(sink["processFcns"], sink["processSettings"], strict=True)]):
            a = reverse(*step, a)
        return a

    return sim


@pytest.fixture
def save(tmp_path):
    """A function that writes variables to a MAT file, with networks in the layout of a `version`.

    A tuple of dicts is a struct array. Version None is a bare struct.
    """
    matio = pytest.importorskip("matio")
    kinds = matio.utils.matclass
    classes = {"inputs": "nnetInput", "layers": "nnetLayer", "outputs": "nnetOutput"}
    classes |= {"inputWeights": "nnetWeight", "layerWeights": "nnetWeight"}
    wrappers = {"processSettings": "nnetSetting", "transferParam": "nnetParam"}

    def struct(*records):
        if not records[0]:
            return kinds.EmptyMatStruct(cell(1, 1))
        array = np.empty((1, len(records)), [(name, object) for name in records[0]])
        for position, record in enumerate(records):
            array[0, position] = tuple(record.values())
        return array

    def store(value, version, field=None):
        if isinstance(value, tuple):
            return struct(*({k: store(v, version) for k, v in each.items()} for each in value))
        if isinstance(value, list):
            value, items = cell(1, len(value)), value
            value[0, :] = np.fromiter(items, object)
        if type(value) is np.ndarray and value.dtype == object:
            stored = cell(*value.shape)
            for index, item in np.ndenumerate(value):
                stored[index] = store(item, version, field)
            return stored
        if value is None:
            return np.empty((0, 0)) if version in (6, 7) else kinds.MatlabCanonicalEmpty()
        if isinstance(value, str):
            return np.array([value])
        if isinstance(value, int | float):
            return np.array([[value]], dtype=bool if isinstance(value, bool) else float)
        if not isinstance(value, dict):
            return value

        newer = ("gain", "xoffset", "inverseTransform") if version in (6, 7) else ()
        fields = {k: store(v, version, k) for k, v in value.items() if k not in newer}
        if version == 6 and "constants" in fields:
            fields["value"] = fields.pop("constants")
        if version == 7 and field in classes:
            return kinds.MatlabOpaque(fields, classes[field])
        if version == 7 and field in wrappers:
            return kinds.MatlabOpaque({"values": struct(fields)}, wrappers[field])
        if version is None or "layerConnect" not in fields:
            return struct(fields)
        if version == 9:
            empty = {name: np.empty((0, 0)) for name in fields}
            return kinds.MatlabOpaque(empty | {"any": struct(fields)}, "network")
        return kinds.MatlabObject(struct(fields), "network")

    def save(version=8, mat="v7", **variables):
        path = tmp_path / "saved.mat"
        stored = {name: store(value, version) for name, value in variables.items()}
        matio.save_to_mat(path, stored, "v7" if mat == "v5" else mat, do_compression=mat != "v5")
        return path

    return save
