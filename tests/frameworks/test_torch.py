"""What is particular to PyTorch: autograd's own interface, its compiler, and its devices."""

import array_api_compat.torch
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import shallows as sh

X = np.linspace(-1, 1, 40)


def test_the_slope_is_kept_where_pytorchs_own_is_zero():
    n = torch.tensor([20.0, 20.0], requires_grad=True)
    (sh.logsig(n[0]) + torch.sigmoid(n[1])).backward()
    assert n.grad.tolist() == pytest.approx([np.exp(-20), 0], rel=1e-6, abs=0)


def test_pytorchs_own_checks_of_derivatives_pass():
    net = sh.Ensemble([2, 3, 3], ["silu", "log_softmax"], members=2, seed=0, backend="numpy")
    x = torch.tensor([[0.3, -0.7], [1.0, 0.2]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(net, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(net, x, check_fwd_over_rev=True)


def test_autograd_can_follow_inference_mode():
    net, x = sh.Network([1, 3, 1], seed=0), torch.tensor(X, requires_grad=True)
    with torch.inference_mode():
        net(x)
    net(x).sum().backward()
    assert_allclose(x.grad, net.jacobian(X).ravel())


def test_a_compiled_program_follows_new_weights_and_shapes_and_has_gradients():
    net = sh.Network([1, 3, 1], seed=0)
    program = torch.compile(lambda x: net(x).sum(), fullgraph=True, backend="aot_eager")
    for rows in 5, 9, 20:
        x = torch.tensor(X[:rows], requires_grad=True)
        program(x).backward()
        assert_allclose(x.grad, net.jacobian(X[:rows]).ravel())
        net.parameters = 2 * net.parameters


def test_a_program_of_shapes_alone_can_run():
    y = sh.Network([2, 3, 4])(torch.empty((5, 2), device="meta"))
    assert (y.shape, y.device.type) == ((5, 4), "meta")


def test_training_ignores_the_datas_gradients():
    x = torch.tensor(X, requires_grad=True)
    net = sh.fit(x, torch.sin(3 * x), hidden=4, members=1, seed=0)
    assert (net.backend.name, x.grad) == ("torch", None)
    assert_allclose(net(X), np.sin(3 * X), atol=0.02)


def test_devices_have_pytorchs_names():
    assert sh.get_backend("torch:cpu").device == torch.device("cpu")
    for name in "cuda:99", "abacus":
        with pytest.raises(sh.BackendError, match=f"no device {name}.*torch:mps"):
            sh.get_backend(f"torch:{name}")


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_the_contracts_defaults_are_enough_to_train():
    plain = sh.Backend("plain", array_api_compat.torch, torch.Tensor)
    net = sh.Network([1, 4, 1], seed=0, backend=plain)
    assert sh.train(net, X, np.sin(3 * X), trainer="br").loss[-1] < 1e-4
    assert not plain.inverse_root(-torch.ones((1, 1, 1)))[1]
