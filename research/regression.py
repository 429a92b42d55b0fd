"""auto() and Boosted on Mulan's multi-target sets, beside published figures and peers.

Needs `pip install xgboost catboost`. Each fold's result is kept under results/, so a run can be
resumed; the peers take about an hour on two cores.
"""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from common import RESULTS, cache_compilations, show, training_arrmse
from paper_sets import shuffled_folds
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.multioutput import RegressorChain
from sklearn.pipeline import make_pipeline
from tqdm import tqdm

import mtpjax as mtp

# The lowest 10-fold aRRMSE of any method in Spyromitros-Xioufis et al. 2016 or Melki et al. 2017.
BEST_PUBLISHED = {
    "andro": 0.446,
    "atp7d": 0.507,
    "edm": 0.698,
    "enb": 0.090,
    "oes97": 0.462,
    "osales": 0.709,
    "scpf": 0.801,
    "sf1": 0.932,
    "sf2": 0.945,
    "slump": 0.555,
    "wq": 0.899,
}


def ours(learner: Any) -> Callable[..., Any]:
    def predictions(x: np.ndarray, y: np.ndarray, train: np.ndarray) -> Any:
        # Weights, not slices, so that all the folds of a set share one compilation.
        model = mtp.fit(learner, x, y, weight=train, key=jax.random.key(0))
        return np.asarray(mtp.predict(model, x))[~train]

    return predictions


def peer(make: Callable[[], Any]) -> Callable[..., Any]:
    return lambda x, y, train: make().fit(x[train], y[train]).predict(x[~train])


def forest() -> Any:
    return RandomForestRegressor(n_jobs=-1, random_state=0)


def xgboost() -> Any:
    from xgboost import XGBRegressor

    return XGBRegressor()


def catboost() -> Any:
    from catboost import CatBoostRegressor

    return CatBoostRegressor(loss_function="MultiRMSE", verbose=False, allow_writing_files=False)


METHODS = {
    "auto": ours(mtp.auto()),
    "Boosted": ours(mtp.Boosted()),
    "forest": peer(forest),
    "forest chain": peer(lambda: make_pipeline(SimpleImputer(), RegressorChain(forest()))),
    "XGBoost": peer(xgboost),
    "CatBoost": peer(catboost),
}


def result(name: str, method: str, fold: int) -> dict[str, Any]:
    path = RESULTS / "regression" / f"{name}-{method}-{fold}.json"
    if not path.exists():
        data = mtp.data.load(name)
        train, start = shuffled_folds(len(data.x), 0) != fold, time.perf_counter()
        y_hat = METHODS[method](data.x, data.y, train)
        seconds = time.perf_counter() - start
        score = float(training_arrmse(data.y[~train], y_hat, data.y[train]))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"aRRMSE": score, "seconds": seconds}))
    return {"set": name, "method": method, **json.loads(path.read_text())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sets", nargs="*", default=list(BEST_PUBLISHED), help="rf1 can be named too"
    )
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--folds", type=int, default=10, help="run only the first so many of 10")
    options = parser.parse_args()
    cache_compilations()
    jobs = [(n, m, k) for n in options.sets for m in options.methods for k in range(options.folds)]
    results = pd.DataFrame([result(*job) for job in tqdm(jobs, leave=False, disable=None)])
    scores = results.pivot_table("aRRMSE", "set", "method", sort=False)
    table = scores.assign(published=pd.Series(BEST_PUBLISHED))
    table.loc["mean"], table.loc["mean rank"] = table.mean(), scores.rank(axis=1).mean()
    show(table)
    print("\nMedian seconds to fit and predict one fold")
    show(results.pivot_table("seconds", "set", "method", "median", sort=False), 2)
