"""Ridge chains, forests and the mmERC rows beside scikit-learn."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import sklearn_mmerc
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.multioutput import RegressorChain
from sklearn.svm import SVR
from timing import once, regression_data, timed

import mtpjax as mtp

sys.path.append(str(Path(__file__).parents[1]))
import paper_sets
from common import show

KEY = jax.random.key(0)


def fit_and_predict(
    name: str, learner: Any, peer: Callable[..., Any], shape: tuple[int, int, int]
) -> dict[str, Any]:
    x, y, x_new, y_new = regression_data(*shape)
    ours = timed(lambda: mtp.predict(mtp.fit(learner, x, y, key=KEY), x_new))
    theirs = timed(lambda: peer(x, y, x_new).reshape(y_new.shape))
    errors = [float(mtp.metrics.mse(y_new, side.result)) for side in (ours, theirs)]
    label = "{}, {} × {} → {}, warm".format(name, *shape)
    return row(label, ours.cold, ours.warm, theirs.warm, *errors)


def row(job: str, cold: float, ours: float, peer: float, *errors: float) -> dict[str, Any]:
    names = ("job", "cold s", "ours s", "peer s", "ratio", "our error", "peer error")
    return dict(zip(names, (job, cold, ours, peer, peer / ours, *errors), strict=True))


def paper_rows() -> Iterator[dict[str, Any]]:
    sets = paper_sets.synthetic_sets()
    arrays = [(d.x, d.y, paper_sets.shuffled_folds(len(d.x), i)) for i, d in enumerate(sets)]
    for name, base, peer in (
        ("forest", mtp.Forest(10), RandomForestRegressor(10)),
        ("SVR", mtp.SVR(), SVR()),
    ):
        jax.clear_caches()
        cold, ours = once(lambda base=base: paper_sets.ucf_of(mtp.mmerc(base), sets))
        warm, _ = once(lambda base=base: paper_sets.ucf_of(mtp.mmerc(base), sets))
        seconds, theirs = once(lambda peer=peer: sklearn_mmerc.ucf_of(peer, arrays))
        yield row(f"mmERC-{name} row, cold", cold, cold, seconds, ours.mean(), theirs.mean())
        yield row(f"mmERC-{name} row, warm", cold, warm, seconds, ours.mean(), theirs.mean())
        if name == "forest":
            jax.clear_caches()
            cold, ours = once(lambda: paper_sets.ucf_of(mtp.modal(1.0), sets))
            yield row("modal row, cold", cold, cold, seconds, ours.mean(), theirs.mean())


def ridge_rows() -> Iterator[dict[str, Any]]:
    def peer(x: Any, y: Any, x_new: Any) -> Any:
        chains = (RegressorChain(Ridge(), order="random", random_state=seed) for seed in range(10))
        return np.mean([chain.fit(x, y).predict(x_new) for chain in chains], axis=0)

    chains = mtp.Ensemble(mtp.Chain(mtp.Ridge(), "random"), 10)
    for shape in ((1000, 16, 14), (9000, 280, 16)):
        yield fit_and_predict("10 ridge chains", chains, peer, shape)


def forest_rows() -> Iterator[dict[str, Any]]:
    def peer(x: Any, y: Any, x_new: Any) -> Any:
        return RandomForestRegressor(n_jobs=-1, random_state=0).fit(x, y.squeeze()).predict(x_new)

    for shape in (
        (1000, 16, 1),
        (1000, 16, 4),
        (1000, 16, 14),
        (10000, 60, 1),
        (10000, 60, 8),
        (10000, 60, 16),
    ):
        yield fit_and_predict("100 trees", mtp.Forest(100), peer, shape)


if __name__ == "__main__":
    groups = {"ridge": ridge_rows, "forest": forest_rows, "mmerc": paper_rows}
    show(
        pd.DataFrame([r for name in sys.argv[1:] or groups for r in groups[name]()]).set_index(
            "job"
        ),
        4,
    )
