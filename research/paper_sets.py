"""The data of the mmERC paper, and its protocol: shuffled 10-fold UCF at δ = 1."""

from typing import Any

import jax
import numpy as np
from common import standardized_ucf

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


def with_folds(data: mtp.data.Dataset, seed: int) -> dict[str, Any]:
    """A set with its folds and its key, for `compare` or `cross_validate`."""
    folds = shuffled_folds(len(data.x), seed)
    return {"x": data.x, "y": data.y, "folds": folds, "key": jax.random.key(seed)}


def ucf_of(learner: Any, sets: list[mtp.data.Dataset]) -> np.ndarray:
    """The learner's cross-validated UCF on each set."""
    each = [
        mtp.cross_validate(learner, metrics={"ucf": standardized_ucf}, **with_folds(data, seed))
        for seed, data in enumerate(sets)
    ]
    return np.array([np.mean(np.asarray(result.scores["ucf"])) for result in each])
