"""Drug–target interaction in the four settings, beside published figures.

Name the parts to run: davis, xnet, metz, yamanishi. JAX_ENABLE_X64=1 runs them in float64.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from common import cache_compilations, show
from tqdm import tqdm

import mtpjax as mtp
from mtpjax.kernels import Linear, Precomputed

Row = tuple[str, str, str, float, float]  # data and score, learner, setting, ours, published


def matrices(name: str) -> tuple[Any, Any, Any]:
    data = mtp.data.load(name)
    return data.x, data.y, data.t


def pooled(metric: Any, y: Any, y_hat: Any) -> float:
    return float(metric(np.ravel(y), np.ravel(y_hat)))


def davis() -> Iterator[Row]:
    """RLScore's tutorial: similarity rows as features, on its splits and with its alphas."""
    x, y, t = matrices("davis")

    def kronecker(power: int) -> Any:
        return mtp.KroneckerRidge(Linear(), alpha=2.0**power, intercept=False)

    y_hat = mtp.leave_one_out(kronecker(21), x, y, t=t, setting="cell")
    yield "Davis, c-index", "Kronecker", "cell", pooled(mtp.metrics.c_index, y, y_hat), 0.897650
    two_step = mtp.TwoStepRidge(Linear(), Linear(), 2.0**-5, 2.0**24, intercept=False)
    for setting, power, *published in (
        ("row", 32, 0.715542, 0.696871),
        ("target", 23, 0.860152, 0.860787),
        ("both", 32, 0.687180, 0.661705),
    ):
        rng, rows, targets = np.random.RandomState(1), [np.arange(68)] * 2, [np.arange(442)] * 2
        rows = rows if setting == "target" else np.split(rng.permutation(68), [40])
        targets = targets if setting == "row" else np.split(rng.permutation(442), [300])
        train, test = (np.ix_(rows[i], targets[i]) for i in (0, 1))
        learners = {"Kronecker": kronecker(power), "two-step": two_step}
        for (name, learner), figure in zip(learners.items(), published, strict=True):
            model = mtp.fit(learner, x[rows[0]], y[train], t=t[targets[0]])
            y_hat = mtp.predict(model, x[rows[1]], t=t[targets[1]])
            yield (
                "Davis, c-index",
                name,
                setting,
                pooled(mtp.metrics.c_index, y[test], y_hat),
                figure,
            )


def xnet() -> Iterator[Row]:
    """The alpha grid in xnet's tests, on its copy of the nuclear receptors."""
    x, y, t = matrices("drugtarget")
    published = 0.1275495, 0.1239134, 0.1219094, 0.1217656, 0.1238880, 0.1271689
    for alpha, figure in zip(np.geomspace(1e-3, 10, 20)[9:15], published, strict=True):
        learner = mtp.TwoStepRidge(Precomputed(), x_alpha=alpha, intercept=False)
        y_hat = mtp.leave_one_out(learner, x, y, t=t, setting="cell")
        loss = 1 - pooled(mtp.metrics.auc, y, y_hat)
        yield "xnet, 1 − AUC", f"two-step, alpha {alpha:.3f}", "cell", loss, figure


def metz() -> Iterator[Row]:
    """50,000 random training cells; or those outside a quarter of the rows, targets or both.

    Alpha, and an elementwise power of the similarities, are chosen on a fifth of the training
    cells of the first split.
    """
    x, y, t = matrices("metz")
    rows, targets = np.nonzero(~np.isnan(y))
    values = y[rows, targets]
    rng = np.random.default_rng(0)
    place = rng.permutation(len(values))
    new_row, new_target = (rng.random(len(x)) < 0.25)[rows], (rng.random(len(t)) < 0.25)[targets]

    def score(power: int, alpha: float, train: Any, test: Any) -> float:
        learner, k = mtp.KroneckerRidge(Precomputed(), alpha=alpha), x**power
        model = mtp.fit(learner, k, mtp.Cells(rows, targets, values), t=t**power, weight=train)
        y_hat = np.asarray(mtp.predict(model, k, pairs=(rows, targets)))
        return pooled(mtp.metrics.c_index, np.where(test, values, np.nan), y_hat)

    train, grid = place < 50_000, ((1, 0.5), (2, 0.5), (2, 0.15), (3, 0.15))
    best = max(grid, key=lambda point: score(*point, place < 40_000, train & (place >= 40_000)))
    name = "Kronecker, power {}, alpha {}".format(*best)
    for setting, *split, figure in (
        ("cell", train, ~train, 0.796),
        ("row", train & ~new_row, new_row, np.nan),
        ("target", train & ~new_target, new_target, np.nan),
        ("both", train & ~new_row & ~new_target, new_row & new_target, np.nan),
    ):
        yield "Metz, c-index", name, setting, score(*best, *split), figure


def yamanishi() -> Iterator[Row]:
    """Leave-one-out with default settings on the similarities as they are. Proteins are rows."""
    for name in ("nr", "gpcr"):
        x, y, t = matrices(name)
        for label, kind in ("Kronecker", mtp.KroneckerRidge), ("two-step", mtp.TwoStepRidge):
            for setting in ("cell", "row", "target", "both"):
                y_hat = mtp.leave_one_out(kind(Precomputed()), x, y, t=t, setting=setting)
                yield f"{name}, AUC", label, setting, pooled(mtp.metrics.auc, y, y_hat), np.nan


if __name__ == "__main__":
    cache_compilations()
    parts = {part.__name__: part for part in (davis, xnet, metz, yamanishi)}
    for name in tqdm(sys.argv[1:] or parts, leave=False, disable=None):
        columns = ["data", "learner", "setting", "ours", "published"]
        show(pd.DataFrame(parts[name](), columns=columns).set_index(columns[:3]), 7)
