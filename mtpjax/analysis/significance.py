"""Ranks and tests of learners over data sets.

The tests are Friedman's, and Wilcoxon's signed-rank test for each pair with Holm's correction.
`losses` is (sets, learners) throughout, and lower is better.
"""

import itertools
from typing import NamedTuple

import numpy as np

ROUNDING = 1e-6  # scores that are closer than this share of their size differ by float32 alone


class Friedman(NamedTuple):
    """Friedman's test of whether the mean ranks differ."""

    statistic: float
    pvalue: float


def with_ties(losses: np.ndarray) -> np.ndarray:
    """The losses, with those of a set that differ only by rounding made equal."""
    tied = losses.copy()
    for row in tied:
        for better, worse in itertools.pairwise(row.argsort()):
            if np.isclose(row[worse], row[better], ROUNDING, 0):
                row[worse] = row[better]
    return tied


def mean_ranks(losses: np.ndarray) -> np.ndarray:
    """(learners,) where 1 is the best, and tied learners share their ranks."""
    from scipy import stats  # here, since it takes as long to import as the whole package

    return stats.rankdata(losses, axis=1).mean(0)


def friedman(losses: np.ndarray) -> Friedman:
    """The test, which is NaN without three learners and two sets."""
    from scipy import stats

    if losses.shape[0] < 2 or losses.shape[1] < 3:
        return Friedman(np.nan, np.nan)
    if (losses == losses[:, :1]).all():
        return Friedman(0.0, 1.0)
    return Friedman(*map(float, stats.friedmanchisquare(*losses.T)))


def wilcoxon(losses: np.ndarray) -> np.ndarray:
    """(learners, learners) two-sided p-values, corrected over all pairs. NaN without two sets."""
    from scipy import stats

    def pvalue(first: np.ndarray, second: np.ndarray) -> float:
        differences = np.subtract(first, second, np.zeros(len(first)), where=first != second)
        return stats.wilcoxon(differences).pvalue if differences.any() else 1.0

    sets, learners = losses.shape
    found = np.full((learners, learners), np.nan)
    if sets > 1:
        i, j = np.triu_indices(learners, 1)
        found[i, j] = found[j, i] = holm(np.array(list(map(pvalue, losses.T[i], losses.T[j]))))
    return found


def holm(pvalues: np.ndarray) -> np.ndarray:
    """Holm's correction: the k-th smallest of m p-values is multiplied by m − k + 1."""
    order, corrected = pvalues.argsort(), np.empty_like(pvalues)
    corrected[order] = np.maximum.accumulate(pvalues[order] * np.arange(len(pvalues), 0, -1))
    return corrected.clip(max=1)


def fewest_sets(learners: int, alpha: float) -> int:
    """How many sets it takes for a pair to differ at `alpha`, if one of them wins on every set."""
    pairs = learners * (learners - 1) / 2
    return next(sets for sets in itertools.count(1) if pairs * 2 / 2**sets < alpha)


def alike_runs(pvalues: np.ndarray, alpha: float) -> list[tuple[int, int]]:
    """The first and last of each longest run of neighbours among which no two differ."""
    runs: list[tuple[int, int]] = []
    for first in range(len(pvalues)):
        end = first + 1
        while end < len(pvalues) and not (pvalues[first:end, end] < alpha).any():
            end += 1
        if end - 1 > max(first, runs[-1][1] if runs else 0):
            runs.append((first, end - 1))
    return runs
