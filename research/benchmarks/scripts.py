"""Time whole scripts in a new process, imports and compilation included.

`python scripts.py` prints the table. `python scripts.py NAME SIDE` runs one script.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

SHAPES = {
    # Those of andro, edm, enb, slump and jura.
    "a paper's table": [(49, 30, 6), (154, 16, 2), (768, 8, 2), (103, 7, 3), (359, 15, 3)],
    "another table": [(412, 11, 4), (87, 22, 2), (640, 5, 5), (230, 27, 3), (905, 13, 2)],
}


def generated(rows: int, features: int, targets: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, features))
    y = np.sin(x @ rng.normal(size=(features, targets)) / features**0.5)
    return x, y + 0.2 * rng.normal(size=y.shape)


def table_in_mtpjax(name: str) -> Iterator[float]:
    """Five methods on five small sets, with ten folds each."""
    import jax

    import mtpjax as mtp

    bases = mtp.Ridge(), mtp.KernelRidge(), mtp.SVR(), mtp.Chain(mtp.SVR())
    learners = [*map(mtp.Standardized, bases), mtp.Forest(50)]
    for x, y in (generated(*shape) for shape in SHAPES[name]):
        for learner in learners:
            options = {"metrics": mtp.metrics.mse, "folds": 10, "key": jax.random.key(0)}
            yield np.mean(mtp.cross_validate(learner, x, y, **options).scores["mse"])


def table_in_sklearn(name: str) -> Iterator[float]:
    from sklearn import ensemble, kernel_ridge, linear_model, multioutput, svm
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    bases = [
        linear_model.Ridge(),
        kernel_ridge.KernelRidge(kernel="rbf"),
        multioutput.MultiOutputRegressor(svm.SVR()),
        multioutput.RegressorChain(svm.SVR()),
    ]
    estimators = [make_pipeline(StandardScaler(), base) for base in bases]
    options = {"scoring": "neg_mean_squared_error", "cv": KFold(10, shuffle=True, random_state=0)}
    for x, y in (generated(*shape) for shape in SHAPES[name]):
        for estimator in [*estimators, ensemble.RandomForestRegressor(50)]:
            yield -cross_val_score(estimator, x, y, **options).mean()


def auto_in_mtpjax(name: str) -> Iterator[float]:
    import jax

    import mtpjax as mtp

    x, y = generated(400, 12, 4)
    model = mtp.fit(mtp.auto(), x[:300], y[:300], key=jax.random.key(0))
    yield np.square(np.asarray(mtp.predict(model, x[300:])) - y[300:]).mean()


SCRIPTS: dict[str, dict[str, Any]] = {
    **{name: {"mtpjax": table_in_mtpjax, "scikit-learn": table_in_sklearn} for name in SHAPES},
    "auto() on 300 rows": {"mtpjax": auto_in_mtpjax},
}


def in_new_process(name: str, side: str, **environment: str) -> tuple[float, str]:
    """The seconds that a script takes, and its mean squared error."""
    start, command = time.perf_counter(), [sys.executable, __file__, name, side]
    error = subprocess.check_output(command, env=os.environ | environment, text=True)
    return time.perf_counter() - start, error.strip()


def lines() -> Iterator[str]:
    yield "| script | cold s | with the disk cache | scikit-learn s | error |"
    yield "|---" * 5 + "|"
    for name, sides in SCRIPTS.items():
        cold, error = in_new_process(name, "mtpjax")
        with tempfile.TemporaryDirectory() as folder:
            cache = {
                "JAX_COMPILATION_CACHE_DIR": folder,
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            }
            _, (cached, _) = (in_new_process(name, "mtpjax", **cache) for _ in range(2))
        peer = ""
        if "scikit-learn" in sides:
            seconds, their_error = in_new_process(name, "scikit-learn")
            peer, error = f"{seconds:.1f}", f"{error} / {their_error}"
        yield f"| {name} | {cold:.1f} | {cached:.1f} | {peer} | {error} |"


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(f"{np.mean(list(SCRIPTS[sys.argv[1]][sys.argv[2]](sys.argv[1]))):.3f}")
    else:
        for line in lines():
            print(line, flush=True)
