"""The table of Antonenko and Read (IDA 2022): UCF of 14 methods on 40 sets, and on yacon."""

from typing import Any

import numpy as np
import pandas as pd
from common import RESULTS, cache_compilations, save_figure, show, standardized_ucf
from paper_sets import synthetic_sets, with_folds, yacon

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
    sets = {seed: with_folds(data, seed) for seed, data in enumerate([*synthetic_sets(), yacon()])}
    result = mtp.compare(methods(), sets, {"UCF": standardized_ucf}, results=RESULTS / "mmerc.db")
    synthetic = result.only(datasets=range(40))
    table = pd.DataFrame({"UCF": synthetic.scores.mean(0), "published": PUBLISHED}, result.learners)
    table["mean rank"] = synthetic.ranks
    table[list("ABCDE")] = synthetic.scores.reshape(8, 5, -1).mean(0).T
    table["yacon"], table["yacon, published"] = result.scores[-1], PUBLISHED_YACON
    show(table)
    save_figure(mtp.plot.critical_difference(synthetic).figure, RESULTS / "mmerc.png")
