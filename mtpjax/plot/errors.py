"""Plots of how far off predictions are."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mtpjax.core.names import Names
from mtpjax.inputs.arrays import for_each_target, read
from mtpjax.metrics import ucf
from mtpjax.metrics.cells import lined_up
from mtpjax.plot.common import axes_or_new, plain, target_names, unwrapped
from mtpjax.select.tuned_model import TunedModel
from mtpjax.verbs.model import Model


def predictions(
    y: Any, y_hat: Any, *, targets: tuple[int, int] = (0, 1), names: Names = None, ax: Any = None
) -> Any:
    """Plot two targets, with the predictions over the true values.

    With only one target, it plots the predicted values against the true ones.

    Args:
        y: (n, L) or (n,) true targets.
        y_hat: Predictions, in the shape of y.
        targets: The two columns to draw.
        names: The names of the L targets. By default they are a data frame's columns, or y0, y1 and
            so on.
        ax: The matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> mtp.plot.predictions(y, 0.9 * y, targets=(0, 2), names=["a", "b", "c"]).get_ylabel()
        'c'
    """
    cells = lined_up(y, y_hat)
    y, y_hat, names = cells.y, cells.y_hat, cells.names if names is None else names
    ax, labels = axes_or_new(ax), target_names(names, y.shape[1])
    if y.shape[1] == 1:
        true, predicted = np.c_[y, y], np.c_[y, y_hat]
        labels = [labels[0], f"predicted {labels[0]}"]
    else:
        true, predicted = y[:, targets], y_hat[:, targets]
        labels = [labels[j] for j in targets]
    ax.scatter(*true.T, s=10, color="0.72", linewidths=0, label="true")
    ax.scatter(*predicted.T, s=8, color="C3", alpha=0.6, linewidths=0, label="predicted")
    ax.set(xlabel=labels[0], ylabel=labels[1])
    ax.legend()
    return ax


def ucf_curve(y: Any, y_hat: Any, *, scale: Any = 1.0, deltas: Any = None, ax: Any = None) -> Any:
    """Plot `metrics.ucf` against its diameter δ.

    Args:
        y: (n, L) or (n,) true targets.
        y_hat: Predictions in the shape of y, or a dictionary of them by name.
        scale: The unit of distance: a number, or (L,) one for each target.
        deltas: The values of δ. By default there are 60, up to three times the root of the scaled
            targets' total variance.
        ax: The matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> ax = mtp.plot.ucf_curve([0.0, 0.0], [0.1, 1.0], deltas=[0.1, 1.0, 3.0])
        >>> np.asarray(ax.lines[0].get_ydata()).tolist()
        [1.0, 0.5, 0.0]
    """
    ax = axes_or_new(ax)
    named = y_hat if isinstance(y_hat, Mapping) else {"predicted": y_hat}
    if deltas is None:
        truth = read(y, "y")
        variances = np.nanvar(truth.values / for_each_target(scale, "scale", truth.labels), axis=0)
        deltas = np.linspace(0, 3 * np.sqrt(np.nansum(variances)), 61)[1:]
    lines = []
    for predicted in named.values():
        lines += ax.plot(deltas, [ucf(y, predicted, delta, scale) for delta in deltas])
    ax.set(xlabel="δ", ylabel="UCF", ylim=(0, 1.02))
    ax.legend(lines, list(map(plain, named)))
    return ax


def tuning(model: Model | TunedModel, path: str | None = None, *, ax: Any = None) -> Any:
    """Plot held-out scores along one setting, with a line for each choice of the other settings.

    Args:
        model: A model fitted by `Tuned`, alone or inside wrappers.
        path: The setting on the horizontal axis, as the grid names it. By default it is the one
            with most values.
        ax: The matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> model = mtp.fit(mtp.Tuned(mtp.Ridge(), {"alpha": [0.1, 1.0, 10.0]}), x, y)
        >>> ax = mtp.plot.tuning(model)
        >>> ax.get_xlabel(), ax.get_xscale()
        ('alpha', 'log')
    """
    tuned = unwrapped(model.fitted if isinstance(model, Model) else model, TunedModel)
    if tuned is None:
        raise TypeError("tuning needs a model that was fitted by Tuned, alone or inside wrappers.")
    axes, scores = tuned.grid.axes, np.asarray(tuned.scores)
    path = path or max(axes, key=lambda name: len(axes[name]))
    if path not in axes:
        raise ValueError(f"path must be one of {list(axes)}; got {path!r}.")
    if scores.ndim > len(axes):
        named = model.layout.targets if isinstance(model, Model) else None
        axes["target"] = list(named or range(scores.shape[-1]))
    scores = np.moveaxis(scores, list(axes).index(path), -1)
    values = axes.pop(path)

    def shown(item: Any) -> str:
        return f"{item:.3g}" if isinstance(item, float) else plain(item)

    ax, numeric = axes_or_new(ax), all(isinstance(item, int | float) for item in values)
    for index in np.ndindex(scores.shape[:-1]):
        label = ", ".join(
            f"{name} = {shown(axes[name][i])}" for name, i in zip(axes, index, strict=True)
        )
        ax.plot(values if numeric else list(map(shown, values)), scores[index], ".-", label=label)
    if numeric and 0 < 20 * min(values) < max(values):
        ax.set_xscale("log")
    for chosen in tuned.chosen[path] if tuned.variant.ndim else [tuned.chosen[path]]:
        ax.axvline(chosen if numeric else shown(chosen), color="0.5", linestyle=":")
    ax.set(xlabel=path, ylabel="held-out score")
    if axes:
        ax.legend(fontsize="small")
    return ax
