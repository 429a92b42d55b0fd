"""Error against strength, rank and training size on yeast, wind and school.

Every figure is a 5-fold mean squared error, with row i in fold i mod 5. Independent ridge is tuned
on the same folds as the others, so each "best of a grid" is equally optimistic.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import RESULTS, cache_compilations, save_figure, show
from tqdm import tqdm

import mtpjax as mtp

FOLDS = 5


class Task(NamedTuple):
    x: np.ndarray
    y: Any  # a grid, or `Cells` with one cell for each row
    graph: Any
    ranks: tuple[int, ...]
    strides: tuple[int, ...] = (8, 3, 1)  # the last is all rows; none shares a factor with FOLDS
    alphas: Any = (1, 3, 10, 30, 100, 300, 1000)
    strengths: Any = np.geomspace(0.1, 1e5, 7)


def yeast() -> Task:
    """Expression at 18 times in a row, from the binding of 106 transcription factors."""
    data = mtp.data.load("cell_cycle")
    return Task(data.x, data.y, mtp.graphs.sequence(18), (1, 2, 3, 4, 5, 6, 8, 12))


def wind() -> Task:
    """Tomorrow's wind at 12 stations, from that of the last week. Near stations are tied."""
    data = mtp.data.load("wind")
    speed, t = np.vstack([data.x[:1], data.y]), data.t
    x = np.hstack([speed[lag : lag - 7] for lag in range(7)])
    graph = mtp.graphs.nearest(t * [1, np.cos(np.radians(53))], 3)
    return Task(x / speed.std(), speed[7:], graph, (1, 2, 3, 4, 6, 8, 10), (64, 8, 1))


def school() -> Task:
    """Exam scores in 139 schools, each with its own pupils. All schools are alike."""
    data = mtp.data.load("school")
    x, (rows, schools) = data.x[:, data.x.std(0) > 0], np.nonzero(~np.isnan(data.y))
    cells = mtp.Cells(rows, schools, data.y[rows, schools])
    return Task(
        x / x.std(0),
        cells,
        mtp.graphs.alike(139),
        (1, 2),
        (8, 1),
        (3, 30, 300),
        (10, 100, 1e3, 1e4),
    )


def errors(task: Task, build: Callable[..., Any], path: Any, stride: int) -> np.ndarray:
    """For each setting on the path, the error at its best alpha, trained on every stride-th row."""
    row = np.arange(len(task.x))

    def fold_error(alpha: float, fold: int) -> np.ndarray:
        tested = row % FOLDS == fold
        weight = ~tested & (row % stride == 0)

        def predicted(setting: Any) -> Any:
            model = mtp.fit(build(setting, alpha), task.x, task.y, weight=weight)
            return mtp.predict(model, task.x[tested])

        y_hat = np.asarray(jax.vmap(predicted)(np.asarray(path, float)))
        if isinstance(task.y, mtp.Cells):
            y_hat = y_hat[:, np.arange(tested.sum()), task.y.targets[tested]]
            return np.square(y_hat - task.y.values[tested]).sum(1)
        return np.square(y_hat - task.y[tested]).mean(2).sum(1)

    totals = [sum(fold_error(alpha, fold) for fold in range(FOLDS)) for alpha in task.alphas]
    return np.fmin.reduce(totals) / len(row)  # a fit that failed is NaN


def study(name: str, task: Task, axes: Any) -> pd.DataFrame:
    """Draw one data set's three panels, and return the best errors at each training size."""

    def graph_ridge(strength: Any, alpha: float) -> Any:
        return mtp.GraphRidge(task.graph, strength, alpha)

    best = {}
    for stride in task.strides:
        by_strength = errors(task, graph_ridge, np.r_[0, task.strengths], stride)
        by_rank = errors(task, lambda r, alpha: mtp.ReducedRank(r, alpha=alpha), task.ranks, stride)
        ridge, by_strength = by_strength[0], by_strength[1:]  # at strength 0 nothing is shared
        size = len(task.x) * (FOLDS - 1) // (FOLDS * stride)
        best[size] = {"ridge": ridge, "graph": np.nanmin(by_strength), "rank": np.nanmin(by_rank)}
    table = pd.DataFrame(best).T
    axes[0].semilogx(task.strengths, by_strength, "o-", color="C1", label="graph")
    axes[1].plot(task.ranks, by_rank, "o-", color="C2", label="rank")
    for axis in axes[:2]:
        axis.axhline(ridge, label="ridge")
    table.plot(ax=axes[2], logx=True, marker="o")
    axes[2].set_xticks(table.index, table.index)
    axes[2].minorticks_off()
    for axis, label in zip(axes, ("strength", "rank", "training rows"), strict=True):
        axis.set(xlabel=label, ylabel=f"{name}: mean squared error")
        axis.legend()
    return table


if __name__ == "__main__":
    cache_compilations()
    tasks = {"yeast": yeast, "wind": wind, "school": school}
    names = sys.argv[1:] or list(tasks)
    figure, axes = plt.subplots(len(names), 3, figsize=(12, 3.3 * len(names)), squeeze=False)
    for name, panels in zip(tqdm(names, leave=False, disable=None), axes, strict=True):
        show(study(name, tasks[name](), panels).rename_axis(f"{name}: rows"), 4)
    figure.tight_layout()
    save_figure(figure, RESULTS / "structured.png")
