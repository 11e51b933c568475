"""What is particular to PyTorch: autograd's own interface, its compiler, and its devices."""

import threading
from concurrent.futures import ThreadPoolExecutor

import array_api_compat.torch
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils._python_dispatch import TorchDispatchMode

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


def test_a_read_only_or_reversed_array_is_copied(backend):
    fixed = np.broadcast_to(X, X.shape)
    for asarray in backend.asarray, backend.xp.asarray:
        assert not np.shares_memory(asarray(fixed).numpy(), fixed)
        assert_array_equal(asarray(X[::-1]), X[::-1])


def test_autocast_changes_no_result(float32_results):
    expected = float32_results()
    with torch.autocast("cpu"):
        results = float32_results()
        assert (torch.eye(2) @ torch.eye(2)).dtype == torch.bfloat16
    for result, right in zip(results, expected, strict=True):
        assert_array_equal(result, right, strict=True)


def precisions():
    return [each.matmul.fp32_precision for each in (torch.backends.cuda, torch.backends.mkldnn)]


@pytest.fixture
def usual_precision_afterwards():
    yield
    torch.set_float32_matmul_precision("highest")
    for each in torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul:
        each.fp32_precision = "none"


@pytest.mark.usefixtures("usual_precision_afterwards")
@pytest.mark.parametrize(
    "lower",
    [
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    ],
    ids=["set_float32_matmul_precision", "allow_tf32", "fp32_precision"],
)
def test_no_product_may_use_tf32(float32_results, lower):
    # Most CPUs ignore the setting, so this looks at what each product is allowed.
    allowed = set()

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            if any(name in str(operation) for name in ("mm.", "linalg")):
                allowed.add((*precisions(), torch.backends.cuda.matmul.allow_tf32))
            return operation(*arguments, **options or {})

    lower()
    chosen = precisions()
    with Watching():
        float32_results()
    assert allowed == {("ieee", "ieee", False)}
    assert precisions() == chosen


@pytest.mark.usefixtures("usual_precision_afterwards")
def test_an_inherited_precision_is_still_inherited_after_a_call():
    torch.backends.fp32_precision = "tf32"
    sh.tansig(torch.ones(1))
    torch.backends.fp32_precision = "none"
    assert precisions() == ["none", "none"]


@pytest.mark.usefixtures("usual_precision_afterwards")
def test_tf32_comes_back_when_the_last_thread_has_finished(backend):
    has_started, may_finish = threading.Event(), threading.Event()

    def outlast():
        with backend.running():
            has_started.set()
            may_finish.wait()
            return precisions()

    torch.set_float32_matmul_precision("high")
    with ThreadPoolExecutor() as pool:
        with backend.running():
            later = pool.submit(outlast)
            has_started.wait(60)
        may_finish.set()
    assert later.result() == ["ieee", "ieee"]
    assert torch.get_float32_matmul_precision() == "high"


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
