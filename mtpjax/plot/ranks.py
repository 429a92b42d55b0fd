"""The critical-difference diagram of a comparison."""

from typing import Any

import numpy as np

from mtpjax.analysis.comparison import Comparison
from mtpjax.analysis.significance import alike_runs
from mtpjax.analysis.tables import one_line
from mtpjax.plot.common import axes_or_new, plain


def critical_difference(comparison: Comparison, alpha: float = 0.05, *, ax: Any = None) -> Any:
    """Draw the learners' mean ranks, with a bar across each run of them in which no two differ.

    Two learners differ if their Wilcoxon test, corrected by Holm, has a p-value below `alpha`.

    Args:
        comparison: The result of `compare`, on two data sets or more.
        alpha: The level of significance.
        ax: The matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> scores = np.arange(3) + np.linspace(0, 1, 30).reshape(10, 3) ** 2
        >>> ax = mtp.plot.critical_difference(mtp.Comparison.of(scores, higher_is_better=True))
        >>> [text.get_text() for text in ax.texts]
        ['2 (1.00)', '1 (2.00)', '0 (3.00)']
    """
    if not isinstance(comparison, Comparison):
        raise TypeError(f"comparison must come from compare; got {type(comparison).__name__}.")
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must be between 0 and 1; got {alpha!r}.")
    if np.isnan(comparison.wilcoxon).all():
        raise ValueError("A test of ranks needs scores of two learners on two data sets or more.")
    ranks = np.asarray(comparison.ranks)
    order = ranks.argsort(kind="stable")[: np.isfinite(ranks).sum()]
    runs = alike_runs(comparison.wilcoxon[np.ix_(order, order)], alpha)
    ranks, count = ranks[order], len(order)

    # Depth is in lines of text. The bars come first; below them, the better half is named on the
    # left and the rest on the right.
    top, on_left = 0.5 * len(runs) + 1, (count + 1) // 2
    ax = axes_or_new(ax, (7, 1.1 + 0.25 * (top + on_left)))
    margin = 0.04 * (count - 1)
    for place, (learner, rank) in enumerate(zip(order, ranks, strict=True)):
        is_left = place < on_left
        depth = top + (place if is_left else count - 1 - place)
        end = 1 - margin if is_left else count + margin
        ax.plot([rank, rank, end], [0, depth, depth], color="0.45", linewidth=1)
        ax.annotate(
            f"{plain(one_line(comparison.learners[learner]))} ({rank:.2f})",
            (end, depth),
            (-4 if is_left else 4, 0),
            textcoords="offset points",
            ha="right" if is_left else "left",
            va="center",
            annotation_clip=False,
        )
    for level, (first, last) in enumerate(runs, 1):
        ax.plot(
            ranks[[first, last]], [0.5 * level] * 2, "|-", color="C3", linewidth=3, markersize=3
        )
    ax.set(xlim=(1 - margin, count + margin), ylim=(top + on_left - 0.5, 0), yticks=[])
    ax.set_xticks(range(1, count + 1, 1 + count // 16))
    ax.set_xlabel(f"mean rank by {plain(one_line(comparison.metric))}")
    ax.xaxis.tick_top()
    ax.xaxis.set_label_position("top")
    ax.spines[["left", "right", "bottom"]].set_visible(False)
    return ax
