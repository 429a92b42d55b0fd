"""The tree of a classifier's probable label sets."""

from typing import Any

import numpy as np

from mtpjax.compose.classifier_chain import ClassifierChainModel
from mtpjax.core.names import Names
from mtpjax.inputs.frames import is_frame
from mtpjax.plot.common import axes_or_new, target_names, unwrapped
from mtpjax.verbs.model import Model
from mtpjax.verbs.probabilities import marginals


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
    chain, count = unwrapped(model.fitted, ClassifierChainModel), len(model.measured)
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
    return _drawn_tree(levels, [target_names(names, count)[j] for j in order], axes_or_new(ax))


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
