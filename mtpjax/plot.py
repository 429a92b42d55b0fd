"""Pictures of predictions, distributions and tuning. Each takes and returns matplotlib axes."""

import itertools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mtpjax.compose.classifier_chain import ClassifierChainModel
from mtpjax.core.names import Names
from mtpjax.distributions.points import Points
from mtpjax.extras import require
from mtpjax.inputs.arrays import for_each_target, read
from mtpjax.inputs.frames import is_frame
from mtpjax.metrics import ucf
from mtpjax.metrics.cells import lined_up
from mtpjax.select.tuned_model import TunedModel
from mtpjax.verbs.model import Model
from mtpjax.verbs.probabilities import marginals


def _axes(ax: Any) -> Any:
    return ax or require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def _plain(text: Any) -> str:
    """A user's text, which matplotlib would otherwise read as mathematics between dollars."""
    return str(text).replace("$", r"\$")


def _names(names: Names, count: int) -> list[str]:
    if names is not None and len(names) != count:
        raise ValueError(f"names must have one entry for each of the {count} targets.")
    return [f"y{j}" for j in range(count)] if names is None else list(map(_plain, names))


def _unwrapped(model: Any, kind: type) -> Any:
    """The first model of this kind on the way in through the wrappers, or None."""
    while model is not None and not isinstance(model, kind):
        model = model.best if isinstance(model, TunedModel) else getattr(model, "base", None)
    return model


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
    ax, labels = _axes(ax), _names(names, y.shape[1])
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


def cloud(
    distribution: Points,
    row: int = 0,
    *,
    delta: float = 1.0,
    scale: Any = 1.0,
    modes: int = 2,
    targets: tuple[int, int] = (0, 1),
    names: Names = None,
    ax: Any = None,
) -> Any:
    """Plot one row's predictive points, their mean, and the balls that hold most of their mass.

    With only one target, it draws a histogram.

    Args:
        distribution: The result of `mtpjax.distribution`.
        row: The row to draw.
        delta: The diameter of the balls.
        scale: The unit of distance: a number, or (L,) one for each target.
        modes: The largest number of balls.
        targets: The two columns to draw.
        names: The names of the L targets; by default y0, y1 and so on.
        ax: The matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> points = mtp.Points.of(jnp.array([[[0.0, 0.0], [0.1, 0.0], [0.0, 0.1], [5.0, 5.0]]]))
        >>> mtp.plot.cloud(points).get_legend_handles_labels()[1]
        ['mean', 'mode, mass 0.75', 'mode, mass 0.25']
    """
    one = jax.tree.map(lambda leaf: np.asarray(leaf)[[row]], distribution)
    points, weights = one.points[0], one.weights[0]
    scale = for_each_target(scale, "scale", names)
    found = one.modes(modes, delta, scale)
    ax, labels = _axes(ax), _names(names, points.shape[1])
    widths = np.broadcast_to(scale * delta, points.shape[1])
    balls = [
        (np.asarray(center), mass)
        for center, mass in zip(found.points[0], found.masses[0], strict=True)
        if mass > 0
    ]
    if points.shape[1] == 1:
        ax.hist(points[:, 0], 40, weights=weights, color="0.72")
        ax.axvline(one.mean()[0, 0], color="C0", label="mean")
        ax.set(xlabel=labels[0], ylabel="mass")
    else:
        sizes = 30 * weights / weights.max()
        ax.scatter(*points[:, targets].T, s=sizes, color="0.5", alpha=0.5, linewidths=0)
        ax.plot(*np.asarray(one.mean())[0, targets], "x", color="C0", markersize=9, label="mean")
        ax.set(xlabel=labels[targets[0]], ylabel=labels[targets[1]])
    angle = np.linspace(0, 2 * np.pi, 100)
    for (center, mass), color in zip(balls, itertools.cycle(["C3", "C1", "C2", "C4"])):
        style = {"color": color, "label": f"mode, mass {mass:.2f}"}
        if points.shape[1] == 1:
            ax.axvspan(*(center + widths * [-0.5, 0.5]), alpha=0.25, **style)
        else:
            circle = np.c_[np.cos(angle), np.sin(angle)] * widths[list(targets)] / 2
            ax.plot(*(center[list(targets)] + circle).T, **style)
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
    ax = _axes(ax)
    named = y_hat if isinstance(y_hat, Mapping) else {"predicted": y_hat}
    if deltas is None:
        truth = read(y, "y")
        variances = np.nanvar(truth.values / for_each_target(scale, "scale", truth.labels), axis=0)
        deltas = np.linspace(0, 3 * np.sqrt(np.nansum(variances)), 61)[1:]
    lines = []
    for predicted in named.values():
        lines += ax.plot(deltas, [ucf(y, predicted, delta, scale) for delta in deltas])
    ax.set(xlabel="δ", ylabel="UCF", ylim=(0, 1.02))
    ax.legend(lines, list(map(_plain, named)))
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
    tuned = _unwrapped(model.fitted if isinstance(model, Model) else model, TunedModel)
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
        return f"{item:.3g}" if isinstance(item, float) else _plain(item)

    ax, numeric = _axes(ax), all(isinstance(item, int | float) for item in values)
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


def probability_tree(
    model: Model, x: Any, *, least: float = 0.03, names: Names = None, ax: Any = None
) -> Any:
    """Draw the tree of one row's probable label prefixes. Edges show conditional probabilities.

    Args:
        model: A fitted classifier. A chain's labels are drawn in its own order.
        x: (p,) or (1, p) the features of one row.
        least: The smallest probability of a prefix that is drawn. The likeliest prefix at each
            depth is always drawn.
        names: The names of the L targets; by default the model's, or y0, y1 and so on.
        ax: The matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> model = mtp.fit(mtp.Logistic(), x, labels[:, :2])
        >>> ax = mtp.plot.probability_tree(model, x[0], names=["cat", "dog"])
        >>> [tick.get_text() for tick in ax.get_xticklabels()]
        ['cat', 'dog']
    """
    chain, count = _unwrapped(model.fitted, ClassifierChainModel), len(model.measured)
    order = list(range(count)) if chain is None else np.asarray(chain.order).tolist()
    names = model.layout.targets if names is None else names
    row = x if is_frame(x) else np.atleast_2d(x)
    if len(row) != 1:
        raise ValueError(f"x must be one row; got {len(row)}.")
    levels: list[dict[tuple[int, ...], float]] = [{(): 1.0}]
    for depth, label in enumerate(order):
        level: dict[tuple[int, ...], float] = {}
        for prefix, mass in levels[-1].items():
            given = np.full((1, count), np.nan)
            given[0, order[:depth]] = prefix
            on = float(np.ravel(marginals(model, row, given=given))[label])
            level |= {(*prefix, 0): mass * (1 - on), (*prefix, 1): mass * on}
        cutoff = min(least, max(level.values()))
        levels.append({prefix: mass for prefix, mass in level.items() if mass >= cutoff})
    return _drawn_tree(levels, [_names(names, count)[j] for j in order], _axes(ax))


def _drawn_tree(levels: list[dict[tuple[int, ...], float]], labels: list[str], ax: Any) -> Any:
    mass = {prefix: found for level in levels for prefix, found in level.items()}
    leaves = sorted(node for node in mass if (*node, 0) not in mass and (*node, 1) not in mass)
    # The leaves are one unit apart, and every other node is level with the middle of its own.
    height = {
        node: np.mean([i for i, leaf in enumerate(leaves) if leaf[: len(node)] == node])
        for node in mass
    }
    best = max(levels[-1], key=levels[-1].__getitem__)
    for prefix in list(mass)[1:]:
        depth, ends = len(prefix), (height[prefix[:-1]], height[prefix])
        color = "C3" if prefix == best[:depth] else "0.65"
        ax.plot((depth - 1, depth), ends, color=color, linewidth=0.5 + 6 * mass[prefix])
        box = {"boxstyle": "circle", "facecolor": "white", "edgecolor": color}
        ax.text(depth, ends[1], str(prefix[-1]), ha="center", va="center", bbox=box)
        text = f"{mass[prefix] / mass[prefix[:-1]]:.2f}"
        ax.text(depth - 0.5, np.mean(ends) + 0.07, text, ha="center", va="bottom", fontsize="small")
    for prefix, found in levels[-1].items():
        ax.text(len(prefix) + 0.25, height[prefix], f"P = {found:.2f}", va="center")
    ax.set(xlim=(-0.1, len(labels) + 1), ylim=(-0.5, len(leaves) - 0.5), yticks=[])
    ax.set_xticks(range(1, len(labels) + 1), labels, rotation=30, ha="right")
    ax.spines[["left", "top", "right"]].set_visible(False)
    return ax
