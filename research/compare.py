"""Cross-validate the main methods on a CSV or ARFF file, or on generated data."""

import argparse
import functools
from pathlib import Path
from typing import Any

import jax
import pandas as pd
from common import RESULTS, cache_compilations, save_figure, show, standardized_ucf
from matplotlib.figure import Figure

import mtpjax as mtp

MOST_SVR_ROWS = 3000


def methods(rows: int, delta: float) -> dict[str, Any]:
    found = {
        "ridge": mtp.Standardized(mtp.Ridge()),
        "forest": mtp.Standardized(mtp.Forest(), targets=True),
        "ERC forest": mtp.erc(mtp.Forest(10)),
        "mmERC forest": mtp.mmerc(mtp.Forest(10)),
        "modal": mtp.modal(delta),
    }
    return found | ({"mmERC SVR": mtp.mmerc(mtp.SVR())} if rows <= MOST_SVR_ROWS else {})


def read(options: argparse.Namespace) -> mtp.data.Dataset:
    if options.file is None:
        return mtp.data.multimodal(jax.random.key(options.seed), family=1, feature="A", rows=400)
    targets = options.targets and (
        int(options.targets) if options.targets.isdigit() else options.targets.split(",")
    )
    if options.file.suffix.lower() == ".arff":
        return mtp.data.read_arff(options.file, targets, encoding=options.encoding)
    if not targets:
        raise ValueError("name the columns to predict with --targets a,b")
    drop = options.drop.split(",") if options.drop else ()
    return mtp.data.read_table(
        options.file, targets, drop=drop, decimal=options.decimal, encoding=options.encoding
    )


def picture(data: mtp.data.Dataset, result: mtp.Comparison) -> Figure:
    """The first two targets with the predictions over them; for one, predicted against true."""
    predictions = {name: c.predictions for (_, name), c in result.cells.items() if not c.error}
    figure = Figure((3 * len(predictions), 3.3), layout="constrained")
    panels = figure.subplots(1, len(predictions), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (method, y_hat) in zip(panels, predictions.items(), strict=True):
        mtp.plot.predictions(data.y, y_hat, names=data.target_names, ax=panel).set_title(method)
        panel.label_outer()
    return figure


def compare(options: argparse.Namespace) -> None:
    data = read(options)
    print(f"{data}, {options.folds} folds; UCF at δ = {options.delta:g} standard deviations")
    ucf = functools.partial(standardized_ucf, delta=options.delta)
    result = mtp.compare(
        methods(len(data.y), options.delta),
        {"data": data},
        {"UCF": ucf, "aRRMSE": mtp.metrics.arrmse},
        options.folds,
        key=jax.random.key(options.seed),
        higher_is_better=False,
        predictions=True,
    )
    failures = [f"{method} failed: {why}" for (_, method), why in result.failures.items()]
    if len(failures) == len(result.learners):
        raise ValueError(failures[0])
    table = {"UCF": result.scores, "aRRMSE": result.by("aRRMSE").scores, "seconds": result.seconds}
    show(pd.DataFrame({name: found[0] for name, found in table.items()}, result.learners))
    for failure in failures:
        print(failure)
    save_figure(picture(data, result), options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--targets", help="names separated by commas, or a count of last columns")
    parser.add_argument("--drop", help="columns of a CSV file to leave out")
    parser.add_argument("--decimal", choices=".,", help="the decimal mark, if it is unclear")
    parser.add_argument("--encoding", default="utf-8-sig")
    parser.add_argument("--delta", type=float, default=1.0, help="in standard deviations")
    parser.add_argument("--folds", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--figure", type=Path, default=RESULTS / "compare.png")
    cache_compilations()
    try:
        compare(parser.parse_args())
    except (OSError, ValueError, mtp.FitError) as error:
        parser.exit(2, f"error: {error}\n")
