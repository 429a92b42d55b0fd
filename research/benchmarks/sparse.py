"""Sparse fits beside scikit-learn's, one label against the rest on every core.

Usage: python research/benchmarks/sparse.py bibtex | text | ridge | scale ROWS COLUMNS WORDS LABELS
Each solver's error is the largest gap between its probabilities and those of an exact float64 fit,
over the first labels. A peer gets the loosest tolerance that brings that within 1e-3, like ours.
"""

import resource
import sys
import time
import warnings
from typing import Any

import numpy as np
import scipy.sparse
from timing import once

import mtpjax as mtp

CHECKED, CLOSE = 3, 1e-3


def text(rows: int, features: int, words: int, labels: int) -> tuple[Any, np.ndarray]:
    """Counts of words whose frequencies follow Zipf's law, and labels on 1% to 10% of the rows."""
    rng, shares = np.random.default_rng(1), 1 / np.arange(10, features + 10)
    columns = rng.choice(features, rows * words, p=shares / shares.sum()).astype(np.int32)
    starts = np.arange(rows + 1, dtype=np.int32) * words
    x = scipy.sparse.csr_array(
        (np.ones(len(columns), np.float32), columns, starts), (rows, features)
    )
    x.sum_duplicates()
    y = np.empty((rows, labels), np.float32)
    for label in range(labels):
        score = x @ (rng.normal(size=features) * (rng.random(features) < 0.1)).astype(np.float32)
        score = 3 * score / score.std() + rng.logistic(size=rows)
        y[:, label] = score > np.quantile(score, 1 - rng.uniform(0.01, 0.1))
    return x, y


def ours(learner: Any, x: Any, y: Any, calls: int = 2) -> tuple[float, Any]:
    seconds, models = zip(
        *(once(lambda: mtp.fit(learner, x, y)) for _ in range(calls)), strict=True
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    times = (
        ", then ".join(f"{one:.2f} s" for one in seconds) + f" ({time.process_time():.0f} of CPU)"
    )
    print(f"mtpjax on {x.nnz:,} values: {times}; the process peaked at {peak:.2f} GB", flush=True)
    return seconds[-1], models[-1]


def logistic(x: Any, y: np.ndarray) -> None:
    warm, model = ours(mtp.Logistic(), x, y)
    from sklearn.linear_model import LogisticRegression  # here, to stay out of our peak
    from sklearn.multiclass import OneVsRestClassifier

    def peer(labels: np.ndarray, **settings: Any) -> Any:
        base = LogisticRegression(max_iter=5000, **settings)
        return OneVsRestClassifier(base, n_jobs=-1).fit(x, labels.astype(int))

    found, x = np.asarray(mtp.marginals(model, x))[:, :CHECKED], x.astype(float)
    exact = peer(y[:, :CHECKED], solver="newton-cg", tol=1e-9).predict_proba(x)
    print(f"mtpjax's error: {np.abs(found - exact).max():.1e}")
    # liblinear penalises its intercept, so its error is taken from its own optimum.
    its_optimum = peer(y[:, :CHECKED], solver="liblinear", tol=1e-8).predict_proba(x)
    for solver, optimum in ("liblinear", its_optimum), ("lbfgs", exact):
        for tol in 10.0 ** -np.arange(3, 9):
            error = np.abs(
                peer(y[:, :CHECKED], solver=solver, tol=tol).predict_proba(x) - optimum
            ).max()
            if error < CLOSE:
                break
        seconds, _ = once(lambda solver=solver, tol=tol: peer(y, solver=solver, tol=tol))
        print(
            f"{solver}, tol {tol:g}, error {error:.0e}: {seconds:.1f} s, {seconds / warm:.1f}×",
            flush=True,
        )


def ridge(x: Any, y: np.ndarray) -> None:
    warm, _ = ours(mtp.Ridge(), x, y)
    from sklearn.linear_model import Ridge

    seconds = min(once(lambda: Ridge(tol=1e-5).fit(x, y))[0] for _ in range(2))
    print(f"scikit-learn: {seconds:.2f} s, {seconds / warm:.1f}× ours")


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)  # scikit-learn is retiring liblinear
    match sys.argv[1:]:
        case ["bibtex"]:
            data = mtp.data.load("bibtex", "train")
            logistic(data.x, data.y)
        case ["text"]:
            logistic(*text(20_000, 50_000, 80, 64))
        case ["ridge"]:
            ridge(*text(2000, 50_000, 80, 10))
        case ["scale", *sizes]:
            ours(mtp.Logistic(), *text(*map(int, sizes)), calls=1)
        case _:
            sys.exit(__doc__)
