"""The peers of boosting.py. As a script it runs one in another interpreter, on saved arrays."""

import sys
import time
from typing import Any

import numpy as np

PEERS = ("XGBoost, vector leaves", "XGBoost, each target", "LightGBM", "CatBoost")


def predictions(name: str, x: Any, y: Any, x_new: Any, labels: bool, options: dict) -> Any:
    """A peer at its defaults, but for `options`. With `labels`, it gives probabilities."""
    if name.startswith("XGBoost"):
        from xgboost import XGBRegressor

        strategy = "multi_output_tree" if "vector" in name else "one_output_per_tree"
        objective = "binary:logistic" if labels else "reg:squarederror"
        model = XGBRegressor(multi_strategy=strategy, objective=objective, **options)
        return model.fit(x, y).predict(x_new)
    if name == "LightGBM":
        from lightgbm import LGBMRegressor

        options = {"objective": "binary" if labels else "l2", "verbose": -1} | options
        return np.transpose([LGBMRegressor(**options).fit(x, one).predict(x_new) for one in y.T])
    from catboost import CatBoostClassifier, CatBoostRegressor

    options = {"verbose": False, "allow_writing_files": False} | options
    if labels:
        model = CatBoostClassifier(loss_function="MultiLogloss", **options)
        return model.fit(x, y).predict_proba(x_new)
    loss = "MultiRMSE" if y.shape[1] > 1 else "RMSE"
    return CatBoostRegressor(loss_function=loss, **options).fit(x, y).predict(x_new)


def timed(name: str, x: Any, y: Any, x_new: Any, labels: bool, rounds: int) -> tuple[float, Any]:
    """The seconds to fit and predict, and the predictions. 0 `rounds` means its default."""
    predictions(
        name, x[:300], y[:300], x_new[:5], False, {"n_estimators": 1}
    )  # imports and threads
    start = time.perf_counter()
    found = predictions(name, x, y, x_new, labels, {"n_estimators": rounds} if rounds else {})
    return time.perf_counter() - start, np.reshape(found, (len(x_new), -1))


if __name__ == "__main__":
    name, path, labels, rounds = sys.argv[1:]
    with np.load(path) as data:
        seconds, found = timed(
            name, data["x"], data["y"], data["x_new"], labels == "True", int(rounds)
        )
    np.savez(path, seconds=seconds, found=found)
