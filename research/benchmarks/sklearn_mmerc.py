"""mmERC written on scikit-learn: the peer of the mmERC benchmarks."""

import warnings
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn import config_context
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning


def _chain(base: Any, x: np.ndarray, y: np.ndarray, x_new: np.ndarray, rng: Any) -> np.ndarray:
    y_hat = np.empty((len(x_new), y.shape[1]))
    for target in rng.permutation(y.shape[1]):
        error = np.abs(y[:, target] - clone(base).fit(x, y[:, target]).predict(x))
        kept = np.lexsort((rng.random(len(x)), error))[: len(x) // 2]
        y_hat[:, target] = clone(base).fit(x[kept], y[kept, target]).predict(x_new)
        x, x_new = np.c_[x, y[:, target]], np.c_[x_new, y_hat[:, target]]
    return y_hat


def _largest_cluster(points: np.ndarray) -> np.ndarray:
    label = KMeans(5, n_init=1, random_state=0).fit_predict(points)
    return points[label == np.bincount(label).argmax()].mean(0)


def _ucf(base: Any, x: np.ndarray, y: np.ndarray, folds: np.ndarray, seed: int) -> float:
    warnings.simplefilter("ignore", ConvergenceWarning)  # fewer than five distinct points
    rng, scores = np.random.default_rng(seed), []
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for test in (folds == fold for fold in range(10)):
            xs, ys = ((a - a[~test].mean(0)) / a[~test].std(0) for a in (x, y))
            members = [_chain(base, xs[~test], ys[~test], xs[test], rng) for _ in range(10)]
            y_hat = np.array([_largest_cluster(row) for row in np.stack(members, 1)])
            scores.append(np.mean(np.linalg.norm(y_hat - ys[test], axis=1) >= 0.5))
    return float(np.mean(scores))


def ucf_of(base: Any, sets: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> np.ndarray:
    """The cross-validated UCF on each (x, y, folds), with one process on each core."""
    order = sorted(range(len(sets)), key=lambda index: -len(sets[index][0]))
    scores = Parallel(n_jobs=-1)(delayed(_ucf)(base, *sets[index], index) for index in order)
    return np.array(scores)[np.argsort(order)]
