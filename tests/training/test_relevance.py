"""The inputs' gains are learnt from the rows, so that useless inputs do no harm."""

from dataclasses import replace

import numpy as np
import pytest

import shallows as sh
from shallows.objective.curvature import ResidualSpace, WeightSpace
from shallows.training import budget
from shallows.training import plan as plans


def rmse(net, x, y):
    return np.sqrt(np.mean((net(x) - y) ** 2))


def gains(net, x):
    """Return how widely each of the first layer's inputs varies, relative to the widest."""
    spread = net.input_scaling.apply(x).std(axis=0)
    return spread / spread.max()


def ridge_of_two(rows, inputs, noise=0.0):
    """Return rows to train on and to test on, of a function of the first two inputs."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (rows + 500, inputs))
    y = np.sin(3 * x[:, 0]) * x[:, 1] + x[:, 1] ** 2
    return x[:rows], y[:rows] + rng.normal(0, noise, rows), x[rows:], y[rows:]


@pytest.fixture
def without_relevance(monkeypatch):
    def switch_off():
        choose = plans._with_relevance
        monkeypatch.setattr(
            plans, "_with_relevance", lambda *given: replace(choose(*given), relevance=None)
        )

    return switch_off


@pytest.mark.float64
def test_each_weights_part_of_the_effective_parameters_is_the_same_in_both_spaces(backend):
    jacobian, damping = np.random.default_rng(0).normal(size=(2, 7, 4)), np.array([0.5, 3.0])
    matrix = jacobian @ jacobian.mT
    expected = np.linalg.diagonal(
        matrix @ np.linalg.inv(matrix + damping[:, None, None] * np.eye(7))
    )
    for curvature in (
        WeightSpace(backend, backend.asarray(matrix)),
        ResidualSpace.of(backend, backend.asarray(jacobian)),
    ):
        np.testing.assert_allclose(
            backend.to_numpy(curvature.effective_by_weight(damping)), expected
        )


@pytest.mark.parametrize("trainer", ["auto", "br"])
def test_train_fades_useless_inputs_out(trainer, without_relevance):
    x, y, x_test, y_test = ridge_of_two(60, 8)
    net, plain = (sh.Network([8, 10, 1], seed=0) for _ in range(2))
    assert "gain" in str(sh.train(net, x, y, trainer=trainer, epochs=100).plan)
    without_relevance()
    sh.train(plain, x, y, trainer=trainer, epochs=100)
    assert gains(net, x)[2:].max() < 0.05
    assert rmse(net, x_test, y_test) < rmse(plain, x_test, y_test) / 5


@pytest.mark.slow
def test_fit_finds_fine_detail_beside_useless_inputs():
    # Branin's function is nearly a quadratic, which the evidence would settle for if asked early.
    x = np.random.default_rng(0).uniform([-5, 0, 0, 0], [10, 15, 1, 1], (550, 4))
    a, b = x[:, :2].T
    y = (b - 0.13 * a**2 + 1.6 * a - 6) ** 2 + 9.6 * np.cos(a)
    assert rmse(sh.fit(x[:50], y[:50], members=2, seed=0), x[50:], y[50:]) < 2  # The cosine is 6.8.


@pytest.mark.slow
def test_a_classifier_fades_useless_inputs_out(without_relevance):
    x, y, x_test, y_test = ridge_of_two(200, 12)
    net = sh.fit(x, y > 0.3, members=2, seed=0)
    without_relevance()
    plain = sh.fit(x, y > 0.3, members=2, seed=0)
    wrong = [np.mean(each.classify(x_test) != (y_test > 0.3)) for each in (net, plain)]
    assert wrong[0] < wrong[1] / 2


@pytest.mark.slow
def test_adam_fades_useless_inputs_out(monkeypatch, without_relevance):
    monkeypatch.setattr(budget, "is_solvable", lambda *_: False)
    x, y, x_test, y_test = ridge_of_two(1000, 30, noise=0.05)
    net = sh.fit(x, y, hidden=(32, 32), members=1, epochs=80, seed=0)
    without_relevance()
    plain = sh.fit(x, y, hidden=(32, 32), members=1, epochs=80, seed=0)
    assert net.record.trainer == "adam"
    assert rmse(net, x_test, y_test) < rmse(plain, x_test, y_test) / 1.5


def test_a_column_of_categories_has_one_gain():
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice(list("abc"), 90) for name in ("matters", "useless")})
    table["t"] = rng.uniform(-1, 1, 90)
    y = np.sin(2 * table["t"]) + (table["matters"] == "a") + rng.normal(0, 0.02, 90)
    learnt, start = (
        sh.fit(table, y, members=2, seed=0, epochs=epochs).input_scaling for epochs in (30, 0)
    )
    factors = learnt.gain / start.gain
    matters, useless = (factors[learnt.sources == column] for column in (0, 1))
    assert len(matters) > 1
    np.testing.assert_allclose(matters, matters[0])
    np.testing.assert_allclose(useless, useless[0])
    assert useless[0] < matters[0] / 5


@pytest.mark.slow
def test_a_column_of_row_numbers_does_no_harm_to_later_rows():
    x, y, x_test, y_test = ridge_of_two(150, 2, noise=0.05)
    y_test = y_test + np.random.default_rng(1).normal(0, 0.05, 500)
    numbered = np.column_stack([np.concatenate([x, x_test]), np.arange(650)])
    plain = rmse(sh.fit(x, y, members=2, seed=0), x_test, y_test)
    assert rmse(sh.fit(numbered[:150], y, members=2, seed=0), numbered[150:], y_test) < 1.25 * plain


def test_the_best_weights_predict_as_they_did_before_the_gains_moved():
    x, y, x_test, y_test = ridge_of_two(60, 4)
    net = sh.Network([4, 8, 1], seed=0)
    record = sh.train(net, x, y, trainer="br", epochs=30, validation=(x_test, -y_test))
    assert record.best_epoch < record.epochs - 8
    assert rmse(net, x_test, -y_test) ** 2 == pytest.approx(min(record.validation_loss))


def test_one_wild_cell_does_not_make_a_prediction_as_wild():
    x, y, _, _ = ridge_of_two(80, 2, noise=0.05)
    assert abs(sh.fit(x, y, members=2, seed=0)([0.5, 1e4])) < 100


@pytest.mark.parametrize(
    ("sizes", "scale", "trainer"),
    [
        ([4, 5, 1], True, "trainbr"),
        ([4, 5, 1], True, "adam"),
        ([4, 5, 1], False, "br"),
        ([4, 1], True, "br"),
    ],
)
def test_the_gains_stay_under_matlabs_steps_a_named_method_no_scaling_or_no_hidden_layer(
    sizes, scale, trainer
):
    x, y, _, _ = ridge_of_two(60, 4)
    net = sh.Network(sizes, scale=scale, seed=0)
    assert sh.train(net, x, y, trainer=trainer, epochs=12).plan.relevance is None
    assert gains(net, x).min() > 0.8


def ridge_error(x, y, x_test, y_test):
    """Return the test error of the best of several ridge regressions."""
    centred, errors = x - x.mean(axis=0), []
    for penalty in np.logspace(-1, 4, 11):
        w = np.linalg.solve(centred.T @ centred + penalty * np.eye(x.shape[1]), centred.T @ y)
        errors.append(np.std((x_test - x.mean(axis=0)) @ w + y.mean() - y_test))
    return min(errors)


@pytest.mark.parametrize(("rows", "inputs", "signal"), [(30, 10, 1), (50, 100, 0), (300, 100, 1)])
@pytest.mark.slow
def test_few_rows_of_a_trend_or_of_noise_are_fitted_as_well_as_by_ridge(rows, inputs, signal):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows + 1000, inputs))
    y = signal * x @ rng.normal(size=inputs) / inputs**0.5 + rng.normal(0, 0.5, len(x))
    split = x[:rows], y[:rows], x[rows:], y[rows:]
    net = sh.fit(*split[:2], seed=0)
    assert rmse(net, *split[2:]) < 1.1 * ridge_error(*split)


@pytest.mark.slow
def test_few_rows_with_a_bend_in_two_of_many_inputs_get_hidden_layers():
    x, y, x_test, y_test = ridge_of_two(100, 25, noise=0.02)
    assert rmse(sh.fit(x, y, seed=0), x_test, y_test) < ridge_error(x, y, x_test, y_test) / 5


@pytest.mark.once
def test_of_very_many_inputs_the_useless_are_left_out_and_the_columns_stay(tmp_path):
    x, y, x_test, y_test = ridge_of_two(300, 60, noise=0.05)
    net = sh.fit(x[:, ::-1], y, seed=0, epochs=30)
    assert net.record.cross_validation.chosen.endswith("20 inputs")
    assert rmse(net, x_test[:, ::-1], y_test) < 0.05
    assert net.importance(x[:, ::-1])[-2:].sum() > 0.98
    assert np.count_nonzero(net.jacobian(x[0, ::-1])) == 20
    net.save(tmp_path / "net.safetensors")
    np.testing.assert_array_equal(sh.load(tmp_path / "net.safetensors")(x), net(x))
    assert sh.train(net, x_test[:20, ::-1], y_test[:20]).trainer == "update"


@pytest.mark.once
def test_many_slight_effects_keep_their_inputs():
    x, y, _, _ = ridge_of_two(600, 40, noise=0.02)
    net = sh.fit(x, y + 0.05 * x.sum(axis=1), seed=0, epochs=0)
    assert len(net.input_scaling.gain) == 40
