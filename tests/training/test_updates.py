"""Further training on a lone row, on a large change and on a new category; a leaked target."""

import copy

import numpy as np
import pandas as pd
import pytest
from cases import by_fit, by_train, error_and_coverage, every_way, measured, rmse, surface

import shallows as sh

NEW = np.random.default_rng(1).uniform(size=(500, 3))
EFFECTS = dict(zip("abcdefghijklmnopqrst", np.sin(np.arange(20)), strict=True)) | {"y": -2, "z": 3}

# Whether a bad row is also named as an outlier is not what these tests are about.
may_name_outliers = pytest.mark.filterwarnings("ignore:y has outliers")


@pytest.fixture
def estimators():
    return pytest.importorskip("shallows.sklearn", exc_type=ImportError)


def updated(net, x, y, **options):
    sh.train(net := copy.copy(net), x, y, **options)
    return net


def width(net):
    return np.median(net.predict(NEW, return_std=True)[1])


def by_line(x, y):
    sh.train(net := sh.Network([x.shape[1], 1], seed=0), x, y)
    return net


def plane(x):
    return x @ [1, -2, 0.5]


def machines(rng, kinds, rows, shape=np.sin):
    """Return a table, its targets and their noiseless values."""
    x = pd.DataFrame({"load": rng.uniform(0, 3, rows), "kind": rng.choice(list(kinds), rows)})
    truth = (shape(x["load"]) + x["kind"].map(EFFECTS)).to_numpy()
    return x, truth + rng.normal(0, 0.05, rows), truth


def error_on(predict, kinds, shape=np.sin):
    x, _, truth = machines(np.random.default_rng(2), kinds, 300, shape)
    return rmse(predict(x), truth)


@may_name_outliers
@every_way
def test_one_bad_row_leaves_the_fit_and_its_error_bars(rng, fitted):
    net = fitted(*measured(rng))
    for rows, excess in (1, 2), (1, 1), (1, 0.5), (3, 2), (8, 1), (20, 0.5):
        x, y = measured(rng, rows)
        y[0] += excess
        after = updated(net, x, y)
        assert rmse(after(NEW), surface(NEW)) < 1.2 * rmse(net(NEW), surface(NEW))
        assert width(after) == pytest.approx(width(net), rel=0.2)


@may_name_outliers
@pytest.mark.once
@pytest.mark.parametrize("kind", ["linear", "log", "two outputs"])
def test_one_bad_row_leaves_other_kinds_of_network(rng, kind):
    function, coded = plane if kind == "linear" else surface, lambda y: y
    x, y = measured(rng, 301, function)
    y[-1] += 2
    if kind == "linear":
        net = by_line(x[:-1], y[:-1])
    elif kind == "log":
        net = by_fit(x[:-1], (coded := np.exp)(y[:-1]), target_transform="log")
    else:
        net = by_train(x[:-1], (coded := lambda y: np.column_stack([y, -2 * y]))(y[:-1]))
    truth = coded(function(NEW))
    assert rmse(updated(net, x[-1:], coded(y[-1:]))(NEW), truth) < 1.1 * rmse(net(NEW), truth)


@may_name_outliers
def test_a_change_is_followed_although_one_of_its_rows_is_bad(rng):
    net, (x, y) = by_train(*measured(rng)), measured(rng, 20)
    y[0] += 2
    assert rmse(updated(net, x, y + 0.3)(NEW), surface(NEW) + 0.3) < 0.12


def test_three_rows_that_all_disagree_are_followed(rng):
    net, (x, y) = by_train(*measured(rng)), measured(rng, 3)
    assert rmse(updated(net, x, y + 1)(x), surface(x) + 1) < 0.1


@every_way
def test_one_exact_run_in_an_unexplored_place_is_learnt(rng, fitted):
    def simulator(x):
        return np.sin(5 * x[:, 0]) * np.cos(3 * x[:, 1]) + x[:, 1]

    x, run = rng.uniform(size=(150, 2)), np.array([[0.9, 0.9]])
    x = x[x.min(axis=1) < 0.55]
    net = fitted(x, simulator(x))
    after, missed = updated(net, run, simulator(run)), rmse(net(run), simulator(run))
    assert rmse(after(run), simulator(run)) < 0.2 * missed
    assert rmse(after(x), simulator(x)) < 0.2 * missed


@pytest.mark.parametrize("seed", range(4))
def test_fifteen_updates_of_one_row_keep_honest_error_bars(seed):
    rng = np.random.default_rng(seed)
    net = by_train(*measured(rng))
    before, (error, _) = width(net), error_and_coverage(net)
    for _ in range(15):
        sh.train(net, *measured(rng, 1))
    assert width(net) == pytest.approx(before, rel=0.2)
    assert error_and_coverage(net)[0] < 1.15 * error
    assert 0.88 < error_and_coverage(net)[1] < 0.99


@pytest.mark.once
def test_an_exact_fit_follows_a_large_change(rng):
    def simulator(x, change):
        return np.exp(2 * x[:, 0]) + x[:, 1] + change * (x[:, 0] * x[:, 1]) ** 4

    x, new = rng.uniform(size=(500, 2)), rng.uniform(size=(60, 2))
    net = updated(sh.fit(x, simulator(x, 0), members=1, seed=0), new, simulator(new, 30))
    inside = x[x.prod(axis=1) < new.prod(axis=1).max()]  # The corner beyond is extrapolation.
    mean, deviation = net.predict(inside, return_std=True)
    assert rmse(mean, simulator(inside, 30)) < 0.08
    assert np.mean(abs(mean - simulator(inside, 30)) < 2 * deviation) > 0.8


@every_way
@pytest.mark.parametrize(("old", "new"), [("ab", "z"), ("abc", "ayz")])
@pytest.mark.slow
def test_a_new_category_is_learnt_and_the_others_stay(rng, fitted, old, new):
    net = updated(fitted(*machines(rng, old, 200)[:2]), *machines(rng, new, 90)[:2])
    assert error_on(net, new) < 0.04
    assert error_on(net, old) < 0.03


@pytest.mark.parametrize("rows", [1, 30])
def test_a_linear_network_gives_a_new_category_the_mean_error_of_its_rows(rng, rows):
    net = by_line(*machines(rng, "abc", 200, np.negative)[:2])
    x, y, _ = machines(rng, "z", rows, np.negative)
    after = updated(net, x, y)
    assert np.mean(after(x) - y) == pytest.approx(0, abs=0.005)
    assert error_on(after, "abc", np.negative) < 0.02


@pytest.mark.once
def test_widening_changes_nothing_for_the_known_categories_and_is_saved(rng, tmp_path):
    x, y, _ = machines(rng, "abcdefghijklmnopqrst", 300)
    x.loc[:9, "kind"] = None
    net = sh.fit(x, y, hidden=6, members=2, epochs=10, seed=0)
    new = machines(rng, "z", 10)[:2]
    after = updated(net, *new, epochs=0)
    np.testing.assert_allclose(after(x), net(x), atol=1e-12)
    updated(net, *new, epochs=3).save(tmp_path / "net")
    assert sh.load(tmp_path / "net").input_scaling.columns[1].categories[-1] == "z"


@pytest.mark.once
def test_a_classifier_learns_a_new_category(rng):
    def labelled(kinds, rows):
        x = machines(rng, kinds, rows)[0]
        return x, np.where((x["load"] > 1.5) == (x["kind"] == "z"), "good", "bad")

    net = updated(sh.fit(*labelled("ab", 150), members=1, seed=0), *labelled("z", 80))
    for x, labels in labelled("ab", 200), labelled("z", 200):
        assert np.mean(net.classify(x) == labels) > 0.93


def test_a_frozen_first_layer_names_the_category_that_it_cannot_learn(rng):
    net = by_train(*machines(rng, "ab", 50)[:2], epochs=3)
    net.layers[0].frozen = True
    with pytest.warns(UserWarning, match="'kind' has the new category 'z'.*frozen"):
        sh.train(net, *machines(rng, "abz", 30)[:2], epochs=1)


@pytest.mark.once
def test_a_warm_start_learns_a_new_category(rng, estimators):
    model = estimators.MLPRegressor(members=1, warm_start=True, random_state=0)
    model.fit(*machines(rng, "abc", 200)[:2]).fit(*machines(rng, "z", 60)[:2])
    assert max(error_on(model.predict, "z"), error_on(model.predict, "abc")) < 0.04


@pytest.mark.once
def test_partial_fit_learns_a_category_that_a_later_batch_brings(rng, estimators):
    model = estimators.MLPRegressor(20, learning_rate_init=0.02, random_state=0)
    for kinds in ["ab"] * 20 + ["abz"] * 150:
        model.partial_fit(*machines(rng, kinds, 50)[:2])
    assert max(error_on(model.predict, "z"), error_on(model.predict, "ab")) < 0.2


@pytest.fixture
def pumps(rng):
    flow = rng.uniform(1, 2, 40)
    state = np.where(flow > 1.5, "worn", "New")
    return pd.DataFrame({"flow": flow, "head": flow**2, "state": state, "stages": flow * 6 // 3})


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("head", {}),
        ("head", {"target_transform": "log"}),
        (["head", "stages"], {}),
        ("state", {}),
        ("stages", {"task": "classification"}),
    ],
)
def test_a_target_that_is_also_an_input_is_refused(pumps, target, options):
    name = target if isinstance(target, str) else target[0]
    with pytest.raises(ValueError, match=f"'{name}' is also a column of x"):
        sh.fit(pumps, pumps[target], **options)


def test_train_and_the_estimators_refuse_it_too(pumps, estimators):
    with pytest.raises(ValueError, match="'head' is also a column"):
        by_train(pumps, pumps["head"])
    with pytest.raises(ValueError, match="'head' is also a column"):
        estimators.MLPRegressor().fit(pumps, pumps["head"])
    for name in "state", "stages":
        with pytest.raises(ValueError, match=f"'{name}' is also a column"):
            estimators.MLPClassifier().fit(pumps, pumps[name])


def test_a_shared_name_alone_is_accepted_and_so_is_an_autoencoder(pumps):
    x = pumps[["flow", "head"]].to_numpy()
    shifted = [(pumps, pumps[name].shift(1).bfill()) for name in ("head", "state")]
    for inputs, targets in [*shifted, (x, x), (pd.DataFrame(x), pd.DataFrame(x))]:
        sh.fit(inputs, targets, hidden=2, members=1, epochs=1, seed=0)


def sum_of_curves(rng, rows, kinds="abc", span=(0, 1)):
    x = pd.DataFrame({"u": rng.uniform(*span, rows), "v": rng.lognormal(size=rows)})
    x["kind"], x[["p", "q", "r"]] = rng.choice(list(kinds), rows), rng.uniform(size=(rows, 3))
    y = np.sin(9 * x["u"]) + np.log(x["v"]) + x["kind"].map(EFFECTS)
    return x, y.to_numpy() + rng.normal(0, 0.1, rows)


@may_name_outliers
@pytest.mark.slow
def test_a_binned_network_learns_a_bend_beyond_its_steps():
    def rows(low, count):
        x = rng.uniform(size=(count, 3)) + np.array([low, 0, 0])
        return x, np.sin(3 * x[:, 0]) + x[:, 1] ** 2 + x[:, 2] / 2 + rng.normal(0, 0.05, count)

    rng = np.random.default_rng(5)
    net = sh.fit(*rows(0, 200), seed=5)
    assert net.record.cross_validation.chosen.startswith("binned")
    later, (x, y) = updated(net, *rows(1, 20)), rows(1, 500)
    low, high = later.interval(x)
    assert rmse(later(x), y) < 0.12
    assert np.mean((low < y) & (y < high)) > 0.88


@may_name_outliers
@pytest.mark.parametrize("rows", [4, 40])
@pytest.mark.parametrize("new", [{"kinds": "z"}, {"span": (1, 1.5)}], ids=["category", "range"])
@pytest.mark.slow
def test_an_additive_network_keeps_what_it_knew(rng, rows, new):
    net, (x, y) = sh.fit(*sum_of_curves(rng, 200), seed=0), sum_of_curves(rng, 500)
    assert net.record.cross_validation.chosen.startswith("additive")
    later = updated(net, *sum_of_curves(rng, rows, **new))
    assert rmse(later(x).ravel(), y) < 1.3 * rmse(net(x).ravel(), y)
