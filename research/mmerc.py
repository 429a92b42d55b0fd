"""The table of Antonenko and Read (IDA 2022): UCF of 14 methods on 40 sets, and on yacon."""

from typing import Any

import numpy as np
import pandas as pd
from common import cache_compilations, show
from paper_sets import synthetic_sets, ucf_of, yacon
from tqdm import tqdm

import mtpjax as mtp

BASES = {"tree": mtp.Tree(), "forest": mtp.Forest(10), "SVR": mtp.SVR()}
FORMS = {
    "multi-output": lambda base: mtp.Standardized(base, targets=True),
    "independent": lambda base: mtp.Standardized(mtp.Independent(base), targets=True),
    "chain": lambda base: mtp.Standardized(mtp.Chain(base), targets=True),
    "ERC": mtp.erc,
    "mmERC": mtp.mmerc,
}
# In the order of `methods`. The paper gives .91 to .94 on yacon for all but mmERC.
PUBLISHED = [0.63, 0.67, 0.66, 0.69, 0.61, 0.63, 0.66, 0.60, 0.65, 0.66, 0.60, 0.63, 0.57, 0.59]
PUBLISHED_YACON = [np.nan] * 11 + [0.89, 0.89, 0.83]


def methods() -> dict[str, Any]:
    return {
        f"{form} {name}": wrap(base)
        for form, wrap in FORMS.items()
        for name, base in BASES.items()
        if (form, name) != ("multi-output", "SVR")
    }


if __name__ == "__main__":
    cache_compilations()
    sets = [*synthetic_sets(), yacon()]
    progress = tqdm(methods().items(), leave=False, disable=None)
    scores = pd.DataFrame({name: ucf_of(learner, sets) for name, learner in progress}).T
    synthetic = scores.iloc[:, :-1]
    table = pd.DataFrame({"UCF": synthetic.mean(axis=1), "published": PUBLISHED})
    table["mean rank"] = synthetic.round(6).rank().mean(axis=1)
    table[list("ABCDE")] = synthetic.to_numpy().reshape(-1, 8, 5).mean(1)
    table["yacon"], table["yacon, published"] = scores.iloc[:, -1], PUBLISHED_YACON
    show(table)
