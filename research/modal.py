"""UCF at δ = 1 of modal(), beside mmERC and the forest mean: the paper's sets, then Mulan's."""

import argparse

import jax
import numpy as np
import pandas as pd
from common import cache_compilations, show, standardized_ucf
from paper_sets import shuffled_folds, synthetic_sets, ucf_of, yacon
from tqdm import tqdm

import mtpjax as mtp

METHODS = {
    "modal": mtp.modal(1.0),
    "mmERC forest": mtp.mmerc(mtp.Forest(10)),
    "forest mean": mtp.Standardized(mtp.Forest(), targets=True),
}
MULAN = [
    "andro",
    "atp7d",
    "edm",
    "enb",
    "oes97",
    "osales",
    "rf1",
    "scpf",
    "sf1",
    "sf2",
    "slump",
    "wq",
]


def ucf(learner: object, name: str, folds: int) -> float:
    if name in ("synthetic", "yacon"):
        return ucf_of(learner, synthetic_sets() if name == "synthetic" else [yacon()]).mean()
    data = mtp.data.load(name)
    numbers = shuffled_folds(len(data.x), 0)
    result = mtp.cross_validate(
        learner,
        data.x,
        data.y,
        metrics=standardized_ucf,
        folds=np.where(numbers < folds, numbers, -1),
        key=jax.random.key(0),
    )
    return float(result.scores["standardized_ucf"].mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["synthetic", "yacon", *MULAN])
    parser.add_argument("--folds", type=int, default=10, help="the first so many of Mulan's 10")
    options = parser.parse_args()
    cache_compilations()
    table = pd.DataFrame(
        [
            {method: ucf(learner, name, options.folds) for method, learner in METHODS.items()}
            for name in tqdm(options.sets, leave=False, disable=None)
        ],
        options.sets,
    )
    table.loc["mean"] = table.mean()
    show(table)
