"""Boosted beside XGBoost, LightGBM and CatBoost: error against time, with the peers on all cores.

Each peer runs 100 rounds at its defaults. Boosted runs at its own defaults, and then with the
fewest rounds that reach the fastest peer's error. Those are found on validation rows, which are not
the test rows. Times are seconds to fit and predict. Errors are aRRMSE, or for labels Brier scores.
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import boosting_peers
import jax
import numpy as np
from benchmarks.timing import regression_data

import mtpjax as mtp

GENERATED = {f"{targets} targets": (30_000, 40, targets) for targets in (1, 16, 100)}
LABELS = ("emotions", "scene", "yeast")
ROUNDS = (20, 30, 40, 60, 80, 100, 140, 200, 300)


def load(name: str) -> tuple[np.ndarray, ...]:
    """x, y, and the new rows' x and y. The even new rows validate, and the odd ones test."""
    if name in GENERATED:
        return regression_data(*GENERATED[name], seed=7, correlated=True)
    if name in LABELS:
        train, test = (mtp.data.load(name, split) for split in ("train", "test"))
        return train.x, train.y, test.x, test.y
    data = mtp.data.load(name)
    past = 7 * len(data.x) // 10  # rf1 is a time series
    return data.x[:past], data.y[:past], data.x[past:], data.y[past:]


def peer(name: str, python: str, *job: Any) -> tuple[float, Any]:
    if name != "CatBoost" or importlib.util.find_spec("catboost"):
        return boosting_peers.timed(name, *job, 100)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.npz")
        np.savez(path, x=job[0], y=job[1], x_new=job[2])
        subprocess.check_call([python, boosting_peers.__file__, name, path, str(job[3]), "100"])
        with np.load(path) as saved:
            return float(saved["seconds"]), saved["found"]


def compare(name: str, peers: list[str], python: str, with_defaults: bool) -> None:
    x, y, x_new, y_new = load(name)
    labels = name in LABELS

    def error(found: Any, first: int) -> float:
        rows = y_new[first::2], found[first::2]
        return float(mtp.metrics.mse(*rows) if labels else mtp.metrics.arrmse(*rows, y.mean(0)))

    def report(method: str, seconds: float, found: Any, note: str = "") -> None:
        print(f"{name:12}{method:26}{seconds:8.2f}{error(found, 1):8.4f}  {note}", flush=True)

    def ours(**settings: Any) -> tuple[float, Any]:
        learner = mtp.Boosted(mtp.losses.LogLoss() if labels else mtp.losses.Squared(), **settings)
        start = time.perf_counter()
        model = mtp.fit(learner, x, y, key=jax.random.key(0))
        found = np.asarray((mtp.marginals if labels else mtp.predict)(model, x_new))
        return time.perf_counter() - start, found

    results = {method: peer(method, python, x, y, x_new, labels) for method in peers}
    for method, result in results.items():
        report(method, *result)
    if with_defaults:
        report("Boosted(), cold", *ours(folds=mtp.folds.Forward() if name == "rf1" else None))
    seconds, goal = min(results.values(), key=lambda result: result[0])
    for rounds in ROUNDS:
        cold, found = ours(rounds=rounds, learning_rate=0.3)
        if error(found, 0) <= error(goal, 0):
            break
    warm = ours(rounds=rounds, learning_rate=0.3)[0]
    report(f"Boosted, {rounds} rounds", warm, found, f"{seconds / warm:.1f}×; cold {cold:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=[*GENERATED, "rf1", *LABELS])
    parser.add_argument("--peers", nargs="+", default=boosting_peers.PEERS)
    parser.add_argument("--python", default=sys.executable, help="one that has CatBoost")
    parser.add_argument("--no-defaults", action="store_true", help="skip early stopping")
    options = parser.parse_args()
    for name in options.sets:
        compare(name, options.peers, options.python, not options.no_defaults)
