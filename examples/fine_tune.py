"""Fine-tune a fitted network in PyTorch, with a penalty on a derivative. It needs the torch extra.

A pump's head is known to fall as its flow rises. Noisy readings let a fitted curve rise here and
there, so the loss gains a term for every positive slope, also beyond the measured flows.
"""

import numpy as np
import torch

import shallows as sh
from shallows.export import to_torch

rng = np.random.default_rng(0)
flow = rng.uniform(0, 60, 40)
head = 50 - 30 * np.tanh(flow / 25) ** 4 + rng.normal(0, 1.5, 40)
net = sh.Network([1, 6, 1], seed=0)
sh.train(net, flow, head, trainer="lm", validation=None, epochs=15)

module = to_torch(net)
x, y = torch.tensor(flow), torch.tensor(head)
grid = torch.linspace(0, 80, 200, dtype=torch.float64, requires_grad=True)
optimiser = torch.optim.LBFGS(module.parameters(), max_iter=150, line_search_fn="strong_wolfe")


def loss():
    optimiser.zero_grad()
    (slope,) = torch.autograd.grad(module(grid).sum(), grid, create_graph=True)
    total = (module(x) - y).square().mean() + 1e4 * slope.relu().square().mean()
    total.backward()
    return total


optimiser.step(loss)
tuned = module.to_network()

flows = grid.detach().numpy()
for name, each in ("fitted", net), ("tuned", tuned):
    error = np.sqrt(np.mean((each(flow) - head) ** 2))
    print(f"{name}: error {error:.2f}, steepest rise {each.jacobian(flows).max():.3f}")
