"""What the targets depend on: the features, and one another."""

from typing import Any

import numpy as np

from mtpjax.core.named_array import NamedArray
from mtpjax.core.names import Names
from mtpjax.inputs.targets import indicator_names, read_targets
from mtpjax.metrics.cells import lined_up
from mtpjax.plot.common import axes_or_new, plain, target_names

MOST_BARS, MOST_NUMBERS, MOST_NAMES = 6, 12, 40  # the targets that each kind of mark has room for


def importance(found: NamedArray, *, most: int = 15, ax: Any = None) -> Any:
    """Plot the importances of the features, with the largest at the top.

    Up to six targets get a bar each. More are the columns of a heat map.

    Args:
        found: The result of `mtpjax.importance`.
        most: The most features to show, by their mean over the targets.
        ax: The matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> model = mtp.fit(mtp.Ridge(), x, y)
        >>> found = mtp.importance(model, x, y, mtp.metrics.r2, key=key, names=list("abcd"))
        >>> mtp.plot.importance(found).get_yticklabels()[0].get_text()
        'd'
    """
    if not (isinstance(found, NamedArray) and found.axes):
        raise TypeError("found must be the result of mtpjax.importance, as it came.")
    if most < 1:
        raise ValueError(f"most must be at least 1; got {most!r}.")
    values = np.asarray(found).reshape(len(found), -1)
    order = np.argsort(-np.nansum(values, 1), kind="stable")[:most]
    values, count, ax = values[order], values.shape[1], axes_or_new(ax)
    targets = target_names(found.axes[1][1], count) if found.ndim == 2 else []
    label = "change in the metric when shuffled"
    if count > MOST_BARS:
        largest = np.nanmax(np.abs(values), initial=np.finfo(float).tiny)
        image = ax.imshow(values, "RdBu_r", vmin=-largest, vmax=largest, aspect="auto")
        ax.figure.colorbar(image, ax=ax, label=label)
        _name_columns(ax, targets)
    else:
        height = 0.8 / count
        offsets = height * (np.arange(count) - (count - 1) / 2)
        places = np.arange(len(order))
        bars = [ax.barh(places + offsets[j], values[:, j], height) for j in range(count)]
        ax.axvline(0, color="0.3", linewidth=0.8)
        ax.set(xlabel=label, ylim=(len(order) - 0.5, -0.5))
        if count > 1:
            ax.legend(bars, targets)
    ax.set_yticks(range(len(order)), [plain(found.axes[0][1][k]) for k in order])
    return ax


def dependence(y: Any, y_hat: Any, *, names: Names = None, ax: Any = None) -> Any:
    """Plot the targets' correlations: as they are above the diagonal, and after the features below.

    Those below are of the held-out residuals. Where they are strong, a chain helps with whatever is
    about the targets together: the mode, the likeliest set of labels, a region, or `given=`. Where
    only those above are, the features already explain what the targets share. A number is written
    in bold if it is too large for chance, at 5% over all the pairs.

    Args:
        y: (n, L) true targets, with NaN where unmeasured.
        y_hat: (n, L) held-out predictions, as from `cross_predict`, with NaN where there is none.
            For labels or classes, take probabilities, with `output=mtpjax.marginals`.
        names: The names of the L targets. By default they are a data frame's columns, or y0, y1 and
            so on.
        ax: The matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes. `ax.images[0].get_array()` has the (L, L) correlations.

    Example:
        >>> ax = mtp.plot.dependence(y, mtp.cross_predict(mtp.Ridge(), x, y, folds=4))
        >>> found = ax.images[0].get_array()
        >>> bool(found[0, 1] > 0.4), bool(abs(found[1, 0]) < 0.2)
        (True, True)
    """
    from scipy import stats

    cells = lined_up(y, y_hat)
    count = cells.y.shape[1]
    if count < 2:
        raise ValueError("y must have two targets or more, to show how they depend on each other.")
    names, kinds = cells.names if names is None else names, (typed := read_targets(y, "y")).kinds
    if 0 < len(kinds) < count:  # each class has a column
        own = typed.data.labels or [f"y{j}" for j in range(len(kinds))]
        names = indicator_names(names if len(names or ()) == len(kinds) else own, kinds)
    labels = target_names(names, count)
    residuals = cells.y.astype(float) - cells.y_hat
    before, rows = _correlations(np.where(np.isnan(residuals), np.nan, cells.y.astype(float)))
    shown = np.where(np.tri(count, dtype=bool), _correlations(residuals)[0], before)
    np.fill_diagonal(shown, np.nan)

    ax = axes_or_new(ax)
    image = ax.imshow(shown, "RdBu_r", vmin=-1, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="correlation")
    ax.plot([-0.5, count - 0.5], [-0.5, count - 0.5], color="0.3", linewidth=0.8)
    ax.set_title("above: the targets\nbelow: what the features leave", fontsize="medium")
    _name_columns(ax, labels)
    if count <= MOST_NAMES:
        ax.set_yticks(range(count), labels)
    if count <= MOST_NUMBERS:
        # Fisher's z, with Bonferroni's correction for the pairs.
        z = stats.norm.isf(0.05 / (count * (count - 1)))
        by_chance = np.tanh(z / np.sqrt(np.maximum(rows - 3, 1e-9)))
        for i, j in np.argwhere(~np.isnan(shown)):
            size = abs(shown[i, j])
            style = {"color": "white" if size > 0.6 else "black", "size": min(10, 72 / count)}
            style["weight"] = "bold" if size > by_chance[i, j] else "normal"
            ax.text(j, i, f"{shown[i, j]:z.2f}", ha="center", va="center", **style)
    return ax


def _correlations(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(L, L) Pearson's, each over the rows that have both columns; and how many those are."""
    known = 1.0 * ~np.isnan(values)
    first = values[known.argmax(0), range(values.shape[1])]
    values = np.where(known, values - first, 0)  # so that an offset costs no digits
    rows, sums = known.T @ known, values.T @ known
    with np.errstate(invalid="ignore", divide="ignore"):
        spread = np.sqrt(np.square(values).T @ known - sums**2 / rows)
        found = (values.T @ values - sums * sums.T / rows) / (spread * spread.T)
    return np.where((rows > 2) & np.isfinite(found), found.clip(-1, 1), np.nan), rows


def _name_columns(ax: Any, labels: list[str]) -> None:
    if len(labels) <= MOST_NAMES:
        ax.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor")
