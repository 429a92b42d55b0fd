"""Plots of predictive distributions, of joint regions, and of how often they hold new targets."""

import dataclasses
import itertools
from typing import Any

import jax
import numpy as np

from mtpjax.core.names import Names
from mtpjax.distributions.gaussian import Gaussian
from mtpjax.distributions.parametric import Parametric
from mtpjax.distributions.points import Points
from mtpjax.inputs.arrays import for_each_target
from mtpjax.metrics import coverage
from mtpjax.models.abilities import abilities
from mtpjax.plot.common import axes_or_new, target_names
from mtpjax.verbs import regions
from mtpjax.verbs.answering import checked_features, checked_targets, run_checked
from mtpjax.verbs.intervals import interval
from mtpjax.verbs.model import Model, check_model
from mtpjax.verbs.predicting import forecast_of

GRID = 81  # places along each side of the grid on which a region is tested
MOST_WIDENINGS = 8
MOST_NAMED = 10  # lines in a legend, since the colours then repeat


def cloud(
    distribution: Any,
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
        distribution: The result of `mtpjax.distribution`, or any other that has `as_points`.
        row: The row to draw.
        delta: The diameter of the balls.
        scale: The unit of distance: a number, or (L,) one for each target.
        modes: The largest number of balls.
        targets: The two columns to draw.
        names: The names of the L targets; by default the distribution's, or else y0, y1 and so on.
        ax: The matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> points = mtp.Points.of(jnp.array([[[0.0, 0.0], [0.1, 0.0], [0.0, 0.1], [5.0, 5.0]]]))
        >>> mtp.plot.cloud(points).get_legend_handles_labels()[1]
        ['mean', 'mode, mass 0.75', 'mode, mass 0.25']
    """
    one = _points_of_row(distribution, row)
    points, weights, names = one.points[0], one.weights[0], one.targets if names is None else names
    scale = for_each_target(scale, "scale", names)
    found = one.modes(modes, delta, scale)
    ax, labels = axes_or_new(ax), target_names(names, points.shape[1])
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


def _points_of_row(distribution: Any, row: int) -> Points:
    def of_row(rows: Any) -> Any:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[[row]], rows)

    if isinstance(distribution, Gaussian):  # the points of all its rows may not fit in memory
        by_row = {
            name: getattr(distribution, name) for name in ("center", "scale", "unit", "known")
        }
        distribution, row = dataclasses.replace(distribution, **of_row(by_row)), 0
    elif isinstance(distribution, Parametric):
        distribution, row = of_row(distribution), 0
    return of_row(distribution.as_points())


def region(
    region: regions.Region,
    row: int = 0,
    *,
    targets: tuple[int, int] = (0, 1),
    names: Names = None,
    ax: Any = None,
) -> Any:
    """Shade one row's joint region for two targets, under the row's predictive points.

    With more targets, it shades the region's shadow: the pairs that it `contains` when the others
    are holes. With only one target, it shades intervals over a histogram.

    Args:
        region: The result of `mtpjax.region`, for a regressor. It must be bounded.
        row: The row to draw.
        targets: The two columns to draw.
        names: The names of the L targets; by default the model's, or y0, y1 and so on.
        ax: The matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> ax = mtp.plot.region(mtp.region(mtp.fit(mtp.Ridge(), x, y), x), targets=(0, 2))
        >>> ax.get_ylabel(), ax.get_legend().texts[0].get_text()
        ('y2', '90% region')
    """
    if not isinstance(region, regions.Region):
        raise TypeError(f"region must be the result of mtpjax.region; got {type(region).__name__}.")
    model, count = region.model, len(region.model.measured)
    if abilities(model.fitted).label_sets:
        raise TypeError("A region of labels has no shape. Use its `sets`, or probability_tree.")
    drawn = [0] if count == 1 else np.arange(count)[list(targets)].tolist()
    if count > 1 and not (len(drawn) == 2 and drawn[0] != drawn[1]):
        raise ValueError(f"targets must be two different columns; got {targets!r}.")
    labels = target_names(model.layout.targets if names is None else names, count)

    x = np.asarray(region.x)[[row]]
    found = run_checked(_forecast_as_points, model, x, None, None, None, whole=True)
    weights = np.asarray(found.weights[0], float)
    points, weights = np.asarray(found.points[0], float)[weights > 0], weights[weights > 0]
    if not np.isfinite(points[:, drawn]).all():
        raise ValueError("targets: one of them has too few measured cells for a region.")
    places, is_inside = _outline(region, x, points, weights, drawn)

    ax, style = axes_or_new(ax), {"color": "C0", "alpha": 0.25, "linewidth": 0}
    label = f"{100 * float(region.coverage):.4g}% region"
    if count == 1:
        ax.hist(points[:, 0], 40, weights=weights, color="0.72")
        whole_height = ax.get_xaxis_transform()
        ax.fill_between(places[:, 0], 0, 1, is_inside, transform=whole_height, label=label, **style)
        ax.set(xlabel=labels[0], ylabel="mass")
    else:
        sizes = 8 * weights / weights.max()
        ax.scatter(*points[:, drawn].T, s=sizes, color="0.4", alpha=0.5, linewidths=0, zorder=2)
        # The grid is slanted, and reaches well beyond what is worth showing.
        shown = np.vstack([points[:, drawn], places[is_inside]])
        margin = 0.05 * np.ptp(shown, axis=0)
        across, up = np.c_[shown.min(0) - margin, shown.max(0) + margin]
        grid = places[..., 0], places[..., 1], 1.0 * is_inside
        ax.contourf(*grid, levels=[0.5, 1.5], colors=style["color"], alpha=style["alpha"])
        ax.fill([], [], label=label, **style)  # a contour has no entry in a legend
        ax.set(xlabel=labels[drawn[0]], ylabel=labels[drawn[1]], xlim=across, ylim=up)
    ax.legend()
    return ax


def _forecast_as_points(model: Model, x: Any, *_: Any) -> Points:
    return forecast_of(model, x, None, None).as_points()


def _outline(
    region: regions.Region, x: np.ndarray, points: np.ndarray, weights: np.ndarray, drawn: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """A grid (..., d) over the d drawn targets that surrounds the region, and which are inside.

    The grid slants with the targets' correlation, so that a narrow region does not slip through it.
    """
    center = weights @ points[:, drawn]
    offsets = points[:, drawn] - center
    covariance = (weights * offsets.T) @ offsets
    least = 1e-4 * np.diagonal(covariance) + np.square(1e-6 * center + 1e-30)
    axes = np.linalg.cholesky(covariance + np.diag(least))

    steps = [np.linspace(-1, 1, GRID if len(drawn) == 2 else GRID**2)] * len(drawn)
    square = np.stack(np.meshgrid(*steps), -1)
    is_edge, reach = (np.abs(square) == 1).any(-1), np.full(len(drawn), 3.0)
    # Every place is a row of its own, with the same features.
    repeated = dataclasses.replace(region, x=x.repeat(is_edge.size, 0), rows=None)

    def holds(grid: np.ndarray) -> np.ndarray:
        y = np.full((is_edge.size, points.shape[1]), np.nan)  # the other targets are holes
        y[:, drawn] = center + grid.reshape(-1, len(drawn)) @ axes.T
        return np.reshape(repeated.contains(y), is_edge.shape)

    for _ in range(MOST_WIDENINGS):
        is_inside = holds(reach * square)
        if not is_inside[is_edge].any():
            break
        reach *= 1.6
    else:
        raise ValueError(
            "The region is unbounded, since the model has too few rows for its coverage. Ask for "
            "less."
        )
    # A second grid, which just fits, gives a finer outline.
    reach *= np.abs(square[is_inside]).max(0, initial=0) + 4 / GRID
    return center + (reach * square) @ axes.T, holds(reach * square)


def calibration(
    model: Model,
    x: Any,
    y: Any,
    *,
    levels: Any = None,
    joint: bool = False,
    names: Names = None,
    ax: Any = None,
) -> Any:
    """Plot how often each target's `interval` holds it, against the coverage that was asked for.

    A line below the diagonal means that the intervals are too narrow.

    Args:
        model: A model that has a `distribution`.
        x: (n, p) features of rows that the model was not fitted on.
        y: (n, L) or (n,) their true targets, with NaN where unmeasured.
        levels: The coverages to ask for; by default 0.05, 0.1 and so on up to 0.95.
        joint: Whether to draw one line for the `region`s of whole rows instead.
        names: The names of the L targets; by default the model's, or y0, y1 and so on.
        ax: The matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> model = mtp.fit(mtp.Ridge(), x[:40], y[:40])
        >>> ax = mtp.plot.calibration(model, x[40:], y[40:], names=["a", "b", "c"])
        >>> [text.get_text() for text in ax.get_legend().texts]
        ['a', 'b', 'c']
    """
    check_model(model)
    levels = np.arange(1, 20) / 20 if levels is None else np.ravel(levels)
    rows = checked_features(model.layout, x, "x")
    truth = checked_targets(model, y, "y", rows.rows, len(rows.values))
    labels = target_names(model.layout.targets if names is None else names, truth.shape[1])

    def observed(level: float) -> Any:
        if joint:
            return coverage(truth, regions.region(model, x, level))
        ends = tuple(end.reshape(truth.shape) for end in interval(model, x, level))
        return coverage(truth, ends, per_target=True)

    shares = np.array([observed(level) for level in levels])
    ax = axes_or_new(ax)
    lines = ax.plot(levels, shares, ".-")
    ax.plot((0, 1), (0, 1), color="0.5", linestyle=":")
    ax.set(xlabel="nominal coverage", ylabel="observed coverage", xlim=(0, 1), ylim=(0, 1.02))
    if len(lines) <= MOST_NAMED:
        ax.legend(lines, ["all targets"] if joint else labels)
    return ax
