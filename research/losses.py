"""One linear model under five losses, on two noisy lines mixed 65/35."""

import functools

import jax.numpy as jnp
import numpy as np
import pandas as pd
from common import RESULTS, cache_compilations, save_figure, show
from jax import Array
from matplotlib.figure import Figure
from tqdm import tqdm

import mtpjax as mtp
from mtpjax import losses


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

if __name__ == "__main__":
    cache_compilations()
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (5500, 1))
    y = np.where(rng.random(5500) < 0.65, x[:, 0], 4 - x[:, 0] / 2) + 0.15 * rng.normal(size=5500)
    figure, ends, table = Figure((7, 4), layout="constrained"), np.array([[-2.0], [2.0]]), {}
    ax = figure.subplots()
    ax.scatter(x[:500], y[:500], s=8, color="0.75", linewidths=0)
    for name, loss in tqdm(LOSSES.items(), leave=False, disable=None):
        model = mtp.fit(mtp.Linear(loss), x[:500], y[:500])
        y_hat = mtp.predict(model, x[500:])
        ucf, mse = (float(metric(y[500:], y_hat)) for metric in (mtp.metrics.ucf, mtp.metrics.mse))
        table[name] = {"UCF": ucf, "MSE": mse}
        style = "--" if name == "soft UCF" else "-"
        ax.plot(ends, mtp.predict(model, ends), style, label=f"{name}: UCF {ucf:.2f}")
    ax.set(xlabel="x", ylabel="y")
    figure.legend(loc="outside right center")
    show(pd.DataFrame(table).T)
    save_figure(figure, RESULTS / "losses.png")
