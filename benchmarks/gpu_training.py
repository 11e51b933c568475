"""Training on a GPU: an Adam step, an ensemble's, and a Levenberg-Marquardt epoch.

python benchmarks/gpu_training.py {adam,members,lm,cpu}

Every rival is a generator that trains for an epoch, waits for it, and yields its loss.
"""

import argparse
import os
import sys
import threading
from functools import partial
from queue import SimpleQueue

import numpy as np
from timing import Timing, duration, race, ratio_table
from workloads import ADAM, label, smooth_data, torch_twin

import shallows as sh
from shallows.trainers import Adam

STEPS = 256


def start(sizes, rows, dtype):
    """Return the network that every rival starts from, and its data."""
    return sh.Network(sizes, dtype=dtype, scale=False, seed=0, backend="numpy"), *smooth_data(
        sizes, rows, dtype
    )


def ours(net, x, y, trainer, backend="cupy", members=None):
    """One call of `train`, which its callback holds up between epochs."""
    if members:
        net = sh.Ensemble(net.sizes, members=members, dtype=net.dtype, scale=False, seed=0)
    net = net.to(backend)
    losses, onward = SimpleQueue(), SimpleQueue()

    def pause(record):
        losses.put(record.loss[-1])
        return not onward.get()

    def train():
        try:
            sh.train(net, x, y, trainer=trainer, validation=None, progress=False, callback=pause)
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


def jax_adam(net, x, y, batch_size, *, unroll):
    """A jitted scan over the epoch, at JAX's default precision, which may be TF32."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import optax

    x, y = jax.device_put((x, y), jax.devices("gpu")[0])
    rng, adam = np.random.default_rng(0), optax.adam(1e-3)
    weights = [(np.array(layer.weights), np.array(layer.bias)) for layer in net.layers]

    def mse(weights, a, targets):
        for matrix, bias in weights[:-1]:
            a = jax.numpy.tanh(a @ matrix + bias)
        return ((a @ weights[-1][0] + weights[-1][1] - targets) ** 2).mean()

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
                first |= race({name: partial(epoch, name)}, rounds=1, least_seconds=1e-6)
            except Exception as error:
                if name == "shallows":
                    raise
                print(f"{name} is left out: {error!r}", file=sys.stderr)
        timings = race({name: partial(epoch, name) for name in first}, least_seconds=1e-6)
    finally:
        for rival in rivals.values():
            rival.close()
    return {
        name: (Timing(timing.best / steps, timing.median / steps, first[name].first), losses[name])
        for name, timing in timings.items()
    }


def adam():
    for sizes, batch_size in ADAM:
        data = start(sizes, STEPS * batch_size, "float32")
        rivals = {
            "shallows": ours(*data, Adam(batch_size=batch_size)),
            "PyTorch": torch_adam(*data, batch_size, graph=False),
            "PyTorch graph": torch_adam(*data, batch_size, graph=True),
            "JAX scan": jax_adam(*data, batch_size, unroll=1),
            "JAX scan, unrolled": jax_adam(*data, batch_size, unroll=8),
        }
        yield label(sizes, batch_size), measure(rivals, STEPS)


def members():
    sizes, batch_size = ADAM[0]
    data = *start(sizes, STEPS * batch_size, "float32"), Adam(batch_size=batch_size)
    rivals = {"shallows": ours(*data), "64 members": ours(*data, members=64)}
    yield label(sizes, batch_size), measure(rivals, STEPS)


def lm():
    for sizes, rows in ([8, 24, 24, 1], 10_000), ([8, 66, 66, 1], 100_000):
        data = start(sizes, rows, "float64")
        rivals = {"shallows": ours(*data, "lm"), "torch-levenberg-marquardt": torch_lm(*data)}
        yield label(sizes, rows), measure(rivals)


def cpu():
    """An epoch on the GPU against the NumPy backend's, on the same machine."""
    for sizes, rows, trainer, members in [
        ([8, 10, 1], 1000, "lm", None),
        ([8, 24, 24, 1], 10_000, "lm", None),
        ([8, 16, 12, 1], 10_000, "lm", 16),
        ([8, 32, 32, 1], 16_384, "adam", None),
        ([8, 32, 32, 1], 16_384, "adam", 64),
        ([784, 256, 128, 10], 16_384, "adam", None),
    ]:
        data = *start(sizes, rows, "float64" if trainer == "lm" else "float32"), trainer
        rivals = {"shallows": ours(*data, "cupy", members), "NumPy": ours(*data, "numpy", members)}
        details = f", {members} members" if members else ""
        yield f"`{trainer}`, {label(sizes, rows)}{details}", measure(rivals)


def main():
    parts = {part.__name__: part for part in (adam, members, lm, cpu)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    part = parts[parser.parse_args().part]
    sh.get_backend("cupy").graphs = True
    results, races = {}, {}
    try:
        for row, each in part():
            results[row], races[row] = each, {name: timing for name, (timing, _) in each.items()}
    finally:  # A failure or an interrupt keeps the rows before it.
        print(ratio_table(races))
    for row, each in results.items():
        notes = (f"{name} {duration(t.first)}, {loss:.2g}" for name, (t, loss) in each.items())
        print(f"\n{row}. First epoch, last loss: {'; '.join(notes)}.", end="")
    print()


if __name__ == "__main__":
    main()
