"""Cross-validate the main methods on a CSV or ARFF file, or on generated data."""

import argparse
import functools
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from common import RESULTS, cache_compilations, save_figure, show, standardized_ucf, training_arrmse
from matplotlib.figure import Figure
from tqdm import tqdm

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


def picture(data: mtp.data.Dataset, predictions: dict[str, Any]) -> Figure:
    """The first two targets with the predictions over them; for one, predicted against true."""
    figure = Figure((3 * len(predictions), 3.3), layout="constrained")
    panels = figure.subplots(1, len(predictions), sharex=True, sharey=True)
    for panel, (method, y_hat) in zip(panels, predictions.items(), strict=True):
        mtp.plot.predictions(data.y, y_hat, names=data.target_names, ax=panel).set_title(method)
        panel.label_outer()
    return figure


def compare(options: argparse.Namespace) -> None:
    data = read(options)
    print(f"{data}, {options.folds} folds; UCF at δ = {options.delta:g} standard deviations")
    metrics = {
        "UCF": functools.partial(standardized_ucf, delta=options.delta),
        "aRRMSE": training_arrmse,
    }
    table, predictions, key = {}, {}, jax.random.key(options.seed)
    for name, learner in tqdm(
        methods(len(data.y), options.delta).items(), leave=False, disable=None
    ):
        start = time.perf_counter()
        result = mtp.cross_validate(
            learner, data.x, data.y, metrics=metrics, folds=options.folds, key=key
        )
        predictions[name] = np.asarray(result.outputs)
        # A fold whose rows are all unmeasured has no score.
        table[name] = {metric: np.nanmean(result.scores[metric]) for metric in metrics}
        table[name]["seconds"] = time.perf_counter() - start
    show(pd.DataFrame(table).T)
    save_figure(picture(data, predictions), options.figure)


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
