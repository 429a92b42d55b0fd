"""Metrics: plain functions `f(y, y_hat, ...)`.

NaN in `y` is an unmeasured cell and is left out. NaN in `y_hat`, at a measured cell, makes the
score NaN.
"""

import functools
from collections.abc import Callable
from typing import Any

from mtpjax.metrics.forecasts import coverage, crps, energy_score
from mtpjax.metrics.labels import (
    f1,
    h_loss,
    hamming,
    hierarchical_f1,
    hierarchical_precision,
    hierarchical_recall,
    hmc_loss,
    subset_zero_one,
)
from mtpjax.metrics.mixed import mixed_error
from mtpjax.metrics.ranking import auc, average_precision, c_index, rank_loss
from mtpjax.metrics.regression import arrmse, mse, r2, ucf
from mtpjax.metrics.top import ndcg_at_k, precision_at_k

__all__ = [
    "arrmse",
    "auc",
    "average_precision",
    "c_index",
    "coverage",
    "crps",
    "energy_score",
    "f1",
    "h_loss",
    "hamming",
    "hierarchical_f1",
    "hierarchical_precision",
    "hierarchical_recall",
    "higher_is_better",
    "hmc_loss",
    "mixed_error",
    "mse",
    "ndcg_at_k",
    "precision_at_k",
    "r2",
    "rank_loss",
    "subset_zero_one",
    "ucf",
]

_LOSSES = (arrmse, h_loss, hamming, hmc_loss, mixed_error, mse, rank_loss, subset_zero_one, ucf)
_LOSSES_OF_FORECASTS = (crps, energy_score)
_SCORES = (auc, coverage, average_precision, c_index, f1, ndcg_at_k, precision_at_k, r2)
_HIERARCHICAL_SCORES = (hierarchical_f1, hierarchical_precision, hierarchical_recall)


def higher_is_better(metric: Callable[..., Any]) -> bool | None:
    """Whether a metric is a score to maximise or a loss to minimise.

    Args:
        metric: A built-in metric, or a `functools.partial` of one.

    Returns:
        True for a score, False for a loss, and None for a function that is not built in.

    Example:
        >>> higher_is_better(r2), higher_is_better(mse), higher_is_better(max)
        (True, False, None)
    """
    while isinstance(metric, functools.partial):
        metric = metric.func
    if metric in _SCORES + _HIERARCHICAL_SCORES:
        return True
    return False if metric in _LOSSES + _LOSSES_OF_FORECASTS else None
