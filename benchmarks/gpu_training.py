"""Training on a GPU: whole calls of `fit`, ensembles, a Levenberg-Marquardt epoch, an Adam step.

python benchmarks/gpu_training.py {fit,members,lm,adam} [--small]

Except in `fit`, a rival is a generator that trains for an epoch, waits, and yields its loss.
"""

import argparse
import copy
import os
import sys
import threading
from functools import partial
from queue import SimpleQueue

import numpy as np
from threadpoolctl import threadpool_limits
from timing import Timing, duration, race, ratio_table, seconds
from workloads import ADAM, friedman, label, smooth_data, torch_twin

import shallows as sh
from shallows.trainers import Adam

STEPS = 256
LM = [([8, 40, 40, 1], 100_000), ([8, 66, 66, 1], 100_000)]
LM += [([8, 10, 1], 1_000_000), ([8, 24, 24, 1], 10_000)]
MOST_ON_THE_CPU = 1e11
"""The most multiplications in an epoch that the CPU is given time for."""
MOST_ON_TWO_CORES, LONG_FIT = 20_000, 4
"""Rows, and seconds."""
TINY = [2, 3, 1], 70


def start(sizes, rows, dtype):
    """Return the network that every rival starts from, and its data."""
    return sh.Network(sizes, dtype=dtype, scale=False, seed=0, backend="numpy"), *smooth_data(
        sizes, rows, dtype
    )


def ours(net, x, y, trainer, backend, members=None):
    """One call of `train`, which its callback holds up between epochs."""
    if members:
        net = sh.Ensemble(net.sizes, members=members, dtype=net.dtype, scale=False, seed=0)
    net = net.to(backend)
    options = {"validation": None, "min_gradient": 0}
    losses, onward = SimpleQueue(), SimpleQueue()

    def pause(record):
        losses.put(record.loss[-1])
        return not onward.get()

    def train():
        try:
            sh.train(net, x, y, trainer=trainer, progress=False, callback=pause, **options)
        finally:
            losses.put(None)

    thread = threading.Thread(target=train)
    thread.start()
    try:
        while (loss := losses.get()) is not None:
            yield loss
            onward.put(True)
    finally:
        onward.put(False)
        thread.join()


def in_torch(net, x, y):
    import torch

    return torch_twin(net).cuda(), torch.from_numpy(x).cuda(), torch.from_numpy(y).cuda()


def torch_adam(net, x, y, batch_size, *, graph):
    """Fused Adam. Under `graph`, all the steps of an epoch are one CUDA graph."""
    import torch

    model, x, y = in_torch(net, x, y)
    adam = torch.optim.Adam(model.parameters(), fused=True, capturable=graph)
    mixed_x, mixed_y = x.clone(), y.clone()

    def sweep(steps=STEPS):
        losses = []
        for inputs, targets in zip(
            mixed_x.split(batch_size)[:steps], mixed_y.split(batch_size), strict=False
        ):
            adam.zero_grad()
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
            loss.backward()
            adam.step()
            losses.append(loss.detach())
        return torch.stack(losses).mean()

    if graph:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            sweep(steps=3)
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured):
            loss = sweep()
    while True:
        order = torch.randperm(len(x), device=x.device)
        torch.index_select(x, 0, order, out=mixed_x)
        torch.index_select(y, 0, order, out=mixed_y)
        if graph:
            captured.replay()
        else:
            loss = sweep()
        yield loss.item()


def jax_adam(net, x, y, batch_size, *, unroll, precision=None):
    """A jitted scan over the epoch, by default at JAX's own precision, which may be TF32."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import optax

    x, y = jax.device_put((x, y), jax.devices("gpu")[0])
    rng, adam = np.random.default_rng(0), optax.adam(1e-3)
    weights = [(np.array(layer.weights), np.array(layer.bias)) for layer in net.layers]

    matmul = partial(jax.numpy.matmul, precision=precision)

    def mse(weights, a, targets):
        for matrix, bias in weights[:-1]:
            a = jax.numpy.tanh(matmul(a, matrix) + bias)
        return ((matmul(a, weights[-1][0]) + weights[-1][1] - targets) ** 2).mean()

    def step(state, batch):
        loss, gradient = jax.value_and_grad(mse)(state[0], *batch)
        updates, moments = adam.update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), moments), loss

    @partial(jax.jit, donate_argnums=0)
    def epoch(state, order, x, y):
        state, losses = jax.lax.scan(step, state, (x[order], y[order]), unroll=unroll)
        return state, losses.mean()

    state = jax.device_put((weights, adam.init(weights)), x.device)
    while True:
        state, loss = epoch(state, rng.permutation(len(x)).reshape(-1, batch_size), x, y)
        yield float(loss)


def torch_lm(net, x, y):
    """The whole Jacobian at once, and a Cholesky."""
    import torch_levenberg_marquardt as tlm

    model, x, y = in_torch(net, x, y)
    module = tlm.training.LevenbergMarquardtModule(model, solve_method="cholesky")
    while True:
        yield float(module.training_step(x, y)[1])


def measure(rivals, steps=1):
    """Return each rival's time a step and its last loss. A peer that cannot start is left out."""
    first, losses = {}, {}

    def epoch(name):
        losses[name] = next(rivals[name])

    try:
        for name in rivals:
            try:
                first[name] = seconds(partial(epoch, name))
            except Exception as error:
                if name.startswith("shallows"):
                    raise
                print(f"{name} is left out: {error!r}", file=sys.stderr)
        timings = race({name: partial(epoch, name) for name in first}, rounds=5, least_seconds=0)
    finally:
        for rival in rivals.values():
            rival.close()
    return {
        name: (Timing(timing.best / steps, timing.median / steps, first[name]), losses[name])
        for name, timing in timings.items()
    }


def our_ways(*problem, **options):
    """Return our rivals: on the GPU, the same without CUDA graphs, and on the CPU."""
    eager = copy.copy(sh.get_backend("cupy"))
    eager.graphs = False
    ways = {"shallows": "cupy", "shallows, no graphs": eager, "shallows, CPU": "numpy"}
    return {name: ours(*problem, backend, **options) for name, backend in ways.items()}


def fit(small):
    """Whole calls with every default. The loss is the mean squared error on other rows."""
    ways = {"shallows": ("cupy", None), "shallows, CPU": ("numpy", None)}
    ways |= {"shallows, two cores": ("numpy", 2), "shallows, auto": ("auto", None)}
    options = {"seed": 0, "progress": False} | ({"epochs": 5, "members": 2} if small else {})
    for rows in (20,) if small else (300, 2000, 20_000, 200_000):
        x, y = friedman(rows + 2000)
        noisy = y + np.random.default_rng(0).normal(0, 0.1, len(y))
        results, nets = {}, []

        def call(backend, nets=nets, data=(x[:rows], noisy[:rows])):
            nets.append(sh.fit(*data, backend=backend, **options))

        for name, (backend, threads) in ways.items():
            if threads and rows > MOST_ON_TWO_CORES:
                continue
            with threadpool_limits(threads):
                first = seconds(partial(call, backend))
                # Compiling for the CPU is a small part of a long call, so that is not repeated.
                is_long = backend == "numpy" and first > LONG_FIT
                second = first if is_long else seconds(partial(call, backend))
            error = np.mean((nets[-1](x[rows:]) - y[rows:]) ** 2)
            results[name] = Timing(second, second, first), error
        plan = nets[-1].record.plan
        model = f"{plan.members} of {plan.architecture}, {plan.trainer.name}"
        yield f"{rows:,} rows: {model}; auto on {plan.backend}", results


def members(small):
    for sizes, rows, trainer, dtype in [
        ([8, 10, 1], 1000, "lm", "float64"),
        ([8, 12, 8, 1], 1000, "br", "float64"),
        ([8, 32, 32, 1], 16_384, "adam", "float32"),
    ]:
        shape = TINY if small else (sizes, rows)
        data = *start(*shape, dtype), trainer
        rivals = {
            "shallows": ours(*data, "cupy"),
            "shallows, 64": ours(*data, "cupy", members=64),
            "shallows, CPU": ours(*data, "numpy"),
            "shallows, 64, CPU": ours(*data, "numpy", members=64),
        }
        yield f"`{trainer}`, {label(*shape)}", measure(rivals)


def lm(small):
    for sizes, rows in [TINY] if small else LM:
        data = start(sizes, rows, "float64")
        rivals = our_ways(*data, "lm") | {"torch-levenberg-marquardt": torch_lm(*data)}
        if data[0].parameters.size ** 2 * rows > MOST_ON_THE_CPU:
            del rivals["shallows, CPU"]
        yield label(sizes, rows), measure(rivals)


def adam(small):
    for sizes, batch_size in [(TINY[0], 2)] if small else ADAM:
        data = start(sizes, STEPS * batch_size, "float32")
        rivals = our_ways(*data, Adam(batch_size=batch_size)) | {
            "PyTorch": torch_adam(*data, batch_size, graph=False),
            "PyTorch graph": torch_adam(*data, batch_size, graph=True),
            "JAX scan": jax_adam(*data, batch_size, unroll=1),
            "JAX scan, unrolled": jax_adam(*data, batch_size, unroll=8),
            "JAX, full float32": jax_adam(*data, batch_size, unroll=8, precision="highest"),
        }
        yield label(sizes, batch_size), measure(rivals, STEPS)


def main():
    parts = {part.__name__: part for part in (fit, members, lm, adam)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--small", action="store_true", help="use tiny sizes")
    options = parser.parse_args()
    races, notes = {}, []
    try:
        for row, each in parts[options.part](options.small):
            races[row] = {name: timing for name, (timing, _) in each.items()}
            firsts = (f"{name} {duration(t.first)}, {loss:.2g}" for name, (t, loss) in each.items())
            notes.append(f"- {row}: {'; '.join(firsts)}.")
    finally:  # A failure or an interrupt keeps the rows before it.
        print(ratio_table(races), "", "The first time, and the last loss:", "", *notes, sep="\n")


if __name__ == "__main__":
    main()
