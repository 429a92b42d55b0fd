"""The data of the mmERC paper, and its protocol: shuffled 10-fold UCF at δ = 1."""

from typing import Any

import jax
import numpy as np
from common import in_threads, standardized_ucf

import mtpjax as mtp


def synthetic_sets() -> list[mtp.data.Dataset]:
    """The paper's 40 sets."""
    return [mtp.data.load(name) for name in mtp.data.NAMES if name.startswith("Synth")]


def yacon(seed: int = 0) -> mtp.data.Dataset:
    """Brix and height of yacon plants, with one feature of pure noise."""
    data = mtp.data.load("yacon")
    x = np.random.default_rng(seed).uniform(size=(len(data.y), 1))
    return mtp.data.Dataset(x, data.y, ("noise",), data.target_names)


def shuffled_folds(rows: int, seed: int) -> np.ndarray:
    """Ten folds that every method and peer shares."""
    return np.random.default_rng(seed).permutation(rows) % 10


def ucf_of(learner: Any, sets: list[mtp.data.Dataset], seed: int = 0) -> np.ndarray:
    """The learner's cross-validated UCF on each set."""
    # Rows of weight 0 change nothing, so padding lets all the sets share one compilation.
    rows = max(len(data.x) for data in sets)

    def score(index: int) -> float:
        data, padding = sets[index], rows - len(sets[index].x)
        x, y = (np.pad(array, ((0, padding), (0, 0))) for array in (data.x, data.y))
        folds = np.r_[
            shuffled_folds(len(data.x), seed + index), np.arange(len(data.x), len(x)) % 10
        ]
        result = mtp.cross_validate(
            learner,
            x,
            y,
            metrics={"ucf": standardized_ucf},
            folds=folds,
            weight=np.arange(len(x)) < len(data.x),
            key=jax.random.key(seed + index),
        )
        return float(np.mean(np.asarray(result.scores["ucf"])))

    # The first set runs alone, so that no two threads compile the same program.
    order = sorted(range(len(sets)), key=lambda index: len(sets[index].x))
    order = order[:1] + order[:0:-1]
    return np.array([score(order[0]), *in_threads(score, order[1:])])[np.argsort(order)]
