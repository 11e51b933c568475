"""Several cards, and moving arrays and networks to them."""

import copy
import pickle

import cupy
import numpy as np
import pytest

import shallows as sh

two_cards = pytest.mark.skipif(cupy.cuda.runtime.getDeviceCount() < 2, reason="there is one card")


@pytest.mark.parametrize("rows", [3, 50_000])
@pytest.mark.parametrize("view", [np.asarray, np.asfortranarray, lambda a: a[::-2, 1:]])
def test_host_arrays_of_any_size_and_layout_arrive_whole(backend, rng, view, rows):
    a = view(rng.normal(size=(rows, 9)))
    np.testing.assert_array_equal(backend.asarray(a).get(), a, strict=True)


@two_cards
def test_a_setting_on_another_card_lasts(backend, monkeypatch):
    monkeypatch.setattr(sh.get_backend("cupy:1"), "block_bytes", 12345)
    with cupy.cuda.Device(1):
        there = cupy.ones(1)
    assert sh.get_backend("cupy:1").block_bytes == backend.following(there).block_bytes == 12345
    assert backend.block_bytes != 12345


@two_cards
@pytest.mark.parametrize(
    "twin", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_of_a_network_stays_on_its_card(twin):
    assert twin(sh.Network([2, 1], backend="cupy:1")).backend.device.id == 1


@two_cards
def test_a_network_takes_a_slice_from_another_card(rng):
    x, net = rng.normal(size=(6, 4)), sh.Network([2, 1], seed=0, backend="cupy:1")
    np.testing.assert_allclose(net(cupy.asarray(x)[::2, 1:3]).get(), net(x[::2, 1:3]))
