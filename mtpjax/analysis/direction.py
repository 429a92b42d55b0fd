"""Whether a metric is a score or a loss."""

from typing import Any

import numpy as np

from mtpjax import metrics
from mtpjax.core.kinds import are_labels, as_indicators
from mtpjax.core.scope import targets_in_scope
from mtpjax.held_out.scoring import Metric, Truth, asks_for_scores, score
from mtpjax.inputs.targets import kinds_of, read_targets


def is_higher_better(metric: Metric, y: Any, said: bool | None) -> bool:
    """What the user `said`, or the library knows; or else whether the metric prefers y to a guess.

    y is some targets, as the user gave them.
    """
    known = metrics.higher_is_better(metric) if said is None else said
    if known is not None:
        return bool(known)
    advice = "metric: it is not clear whether higher is better. Pass higher_is_better=True or False"
    try:
        perfect, guessed = _trial_scores(metric, y)
    except Exception as error:
        raise ValueError(f"{advice}. Trying the metric on y raised {error!r}.") from error
    if not (perfect > guessed or perfect < guessed):
        raise ValueError(f"{advice}. It gives y itself {perfect}, and a poor guess {guessed}.")
    return perfect > guessed


def truth_of(y: np.ndarray, weight: Any = None) -> Truth:
    """Targets that belong to no fold, so that they stand for the training targets too."""
    return Truth(y, weight, lambda: y, lambda: _mean(y, weight))


def _mean(y: np.ndarray, weight: Any) -> np.ndarray:
    table = np.ma.masked_invalid(y.reshape(len(y), -1))
    weight = np.broadcast_to(1.0 if weight is None else weight.reshape(len(y), -1), table.shape)
    return np.ma.filled(np.ma.average(table, 0, weight), 0)


def _trial_scores(metric: Metric, given: Any) -> tuple[float, float]:
    """The scores of the true values, and of the same values in the wrong rows."""
    typed = read_targets(given, "y")
    y, kinds = typed.data.values.astype(float), None
    if typed.kinds:
        codes = typed.codes(typed.kinds, "y")
        y, kinds = codes.reshape(y.shape), kinds_of(codes, typed.kinds)
    perfect = np.where(np.isnan(y), np.nan_to_num(np.fmin.reduce(y)), y)
    if kinds and not are_labels(kinds) and asks_for_scores(metric):
        perfect = as_indicators(kinds, perfect.reshape(len(y), -1))
    guess = np.random.default_rng(0).permutation(perfect)
    with targets_in_scope(typed.data.labels, kinds):
        first, second = (score(metric, truth_of(y), y_hat) for y_hat in (perfect, guess))
    return float(np.nanmean(first)), float(np.nanmean(second))
