"""auto() and Boosted on Mulan's multi-target sets, beside published figures and peers.

Needs `pip install xgboost catboost`. Each finished cell is kept under results/, so a run can be
resumed; the peers take about an hour on two cores.
"""

import argparse
from importlib import import_module
from typing import Any

import jax
import numpy as np
import pandas as pd
from common import RESULTS, cache_compilations, show
from paper_sets import shuffled_folds
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.multioutput import RegressorChain
from sklearn.pipeline import make_pipeline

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


@mtp.value
class Shuffled(mtp.folds.KFold):
    """The ten `shuffled_folds`. As numbers they could be groups, which inner folds would keep."""

    def split(self, live: Any, y: Any, key: Any) -> tuple[Any, Any]:
        test = shuffled_folds(len(live), 0) == jax.numpy.arange(10)[:, None]
        return ~test, test


def forest() -> Any:
    return RandomForestRegressor(n_jobs=-1, random_state=0)


METHODS = {
    "auto": mtp.auto,
    "Boosted": mtp.Boosted,
    "forest": forest,
    "forest chain": lambda: make_pipeline(SimpleImputer(), RegressorChain(forest())),
    "XGBoost": lambda: import_module("xgboost").XGBRegressor(),
    "CatBoost": lambda: import_module("catboost").CatBoostRegressor(
        loss_function="MultiRMSE", verbose=False, allow_writing_files=False
    ),
}


def dataset(name: str, first_fold: bool) -> dict[str, Any]:
    data = mtp.data.load(name)
    only_the_first = np.where(shuffled_folds(len(data.x), 0) == 0, 0, -1)
    return {"x": data.x, "y": data.y, "folds": only_the_first if first_fold else Shuffled()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sets", nargs="*", default=list(BEST_PUBLISHED), help="rf1 can be named too"
    )
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--first-fold", action="store_true", help="run only the first of the ten")
    options = parser.parse_args()
    cache_compilations()
    result = mtp.compare(
        {name: METHODS[name]() for name in options.methods},
        {name: dataset(name, options.first_fold) for name in options.sets},
        {"aRRMSE": mtp.metrics.arrmse},
        key=jax.random.key(0),
        results=RESULTS / "regression.db",
    )
    print(result, end="\n\n")
    table = result.to_frame().assign(published=pd.Series(BEST_PUBLISHED))
    table.loc["mean"] = table.mean(skipna=False)
    show(table)
