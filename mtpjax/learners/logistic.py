"""Logistic regression, for all labels or all the links of a chain at once."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.info import Info, info_of
from mtpjax.core.kinds import NOT_OF_KIND, Kinds, ReadsKinds, class_counts, is_outside
from mtpjax.core.protocols import Key, Predictor
from mtpjax.core.sparse import ReadsSparse, take_rows, with_columns, with_constant
from mtpjax.core.values import number, static, value
from mtpjax.distributions.families import width_of
from mtpjax.distributions.labels import FLOOR
from mtpjax.inputs.labels import binary_info
from mtpjax.learners.binary import LogitModel
from mtpjax.learners.of_kinds import KindsModel
from mtpjax.learners.ridge import LinearModel
from mtpjax.losses.by_kind import Categorical, output_places
from mtpjax.numerics.logistic import Binary, LogisticBasis, Multinomial, logistic_coefficients
from mtpjax.numerics.moments import row_weight, safe_divide, weighted_mean
from mtpjax.numerics.products import targets_at_once
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.precision import USE_X64

_UNSOLVED = (
    f"Logistic did not converge. Lower c, wrap the learner in Standardized, or {USE_X64} (x64)."
)


@value
class Logistic(ReadsSparse, ReadsKinds):
    """Logistic regression, for each target on its own. It is multinomial where y has classes.

    It minimises ½ ‖coef‖² + c Σ weight log-loss, as scikit-learn does with C = c. A label that
    never varies gets the probability 1e-6, or 1 − 1e-6. The model shows `coef` (p, L) and
    `intercept` (L,) of the log-odds; a target with more than two classes has a column for each.

    Args:
        c: The weight of the loss against the penalty, a number above 0.
        intercept: Whether to fit an unpenalised intercept for each label.

    Example:
        >>> model = mtp.fit(mtp.Logistic(c=10.0), x, labels)
        >>> log_odds = x @ model.coef + model.intercept
        >>> np.array_equal(mtp.predict(model, x), log_odds > 0)
        True
    """

    c: float | Array = number(1.0, above=0)
    intercept: bool = static(True)
    sums_over_rows = True

    @property
    def shift_invariant(self) -> bool:
        return self.intercept

    def for_kinds(self, kinds: Kinds) -> "Logistic":
        Categorical().for_kinds(kinds)  # which refuses numbers and counts
        return LogisticOfClasses(self.c, self.intercept, kinds)

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> Predictor:
        """Run Newton's method with conjugate gradients, for a batch of labels at a time."""
        p = x.shape[1]
        return LogitModel(self._solved(x, y, weight, jnp.arange(p), jnp.full(y.shape[1], p)))

    def fit_links(self, x: Array, y: Array, weight: Array, order: Array) -> LogitModel:
        """Every link of a chain in one solve on [x, y], for weight (n, 1)."""
        p, links = x.shape[1], y.shape[1]
        columns = jnp.concatenate([jnp.arange(p), p + order])
        model = self._solved(
            with_columns(x, y), y[:, order], weight, columns, p + jnp.arange(links)
        )
        info = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (links,)), model.info)
        center = jnp.broadcast_to(model.center, (links, p + links))
        return LogitModel(LinearModel(model.coef.T[..., None], center, model.level[:, None], info))

    def _design(self, x: Any, rows: Array, order: Array) -> tuple[Any, ...]:
        """What all targets share: the centre, the features z, their penalty, order and basis."""
        center, p = weighted_mean(x, rows) * self.intercept, x.shape[1]
        # The last column stands for the intercept, and comes first in every target's order.
        z = with_constant(x - center, self.intercept)
        # XLA would take seconds to sort a long constant as it compiles.
        order = lax.optimization_barrier(jnp.concatenate([jnp.array([p], order.dtype), order]))
        penalty = jnp.where(jnp.arange(p + 1) == p, float(not self.intercept), 1 / self.c)
        return center, z, penalty, order, LogisticBasis.of(z, rows[:, 0] / 20, penalty, order)

    def _solved(
        self, x: Array, y: Array, weight: Array, order: Array, inputs: Array
    ) -> LinearModel:
        """Label j is fitted on the features `order[:inputs[j]]`."""
        rows = row_weight(weight)
        center, z, penalty, order, basis = self._design(x, rows, order)
        position = jnp.argsort(order)

        def solve(label: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            y, counts, inputs = label
            counts = rows[:, 0] if counts is None else counts
            on, off = lax.stop_gradient(((counts * y).sum(), (counts * (1 - y)).sum()))
            # With an intercept, a constant label has no finite optimum.
            varies = ((on > 0) & (off > 0)) | (not self.intercept)
            has_both = on * off > 0
            log_odds = jnp.log(safe_divide(on, off))
            clipped_log_odds = jnp.where(on > 0, -1, 1) * math.log(FLOOR)
            level = jnp.where(has_both, log_odds, clipped_log_odds)
            start = jnp.zeros(len(order)).at[-1].set(level * self.intercept)
            free = (position <= inputs) & varies
            return logistic_coefficients(z, Binary(y, counts), penalty, free, start, basis)

        labels = (y.T, weight.T if weight.shape[1] > 1 else None, inputs)
        at_once = targets_at_once(z, y.shape[1])
        if at_once >= y.shape[1]:
            coef, steps, step_size = map_batches(solve, labels, at_once)
        else:  # labels of like frequency take about as many steps, so they share a batch
            by_frequency = jnp.argsort((weight * y).sum(0))
            found = map_batches(solve, take_rows(labels, by_frequency), at_once)
            coef, steps, step_size = take_rows(found, jnp.argsort(by_frequency))
        solved = Info({_UNSOLVED: (step_size <= 1) & jnp.isfinite(coef).all(1)}, steps, step_size)
        return LinearModel(coef[:, :-1].T, center, coef[:, -1], info_of(solved, binary_info(y)))


@value
class LogisticOfClasses(Logistic):
    """What `Logistic` becomes for targets with these numbers of classes, `kinds`."""

    kinds: Kinds = static(())

    def __repr__(self) -> str:
        return repr(Logistic(self.c, self.intercept))

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> KindsModel:
        rows, classes = row_weight(weight), jnp.arange(width_of(self.kinds))[:, None]
        center, z, penalty, _, basis = self._design(x, rows, jnp.arange(x.shape[1]))

        def solve(target: tuple[Array, Array]) -> tuple[Array, Array, Array]:
            indicators = (target[0] == classes).astype(z.dtype)
            counts = rows[:, 0] if target[1] is None else target[1]
            totals = lax.stop_gradient(indicators @ counts)[:, None]
            loss = Multinomial(indicators, counts, occurs := totals > 0)
            start = loss.balanced(jnp.log(jnp.where(occurs, totals, 1))) * self.intercept
            start = jnp.pad(start, ((0, 0), (x.shape[1], 0)))
            # Two classes share one log-odds, whose penalty is that of a binary label.
            own_penalty = penalty * jnp.where(occurs.sum() == 2, 2, 1)
            free = jnp.broadcast_to(occurs, start.shape)
            coef, steps, step_size = logistic_coefficients(z, loss, own_penalty, free, start, basis)
            # The other classes' log-odds average 0, so one that never occurs stays this far below.
            coef = coef.at[:, -1].set(jnp.where(occurs[:, 0], coef[:, -1], math.log(FLOOR)))
            return coef, steps, step_size

        targets = y.T, weight.T if weight.shape[1] > 1 else None
        at_once = max(targets_at_once(z, y.shape[1] * len(classes)) // len(classes), 1)
        coef, steps, step_size = map_batches(solve, targets, at_once)
        target, place = output_places(self.kinds)
        is_binary = class_counts(self.kinds)[target, None] == 2
        coef = coef[target, place] - is_binary * coef[target, 0]
        checks = {
            _UNSOLVED: (step_size <= 1).all() & jnp.isfinite(coef).all(),
            NOT_OF_KIND: ~is_outside(self.kinds, y).any(),
        }
        model = LinearModel(
            coef[:, :-1].T, center, coef[:, -1], info_of(Info(checks, steps, step_size))
        )
        return KindsModel(model, jnp.zeros(y.shape[1]), jnp.ones(y.shape[1]), self.kinds)
