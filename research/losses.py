"""Losses compared by UCF at δ = 1, log-likelihood and time, on standardised targets.

"paper" is the mmERC paper's 40 sets, "large" a mixture of 100,000 rows, and "picture" draws one
linear model under five losses.
"""

import argparse
import functools
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from common import RESULTS, save_figure
from jax import Array
from matplotlib.figure import Figure
from paper_sets import shuffled_folds, synthetic_sets
from tqdm import tqdm

import mtpjax as mtp
from mtpjax import losses

# name: (learner, decoder)
METHODS: dict[str, tuple[Any, Any]] = {
    "network, squared error": (mtp.MLP(), None),
    "network, Gaussian": (mtp.MLP(loss=losses.Gaussian("full")), None),
    "network, soft UCF": (mtp.MLP(loss=losses.SoftUCF(1.0)), None),
    "network, mixture of 5": (mtp.MLP(loss=losses.Mixture(5)), mtp.decode.Mode(1.0)),
    "mmERC forest": (mtp.mmerc(mtp.Forest(10)), None),
    "modal": (mtp.modal(1.0), None),
}
Split = tuple[np.ndarray, ...]  # x, y, and the same for the test rows


def standardised(x: Any, y: Any, is_test: np.ndarray) -> Split:
    x, y = np.asarray(x), np.asarray(y)
    y = (y - y[~is_test].mean(0)) / y[~is_test].std(0)
    return x[~is_test], y[~is_test], x[is_test], y[is_test]


def paper_splits(folds: int) -> Iterator[Split]:
    for index, data in enumerate(synthetic_sets()):
        for fold in range(folds):
            yield standardised(data.x, data.y, shuffled_folds(len(data.x), index) == fold)


def large_split(rows: int) -> Split:
    """Three noisy surfaces over 8 features, with shares that depend on x. Prints the best UCF."""
    rng, total = np.random.default_rng(1), rows + 10_000
    x = rng.normal(size=(total, 8))
    bends, slopes = (np.einsum("np,pkl->nkl", x, a) for a in rng.normal(size=(2, 8, 3, 4)))
    surfaces = np.tanh(bends / 2) + slopes / 6 + 1.5 * rng.normal(size=(3, 4))
    log_shares, index = x @ rng.normal(size=(8, 3)) / 2.5, np.arange(total)
    y = surfaces[index, (log_shares + rng.gumbel(size=(total, 3))).argmax(1)]
    y += 0.2 * rng.normal(size=y.shape)
    heaviest = surfaces[index, log_shares.argmax(1)]
    best = mtp.metrics.ucf(y[rows:], heaviest[rows:], 1.0, y[:rows].std(0))
    print(f"The true heaviest surface has a UCF of {best:.3f}.")
    return standardised(x, y, index >= rows)


def scores(learner: Any, decoder: Any, split: Split) -> dict[str, float]:
    x, y, x_test, y_test = split
    start = time.perf_counter()
    model = mtp.fit(learner, x, y, key=jax.random.key(0))
    y_hat = np.asarray(mtp.predict(model, x_test, decoder=decoder))
    found = {"seconds": time.perf_counter() - start, "UCF": float(mtp.metrics.ucf(y_test, y_hat))}
    if isinstance(learner, mtp.MLP) and isinstance(learner.loss, losses.Likelihood):
        found["log-likelihood"] = float(mtp.log_prob(model, x_test, y_test).mean())
    return found


def compare(splits: list[Split], methods: list[str]) -> None:
    print(f"{'':24}{'UCF':>8}{'log-likelihood':>16}{'seconds':>9}")
    for name in methods:
        each = (scores(*METHODS[name], split) for split in tqdm(splits, leave=False, disable=None))
        mean = pd.DataFrame(each).mean()
        density = f"{mean['log-likelihood']:.3f}" if "log-likelihood" in mean else ""
        print(f"{name:24}{mean['UCF']:8.3f}{density:>16}{mean['seconds']:9.2f}", flush=True)


def pinball(y: Array, y_hat: Array, q: float) -> Array:
    """A loss of one's own: its best prediction is the quantile q."""
    return jnp.maximum(q * (y - y_hat), (q - 1) * (y - y_hat)).sum()


LOSSES = {
    "squared": losses.Squared(),
    "Huber": losses.Huber(),
    "pinball, q = 0.9": functools.partial(pinball, q=0.9),
    "correntropy": losses.Correntropy(),
    "soft UCF": losses.SoftUCF(1.0),
}


def picture() -> None:
    """Two noisy lines, mixed 65/35."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (5500, 1))
    y = np.where(rng.random(5500) < 0.65, x[:, 0], 4 - x[:, 0] / 2) + 0.15 * rng.normal(size=5500)
    figure, ends = Figure((7, 4), layout="constrained"), np.array([[-2.0], [2.0]])
    ax = figure.subplots()
    ax.scatter(x[:500], y[:500], s=8, color="0.75", linewidths=0)
    for name, loss in tqdm(LOSSES.items(), leave=False, disable=None):
        model = mtp.fit(mtp.Linear(loss), x[:500], y[:500])
        y_hat = mtp.predict(model, x[500:])
        ucf = float(mtp.metrics.ucf(y[500:], y_hat))
        style = "--" if name == "soft UCF" else "-"
        ax.plot(ends, mtp.predict(model, ends), style, label=f"{name}: UCF {ucf:.2f}")
    ax.set(xlabel="x", ylabel="y")
    figure.legend(loc="outside right center")
    save_figure(figure, RESULTS / "losses.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["picture", "paper", "large"])
    parser.add_argument("--folds", type=int, default=10, help="the first so many of ten")
    parser.add_argument("--rows", type=int, default=100_000, help="of the large problem")
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    options = parser.parse_args()
    if "picture" in options.parts:
        picture()
    if "paper" in options.parts:
        compare(list(paper_splits(options.folds)), options.methods)
    if "large" in options.parts:
        compare([large_split(options.rows)], options.methods)
