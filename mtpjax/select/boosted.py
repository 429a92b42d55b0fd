"""Gradient-boosted trees with a vector in each leaf."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.hooks import traits
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Key, Predictor, ShiftEquivariant
from mtpjax.core.values import count, number, static, value
from mtpjax.folds.splitters import KFold, of_axes
from mtpjax.held_out.nesting import InnerFolds
from mtpjax.held_out.predictions import HeldOut, mean_where
from mtpjax.learners.boosting.bins import MOST_BINS, Bins
from mtpjax.learners.boosting.model import BoostedModel
from mtpjax.learners.boosting.rounds import Boosting, Grown, Setup
from mtpjax.learners.boosting.tree import MOST_DEPTH
from mtpjax.learners.descent import loss_unit
from mtpjax.learners.outputs import Outputs, as_the_loss_sees, moves_with_targets, seeks_modes
from mtpjax.losses.likelihoods import Likelihood
from mtpjax.losses.of_predictions import Loss, Squared, as_loss, is_of_residuals
from mtpjax.losses.totals import check_data, total_loss
from mtpjax.numerics.hashing import seed_of
from mtpjax.numerics.moments import row_weight, safe_divide, weighted_mean
from mtpjax.numerics.training import without_gradient
from mtpjax.runtime.devices import map_across

MOST_ROUNDS, ANNEALED = 1000, 200
MANY_ROWS = 4096  # from which one fold shows well enough when to stop
POOLED_ROWS = 300  # the other targets count as much as so many rows of its own
_DIVERGED = "Boosting gave a loss that is not finite. Lower the learning_rate, or check the loss."


@value
class Boosted(InnerFolds, ShiftEquivariant):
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
        bins: The most bins of a feature, up to 256. By default 64, or 32 under 4,096 rows.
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
        return self.fit_and_hold_out(x, y, weight, key, by_all_folds=len(x) < MANY_ROWS)[0]

    def fit_and_hold_out(
        self, x: Array, y: Array, weight: Array, key: Key, by_all_folds: bool = True
    ) -> tuple[Predictor, Any]:
        """The model, and if it stops early, the outputs at the rows that its folds held out."""
        self, x, y, weight = without_gradient((self, x, y, weight))
        y, finished = as_the_loss_sees(self.loss, y, weight)
        weight /= safe_divide(row_weight(weight).sum(), (weight > 0).any(1).sum())  # rows count 1
        setup, (n, p) = self._setup(x, y, weight, key), x.shape
        boosting = Boosting(
            rounds=self.rounds or MOST_ROUNDS,
            annealed=self.rounds or ANNEALED,
            depth=self.depth or min(max(round(math.log2(n / 16)), 3), 6),
            features=math.ceil(self.features * p),
            leaf_size=self.leaf_size,
            cores=True,
        )
        rounds, held = jnp.full(len(setup.level), boosting.rounds), None
        if self.rounds is None:
            found = self._stopped_early(boosting, setup, weight, key, by_all_folds)
            grown, rounds, history, held = found
        else:
            grown = boosting.run(setup, weight, weight, rounds, jnp.array(False))
            history = grown.history[1:].sum(1) / row_weight(weight).sum()
        is_used = jnp.arange(boosting.rounds)[:, None, None] < rounds
        values = jnp.where(is_used, grown.values, 0)
        is_finite = jnp.isfinite(history[0]) & jnp.isfinite(values).all()
        info = Info({_DIVERGED: is_finite}, rounds.max(), history=history)
        info = info_of(info, check_data(self.loss, y, weight))
        return finished(BoostedModel(grown.splits, values, grown.level, rounds, info)), held

    def _setup(self, x: Array, y: Array, weight: Array, key: Key) -> Setup:
        loss, seed = self.loss, seed_of(key)
        level, spread = _level(loss, y, weight, seed), Outputs.of(loss, y, weight, seed).spread
        unit = loss_unit(loss, y, weight)
        bins = Bins.of(x, weight, self.bins or (64 if len(x) >= MANY_ROWS else 32))
        numbers = self.learning_rate, self.alpha, self.caution, self.rows
        rate, ridge, caution, rows = (jnp.asarray(number, float) for number in numbers)
        unit = jnp.where(unit > 0, unit, 1)
        return Setup(bins, y, loss, level, spread, unit, rate, ridge, caution, rows, seed)

    def _stopped_early(
        self, boosting: Boosting, setup: Setup, weight: Array, key: Key, by_all_folds: bool
    ) -> tuple[Grown, Array, Array, HeldOut]:
        """The trees, the rounds that each output takes, and the held-out loss and outputs."""
        every_round = jnp.full(len(setup.level), boosting.rounds)
        default = KFold(min(5, max(len(weight), 2)) if by_all_folds else 10)
        splitter = default if self.folds is None else of_axes(self.folds)[0]
        train, test = splitter.split((weight > 0).any(1), setup.y, key)
        if not by_all_folds:  # the last one that tests anything, which in time is the latest
            last = len(test) - 1 - (test @ weight).any(1)[::-1].argmax()
            train, test = train[last][None], test[last][None]
        in_folds = dataclasses.replace(boosting, cores=len(test) == 1)
        is_final = self.folds is None and not by_all_folds

        def of_fold(shared: tuple[Setup, Array], fold: tuple[Array, Array]) -> Grown:
            setup, weight = shared
            own, watched = (weight * mask[:, None] for mask in fold)
            start = setup._replace(level=_level(setup.loss, setup.y, own, setup.seed))
            grown = in_folds.run(start, own, watched, every_round, jnp.array(True))
            return grown if is_final else grown._replace(splits=None, values=None)  # type: ignore[arg-type]

        found = map_across(of_fold, (setup, weight), (train, test), 1)
        watched, curves = weight * test.sum(0)[:, None], found.history.sum(0)
        rounds = _best_rounds(curves / setup.unit, watched, setup, boosting)
        history = safe_divide(curves[1:].sum(1), row_weight(watched).sum())
        tested = test[..., None] & ((train @ weight) > 0)[:, None]
        held = HeldOut(mean_where(tested, found.outputs), tested.any(0), info_of())
        if is_final:
            return jax.tree.map(lambda leaf: leaf[0], found), rounds, history, held
        return boosting.run(setup, weight, weight, rounds, jnp.array(False)), rounds, history, held


def _level(loss: Loss, y: Array, weight: Array, seed: Array) -> Array:
    """(m,) the constant outputs that boosting starts from."""
    if traits(loss).takes_logits:
        return jax.scipy.special.logit(weighted_mean(y, weight).clip(1e-6, 1 - 1e-6))
    level = Outputs.of(loss, y, weight, seed).level
    if is_of_residuals(loss) or isinstance(loss, Likelihood):
        return level
    # A loss on another scale, such as log-counts, is safer from zero.
    at_level, at_zero = (total_loss(loss, y, 0 * y + start, weight) for start in (level, 0))
    return jnp.where(at_level <= at_zero, level, 0)


def _best_rounds(curves: Array, watched: Array, setup: Setup, boosting: Boosting) -> Array:
    """(m,) from the held-out losses (rounds + 1, L or 1). With few rows, the targets confer."""
    curves = jnp.nan_to_num(curves, nan=jnp.inf, posinf=jnp.inf)
    together = curves.mean(1, keepdims=True)
    if curves.shape[1] == len(setup.level):
        together = curves + POOLED_ROWS / jnp.maximum((watched > 0).sum(0), 1) * together
    if seeks_modes(setup.loss):
        together = together.at[: 3 * boosting.annealed // 4].set(jnp.inf)
    return jnp.broadcast_to(together.argmin(0), setup.level.shape)
