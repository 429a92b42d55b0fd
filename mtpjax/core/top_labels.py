"""The best few labels of each row, which stand in for an (n, L) array of scores."""

from typing import Any, NamedTuple


class TopLabels(NamedTuple):
    """The labels that score highest in each row, best first.

    Attributes:
        indices: (n, k) whole numbers: the labels' positions among the targets, from 0.
        scores: (n, k) their scores, which do not rise along a row.

    Example:
        >>> top = TopLabels(np.array([[2, 0]]), np.array([[0.9, 0.4]]))
        >>> float(mtp.metrics.precision_at_k([[0, 1, 1]], top, 2))
        0.5
    """

    indices: Any
    scores: Any
