"""UCF at δ = 1 of modal(), beside mmERC and the forest mean: the paper's sets, then Mulan's."""

import argparse
from typing import Any

from common import RESULTS, cache_compilations, show, standardized_ucf
from paper_sets import synthetic_sets, with_folds, yacon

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


def sets_of(name: str, folds: int) -> dict[str, Any]:
    if name == "synthetic":
        return {f"{name} {k}": with_folds(data, k) for k, data in enumerate(synthetic_sets())}
    data = with_folds(yacon() if name == "yacon" else mtp.data.load(name), 0)
    if name != "yacon":
        data["folds"][data["folds"] >= folds] = -1
    return {name: data}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["synthetic", "yacon", *MULAN])
    parser.add_argument("--folds", type=int, default=10, help="the first so many of Mulan's 10")
    options = parser.parse_args()
    cache_compilations()
    sets = {k: data for name in options.sets for k, data in sets_of(name, options.folds).items()}
    result = mtp.compare(METHODS, sets, {"UCF": standardized_ucf}, results=RESULTS / "modal.db")
    table = result.to_frame().groupby(lambda name: name.split()[0], sort=False).mean(skipna=False)
    table.loc["mean"] = table.mean(skipna=False)
    show(table)
