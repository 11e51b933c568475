"""The methods whose accuracy is compared, each with its default settings, and their scores."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from gaussian_process import GaussianProcess
from real_data import Split
from scipy.stats import norm
from sklearn import ensemble, linear_model, metrics, model_selection, neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

Scores: TypeAlias = dict[str, float]


def ours(seed: int, *, classifies: bool) -> Any:
    from shallows.sklearn import MLPClassifier, MLPRegressor

    return (MLPClassifier if classifies else MLPRegressor)(random_state=seed)


def default_mlp(seed: int, *, classifies: bool) -> Any:
    kind = neural_network.MLPClassifier if classifies else neural_network.MLPRegressor
    return kind(random_state=seed)


def scaled_mlp(seed: int, *, classifies: bool) -> Any:
    """scikit-learn's MLP on standardised data; for regression, 20 tanh units under L-BFGS."""
    if classifies:
        return make_pipeline(StandardScaler(), default_mlp(seed, classifies=True))
    mlp = neural_network.MLPRegressor(
        hidden_layer_sizes=(20,),
        activation="tanh",
        solver="lbfgs",
        max_iter=2000,
        tol=1e-7,
        random_state=seed,
    )
    scaled = make_pipeline(StandardScaler(), mlp)
    return TransformedTargetRegressor(scaled, transformer=StandardScaler())


def boosted_trees(seed: int, *, classifies: bool) -> Any:
    """500 rounds for regression. For log loss the default of 100 is better."""
    if classifies:
        return ensemble.HistGradientBoostingClassifier(random_state=seed)
    return ensemble.HistGradientBoostingRegressor(max_iter=500, random_state=seed)


def realmlp(seed: int, *, classifies: bool) -> Any:
    import pytabkit

    kind = pytabkit.RealMLP_TD_Classifier if classifies else pytabkit.RealMLP_TD_Regressor
    return kind(random_state=seed, device="cpu", verbosity=0)


def gaussian_process(seed: int, *, classifies: bool) -> Any:
    return GaussianProcess()


def catboost(seed: int, *, classifies: bool) -> Any:
    from catboost import CatBoostRegressor

    return CatBoostRegressor(random_seed=seed, verbose=0, allow_writing_files=False)


def linear(seed: int, *, classifies: bool) -> Any:
    """Ridge or logistic regression on standardised data, with the penalty cross-validated."""
    if classifies:
        model = linear_model.LogisticRegression()
        grid = {"C": np.logspace(-3, 1, 5)}
        model = model_selection.GridSearchCV(model, grid, scoring="neg_log_loss", cv=3)
    else:
        model = linear_model.RidgeCV(np.logspace(-2, 5, 20))
    return make_pipeline(StandardScaler(), model)


OURS, PROCESS, REALMLP, LINEAR = "shallows", "Gaussian process", "RealMLP-TD", "linear"
METHODS: dict[str, Callable[..., Any]] = {
    OURS: ours,
    "default MLP": default_mlp,
    "scaled MLP": scaled_mlp,
    "boosted trees": boosted_trees,
    PROCESS: gaussian_process,
    "CatBoost": catboost,
    REALMLP: realmlp,
    LINEAR: linear,
}


def measure(method: str, split: Split, seed: int, *, classifies: bool = False) -> Scores:
    """Fit on one split, and score its test rows."""
    estimator = METHODS[method](seed, classifies=classifies)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        start = time.perf_counter()
        estimator.fit(split.x, split.y)
        scores = {"seconds": time.perf_counter() - start}
    x, y = split.test_x, split.test_y
    if classifies:
        return scores | {"log_loss": metrics.log_loss(y, estimator.predict_proba(x))}
    scores["rmse"] = metrics.root_mean_squared_error(y, estimator.predict(x))
    if method in (OURS, PROCESS):
        mean, std = estimator.predict(x, return_std=True)
        scores["coverage"] = float(np.mean(np.abs(y - mean) <= norm.ppf(0.975) * std))
        scores["log_likelihood"] = float(np.mean(norm.logpdf(y, mean, std)))
    return scores
