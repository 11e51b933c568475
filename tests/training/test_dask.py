"""Training and prediction on Dask arrays, on a cluster of worker processes."""

import os
import signal

import numpy as np
import pytest

import shallows as sh
from shallows.objective import Objective
from shallows.trainers import BY_NAME

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.once

CHUNKS = (0, 130, 1, 0, 47, 122, 0)
X = np.random.default_rng(0).normal(50, 10, (300, 3))
Y = np.sin(X[:, 0] / 10) + X[:, 1] / 30
FULL_BATCH = [name for name, trainer in BY_NAME.items() if trainer.batch_size is None]


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def spread(array, chunks=CHUNKS):
    return da.from_array(array, chunks=(chunks, *array.shape[1:]))


def assert_same_run(make, y=Y, callback=None, **options):
    here, there = make(), make()
    expected = sh.train(here, X, y, **options)
    record = sh.train(there, spread(X), spread(y, (100, 200)), callback=callback, **options)
    np.testing.assert_allclose(record.loss, expected.loss, rtol=1e-7)
    np.testing.assert_allclose(record.validation_loss, expected.validation_loss, rtol=1e-7)
    np.testing.assert_allclose(there(X), here(X), atol=1e-7)


@pytest.mark.parametrize("trainer", FULL_BATCH)
def test_losses_equal_the_run_in_memory(trainer, client):
    assert_same_run(lambda: sh.Network([3, 4, 1], seed=0), trainer=trainer, epochs=3)


def test_ensembles_classes_and_weights_work_too(client):
    assert_same_run(
        lambda: sh.Ensemble([3, 4, 3], ["tansig", "softmax"], members=2, seed=0),
        y=np.digitize(Y, [1, 2]),
        sample_weight=np.arange(300) % 4,
        epochs=2,
    )


def test_gaps_wild_cells_and_a_logarithm_are_handled_as_in_memory(client):
    x = np.ma.masked_greater(X, 70)
    x[5, 0] = -9999
    options = {"hidden": 3, "members": 1, "epochs": 3, "seed": 0, "target_transform": "log"}
    here, there = sh.fit(x, np.exp(Y), **options), sh.fit(spread(x), spread(np.exp(Y)), **options)
    assert there.input_scaling.squashes.tolist() == [True] + [False] * 5
    np.testing.assert_allclose(there(spread(x)).compute(), here(x), rtol=1e-6)


def test_wild_and_unknown_targets_and_repeats_are_handled_as_in_memory(client):
    x, y = X[np.arange(300) % 100], Y[np.arange(300) % 100] + np.arange(300) / 3000
    y[[7, 131, 250]] = np.nan, -999, 1e9
    options = {"hidden": 3, "members": 1, "epochs": 3, "seed": 0, "validation": 0.2}
    with pytest.warns(UserWarning, match="outliers"):
        here, there = (sh.fit(put(x), put(y), **options) for put in (np.asarray, spread))
    assert there.record.outliers.tolist() == [131, 250]
    np.testing.assert_array_equal(there.record.validation_rows, here.record.validation_rows)
    np.testing.assert_allclose(there.predict(X, True), here.predict(X, True), rtol=1e-6)


def test_the_contest_is_held_as_in_memory(client, monkeypatch):
    # Matrices in float32 round with the order of their sums, and would move the fit by 1e-4.
    monkeypatch.setattr(Objective, "bears_float32", lambda *_: False)
    y = np.exp(Y + np.random.default_rng(0).normal(0, 0.3, 300))
    here, there = (sh.fit(put(X), put(y), epochs=14, seed=0) for put in (np.asarray, spread))
    ours, theirs = here.record.cross_validation, there.record.cross_validation
    assert ours.chosen == theirs.chosen
    np.testing.assert_allclose(theirs.predictions, ours.predictions, rtol=1e-6)
    np.testing.assert_allclose(there.interval(X), here.interval(X), rtol=1e-8)


def test_labels_stay_in_their_partitions(client):
    y, options = np.where(Y > 1.5, 7, 3), {"hidden": 3, "members": 1, "epochs": 3, "seed": 0}
    here = sh.fit(X, y, task="classification", **options)
    there = sh.fit(spread(X), spread(y), task="classification", **options)
    assert there.classes == (3, 7)
    np.testing.assert_array_equal(there.classify(spread(X)).compute(), here.classify(X))


def test_a_local_scheduler_serves_as_well():
    with dask.config.set(scheduler="threads"):
        assert_same_run(lambda: sh.Network([3, 2, 1], ["tansig", "logsig"], seed=0), epochs=2)


@pytest.mark.parametrize("is_filtered", [False, True])
def test_x_and_y_come_from_one_evaluation_of_their_source(is_filtered):
    runs = []

    def simulate():
        runs.append(None)
        x = np.random.default_rng(len(runs)).uniform(-1, 1, (100, 2))
        return np.column_stack([x, x.sum(axis=1)])

    parts = [da.from_delayed(dask.delayed(simulate)(), (100, 3), float) for _ in range(3)]
    table = da.concatenate(parts)
    table = table[table[:, 0] > 0] if is_filtered else table
    with dask.config.set(scheduler="synchronous"):
        net = sh.fit(table[:, :2], table[:, 2], hidden=(), members=1, seed=0)
    assert len(runs) == 3
    np.testing.assert_allclose(net([[0.5, 0.25]]), 0.75, atol=1e-6)


def test_prediction_is_lazy_and_keeps_the_partitions(client):
    net = sh.Network([3, 4, 1], seed=0)
    sh.train(net, X, Y, epochs=1)
    x = da.from_array(X, chunks=(CHUNKS, 2))
    for method in net.predict, net.jacobian:
        lazy = method(x)
        assert (lazy.chunks[0], lazy.shape) == (CHUNKS, method(X).shape)
        np.testing.assert_allclose(lazy.compute(), method(X))
    np.testing.assert_allclose(net(x[x[:, 0] > 50]).compute(), net(X[X[:, 0] > 50]))


def test_partitions_stay_on_their_workers(client):
    def sent(dask_worker):
        return dask_worker.transfer_outgoing_bytes_total

    table = da.random.default_rng(0).normal(size=(60_000, 4), chunks=(10_000, 4)).persist()
    distributed.wait(table)
    traffic = []
    sh.train(
        sh.Network([3, 4, 1], seed=0),
        table[:, :3],
        table[:, 3],
        epochs=4,
        callback=lambda record: traffic.append(sum(client.run(sent).values())),
    )
    assert 0 < traffic[-1] - traffic[0] < table.nbytes / table.npartitions / 2


@pytest.mark.parametrize("trainer", ["adam", sh.trainers.GradientDescent(batch_size=10)])
def test_mini_batches_are_refused(trainer, client):
    with pytest.raises(ValueError, match=r"mini-batches.*'lm'"):
        sh.train(sh.Network([3, 1]), spread(X), spread(Y), trainer=trainer)


def test_bad_data_is_named_by_its_row_in_the_whole(client):
    x = X.copy()
    x[200, 1] = np.inf
    net = sh.Network([3, 1])
    with pytest.raises(ValueError, match="row 200, column 1"):
        sh.train(net, spread(x), Y)
    with pytest.raises(ValueError, match=r"pass x\.T"):
        sh.train(net, spread(X).T, Y)
    with pytest.raises(TypeError, match="map_blocks"):
        sh.logsig(spread(X))
    with pytest.raises(TypeError, match="x must be one too"):
        sh.train(net, X, spread(Y))


def test_a_worker_killed_mid_run_changes_nothing(client):
    killed = []

    def kill(record):
        if record.epochs == 1:
            held = {worker: len(keys) for worker, keys in client.has_what().items()}
            killed.append(client.run(os.getpid)[max(held, key=held.get)])
            os.kill(killed[0], signal.SIGKILL)

    assert_same_run(lambda: sh.Network([3, 4, 1], seed=0), callback=kill, epochs=3)
    client.wait_for_workers(2)
    assert killed[0] not in client.run(os.getpid).values()
