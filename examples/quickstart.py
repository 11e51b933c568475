"""Predict the progress of diabetes from ten measurements, on data that scikit-learn ships."""

import argparse

import numpy as np
from sklearn.datasets import load_diabetes

import shallows as sh

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", help="numpy, cupy, cupy:1, auto, or a plug-in's name")
try:
    backend = sh.get_backend(parser.parse_args().backend)
except sh.BackendError as error:
    parser.exit(1, f"{error}\n")

x, y = load_diabetes(return_X_y=True, scaled=False)  # Raw units: the network scales them.
net = sh.fit(x[:350], y[:350], seed=0, backend=backend)
print(net.record.plan)

errors = net(x[350:]) - y[350:]
print(f"On {backend.name}, {net.record}")
print(f"Test RMSE {np.sqrt(np.mean(errors**2)):.1f}; guessing the mean gives {y[350:].std():.1f}")
