"""Fitting any parametric model to any loss: annealing, several starts and early stopping."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from mtpjax.core.hooks import traits
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Key
from mtpjax.core.sparse import take_rows
from mtpjax.learners.outputs import is_standardized, seeks_modes
from mtpjax.losses.likelihoods import LEAST_DEVIATION, Likelihood
from mtpjax.losses.of_predictions import Loss, is_of_residuals
from mtpjax.losses.totals import cell_losses, check_data, splits_by_cell, total_loss
from mtpjax.numerics.hashing import mix, seed_of, uniform
from mtpjax.numerics.moments import length, row_weight, safe_divide, weighted_moments
from mtpjax.numerics.resampling import live_first, live_rank
from mtpjax.numerics.training import Found, Objective, Train, cooling, minimize
from mtpjax.runtime.batching import map_batches

FEWEST_TO_HOLD_OUT, FOLDS = 50, 5
_DIVERGED = "Training gave a loss that is not finite. Lower the learning_rate, or check the loss."
OUT_OF_RANGE = (
    "In these units of y the loss is out of range. Wrap the learner in Standardized with "
    "targets=True."
)
_STUCK = (
    "Training moved no parameter. Either the learning_rate is 0, or the loss has no gradient with "
    "respect to the outputs."
)


class Space:
    """A family of models, in coordinates where every parameter is of order 1.

    Beside its parameters a model may have a state, such as running means, which has no gradient.
    """

    starts: Any  # the parameters to start from, stacked along a leading axis
    states: Any  # the state that goes with each, or None
    spread: Array  # (m,) the size of the residuals at the start

    def features(self, x: Any) -> Any:
        """What `outputs` takes in the place of x; it does not depend on the parameters."""
        raise NotImplementedError

    def outputs(self, params: Any, state: Any, features: Any, seed: Any) -> tuple[Array, Any]:
        """(n, m) outputs, and the next state. `seed` is None unless this is a step of training."""
        raise NotImplementedError

    def penalised(self, losses: Array, params: Any, unit: Array) -> tuple[Array, Array]:
        """The losses plus the penalty: without any unit, to be minimised; and as they are.

        `losses` and their `unit` have an entry for each target, or one for all.
        """
        raise NotImplementedError

    def model(self, params: Any, state: Any = None) -> Any:
        """The model that the parameters stand for, in the units that the loss sees."""
        raise NotImplementedError


class Trainable:
    """The base class of learners that `descend` can train, alone or as links of `EndToEnd`."""

    def space(self, x: Array, y: Array, weight: Array, key: Key, seed: Array, loss: Loss) -> Space:
        """The `Space`, with its starts, for `loss`. Equal seeds start from the same rows."""
        raise NotImplementedError

    def training(self, optimizer: Train | None, rows: int) -> Train:
        """`optimizer` with this learner's defaults."""
        raise NotImplementedError


def loss_unit(loss: Any, y: Array, weight: Array) -> Array:
    """(L or 1,) how much the loss changes as a prediction moves by its target's deviation.

    For the squared loss this is the variance. It is 0 where the loss is flat.
    """
    terms = y.shape[1] if splits_by_cell(loss, y.shape[1]) else 1
    if isinstance(loss, Likelihood) or traits(loss).takes_logits:
        return jnp.ones(terms)
    level, spread = weighted_moments(y, weight)
    loss = loss.blurred(spread / 2) if seeks_modes(loss) else loss
    share = safe_divide(weight, weight.sum(0))

    def at(level: Array) -> tuple[Array, Array]:
        y_hat, measured = jnp.broadcast_to(level, y.shape), 1.0 * (weight > 0)
        slopes = jax.grad(total_loss, 2)(loss, y, y_hat, measured)
        return total_loss(loss, y, y_hat, share), length(jnp.sqrt(share) * slopes, 0) * spread / 2

    at_level, unit = at(level)
    if not is_of_residuals(loss):  # one on another scale, such as log-counts, may overflow there
        at_zero, other = at(0 * level)
        unit = jnp.where(jnp.abs(at_level) <= 1e3 * jnp.abs(at_zero), unit, other)
    return unit if terms > 1 else unit.sum(keepdims=True)


@dataclasses.dataclass(frozen=True)
class _Rows:
    """The rows to train on."""

    features: Any
    y: Array
    weight: Array

    def at(self, rows: Array) -> "_Rows":
        return _Rows(*take_rows((self.features, self.y, self.weight), rows))

    def under(self, weight: Array) -> "_Rows":
        return dataclasses.replace(self, weight=weight)


class _Start(NamedTuple):
    params: Any
    state: Any
    blur: Array  # as a share of the space's spread


class _Outcome(NamedTuple):
    """The result of training from one start."""

    params: Any
    state: Any
    steps: Array
    kept: Array  # the step that the parameters are from
    history: Array
    score: Array  # infinite if the training diverged
    has_moved: Array
    slope: Array  # the length of the first gradient


@dataclasses.dataclass(frozen=True)
class _Training:
    """Everything that is the same for each start and each fold."""

    space: Space
    loss: Any
    train: Train
    data: _Rows
    unit: Array
    seed: Array

    @property
    def batch(self) -> int | None:
        size = self.train.batch_size
        return size if size and size < len(self.data.y) else None

    def _losses(self, rows: _Rows, loss: Loss, params: Any, state: Any, seed: Any) -> Any:
        outputs, state = self.space.outputs(params, state, rows.features, seed)
        return cell_losses(loss, rows.y, outputs, rows.weight).sum(0), state

    def score(self, held: Array, params: Any, state: Any) -> Array:
        """The loss on the `held` rows (n, 1); or if there are none, the penalised training loss."""
        rows = self.data.under(self.data.weight * (held | ~held.any()))
        losses = self._losses(rows, self.loss, params, state, None)[0]
        penalised = self.space.penalised(losses, params, self.unit)[0]
        return jnp.where(held.any(), (losses / self.unit).sum(), penalised)

    def objective(self, held: Array, blur: Array) -> Objective:
        """The penalised loss on the other rows for each unit of weight, with `blur` at first."""
        data, batch, steps = self.data.under(self.data.weight * ~held), self.batch, self.train.steps
        total, (live, count) = row_weight(data.weight).sum(), live_first(data.weight)
        if batch is None and jax.tree.leaves(self.space.states):
            # Batch statistics must not see the rows without weight, so others take their places.
            place = jnp.arange(len(data.y))
            data = data.at(live[place % count])
            data = data.under(data.weight * (place < count)[:, None])

        # Polyak's steps need a loss that stays above 0, which a log density does not.
        least = math.log(LEAST_DEVIATION) * data.y.shape[1] * is_standardized(self.loss)

        def objective(params: Any, state: Any, step: Array) -> tuple[Array, Found]:
            seed, rows, stands_for, loss = mix(self.seed, step), data, jnp.ones(()), self.loss
            if batch:  # it stands for all the rows, so that the penalty keeps its share
                drawn = mix(seed, jnp.arange(batch)) % count.astype(jnp.uint32)
                rows, stands_for = data.at(live[drawn]), count / batch
            if seeks_modes(loss):
                loss = loss.blurred(blur * self.space.spread * cooling((step + 1) / (steps or 1)))
            losses, state = self._losses(rows, loss, params, state, seed)
            value, shown = self.space.penalised(losses * stands_for, params, self.unit)
            return safe_divide(value, total) - least, Found(safe_divide(shown, total), state)

        return objective

    def run(self, start: _Start, held: Array, **limits: Any) -> _Outcome:
        """Train from one start, without the `held` rows. `limits` are those of `minimize`."""
        score, rows = functools.partial(self.score, held), len(self.data.y)
        limits = {"epoch": rows // (self.batch or rows)} | limits
        run = minimize(
            self.objective(held, start.blur),
            start.params,
            self.train,
            state=start.state,
            score=score,
            warmup=0.75 * seeks_modes(self.loss),  # it waits until the blur has nearly gone
            **limits,
        )
        last = run.score if self.train.patience else score(run.params, run.state)
        last = jnp.where(jnp.isfinite(run.history[-1]) & jnp.isfinite(last), last, jnp.inf)
        has_moved = optax.tree.norm(optax.tree.sub(run.reached, start.params)) != 0
        kept = run.steps - run.waited * limits["epoch"]
        return _Outcome(
            run.params, run.state, run.steps, kept, run.history, last, has_moved, run.slope
        )

    def run_by_folds(self, start: _Start, held: Array, is_few: Array) -> _Outcome:
        """`run`; but if the rows are few, on all of them, for as many steps as suit their folds.

        A likelihood that overfits gives intervals that are far too narrow, and a few held-out rows
        do not show when that begins. One loop runs the folds and then all the rows.
        """
        live, rank = live_rank(self.data.weight)
        steps, rows = self.train.steps or 0, len(live)

        def one(found: tuple[Array, Array], fold: Array) -> tuple[Any, _Outcome]:
            (kept, scores), is_fold = found, fold < FOLDS
            own = jnp.where(is_few, (live & (rank % FOLDS == fold))[:, None], held)
            is_watched = own.any()
            when_few = jnp.where(is_fold, steps, jnp.sort(kept)[1])  # it errs on the early side
            limit = jnp.where(is_few, when_few, steps * ~is_fold)
            first = self.score(own, start.params, start.state)
            outcome = self.run(
                start,
                own,
                limit=limit,
                epoch=jnp.where(is_watched, rows // (self.batch or rows), steps),
                to_beat=jnp.where(is_watched | (limit == 0), first, jnp.inf),
            )
            kept = kept.at[fold].set(outcome.kept, mode="drop")
            return (kept, scores + jnp.where(is_fold, outcome.score, 0)), outcome

        zeros = jnp.zeros(FOLDS, jnp.int32), jnp.zeros(())
        (_, held_out), each = lax.scan(one, zeros, jnp.arange(FOLDS + 1))
        last = jax.tree.map(lambda leaf: leaf[-1], each)
        by_folds = jnp.nan_to_num(held_out)
        return last._replace(score=jnp.where(is_few & (last.score < jnp.inf), by_folds, last.score))


def _held_out(weight: Array, train: Train, seed: Array) -> Array:
    """(n, 1) the rows that early stopping watches."""
    if not train.patience:
        return jnp.zeros((len(weight), 1), bool)
    live, rank = live_rank(weight)
    is_drawn = live & (uniform(mix(seed, rank)) < train.validation)
    return (is_drawn & (live.sum() >= FEWEST_TO_HOLD_OUT))[:, None]


def descend(
    space: Space,
    loss: Loss,
    train: Train,
    data: tuple[Any, Array, Array],
    key: Key,
    few_rows: Array | int | None = None,
) -> tuple[Any, Info]:
    """Train on (x, y, weight) from each of the space's starts. Returns the best `_Outcome`.

    With fewer than `few_rows` for each target, folds choose the number of steps.
    """
    (x, y, weight), seed = data, seed_of(key)
    found_unit = loss_unit(loss, y, weight)
    unit = jnp.where(found_unit > 0, found_unit, jnp.where(found_unit.any(), found_unit.max(), 1))
    held = _held_out(weight, train, mix(seed, 0))
    if few_rows is not None:
        train = dataclasses.replace(train, patience=train.patience or 100)
    rows = _Rows(space.features(x), y, weight)
    training = _Training(space, loss, train, rows, unit, mix(seed, 1))

    def from_start(start: _Start) -> _Outcome:
        if few_rows is None:
            return training.run(start, held)
        counts = (weight > 0).sum(0)
        return training.run_by_folds(start, held, counts.sum() < few_rows * (counts > 0).sum())

    # Starts that are blurred much see the whole cloud; the others keep to the mode they start on.
    blurs = jnp.resize(jnp.array([0.5, 0.1]), (len(jax.tree.leaves(space.starts)[0]),))
    outcomes = map_batches(from_start, _Start(space.starts, space.states, blurs))
    best = jax.tree.map(lambda leaf: leaf[outcomes.score.argmin()], outcomes)
    least, spread = jnp.finfo(y.dtype).tiny / jnp.finfo(y.dtype).eps, space.spread.max()
    vanishes = (spread > 0) & (spread < least**0.5) & (found_unit.max() < least)
    is_flat = weighted_moments(y, weight)[1].any() & ~found_unit.any() & ~vanishes
    checks = {
        _DIVERGED: best.score < jnp.inf,
        OUT_OF_RANGE: ~vanishes,
        _STUCK: outcomes.has_moved.any() | ~((outcomes.slope > 1e-4).any() | is_flat),
    }
    info = Info(checks, best.steps, history=best.history)
    return best, info_of(info, check_data(loss, y, weight))
