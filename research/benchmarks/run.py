"""Time every learner, decoder and reader beside its fastest peer. Needs Linux and `.[benchmark]`.

Each side of each case has a process of its own, so that cold is cold and memory is its own.
"""

import argparse
import re
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import decoders
import jax
import learners
import numpy as np
import pandas as pd
import readers
from joblib.externals.loky import get_reusable_executor
from timing import OURS, peak_memory, timed

FAMILIES = {name: family for family in (learners, decoders, readers) for name in family.CASES}
ROW = ["case", "size", "interface"]


def measure(name: str, size: str, side: str, interfaces: str) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    rows = []
    for job in FAMILIES[name].jobs(name, size, side):
        if re.search(interfaces, job.interface):
            jax.clear_caches()
            with peak_memory() as megabytes:
                cold, warm, result = timed(job.run, 0.3, compiles=side == OURS)
            found = {"cold": cold, "warm": warm, "MB": megabytes[0], "error": job.error(result)}
            rows.append(
                dict(zip(ROW, (name, size, job.interface), strict=True), side=side, **found)
            )
    get_reusable_executor().shutdown()
    return rows


def compared(name: str, size: str, interfaces: str) -> pd.DataFrame:
    """Our figures beside those of the peer that is fastest at each interface."""
    rows = []
    for side in FAMILIES[name].sides(name, size):
        with ProcessPoolExecutor(1, get_context("fork")) as process:
            rows += process.submit(measure, name, size, side, interfaces).result()
    table = pd.DataFrame(rows, columns=[*ROW, "side", "cold", "warm", "MB", "error"])
    fastest = table[table.side != OURS].sort_values("warm").drop_duplicates(ROW)
    table = table[table.side == OURS].drop(columns="side")
    table = table.merge(fastest, "left", ROW, suffixes=("", " peer"))
    return table.assign(ratio=table["warm peer"] / table.warm).rename(columns={"side": "peer"})


def summary(table: pd.DataFrame) -> str:
    ratio, small = table.ratio.dropna(), table[table["size"] == "small"]
    return (
        f"{len(ratio)} rows have a peer. The geometric mean of the ratios is "
        f"{np.exp(np.log(ratio).mean()):.2f}, and {(ratio < 1).sum()} are below 1. "
        f"The slowest first call on a small input takes {small.cold.max():.1f} s."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", default="", help="a pattern for the cases' names")
    parser.add_argument("--interfaces", default="", help="a pattern, such as 'fit|Tuned'")
    parser.add_argument(
        "--sizes", nargs="+", choices=("small", "large"), default=["small", "large"]
    )
    parser.add_argument("--csv", type=Path, default=Path("results/benchmarks.csv"))
    args = parser.parse_args()
    names = [name for name in FAMILIES if re.search(args.cases, name)]
    if not names:
        parser.error(f"no case matches; there are: {', '.join(FAMILIES)}")
    args.csv.parent.mkdir(parents=True, exist_ok=True)
    tables = []
    for name in names:
        for size in args.sizes:
            tables.append(compared(name, size, args.interfaces))
            if len(tables[-1]):
                options = {"header": len(tables) == 1, "index": False, "na_rep": ""}
                print(tables[-1].to_string(float_format="{:9.3g}".format, **options), flush=True)
            pd.concat(tables).to_csv(args.csv, index=False, float_format="%.3g")
    print(summary(pd.concat(tables)))
