"""The NumPy backend in its process: threads, forks, interrupts, recordings and imports."""

import ctypes
import gc
import os
import subprocess
import sys
import textwrap
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

import shallows as sh
from shallows.trainers import Adam
from shallows_numpy import NumpyBackend
from shallows_numpy.linalg import blas
from shallows_numpy.runtime import blas_threads, recording, threads

pytestmark = pytest.mark.once


@pytest.fixture(params=[True, False], ids=["jit", "plain"])
def either(request):
    return NumpyBackend(jit=request.param)


@pytest.fixture
def compiled():
    pytest.importorskip("llvmlite")
    return NumpyBackend()


@pytest.fixture
def three_threads(monkeypatch):
    """Split work three ways, however many cores there are."""
    monkeypatch.setattr(threads, "allowed", lambda: 3)


def run_python(program, **variables):
    command = [sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=100, env=os.environ | variables
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def squash(xp, x):
    return xp.tanh(x)


def whole_numbers(rng, *shape):
    return rng.integers(-4, 5, shape).astype(float)


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("members", [1, 2, 5])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(333, 400, 90), (90, 400, 333), (999, 900, 1), (1, 900, 999)]
)
def test_products_that_threads_share_are_whole(either, rng, members, m, k, n):
    a, b = whole_numbers(rng, members, m, k), whole_numbers(rng, k, n)
    np.testing.assert_array_equal(either.matmul(a, b), a @ b)
    if m < 999:
        for each in a, a.mT.copy().mT:
            np.testing.assert_array_equal(either.gram(each), a @ a.mT)


@pytest.mark.usefixtures("three_threads")
def test_members_that_threads_share_are_each_solved(either, rng):
    a = either.gram(rng.normal(size=(4, 220, 400)))
    b = rng.normal(size=(4, 220, 1))
    x, _ = either.solve_spd(a, b)
    np.testing.assert_allclose(
        x, [scipy.linalg.solve(*pair) for pair in zip(a, b, strict=True)], atol=1e-12
    )


def test_views_are_multiplied_without_being_copied(either):
    a = np.ones((2, 300, 1000))[:, :, :500].mT
    b = np.ones((300, 4))
    either.matmul(a, b)
    tracemalloc.start()
    either.matmul(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 10


def test_the_number_of_threads_does_not_change_a_formula(either, monkeypatch, rng):
    n = rng.normal(size=(300, 4000))
    softmax = either.fuse(lambda xp, n: sh.softmax.value(xp, n, 0))
    results = []
    for count in 1, 3:
        monkeypatch.setattr(threads, "allowed", lambda count=count: count)
        results.append(softmax(n))
    np.testing.assert_array_equal(*results)


def test_tasks_run_at_once_and_their_errors_come_back():
    both_started = threading.Barrier(2, timeout=30)

    def task(index):
        both_started.wait()
        if threading.current_thread().name.startswith("shallows"):
            raise MemoryError

    with pytest.raises(MemoryError):
        threads.share(task, count=2, threads=2)


def test_blocks_get_a_thread_each_and_come_back_in_order(compiled, monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda: 2)
    monkeypatch.setattr(blas_threads.serial, "limits", lambda: [2])
    meeting = threading.Barrier(2)

    def divide(block):
        if block < 2:
            meeting.wait(timeout=10)
        return np.float64(block) / 0, block, threads.allowed()

    with compiled.running():  # Its silence must reach the other threads.
        _, blocks, teams = zip(*compiled.map_blocks(divide, range(7)), strict=True)
    assert blocks == tuple(range(7))
    assert teams == (1, 1, 1, 1, 1, 1, 2)  # The odd one out shares its operations instead.


def test_threadpoolctl_limits_the_threads():
    with threadpool_limits(2):
        assert threads.allowed() == min(2, threads._cores())
        assert threads.worth(threads.TASK_WORK) == 1
    with threadpool_limits(1):
        assert threads.allowed() == 1


def blas_limits():
    return {library.get_num_threads() for library in blas_threads.libraries()[0]}


def test_limits_hold_for_a_blas_that_threadpoolctl_does_not_know():
    program = """
        import numpy as np, threadpoolctl, shallows as sh
        threadpoolctl.OpenBLASController.filename_prefixes = ()
        threadpoolctl.MKLController.filename_prefixes = ()
        with threadpoolctl.threadpool_limits(1):  # Before the backend has been loaded.
            from shallows_numpy.runtime import blas_threads, threads
            threads._cores = lambda: 8
            print(blas_threads.serial.limits(), threads.allowed())
        print(threads.allowed())
    """
    limit = {"OPENBLAS_NUM_THREADS": "3", "OMP_NUM_THREADS": "4", "MKL_NUM_THREADS": "4"}
    assert run_python(program, **limit) == "[] 1\n3"


def test_the_pools_threads_have_one_blas_thread_each():
    """MKL and OpenBLAS on OpenMP keep a limit for each thread, which starts at the default."""
    program = """
        import threading, numpy as np, shallows as sh
        from shallows_numpy.runtime import blas_threads, threads
        backend, meeting = sh.get_backend("numpy"), threading.Barrier(2)
        backend.matmul(*np.ones((2, 100, 100)))
        threads.allowed = lambda: 2
        def limits(block):
            meeting.wait(timeout=30)
            return [each.get_num_threads() for each in blas_threads.libraries()[0]]
        print(sum(backend.map_blocks(limits, range(2)), []))
    """
    two = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "2")
    assert run_python(program, **two) in ("[1, 1]", "[]")


def test_each_of_two_threads_gets_its_limit_back_whichever_leaves_last(compiled):
    compiled.matmul(*np.ones((2, 100, 100)))
    gate = threading.Barrier(2, timeout=30)

    def leave_last():
        before = blas_limits()
        gate.wait()
        with threads.serial_blas():
            gate.wait()
            gate.wait()
            inside = blas_limits()
        return before, inside, blas_limits()

    with threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        mine, other = blas_limits(), pool.submit(leave_last)
        gate.wait()
        with threads.serial_blas():
            gate.wait()
        gate.wait()
        before, inside, after = other.result()
        assert inside <= {1}
        assert (after, blas_limits()) == (before, mine)


def test_a_blas_with_64_bit_integers_gives_the_same_results(either, monkeypatch, rng):
    """NumPy's wheels bring such a library, so it takes the place of SciPy's."""
    loaded = (each.dynlib for each in ThreadpoolController().lib_controllers)
    wide = next((each for each in loaded if hasattr(each, "scipy_dgemm_64_")), None)
    if wide is None:
        pytest.skip("NumPy has no BLAS with 64-bit integers here")
    assert blas.integer() == np.int32
    monkeypatch.setattr(
        blas, "address", lambda name: ctypes.cast(wide[f"scipy_{name}_64_"], ctypes.c_void_p).value
    )
    monkeypatch.setattr(blas, "integer", blas.integer.__wrapped__)
    assert blas.integer() == np.int64

    a = rng.normal(size=(2, 400, 90)).mT
    gram = either.gram(a)
    np.testing.assert_allclose(gram, a @ a.mT, atol=1e-10)
    np.testing.assert_allclose(either.matmul(a, a.mT), gram, atol=1e-10)
    gram[1, 50, 50] = -1
    x, solved = either.solve_spd(gram, gram[..., :1])
    assert solved.tolist() == either.inverse_root(gram)[1].tolist() == [True, False]
    np.testing.assert_allclose(x[0], np.eye(90, 1), atol=1e-12)


@pytest.mark.usefixtures("compiled")
def test_ctrl_c_as_any_call_to_llvm_returns_does_no_harm():
    program = """
        import _thread, gc, itertools, signal, numpy as np, shallows as sh
        from llvmlite.binding import ffi
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        backend, left = sh.get_backend("numpy"), 0
        def count_down():
            global left
            if (left := left - 1) == 0:
                _thread.interrupt_main()
        def shifted(by):
            return backend.fuse(lambda xp, x: x + by)(np.zeros(3))[0]
        shifted(0.5)
        ffi.register_lock_callback(lambda: None, count_down)
        for calls in itertools.count(1):
            try:
                left = calls
                shifted(-calls)
                break
            except KeyboardInterrupt:
                gc.collect()
                assert shifted(calls) == calls
        print(calls > 10)
    """
    assert run_python(program) == "True"


def test_an_exit_that_was_cut_off_is_made_good_by_the_next_product(either):
    with threadpool_limits(2):
        before = threadpool_info()
        blas_threads.serial.__enter__()
        either.matmul(*np.ones((2, 100, 100)))
        assert threadpool_info() == before


@pytest.mark.usefixtures("compiled")
def test_threads_may_compile_their_first_kernels_at_once():
    program = """
        import threading, numpy as np, shallows as sh
        from concurrent.futures import ThreadPoolExecutor
        sh.softmax([1.0])
        n, gate = np.zeros((10_000, 10)), threading.Barrier(4)
        def repeat(f):
            gate.wait()
            return [f(n, axis=-1)[0, 0].round(2) for _ in range(20)][-1]
        print(*ThreadPoolExecutor(4).map(repeat, [sh.softmax, sh.log_softmax] * 2))
    """
    assert run_python(program) == "0.1 -2.3 0.1 -2.3"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_fork_gets_through_while_another_thread_works_on_blocks():
    program = """
        import os, threading, time, numpy as np, shallows as sh
        backend, a, started = sh.get_backend("numpy"), np.ones((100, 100)), threading.Event()
        def work(block):
            started.set()
            time.sleep(0.2)
            return backend.matmul(a, a)[0, 0]
        threading.Thread(target=lambda: print(*backend.map_blocks(work, range(2)))).start()
        started.wait()
        if not os.fork():
            os._exit(0)
    """
    assert run_python(program, OPENBLAS_NUM_THREADS="2") == "100.0 100.0"


def test_a_large_state_may_be_transposed(compiled, rng):
    state = rng.normal(size=(200, 200))
    (result,) = compiled.replay(lambda s, items: (s[0].T,))((state,), (np.zeros(1),))
    np.testing.assert_array_equal(result, state.T)


def test_many_python_threads_get_their_own_results_and_leave_blas_as_it_was(either, rng):
    a = whole_numbers(rng, 1, 200, 200)

    def work(index):
        shifted = either.fuse(lambda xp, x: x + index)(np.broadcast_to(a, (20, 200, 200)))[:1]
        return either.matmul(shifted, a), either.gram(shifted)

    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        results = list(pool.map(work, range(12)))
        assert threadpool_info() == before
    for index, (product, gram) in enumerate(results):
        np.testing.assert_array_equal(product, (a + index) @ a)
        np.testing.assert_array_equal(gram, (a + index) @ (a + index).mT)


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("size", [4, 250])
def test_a_step_is_recorded_once_and_repeated_exactly(compiled, rng, size):
    calls = []

    def step(state, items):
        calls.append(None)
        return (compiled.fuse(squash)(compiled.matmul(*state, *items)),)

    run = compiled.replay(step)
    state, x = (rng.normal(size=(size, size)),), rng.normal(size=(9, size, size))
    result = run(run(state, (x[:5],)), (x[5:].copy(),))
    assert len(calls) == 1
    for item in x:
        state = step(state, (item,))
    np.testing.assert_array_equal(result, state)


def test_python_threads_may_share_one_run(compiled):
    run = compiled.replay(lambda s, i: (compiled.fuse(lambda xp, a, b: a + b)(*s, *i),))
    ones = np.ones((20_000, 1))
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda start: run((np.full(1, start),), (ones,))[0][0], np.arange(12.0))
    assert list(totals) == list(range(20_000, 20_012))


@pytest.mark.parametrize("output", ["purelin", "softmax"])
def test_the_mini_batch_step_of_training_is_recorded(compiled, monkeypatch, rng, output):
    def no_eager_steps(self, step):
        return lambda state, sequences: pytest.fail("the step ran eagerly")

    monkeypatch.setattr(sh.Backend, "replay", no_eager_steps)
    x = rng.normal(size=(100, 3))
    net = sh.Network([3, 5, 2], ["tansig", output], seed=0, backend=compiled)
    y = x[:, :2] if output == "purelin" else (x[:, 0] > 0).astype(int)
    record = sh.train(net, x, y, trainer=Adam(0.01, batch_size=16), epochs=5, validation=None)
    assert record.loss[-1] < record.loss[0]


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize(
    ("trainer", "sizes", "rows", "options"),
    [
        ("lm", [3, 5, 1], 100, {"weight_decay": 1e-3}),
        ("trainlm", [3, 4, 4, 2], 100, {"sample_weight": np.arange(100)}),
        ("br", [8, 12, 1], 30, {"loss": "huber"}),
        ("trainbr", [6, 20, 20, 6], 130, {}),
        ("br", [8, 16, 12, 1], 2500, {}),
    ],
    ids=["lm", "trainlm", "few rows", "by layers", "several batches"],
)
def test_an_epoch_is_recorded_and_equals_the_eager_one(
    compiled, monkeypatch, rng, trainer, sizes, rows, options
):
    x = rng.normal(size=(rows, sizes[0]))

    def losses():
        net = sh.Ensemble(sizes, members=2, seed=0, backend=compiled)
        record = sh.train(net, x, np.sin(x[:, : sizes[-1]]), trainer=trainer, epochs=3, **options)
        return [member.loss + member.validation_loss for member in record.members]

    with monkeypatch.context() as patch:
        patch.setattr(NumpyBackend, "record", sh.Backend.record)
        expected = losses()
    monkeypatch.setattr(sh.Backend, "repeat", lambda *_: pytest.fail("the epoch ran eagerly"))
    np.testing.assert_allclose(losses(), expected, rtol=1e-6)


def test_a_later_run_on_other_rows_reuses_the_recording_and_keeps_no_rows(
    compiled, rng, monkeypatch
):
    def fit(x):
        net = sh.Network([3, 4, 1], seed=0, backend=compiled)
        return sh.train(net, x, np.sin(x[:, 0]), trainer="br", epochs=5).loss

    first, second = rng.normal(size=(50, 3)), rng.normal(size=(50, 3))
    expected, rows = fit(first.copy()), weakref.ref(second)
    monkeypatch.setattr(recording, "Tape", lambda *_: pytest.fail("it was recorded again"))
    assert fit(second) != expected == fit(first)
    del second
    gc.collect()
    assert rows() is None


def test_members_side_by_side_get_the_same_bits_as_in_turn(compiled, monkeypatch, rng):
    run = compiled.record(lambda a: compiled.inverse_root(compiled.gram(a))[0])
    a, results = rng.normal(size=(7, 90, 500)), []
    for count, between_interrupts in (1, 10**9), (3, 10**9), (2, 100_000):
        monkeypatch.setattr(threads, "allowed", lambda count=count: count)
        monkeypatch.setattr(recording, "_WORK_BETWEEN_INTERRUPTS", between_interrupts)
        results.append(run(a))
    np.testing.assert_array_equal(results[1:], results[:2])
    np.testing.assert_allclose(results[0].mT @ results[0], np.linalg.inv(a @ a.mT), atol=1e-12)


def test_a_recording_reuses_the_memory_of_arrays_that_are_done_with(compiled):
    def work(x):
        for _ in range(50):
            x = x + 1
        return x

    run, x = compiled.record(work), np.zeros((1, 100_000))
    run(x)
    tracemalloc.start()
    assert (run(x) == 50).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes


def test_without_a_compiler_a_mini_batch_step_is_bare_numpy(monkeypatch, rng):
    """Planning and checking each small call would make it slower than the default backend."""
    backend = NumpyBackend(jit=False)
    monkeypatch.setattr(backend, "_fuse", None)
    monkeypatch.setattr(backend, "_matmul", None)
    run = backend.replay(lambda s, items: (backend.fuse(squash)(backend.matmul(*s, *items)),))
    a, b = rng.normal(size=(2, 3, 3))
    np.testing.assert_array_equal(run((a,), (b[None],))[0], np.tanh(a @ b))


@pytest.mark.usefixtures("compiled")
def test_ctrl_c_stops_a_replay_that_would_take_hours():
    program = """
        import _thread, signal, threading, numpy as np, shallows as sh
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        backend = sh.get_backend("numpy")
        run = backend.replay(lambda state, items: (backend.matmul(*state, *items),))
        eye = np.eye(50)
        run((eye,), (eye[None],))
        try:
            threading.Timer(0.2, _thread.interrupt_main).start()
            run((eye,), (np.broadcast_to(eye, (10**10, 50, 50)),))
        except KeyboardInterrupt:
            print(run((2 * eye,), (eye[None],))[0].trace())
    """
    assert run_python(program) == "100.0"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_child_forked_from_a_busy_process_compiles_and_uses_threads():
    program = """
        import itertools, os, signal, threading, numpy as np, shallows as sh
        from shallows_numpy.runtime import threads
        backend, a = sh.get_backend("numpy"), np.ones((16, 200, 200))

        def work(shift):
            shifted = backend.fuse(lambda xp, x: x + shift)(a)
            return (backend.matmul(shifted[:2], a[0]) == 200 * (1 + shift)).all()

        def keep_busy():
            for shift in itertools.takewhile(lambda _: busy, itertools.count()):
                work(shift)

        work(0)
        allowed, busy = threads.allowed(), True
        threading.Thread(target=keep_busy).start()
        for child in range(6):
            if not os.fork():
                signal.alarm(30)
                right = work(-child) and threads.allowed() == allowed
                os._exit(0 if right and threading.active_count() >= min(allowed, 2) else 1)
            print(os.wait()[1], end="")
        busy = False
    """
    assert run_python(program, OPENBLAS_NUM_THREADS="2") == "000000"


def test_a_transfer_function_needs_no_lapack_no_llvmlite_and_no_more_threads_than_allowed():
    program = """
        import sys, threading
        sys.modules["llvmlite"] = None
        import numpy as np, shallows as sh
        assert (sh.logsig(np.zeros(1_000_000)) == 0.5).all()
        is_loaded = "scipy.linalg" in sys.modules or "scipy.special" in sys.modules
        print(is_loaded, threading.active_count(), sh.get_backend("numpy").describe())
    """
    report = run_python(program, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    assert report.startswith("False 1 cpu; fused kernels off (llvmlite is not installed")


@pytest.mark.parametrize(
    "later", ["atexit.register(work)", "threading.Thread(target=wait).start()"]
)
def test_the_backend_can_first_load_after_the_main_thread_has_ended(later):
    program = f"""
        import atexit, threading, numpy as np, shallows as sh

        def work():
            a = np.ones((400, 400))
            print(sh.logsig(np.zeros(10**6)).mean(), sh.get_backend("numpy").matmul(a, a).mean())

        def wait():
            threading.main_thread().join()
            work()

        {later}
    """
    assert run_python(program, OPENBLAS_NUM_THREADS="2", OMP_NUM_THREADS="2") == "0.5 400.0"


def test_products_do_not_wait_for_scipy_linalg_which_can_still_be_imported():
    program = """
        import sys, numpy as np, shallows as sh
        a = np.ones((400, 400))
        print(sh.get_backend("numpy").matmul(a, a).mean(), "scipy.linalg" in sys.modules)
        import scipy.linalg.cython_blas, scipy.linalg.cython_lapack
        print("dgemm" in scipy.linalg.cython_blas.__pyx_capi__, scipy.linalg.expm([[0.0]]))
    """
    assert run_python(program).split() == ["400.0", "False", "True", "[[1.]]"]
