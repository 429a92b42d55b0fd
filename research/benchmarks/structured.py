"""Graph, trace-norm and group fits beside SciPy, NumPy and scikit-learn; and a million rows.

Name groups to run only those: graph, trace, group, million. Run `million` alone for its memory.
"""

import resource
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
import scipy.linalg
from sklearn.linear_model import MultiTaskLasso
from timing import once, timed

import mtpjax as mtp
from mtpjax.penalties import L2, Group, TraceNorm

sys.path.append(str(Path(__file__).parents[1]))
from common import show

ROWS, FEATURES, TARGETS = 5000, 500, 1000


def problem() -> tuple[np.ndarray, np.ndarray]:
    """Correlated features, a fifth of which act on the targets through 20 directions."""
    rng = np.random.default_rng(1)
    lags = np.abs(np.arange(FEATURES) - np.arange(FEATURES)[:, None])
    x = rng.normal(size=(ROWS, FEATURES)) @ np.linalg.cholesky(0.7**lags).T
    left = rng.normal(size=(FEATURES, 20)) * (rng.random((FEATURES, 1)) < 0.2)
    y = x @ left @ rng.normal(size=(20, TARGETS)) / 45 + rng.normal(size=(ROWS, TARGETS))
    return x, y


def moments(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x = x - x.mean(0)
    return x.T @ x, x.T @ y


def squared_error(x: np.ndarray, y: np.ndarray, coef: Any) -> float:
    return np.square(y - y.mean(0) - (x - x.mean(0)) @ np.asarray(coef, float)).sum()


def row(job: str, ours: Any, seconds: float, difference: float) -> dict[str, Any]:
    names = ("job", "cold s", "ours s", "peer s", "ratio", "relative difference")
    found = (job, ours.cold, ours.warm, seconds, seconds / ours.warm, f"{difference:.0e}")
    return dict(zip(names, found, strict=True))


def graph_rows() -> Iterator[dict[str, Any]]:
    x, y = problem()
    graph = mtp.graphs.nearest(np.random.default_rng(2).normal(size=(TARGETS, 3)), 5)
    laplacian, strengths = np.asarray(graph.laplacian(), float), np.geomspace(1, 1e5, 20)

    def ours(strength: Any) -> Any:
        return mtp.fit(mtp.GraphRidge(graph, strength), x, y).coef

    def peer(strengths: Any) -> np.ndarray:
        gram, cross = moments(x, y)
        gram += np.eye(FEATURES)
        return np.array(
            [scipy.linalg.solve_sylvester(gram, 2 * s * laplacian, cross) for s in strengths]
        )

    def compared(job: str, mine: Any, seconds: float, theirs: np.ndarray) -> dict[str, Any]:
        return row(job, mine, seconds, np.abs(mine.result - theirs).max() / np.abs(theirs).max())

    one, theirs = timed(lambda: ours(100.0)), timed(lambda: peer([100.0]))
    yield compared("GraphRidge", one, theirs.warm, theirs.result)
    path = timed(lambda: jax.vmap(ours)(strengths))
    yield compared("GraphRidge, 20 strengths", path, *once(lambda: peer(strengths)))


def numpy_trace_norm(
    x: np.ndarray, y: np.ndarray, strength: float, steps: int, is_done: Callable[[Any], bool]
) -> tuple[np.ndarray, int]:
    """Accelerated proximal gradient on the Gram matrix, with restarts."""
    gram, cross = moments(x, y)
    step, age = 0.5 / np.linalg.eigvalsh(gram)[-1], 0
    coef = ahead = np.zeros_like(cross)
    for taken in range(1, steps + 1):  # noqa: B007
        left, sizes, right = np.linalg.svd((ahead - 2 * step * (gram @ ahead - cross)).T, False)
        kept = sizes > step * strength
        new = (left[:, kept] * (sizes[kept] - step * strength) @ right[kept]).T
        age = 0 if np.vdot(new - ahead, new - coef) < 0 else age + 1
        coef, ahead = new, new + age / (age + 3) * (new - coef)
        if is_done(coef):
            break
    return coef, taken


def trace_rows() -> Iterator[dict[str, Any]]:
    for strength in (15_000.0, 6_000.0):  # the second lets directions of noise in
        yield trace_row(*problem(), strength)


def trace_row(x: np.ndarray, y: np.ndarray, strength: float) -> dict[str, Any]:
    def objective(coef: Any) -> float:
        return squared_error(x, y, coef) + strength * np.linalg.norm(np.asarray(coef, float), "nuc")

    ours = timed(lambda: mtp.fit(mtp.Linear(penalty=TraceNorm(strength)), x, y))
    goal = objective(ours.result.coef)
    # The peer is told how many steps bring it within 1e-6, and so pays for no stopping test.
    steps = numpy_trace_norm(x, y, strength, 500, lambda c: objective(c) < goal * (1 + 1e-6))[1]
    seconds, (coef, _) = once(lambda: numpy_trace_norm(x, y, strength, steps, lambda _: False))
    job = f"TraceNorm, rank {ours.result.rank}"
    return row(job, ours, seconds, goal / objective(coef) - 1)


def group_rows() -> Iterator[dict[str, Any]]:
    x, y = problem()
    strength = 15_000.0

    def objective(coef: Any) -> float:
        return squared_error(x, y, coef) + strength * np.linalg.norm(coef, axis=1).sum()

    ours = timed(lambda: mtp.fit(mtp.Linear(penalty=Group(strength)), x, y).coef)
    seconds, coef = once(lambda: MultiTaskLasso(strength / (2 * ROWS)).fit(x, y).coef_.T)
    yield row(
        "Group", ours, seconds, objective(np.asarray(ours.result, float)) / objective(coef) - 1
    )


def million_rows() -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(1)
    x, y = (rng.standard_normal((10**6, 100), np.float32) for _ in range(2))
    coef = rng.standard_normal((100, 100), np.float32) / 10
    y += x @ coef
    learner = mtp.Linear(penalty=L2(), optimizer=mtp.Train(optax.adam, steps=2000, batch_size=1024))
    seconds, model = once(lambda: mtp.fit(learner, x, y, key=jax.random.key(0)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    excess = np.square(model.coef - coef).sum(0).mean()  # the noise has variance 1
    job = f"1,000,000 rows in minibatches, peak {peak:.2f} GB"
    yield {"job": job, "cold s": seconds, "relative difference": f"{excess:.0e}"}


if __name__ == "__main__":
    groups = {
        "million": million_rows,
        "graph": graph_rows,
        "trace": trace_rows,
        "group": group_rows,
    }
    rows = [found for name in sys.argv[1:] or groups for found in groups[name]()]
    show(pd.DataFrame(rows).set_index("job"))
