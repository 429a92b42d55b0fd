"""Classifier chains beside scikit-learn and NumPy, and the memory of large label spaces.

Usage: python research/benchmarks/labels.py [fit] [exact] [metrics] [beam] [go].
The peak memory is the whole process's, so run `beam` and `go` alone to read it.
"""

import resource
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy_decoders import exact
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.multioutput import ClassifierChain
from timing import once, timed

import mtpjax as mtp

sys.path.append(str(Path(__file__).parents[1]))
from common import show


def standardized(name: str) -> tuple[Any, Any, Any]:
    a, b = (mtp.data.load(name, part) for part in ("train", "test"))
    x, x_new = ((part.x - a.x.mean(0)) / a.x.std(0) for part in (a, b))
    return x, a.y, x_new


def row(job: str, ours: Any, peer: float = np.nan, note: str = "") -> dict[str, Any]:
    times = {"cold s": ours.cold, "ours s": ours.warm, "peer s": peer, "ratio": peer / ours.warm}
    return {"job": job, **times, "note": note}


def fit_rows() -> Iterator[dict[str, Any]]:
    learner = mtp.Ensemble(mtp.ClassifierChain(mtp.Logistic(), "random"), 10)
    for name in ("yeast", "scene"):
        x, y, _ = standardized(name)
        ours = timed(lambda x=x, y=y: mtp.fit(learner, x, y, key=jax.random.key(0)), 1)
        members = ours.result.members
        orders = np.asarray(members.order)

        def peer(x: Any = x, y: Any = y, orders: Any = orders, **options: Any) -> list[Any]:
            link = LogisticRegression(max_iter=5000, **options)
            return [ClassifierChain(link, order=order).fit(x, y) for order in orders]

        def error(coefs: Any, exact: Any) -> float:
            return max(np.abs(a - b).max() for a, b in zip(coefs, exact, strict=True))

        def on_x(chain: Any, p: int = x.shape[1]) -> list[Any]:
            return [link.coef_[0, :p] for link in chain.estimators_]

        best = on_x(peer(orders=orders[:1], solver="newton-cholesky", tol=1e-10)[0])
        our_error = error(members.links.coef[0, :, : x.shape[1], 0], best)
        for solver in ("lbfgs", "newton-cholesky"):
            seconds, chains = once(lambda solver=solver: peer(solver=solver))
            note = f"coef error {our_error:.0e}, peer {error(on_x(chains[0]), best):.0e}"
            yield row(f"10 chains on {name}, {solver}", ours, seconds, note)


def exact_rows() -> Iterator[dict[str, Any]]:
    x, y, x_new = standardized("yeast")
    model = mtp.fit(mtp.ClassifierChain(mtp.Logistic()), x, y)
    coef, intercept = np.array(model.links.coef[..., 0].T), np.array(model.links.intercept[:, 0])
    ours, p = timed(lambda: mtp.predict(model, x_new, decoder=mtp.decode.Exact()), 1), x.shape[1]
    theirs = timed(
        lambda: exact((x_new @ coef[:p] + intercept).astype(np.float32), np.triu(coef[p:], 1)), 1
    )
    differ = (np.asarray(ours.result) != theirs.result).any(1).sum()
    yield row("exact modes on yeast", ours, theirs.warm, f"{differ} rows differ")


def metric_rows() -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    y, scores = rng.random((1000, 500)) < 0.02, rng.random((1000, 500), np.float32)
    ours = timed(lambda: mtp.metrics.average_precision(y, scores), 1)
    theirs = timed(lambda: average_precision_score(y, scores, average="micro"), 1)
    yield row("average precision, 500,000 cells", ours, theirs.warm)


def peak() -> str:
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB"


def beam_rows() -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(11_000, 50))
    for labels in (50, 200):
        y = x[:1000, :8] @ rng.normal(size=(8, labels)) + 2 * rng.normal(size=(1000, labels)) > 2
        model = mtp.fit(mtp.ClassifierChain(mtp.Logistic()), x[:1000], y)
        ours = timed(lambda m=model: mtp.predict(m, x[1000:], decoder=mtp.decode.Beam(16)), 0)
        yield row(f"beam of 16, {labels} labels, 10,000 rows", ours, note=peak())


def go_rows() -> Iterator[dict[str, Any]]:
    for name in ("eisen_FUN", "eisen_GO"):
        a, b = (mtp.data.load(name, part) for part in ("train", "test"))

        def job(a: Any = a, b: Any = b) -> Any:
            learner = mtp.Standardized(mtp.Hierarchical(mtp.Logistic(0.03), a.hierarchy))
            model = mtp.fit(learner, a.x, a.y)
            return mtp.predict(model, b.x, decoder=mtp.decode.HMCLoss(a.hierarchy))

        yield row(f"{name}, {len(a.hierarchy)} nodes: fit and decode", timed(job, 0), note=peak())


if __name__ == "__main__":
    groups = {
        "fit": fit_rows,
        "exact": exact_rows,
        "metrics": metric_rows,
        "beam": beam_rows,
        "go": go_rows,
    }
    rows = [r for name in sys.argv[1:] or groups for r in groups[name]()]
    show(pd.DataFrame(rows).set_index("job"), 4)
