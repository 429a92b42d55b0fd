"""Gradient-boosted trees with a vector in each leaf."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.info import Info, info_of
from mtpjax.core.kinds import PassesKinds
from mtpjax.core.protocols import Key, Predictor, ShiftEquivariant
from mtpjax.core.values import count, number, static, value
from mtpjax.folds.splitters import KFold, of_axes
from mtpjax.held_out.nesting import InnerFolds
from mtpjax.learners.boosting.bins import MOST_BINS, Bins
from mtpjax.learners.boosting.model import BoostedModel
from mtpjax.learners.boosting.rounds import Boosting, Setup, first_level
from mtpjax.learners.boosting.tree import MOST_DEPTH
from mtpjax.learners.descent import OUT_OF_RANGE, loss_unit
from mtpjax.learners.outputs import as_the_loss_sees, moves_with_targets
from mtpjax.losses.likelihoods import Likelihood
from mtpjax.losses.of_predictions import Loss, Squared, as_loss
from mtpjax.losses.totals import check_data
from mtpjax.numerics.copies import without_copies
from mtpjax.numerics.hashing import seed_of
from mtpjax.numerics.moments import row_weight, usual_size
from mtpjax.numerics.training import without_gradient
from mtpjax.select.stopping import stop_by_folds

MOST_ROUNDS, ANNEALED = 1000, 200
MANY_ROWS = 4096  # from which one fold shows well enough when to stop
# At the full rate, a likelihood's spreads explain away the error of its centres. They then overfit,
# which stops the boosting before the centres are learned.
SPREAD_PACE = 0.25
_DIVERGED = "Boosting gave a loss that is not finite. Lower the learning_rate, or check the loss."


@value
class Boosted(InnerFolds, ShiftEquivariant, PassesKinds):
    """Gradient-boosted trees under any loss. Each leaf holds a value for every target.

    Splits are found on histograms of a sketch of the gradients, so their cost does not grow with
    the targets. NaN in x is a value to split on. It needs a key. The model shows `rounds`, the
    number of trees that each output takes. `info.history` has the mean loss after each round: on
    held-out rows if it stops early, and else on the training rows.

    Args:
        loss: Any loss that `Linear` takes. Under `LogLoss` the model is a classifier, and under a
            likelihood it has a distribution.
        rounds: The number of trees. None stops early, for each target on its own, by 1,000 rounds.
        depth: The most splits from the root to a leaf, at most 12. By default it is 6, or less
            with fewer than 1,000 rows.
        learning_rate: The share of Newton's step that each tree takes.
        leaf_size: The fewest rows in a leaf.
        rows: The share of the rows that is drawn for each tree.
        features: The share of the features that is drawn for each level of a tree.
        alpha: Shrinks each leaf's value, as so many more rows with no gradient would.
        caution: A target follows a split half-way if it gains this many times what it would by
            chance, and hardly at all below that. With 0, every leaf takes the plain step.
        bins: The most bins of a feature, up to 256. By default there are about 250, and the trees
            take turns at 64 of them, or at 32 for small, wide data.
        folds: What is held out to stop early. By default it follows a cross-validation around the
            fit. Otherwise it is five folds, and then all the rows are fitted; or from 4,096 rows
            on, a tenth of them, which are never fitted.
        setting: Leave it out. Whole rows are held out.

    Example:
        >>> model = mtp.fit(mtp.Boosted(rounds=50), x, y, key=key)
        >>> bool(mtp.metrics.r2(y, mtp.predict(model, x)) > 0.8)
        True
    """

    loss: Loss = Squared()
    rounds: int | None = count(None)
    depth: int | None = count(None)
    learning_rate: float | Array = number(0.1, above=0, most=1)
    leaf_size: int = count(3)
    rows: float | Array = number(0.8, above=0, most=1)
    features: float = static(0.5)
    alpha: float | Array = number(1.0, least=0)
    caution: float | Array = number(6.0, least=0)
    bins: int | None = count(None, least=3)
    folds: Any = None
    setting: str | None = static(None)
    random = shift_invariant = fills_missing = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "loss", as_loss(self.loss))
        self.check_folds()
        if not 0 < self.features <= 1:
            raise ValueError(f"Boosted: features must be a share in (0, 1]; got {self.features}.")
        if (self.depth or 0) > MOST_DEPTH or (self.bins or 0) > MOST_BINS:
            raise ValueError(f"Boosted: depth is at most {MOST_DEPTH}, and bins {MOST_BINS}.")

    def is_equivariant(self) -> bool:
        return moves_with_targets(self.loss)

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> Predictor:
        if self.rounds is None and self.rows_are_exchangeable:
            weight = without_copies(x, y, weight)
        return self.fit_and_hold_out(x, y, weight, key, by_all_folds=len(x) < MANY_ROWS)[0]

    def fit_and_hold_out(
        self, x: Array, y: Array, weight: Array, key: Key, by_all_folds: bool = True
    ) -> tuple[Predictor, Any]:
        """The model, and if it stops early, the outputs at the rows that its folds held out."""
        self, x, y, weight = without_gradient((self, x, y, weight))
        y, finished = as_the_loss_sees(self.loss, y, weight)
        weight /= usual_size(row_weight(weight))  # so that `alpha` counts in rows
        n, p = x.shape
        per_tree = self.bins or (32 if n < MANY_ROWS and p > 32 else 64)
        stride = 1 if self.bins else MOST_BINS // per_tree
        setup = self._setup(Bins.of(x, weight, (per_tree - 2) * stride + 2), y, weight, key)
        boosting = Boosting(
            rounds=self.rounds or MOST_ROUNDS,
            annealed=self.rounds or ANNEALED,
            depth=self.depth or min(max(round(math.log2(n / 16)), 3), 6),
            features=math.ceil(self.features * p),
            leaf_size=self.leaf_size,
            stride=stride,
            cores=True,
        )
        rounds, stop = jnp.full(len(setup.level), boosting.rounds), None
        if self.rounds is None:
            masks = self._masks(y, weight, key, by_all_folds)
            stop = stop_by_folds(boosting, setup, x, weight, masks)
            rounds = stop.rounds
        if stop and self.folds is None and not by_all_folds:
            grown = jax.tree.map(lambda leaf: leaf[0], stop.folds)
        else:
            grown = boosting.run(setup, weight, weight, rounds, jnp.array(False))
        history = stop.history if stop else grown.history[1:].sum(1) / row_weight(weight).sum()
        level = grown.level + (stop.offset if stop else 0)
        model = BoostedModel.of(grown.splits, grown.values, level, rounds)
        limits, spread = jnp.finfo(y.dtype), setup.spread
        is_extreme = (spread < (limits.tiny / limits.eps) ** 0.5) | (spread > limits.max**0.5 / n)
        checks = {
            OUT_OF_RANGE: ~(is_extreme & (spread > 0)).any(),
            _DIVERGED: jnp.isfinite(history[0] + level.sum()) & jnp.isfinite(model.values).all(),
        }
        info = info_of(
            Info(checks, rounds.max(), history=history), check_data(self.loss, y, weight)
        )
        return finished(dataclasses.replace(model, info=info)), stop and stop.held_out

    def _setup(self, bins: Bins, y: Array, weight: Array, key: Key) -> Setup:
        loss, seed = self.loss, seed_of(key)
        level, spread = first_level(loss, y, weight, seed)
        unit = loss_unit(loss, y, weight)
        numbers = self.learning_rate, self.alpha, self.caution, self.rows
        rate, ridge, caution, rows = (jnp.asarray(number, float) for number in numbers)
        if isinstance(loss, Likelihood):
            rate *= jnp.where(loss._is_spread(y.shape[1]), SPREAD_PACE, 1)
        unit = jnp.where(unit > 0, unit, 1)
        return Setup(bins, y, loss, level, spread, unit, rate, ridge, caution, rows, seed)

    def _masks(self, y: Array, weight: Array, key: Key, every: bool) -> tuple[Array, Array]:
        """(k, n) the train and test masks of `every` fold, or of one."""
        default = KFold(min(5, max(len(y), 2)) if every else 10)
        splitter = default if self.folds is None else of_axes(self.folds)[0]
        train, test = splitter.split((weight > 0).any(1), y, key)
        # The last one that tests anything is the latest in time.
        last = len(test) - 1 - (test @ weight).any(1)[::-1].argmax()
        return (train, test) if every else (train[last][None], test[last][None])
