"""Test rows are scored after each epoch, and decide nothing."""

import numpy as np
import pandas as pd
import pytest
from cases import measured

import shallows as sh


@pytest.mark.parametrize("trainer", ["auto", "lm", "adam"])
def test_the_test_loss_is_each_epochs_error_in_the_users_units(rng, trainer):
    (x, y), (new_x, new_y) = measured(rng, 100), measured(rng, 30)
    net, seen = sh.Network([3, 4, 1], seed=0), []

    def watch(_):
        seen.append(np.mean((net(new_x) - 50 * new_y) ** 2))

    test = new_x, 50 * new_y
    record = sh.train(net, x, 50 * y, trainer=trainer, epochs=10, test=test, callback=watch)
    np.testing.assert_allclose(record.test_loss[1:], seen, rtol=1e-5)
    assert f"test {np.mean((net(new_x) - 50 * new_y) ** 2):.4g}" in repr(record)


@pytest.mark.parametrize("trainer", ["auto", "adam"])
def test_even_gaps_names_and_wild_cells_among_them_change_nothing(rng, tmp_path, trainer):
    (x, y), (new_x, new_y) = measured(rng, 100), measured(rng, 30)
    new_x[0, 0], new_y[1], new_y[2] = np.nan, np.nan, -999
    for name, test in ("plain", None), ("tested", (new_x, pd.Series(new_y, name="head"))):
        net = sh.Network([3, 4, 1], seed=0)
        record = sh.train(net, x, y, trainer=trainer, epochs=6, test=test)
        net.save(tmp_path / name)
    assert (tmp_path / "plain").read_bytes() == (tmp_path / "tested").read_bytes()
    assert record.test_loss[-1] == pytest.approx(999**2 / 29, rel=0.02)


def test_an_ensemble_on_a_table_records_its_members_mean_cross_entropy(rng):
    table = pd.DataFrame({"flow": rng.normal(size=150), "site": rng.integers(20, size=150)})
    table["site"] = "site " + table["site"].astype(str)
    y = np.where(table["flow"] + rng.normal(size=150) > 0, "worn", "sound")
    test = table[100:][["site", "flow"]], y[100:]
    net = sh.fit(table[:100], y[:100], hidden=2, members=2, epochs=6, seed=0, test=test)
    losses = [-np.log(each(test[0])[range(50), 1 * (test[1] == "worn")]) for each in net.members]
    assert net.record.test_loss[-1] == pytest.approx(np.mean(losses))


@pytest.mark.once
@pytest.mark.parametrize(
    ("net", "test", "message"),
    [
        (sh.Network([1, 1]), 0.15, "test must be a pair"),
        (sh.Network([1, 1]), ([1, 2], [1, 2, 3]), "test y has shape"),
        (sh.NARX(), ([1, 2], [1, 2]), "compare model.simulate"),
    ],
)
def test_anything_but_a_pair_of_rows_is_refused(net, test, message):
    with pytest.raises(ValueError, match=message):
        sh.train(net, [1, 2, 3], [1, 2, 3], test=test)
