"""Time every learner, decoder and reader beside its fastest peer. Needs Linux and `.[benchmark]`.

Without a pattern it starts with the whole scripts of scripts.py. Each side of each case has a
process of its own, so that cold is cold and memory is its own.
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
import scripts
from joblib.externals.loky import get_reusable_executor
from timing import OURS, peak_memory, timed

FAMILIES = {name: family for family in (learners, decoders, readers) for name in family.CASES}
OVERHEAD = 0.002  # seconds; a shorter call mostly measures dispatch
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


def markdown(table: pd.DataFrame) -> str:
    """A line for each case and size, in one table for each family."""

    def short(number: float) -> str:
        return "" if np.isnan(number) else f"{float(f'{number:.2g}'):g}"

    def cell(row: Any) -> str:
        ratio = f" ({short(row.ratio)}×)" if row.ratio > 0 else ""
        text = short(1000 * row.warm) + ratio
        return f"**{text}**" if row.ratio < 1 else text

    tables: dict[Any, list[dict[str, str]]] = {}
    for (name, size), rows in table.groupby(ROW[:2], sort=False):
        first, family = rows.iloc[0], FAMILIES[name]
        errors = first[["error", "error peer"]].dropna()
        line = {
            "case": name,
            "input": family.described(name, size),
            "peer": ", ".join(dict.fromkeys(rows.peer.dropna().map(lambda s: s.split(" (")[0]))),
            "cold s": f"{first.cold:.1f}",
            "MB": " / ".join(f"{a:.0f}" for a in first[["MB", "MB peer"]].dropna()),
            "error": " / ".join(f"{a:.3g}" for a in errors),
        }
        tables.setdefault(family, []).append(
            line | {r.interface: cell(r) for r in rows.itertuples()}
        )
    lines = []
    for rows in tables.values():
        names = list(dict.fromkeys(name for row in rows for name in row))
        cells = [names, ["---"] * len(names), *([row.get(n, "") for n in names] for row in rows)]
        lines += [f"| {' | '.join(line)} |" for line in cells] + [""]
    return "\n".join(lines)


def summary(table: pd.DataFrame) -> str:
    is_short, small = table.warm < OVERHEAD, table[table["size"] == "small"]

    def of(rows: pd.DataFrame) -> str:
        ratio = rows.ratio.dropna()
        mean = np.exp(np.log(ratio).mean())
        return f"{len(ratio)} rows, geometric mean {mean:.2f}, {(ratio < 1).sum()} below 1"

    return (
        f"Over 2 ms: {of(table[~is_short])}. Overhead, under 2 ms: {of(table[is_short])}. "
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
    if not args.cases:
        print(*scripts.lines(), sep="\n", flush=True)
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
    args.csv.with_suffix(".md").write_text(markdown(pd.concat(tables)), encoding="utf-8")
    print(summary(pd.concat(tables)))
