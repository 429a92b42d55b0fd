"""Hierarchical labels: average precision beside C-HMCNN, and each decoder against each loss.

Usage: python research/hierarchy.py [set ...]. Needs MTPJAX_DATA. Every setting is chosen on the
validation file, or on every fifth training row where there is none; the model is then refitted.
The chosen model is a logistic stack of kernel ridges, a network and extra-trees.
"""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from common import cache_compilations, show
from tqdm import tqdm

import mtpjax as mtp

# Micro average precision published by Giunchiglia and Lukasiewicz (NeurIPS 2020).
C_HMCNN = {
    "cellcycle_FUN": 0.255,
    "eisen_FUN": 0.306,
    "spo_FUN": 0.215,
    "eisen_GO": 0.455,
    "Enron_corr": 0.756,
    "ImCLEF07A": 0.956,
}
MOST_CELLS_FOR_TREES = 500_000  # beyond it they take minutes
WIDTH = 512  # of the network
KEY = jax.random.key(0)


def read(name: str) -> tuple[Any, Any, Any, Any]:
    """Training x and y, the mask of their validation rows, and the test set."""
    paths = sorted((Path(os.environ["MTPJAX_DATA"]) / "hierarchical").glob(f"{name}*"))
    test, *known = map(mtp.data.read_arff, paths)  # test sorts before train and valid
    x, y = np.vstack([part.x for part in known]), np.vstack([part.y for part in known])
    row = np.arange(len(x))
    return x, y, row >= len(known[0].x) if len(known) > 1 else row % 5 == 0, test


def logistic(hierarchy: Any, c: float, x: Any, y: Any, x_new: Any) -> Any:
    learner = mtp.Standardized(mtp.Hierarchical(mtp.Logistic(c), hierarchy))
    return mtp.marginals(mtp.fit(learner, x, y), x_new)


def standardized(x: Any, x_new: Any) -> tuple[Any, Any]:
    """Both in the deviations of x, with its means in the holes."""
    mean, deviation = np.nanmean(x, 0), np.nanstd(x, 0)
    deviation[deviation == 0] = np.inf
    return np.nan_to_num((x - mean) / deviation), np.nan_to_num((x_new - mean) / deviation)


def directions(x: Any, x_new: Any) -> tuple[Any, ...]:
    """Standardised rows of length 1. A gene's profile says more by its shape than by its size."""
    return tuple(z / np.linalg.norm(z, axis=1, keepdims=True) for z in standardized(x, x_new))


def rbf(gamma: float, alpha: float, x: Any, y: Any, x_new: Any) -> Any:
    x, x_new = directions(x, x_new)
    return mtp.predict(mtp.fit(mtp.KernelRidge(mtp.kernels.RBF(gamma), alpha), x, y), x_new)


def laplacian(gamma: float, alpha: float, x: Any, y: Any, x_new: Any) -> Any:
    x, x_new = standardized(x, x_new)
    kernel = mtp.kernels.Laplacian(gamma / x.shape[1])
    return mtp.predict(mtp.fit(mtp.KernelRidge(kernel, alpha), x, y), x_new)


def extra_trees(x: Any, y: Any, x_new: Any) -> Any:
    """Grown on the labels' leading principal components, since a split costs time for each."""
    (x, x_new), mean = directions(x, x_new), y.mean(0)
    axes = np.linalg.svd(y - mean, full_matrices=False)[2][:32]
    trees = mtp.Forest(150, leaf_size=5, features=0.3, bootstrap=False, splits="random")
    return mtp.predict(mtp.fit(trees, x, (y - mean) @ axes.T, key=KEY), x_new) @ axes + mean


def network(x: Any, y: Any, x_new: Any) -> Any:
    """One wide layer with dropout on both sides, which starts at the labels' rates."""

    def init(key: Any, features: int, outputs: int) -> tuple[Any, None]:
        first = jax.random.normal(key, (features, WIDTH)) * (2 / features) ** 0.5
        last = jnp.zeros((WIDTH, outputs))
        return (first, jnp.zeros(WIDTH), last, jnp.asarray(log_odds(y.mean(0), 1e-3))), None

    def dropped(values: Any, share: float, key: Any) -> Any:
        if key is None:
            return values
        return values * jax.random.bernoulli(key, 1 - share, values.shape) / (1 - share)

    def apply(parameters: Any, state: None, x: Any, key: Any) -> tuple[Any, None]:
        first, first_bias, last, last_bias = parameters
        keys = (None, None) if key is None else jax.random.split(key)
        hidden = jax.nn.relu(dropped(x, 0.3, keys[0]) @ first + first_bias)
        return dropped(hidden, 0.7, keys[1]) @ last + last_bias, state

    x, x_new = directions(x, x_new)
    train = mtp.Train(learning_rate=0.002, steps=1000, batch_size=128)
    learner = mtp.Network.stateful(init, apply, mtp.losses.LogLoss(), train)
    return mtp.marginals(mtp.fit(learner, x, y, key=KEY), x_new)


def log_odds(scores: Any, softening: float) -> Any:
    """Of scores that may lie outside [0, 1]."""
    return np.log((np.maximum(scores, 0) + softening) / (np.maximum(1 - scores, 0) + softening))


def cells(scores: list[Any], rates: Any) -> Any:
    """(rows × labels, features) of each cell's label, row and scores. First is its mean score."""
    mean = np.mean(scores, 0).clip(0, 1)
    columns = [mean, mean * mean, mean * rates, mean.mean(1, keepdims=True)]
    columns += [rates, log_odds(rates, 1e-3), *scores, *(log_odds(one, 0.02) for one in scores)]
    return np.stack(np.broadcast_arrays(*columns), -1).reshape(-1, len(columns))


def stack(parts: list[tuple[Any, Any]], y: Any, held: Any) -> Any:
    """New rows' marginals, from each part's scores of the held rows and of the new ones.

    Micro average precision ranks all cells together, so one logistic model serves every label.
    The top of that ranking decides, so a cell weighs as much as its mean score.
    """
    of_held, of_new = ([np.asarray(one) for one in side] for side in zip(*parts, strict=True))
    learner, features = mtp.Standardized(mtp.Logistic(10)), cells(of_held, y[~held].mean(0))
    model = mtp.fit(learner, features, y[held].ravel(), weight=features[:, 0])
    return np.reshape(mtp.marginals(model, cells(of_new, y.mean(0))), of_new[0].shape)


def marginals(name: str) -> tuple[dict[str, Any], Callable[..., float], Any]:
    """The test marginals of each method, their metric, and the test set."""
    x, y, held, test = read(name)
    tree = test.hierarchy
    # The published figures leave out GO's three top nodes, which are nearly always on.
    scored = np.array([tree.is_tree or bool(parents) for parents in tree.parents])

    def precision(y: Any, scores: Any) -> float:
        return float(mtp.metrics.average_precision(y[:, scored], np.asarray(scores)[:, scored]))

    def tuned(method: Callable[..., Any], *grids: tuple[float, ...]) -> tuple[Any, Any]:
        """Scores of the held rows and of the test rows. One setting is searched after another."""

        @functools.cache
        def of_held(*settings: float) -> Any:
            return method(*settings, x[~held], y[~held], x[held])

        best = [grid[0] for grid in grids]
        for k, grid in enumerate(grids):
            tried = [[*best[:k], setting, *best[k + 1 :]] for setting in grid]
            best = max(tried, key=lambda settings: precision(y[held], of_held(*settings)))
        return of_held(*best), method(*best, x, y, test.x)

    alphas = (1, 0.1, 0.3, 3)
    parts = {
        "RBF": tuned(rbf, (1, 2, 4), alphas),
        "Laplacian": tuned(laplacian, (1, 0.5, 2), alphas),
        "network": tuned(network),
    }
    if x.size <= MOST_CELLS_FOR_TREES:
        parts["trees"] = tuned(extra_trees)
    linear = tuned(functools.partial(logistic, tree), (0.003, 0.03, 0.3))
    found = {"Hierarchical(Logistic)": linear[1]} | {part: both[1] for part, both in parts.items()}
    return found | {"chosen": stack(list(parts.values()), y, held)}, precision, test


def decoders_against_losses(q: Any, y: Any, tree: Any) -> pd.DataFrame:
    decoders = {"HMCLoss": mtp.decode.HMCLoss(tree), "HMCLoss, α=4": mtp.decode.HMCLoss(tree, 4)}
    if tree.is_tree:
        decoders["HLoss"] = mtp.decode.HLoss(tree)
    losses = {
        "H-loss": mtp.metrics.h_loss,
        "HMC-loss": mtp.metrics.hmc_loss,
        "HMC-loss, α=4": functools.partial(mtp.metrics.hmc_loss, alpha=4),
        "hierarchical F1": mtp.metrics.hierarchical_f1,
    }
    decoded = {name: decoder(q) for name, decoder in decoders.items()}
    return pd.DataFrame(
        {
            column: {name: float(loss(y, y_hat, tree)) for name, y_hat in decoded.items()}
            for column, loss in losses.items()
        }
    )


if __name__ == "__main__":
    cache_compilations()
    precisions, losses = {}, {}
    for name in tqdm(sys.argv[1:] or C_HMCNN, leave=False, disable=None):
        found, precision, test = marginals(name)
        precisions[name] = {method: precision(test.y, q) for method, q in found.items()}
        precisions[name]["C-HMCNN"] = C_HMCNN[name]
        losses[name] = decoders_against_losses(found["chosen"], test.y, test.hierarchy)
    show(pd.DataFrame(precisions).T)
    show(pd.concat(losses), 4)
