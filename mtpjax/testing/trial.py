"""The small problem on which a learner is checked."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from mtpjax.core.protocols import Learner, pairwise_part
from mtpjax.held_out.outputs import soft_predictions
from mtpjax.inputs.arrays import as_array
from mtpjax.verbs.fitting import fit
from mtpjax.verbs.model import Model

ROWS, NEW_ROWS, FEATURES, TARGETS = 40, 16, 3, 3


class Trial(NamedTuple):
    """A learner with data that has holes."""

    learner: Learner
    x: Any
    y: Any
    weight: Any  # (n, L) 0 at the holes, and 1 elsewhere
    t: Any
    x_new: Any

    @classmethod
    def of(cls, learner: Learner, labels: bool, t: Any) -> "Trial":
        rng, targets = np.random.default_rng(0), TARGETS if t is None else len(t)
        x = rng.normal(size=(ROWS, FEATURES))
        y = np.sin(x @ rng.normal(size=(FEATURES, targets))) + 0.5 * rng.normal(
            size=(ROWS, targets)
        )
        weight = (rng.random(y.shape) > 0.15).astype(float)
        if t is None and pairwise_part(learner) is not None:
            t = rng.normal(size=(targets, FEATURES))
        t = None if t is None else as_array(t, "t")
        return cls(
            learner, x, (y > 0).astype(float) if labels else y, weight, t, x[:NEW_ROWS] + 0.1
        )

    def fit(self) -> Model:
        return fit(
            self.learner, self.x, self.y, t=self.t, weight=self.weight, key=jax.random.key(0)
        )

    def outputs(self) -> Array:
        """The predictions for the new rows. A classifier's probabilities show smaller changes."""
        return soft_predictions(self.fit(), self.x_new)


def assert_close(found: Any, expected: Any, tolerance: float, rule: str) -> None:
    """Raise `AssertionError`, naming the rule, unless the arrays agree and hold no NaN."""
    np.testing.assert_allclose(found, expected, 0, tolerance, equal_nan=False, err_msg=rule)
