"""The check that a learner's intervals hold new targets as often as they say."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from mtpjax.core.protocols import Learner, pairwise_part
from mtpjax.verbs.fitting import fit
from mtpjax.verbs.intervals import interval

NOMINAL, LEAST, MOST = 0.9, 0.85, 0.95
ROWS, NEW_ROWS, FEATURES, TARGETS = 120, 64, 48, 3
REPEATS = 20  # one fit of few rows covers too much or too little by chance


class Scenario(NamedTuple):
    """A kind of data. All are padded to one shape, so that they share a compiled program."""

    rows: int = ROWS
    features: int = 3
    holes: float = 0.0


SCENARIOS = {
    "plain": Scenario(),
    "few rows": Scenario(rows=30),
    "many features": Scenario(rows=40, features=FEATURES),
    "holes": Scenario(holes=0.3),
}


def check_coverage(learner: Learner) -> dict[str, float]:
    """Raise `AssertionError` unless 90% intervals hold between 85% and 95% of new targets.

    It takes the mean over 20 data sets of each kind: 120 rows, only 30 rows, 40 rows of 48
    features, and 30% holes. The three targets have correlated Gaussian noise.

    Args:
        learner: A regressor that has a distribution.

    Returns:
        The coverage on each kind of data.

    Example:
        >>> list(mtp.testing.check_coverage(mtp.Ridge()))
        ['plain', 'few rows', 'many features', 'holes']
    """
    found = {name: _mean_coverage(learner, scenario) for name, scenario in SCENARIOS.items()}
    rule = f"A 90% interval holds {LEAST} to {MOST} of new targets; got {found}."
    assert all(LEAST <= share <= MOST for share in found.values()), rule
    return found


def _mean_coverage(learner: Learner, scenario: Scenario) -> float:
    rng, shares = np.random.default_rng(0), []
    for repeat in range(REPEATS):
        x = rng.normal(size=(ROWS + NEW_ROWS, FEATURES)) * (np.arange(FEATURES) < scenario.features)
        t = rng.normal(size=(TARGETS, TARGETS))
        signal = x[:, :3] @ t.T / 2 + np.sin(2 * x[:, :3]) / 2
        y = signal + 0.7 * rng.normal(size=signal.shape) + 0.7 * rng.normal(size=(len(x), 1))
        is_hole = rng.random((ROWS, TARGETS)) < scenario.holes
        seen = np.where(is_hole | (np.arange(ROWS) >= scenario.rows)[:, None], np.nan, y[:ROWS])
        data = x[:ROWS], seen, t if pairwise_part(learner) is not None else None, x[ROWS:]
        low, high = jax.device_get(_interval(learner, *data, jax.random.key(repeat)))
        shares.append(np.mean((low <= y[ROWS:]) & (y[ROWS:] <= high)))
    return float(np.mean(shares))


@jax.jit
def _interval(
    learner: Learner, x: Array, y: Array, t: Any, x_new: Array, key: Array
) -> tuple[Array, Array]:
    return interval(fit(learner, x, y, t=t, key=key), x_new, NOMINAL)
