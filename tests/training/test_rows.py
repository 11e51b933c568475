"""Splits, shuffles, weights and blocks of rows."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shallows as sh
from shallows.data.splits import in_whole_batches, shuffled
from shallows.trainers import Adam


def held_out(rows, fraction=0.15, seed=0, **options):
    x = np.arange(rows)
    net = sh.Network([1, 1], seed=seed)
    return sh.train(net, x, x, validation=fraction, epochs=0, **options).validation_rows


@given(st.integers(10, 500), st.floats(0.001, 0.9), st.integers(0, 2**64 - 1))
def test_a_split_holds_out_its_share_and_leaves_rows_on_both_sides(total, fraction, seed):
    held = held_out(total, fraction, seed)
    assert abs(len(held) - fraction * total) < 1.5
    assert 0 < len(held) < total


def test_rows_keep_their_side_when_more_are_appended():
    before, after = held_out(200), held_out(777)
    np.testing.assert_array_equal(before, after[after < 200])


@pytest.mark.parametrize("outputs", [1, 3])
def test_the_split_is_stratified(rng, outputs):
    for seed in range(8):
        labels = rng.permutation(np.repeat([0, 1, 2], [293, 6, 1])) % max(outputs, 2)
        net = sh.Network([2, outputs], ["softmax" if outputs > 1 else "logsig"], seed=seed)
        record = sh.train(net, rng.normal(size=(300, 2)), labels, trainer="lm", epochs=0)
        assert np.bincount(labels[record.validation_rows], minlength=3)[1:].tolist() == [1, 0]


def test_a_split_does_not_follow_a_period_in_the_rows():
    np.testing.assert_allclose(np.bincount(held_out(50_000, 0.2, 7) % 5), 2000, rtol=0.1)


@pytest.mark.parametrize("validation", ["auto", 0.3])
def test_a_group_is_held_out_whole(rng, validation):
    groups = rng.choice([f"batch {letter}" for letter in "abcdefghijklmnopqrst"], 200)
    held = held_out(200, validation, groups=groups.astype(object))
    assert len(set(groups[held])) == (3 if validation == "auto" else 6)
    assert not set(groups[held]) & set(np.delete(groups, held))


def test_validation_takes_row_numbers(rng):
    x, rows = rng.normal(size=(40, 2)), [39, 3, 20]
    y, nets = x[:, 0] ** 2, [sh.Network([2, 3, 1], seed=0) for _ in range(2)]
    listed = sh.train(nets[0], x, y, validation=rows, epochs=3)
    rest = np.delete(x, rows, 0), np.delete(y, rows)
    apart = sh.train(nets[1], *rest, validation=(x[rows], y[rows]), epochs=3)
    assert listed.validation_rows.tolist() == sorted(rows)
    assert apart.validation_rows.tolist() == []
    np.testing.assert_allclose(listed.validation_loss, apart.validation_loss)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fraction": [3, 10]}, "row 10, but rows run from 0 to 9"),
        ({"fraction": np.arange(10)}, "none to train on"),
        ({"fraction": np.arange(10) > 5}, "row numbers"),
        ({"groups": [1, 2]}, "each of 10 rows"),
        ({"groups": [1] * 10}, "none of the 1 groups"),
    ],
)
def test_rows_and_groups_that_cannot_be_held_out_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        held_out(10, **options)


@given(st.integers(1, 300), st.integers(1, 50), st.integers(1, 20))
def test_an_epoch_visits_every_row_once_in_whole_batches(total, size, batch):
    stacks = list(in_whole_batches(shuffled(total, size, np.random.default_rng(0)), batch))
    assert sorted(np.concatenate([stack.ravel() for stack in stacks])) == list(range(total))
    assert all(stack.shape[1] == batch for stack in stacks[:-1])


def test_each_block_of_a_shuffle_spans_sorted_rows():
    for block in shuffled(10_000, 100, np.random.default_rng(0)):
        assert abs(block.mean() - 5000) < 100
        assert abs(np.corrcoef(block, np.arange(100))[0, 1]) < 0.5


@pytest.mark.float64
@pytest.mark.parametrize("trainer", ["lm", "gdm"])
def test_small_blocks_give_the_same_run(trainer, backend, rng, monkeypatch):
    x, weight = rng.normal(size=(300, 2)), rng.uniform(size=300)

    def run():
        net = sh.Network([2, 3, 2], ["tansig", "softmax"], seed=0)
        record = sh.train(
            net, x, x[:, 0] > x[:, 1] ** 2, trainer=trainer, sample_weight=weight, epochs=3
        )
        return np.concatenate([record.loss, record.validation_loss, net(x).ravel()])

    whole = run()
    monkeypatch.setattr(backend, "block_bytes", 20_000)
    np.testing.assert_allclose(run(), whole, rtol=1e-7)


def test_a_weight_counts_as_so_many_copies(rng):
    x, copies = rng.normal(size=(20, 2)), rng.integers(0, 4, 20)
    y = np.sin(x[:, 0])
    weighted, repeated = sh.Network([2, 3, 1], seed=0), sh.Network([2, 3, 1], seed=0)
    sh.train(weighted, x, y, sample_weight=copies, validation=None, epochs=4)
    sh.train(repeated, x.repeat(copies, 0), y.repeat(copies), validation=None, epochs=4)
    np.testing.assert_allclose(weighted(x), repeated(x), atol=1e-8)


@pytest.mark.parametrize("trainer", ["lm", Adam(0.02, batch_size=3)])
def test_weights_balance_the_classes(trainer):
    net = sh.Network([1, 2], ["softmax"], seed=0)
    sh.train(net, [7] * 4, [0, 0, 0, 1], sample_weight=[1, 1, 1, 3], trainer=trainer, epochs=20)
    np.testing.assert_allclose(net([7]), [[0.5, 0.5]], atol=0.05)


def test_arrays_of_the_backend_train_as_host_data_does(backend, rng):
    x, labels = rng.normal(size=(50, 2)).astype("float32"), rng.integers(0, 3, 50)
    nets = [sh.Network([2, 3], ["softmax"], seed=0) for _ in range(2)]
    sh.train(nets[0], x.astype(">f4"), np.eye(3, dtype=bool)[labels].tolist(), epochs=2)
    sh.train(nets[1], backend.asarray(x), backend.asarray(labels), epochs=2)
    np.testing.assert_allclose(nets[0](x), nets[1](x), atol=1e-12)


@pytest.mark.once
@pytest.mark.parametrize("trainer", ["lm", "gd", Adam(batch_size=256), "predict"])
def test_ten_times_the_rows_need_no_more_working_memory(trainer, rng):
    def peak(rows):
        table = rng.normal(size=(rows, 7))
        x, y = table[:, :-1], table[:, -1]
        net = sh.Network([6, 4, 1], seed=0)
        tracemalloc.start()
        try:
            if trainer == "predict":
                result = net(x).nbytes
                return tracemalloc.get_traced_memory()[1] - result
            sh.train(net, x, y, trainer=trainer, epochs=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(40_000)  # Kernels are compiled once.
    assert peak(400_000) < 1.1 * peak(40_000)
