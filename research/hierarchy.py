"""Hierarchical labels: average precision beside C-HMCNN, and each decoder against each loss.

Usage: python research/hierarchy.py [set ...]. Needs MTPJAX_DATA. Every setting is chosen on the
validation file, or on every fifth training row where there is none; the model is then refitted.
"""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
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
Method = Callable[[Any, Any, Any], Any]  # (x, y, new x) -> marginals


def read(name: str) -> tuple[Any, Any, Any, Any]:
    """Training x and y, the mask of their validation rows, and the test set."""
    paths = sorted((Path(os.environ["MTPJAX_DATA"]) / "hierarchical").glob(f"{name}*"))
    test, *known = map(mtp.data.read_arff, paths)  # test sorts before train and valid
    x, y = np.vstack([part.x for part in known]), np.vstack([part.y for part in known])
    row = np.arange(len(x))
    return x, y, row >= len(known[0].x) if len(known) > 1 else row % 5 == 0, test


def logistic(c: float, hierarchy: Any, x: Any, y: Any, x_new: Any) -> Any:
    learner = mtp.Standardized(mtp.Hierarchical(mtp.Logistic(c), hierarchy))
    return mtp.marginals(mtp.fit(learner, x, y), x_new)


def kernel_ridge(kernel: Any, alpha: float, x: Any, y: Any, x_new: Any) -> Any:
    return mtp.predict(mtp.fit(mtp.Standardized(mtp.KernelRidge(kernel, alpha)), x, y), x_new)


def extra_trees(x: Any, y: Any, x_new: Any) -> Any:
    """Grown on the labels' leading principal components, since a split costs time for each."""
    mean = y.mean(0)
    axes = np.linalg.svd(y - mean, full_matrices=False)[2][:32]
    trees = mtp.Forest(150, leaf_size=5, features=0.3, bootstrap=False, splits="random")
    model = mtp.fit(mtp.Standardized(trees), x, (y - mean) @ axes.T, key=jax.random.key(0))
    return mtp.predict(model, x_new) @ axes + mean


def marginals(name: str) -> tuple[dict[str, Any], Callable[..., float], Any]:
    """The test marginals of each method, their metric, and the test set."""
    x, y, held, test = read(name)
    tree = test.hierarchy
    # The published figures leave out GO's three top nodes, which are nearly always on.
    scored = np.array([tree.is_tree or bool(parents) for parents in tree.parents])

    def precision(y: Any, scores: Any) -> float:
        return float(mtp.metrics.average_precision(y[:, scored], np.asarray(scores)[:, scored]))

    def tuned(methods: list[Method]) -> tuple[Any, Any]:
        tried = [method(x[~held], y[~held], x[held]) for method in methods]
        best = np.argmax([precision(y[held], scores) for scores in tried])
        return tried[best], methods[best](x, y, test.x)

    kernels, alphas = (mtp.kernels.RBF(), mtp.kernels.Laplacian()), (0.1, 0.5, 1, 3)
    linear = tuned([functools.partial(logistic, c, tree) for c in (0.003, 0.03, 0.3)])
    smooth = tuned([functools.partial(kernel_ridge, k, a) for k in kernels for a in alphas])
    found = {"Hierarchical(Logistic)": linear[1], "kernel ridge": smooth[1]}
    if x.size > MOST_CELLS_FOR_TREES:
        return {**found, "chosen": smooth[1].clip(0, 1)}, precision, test
    trees = tuned([extra_trees])

    def blend(share: float, part: int) -> Any:
        return (1 - share) * smooth[part] + share * trees[part]

    share = max((0, 0.25, 0.5, 0.75, 1), key=lambda share: precision(y[held], blend(share, 0)))
    return {**found, "trees": trees[1], "chosen": blend(share, 1).clip(0, 1)}, precision, test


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
