"""Distributions and conformal regions, beside quantile-forest and MAPIE on the same splits.

Needs `.[benchmark]`. `crps` scores auto()'s distribution, `regions` measures
coverage and volume, and `speed` times quantiles and intervals.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from common import cache_compilations, in_threads, show
from paper_sets import synthetic_sets
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer

import mtpjax as mtp

# rf1 is a time series, so its rows are not exchangeable.
MULAN = ["andro", "atp7d", "edm", "enb", "oes97", "osales", "scpf", "sf1", "sf2", "slump", "wq"]
COVERAGE, FOLDS = 0.9, 5
LEVELS = (np.arange(200) + 0.5) / 200
KEY = jax.random.key(0)


def splits(data: mtp.data.Dataset, repeats: int, first_seed: int) -> list[np.ndarray]:
    """Which rows train, in each fold of some shuffled cross-validations."""
    seeds = range(first_seed, first_seed + repeats)
    folds = [np.random.default_rng(seed).permutation(len(data.x)) % FOLDS for seed in seeds]
    return [fold != k for fold in folds for k in range(FOLDS)]


def filled(x: np.ndarray, train: np.ndarray) -> np.ndarray:
    return SimpleImputer(keep_empty_features=True).fit(x[train]).transform(x)


def forest_quantiles(
    data: mtp.data.Dataset, train: np.ndarray, levels: Any, **options: Any
) -> np.ndarray:
    """(test rows, levels, L) from one quantile forest for each target."""
    from quantile_forest import RandomForestQuantileRegressor

    x = filled(data.x, train)
    forests = [
        RandomForestQuantileRegressor(random_state=0, **options).fit(x[train], y)
        for y in data.y[train].T
    ]
    return np.stack([forest.predict(x[~train], list(levels)) for forest in forests], 2)


def mapie_boxes(data: mtp.data.Dataset, train: np.ndarray, levels: list[float]) -> np.ndarray:
    """(levels, test rows, 2, L) cross-conformal intervals around a forest for each target."""
    from mapie.regression import CrossConformalRegressor

    x, each = filled(data.x, train), []
    for y in data.y[train].T:
        peer = CrossConformalRegressor(
            RandomForestRegressor(random_state=0), levels, method="base", cv=FOLDS, random_state=0
        )
        each.append(peer.fit_conformalize(x[train], y).predict_interval(x[~train])[1])
    return np.moveaxis(np.stack(each, 2), 3, 0)


def crps_of(name: str, repeats: int, seed: int) -> dict[str, float]:
    """The targets' mean of CRPS over quantile-forest's, and both 90% intervals' coverage."""
    data, scores = mtp.data.load(name), []
    for train in splits(data, repeats, seed):
        # Weights, not slices, so that all the folds of a set share one compilation.
        model = mtp.fit(mtp.auto(), data.x, data.y, weight=train, key=KEY)
        ours = jax.tree.map(
            lambda leaf, test=~train: np.asarray(leaf)[test], mtp.distribution(model, data.x)
        )
        theirs, y = mtp.Points.of(forest_quantiles(data, train, LEVELS)), data.y[~train]
        scores.append(
            [
                [metric(y, cloud, per_target=True) for cloud in (ours, theirs)]
                for metric in (mtp.metrics.crps, mtp.metrics.coverage)
            ]
        )
    crps, covered = np.mean(scores, 0)
    return {
        "CRPS ratio": np.mean(crps[0] / crps[1]),
        "coverage": covered[0].mean(),
        "its coverage": covered[1].mean(),
    }


def volume_at(coverage: float, boxes: np.ndarray, y: np.ndarray) -> float:
    """The log of the least mean volume with which boxes (levels, n, 2, L) hold `coverage` of y.

    Each level's boxes get the margin that gives just that coverage. The margin and the level are
    chosen on y itself, which favours the peer.
    """
    low, high, spread = boxes[:, :, 0], boxes[:, :, 1], y.std(0) + 1e-12
    outside = (np.maximum(low - y, y - high) / spread).max(2)
    margin = np.quantile(outside, coverage, 1, method="inverted_cdf")[:, None, None] * spread
    with np.errstate(divide="ignore"):
        return float(np.log((high - low + 2 * margin).clip(0).prod(2).mean(1).min()))


def boxes_of(data: mtp.data.Dataset, train: np.ndarray) -> dict[str, np.ndarray]:
    """Each peer's Bonferroni boxes (levels, test rows, 2, L), from loose to as strict as can be."""
    n, targets = data.y.shape
    misses = np.geomspace(0.6, 0.02, 12) / targets

    def of_forests(**options: Any) -> np.ndarray:
        ends = forest_quantiles(data, train, np.r_[misses / 2, 1 - misses / 2], **options)
        return ends.reshape(len(ends), 2, -1, targets).transpose(2, 0, 1, 3)

    rarest = 1.01 / (0.78 * n - 1)  # MAPIE refuses a miss that its rows cannot show
    levels = 1 - np.unique(np.geomspace(0.6 / targets, rarest, 12).clip(rarest))[::-1]
    return {
        "quantile-forest": of_forests(),
        "with leaves of 10": of_forests(min_samples_leaf=10, max_samples_leaf=None),
        "MAPIE": mapie_boxes(data, train, levels.tolist()),
    }


def regions_of(data: mtp.data.Dataset, learner: Any, repeats: int, seed: int) -> dict[str, float]:
    """A region's coverage, and its mean volume over that of each peer's boxes of equal coverage."""
    trains = splits(data, repeats, seed)
    inside, log_volumes = [], []
    for train in trains:
        model = mtp.fit(mtp.Calibrated(learner), data.x, data.y, weight=train, key=KEY)
        region = mtp.region(model, data.x[~train], COVERAGE)
        inside.append(np.asarray(region.contains(data.y[~train])))
        log_volumes.append(np.asarray(region.log_volume(), float))
    # The peers fit eight forests for each target and split, so the largest sets get one split.
    compared = 1 if data.x.size * data.y.shape[1] > 200_000 else FOLDS
    boxes = [boxes_of(data, train) for train in trains[:compared]]
    truth = np.concatenate([data.y[~train] for train in trains[:compared]])
    coverage = np.concatenate(inside[:compared]).mean()
    ours = np.log(np.exp(np.concatenate(log_volumes[:compared])).mean())
    found = {"coverage": np.concatenate(inside).mean()}
    for peer in boxes[0]:
        pooled = np.concatenate([each[peer] for each in boxes], 1)
        found[peer] = np.exp(ours - volume_at(coverage, pooled, truth))
    return found


def warm_seconds(run: Callable[[], Any]) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        jax.block_until_ready(run())
        times.append(time.perf_counter() - start)
    return min(times[1:])


def speed() -> pd.DataFrame:
    from quantile_forest import RandomForestQuantileRegressor

    rng, rows = np.random.default_rng(0), {}
    for n, p, targets in (500, 10, 1), (500, 10, 3), (5000, 20, 1), (5000, 20, 8):
        x = rng.normal(size=(2 * n, p))
        y, levels = np.sin(x[:n, :targets]) + rng.normal(size=(n, targets)), [0.05, 0.5, 0.95]
        model = mtp.fit(mtp.Forest(), x[:n], y, key=KEY)
        peer = RandomForestQuantileRegressor(n_jobs=-1).fit(x[:n], y.squeeze())
        rows[f"forest quantiles, {n} × {p} → {targets}, over quantile-forest's"] = (
            warm_seconds(lambda m=model, new=x[n:], q=levels: mtp.distribution(m, new).quantile(q)),
            warm_seconds(lambda m=peer, new=x[n:], q=levels: m.predict(new, q)),
        )
    x, t, y = (rng.normal(size=shape) for shape in ((2000, 20), (1000, 10), (2000, 1000)))
    model = mtp.fit(mtp.KroneckerRidge(), x, y, t=t)
    rows["Kronecker intervals, 2,000 × 1,000, over its fit"] = (
        warm_seconds(lambda: mtp.interval(model, x)),
        warm_seconds(lambda: mtp.fit(mtp.KroneckerRidge(), x, y, t=t)),
    )
    table = pd.DataFrame(rows, ["seconds", "other's"]).T
    return table.assign(ratio=table["seconds"] / table["other's"])


def with_geometric_mean(rows: list[dict[str, float]], names: list[Any]) -> pd.DataFrame:
    table = pd.DataFrame(rows, names)
    return pd.concat([table, np.exp(np.log(table).mean()).to_frame("geometric mean").T])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["crps", "regions", "speed"])
    parser.add_argument("sets", nargs="*", default=MULAN, help='Mulan sets, or "synthetic"')
    parser.add_argument("--repeats", type=int, default=1, help="of five-fold cross-validation")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cache_compilations()
    warnings.simplefilter("ignore")
    names, settings = options.sets, (options.repeats, options.seed)
    if options.study == "speed":
        show(speed())
    elif options.study == "crps":
        show(with_geometric_mean(in_threads(lambda name: crps_of(name, *settings), names), names))
    else:
        is_synthetic = names == ["synthetic"]
        sets = synthetic_sets() if is_synthetic else list(map(mtp.data.load, names))
        found = [regions_of(data, mtp.auto(), *settings) for data in sets]
        show(with_geometric_mean(found, list(range(len(sets))) if is_synthetic else names))
