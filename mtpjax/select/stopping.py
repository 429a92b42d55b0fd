"""When boosting should stop, by held-out folds."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.hooks import traits
from mtpjax.core.info import info_of
from mtpjax.held_out.predictions import HeldOut, mean_where
from mtpjax.learners.boosting.model import BoostedModel
from mtpjax.learners.boosting.rounds import Boosting, Grown, Setup, first_level
from mtpjax.learners.outputs import seeks_modes
from mtpjax.losses.likelihoods import Likelihood
from mtpjax.losses.of_predictions import is_of_residuals
from mtpjax.losses.totals import best_offset, cell_losses
from mtpjax.numerics.moments import row_weight, safe_divide
from mtpjax.numerics.resampling import spaced_rows
from mtpjax.runtime.devices import map_across

POOLED_ROWS = 300  # the other targets count as much as so many rows of a target's own
MOST_WATCHED_WEIGHT = 30  # so that no one row decides


class Stop(NamedTuple):
    """What the folds showed."""

    rounds: Array  # (m,) for each output
    history: Array  # (most rounds,) the mean held-out loss
    offset: Array  # (m,) that the held-out rows ask to have added to the outputs
    held_out: HeldOut  # the outputs where each fold ended
    folds: Grown  # stacked


def stop_by_folds(
    boosting: Boosting, setup: Setup, x: Array, weight: Array, masks: tuple[Array, Array]
) -> Stop:
    """Boost each fold of the train and test `masks` (k, n) for as long as it gains."""
    (train, test), loss = masks, setup.loss
    boosting = dataclasses.replace(boosting, cores=len(test) == 1)

    def of_fold(shared: tuple[Setup, Array], fold: tuple[Array, Array]) -> Grown:
        (setup, weight), (train, test) = shared, fold
        own, watched = weight * train[:, None], weight.clip(max=MOST_WATCHED_WEIGHT) * test[:, None]
        if not isinstance(loss, Likelihood):  # a mixture's components must keep their order
            level = first_level(setup.loss, setup.y, own, setup.seed)[0]
            setup = setup._replace(level=jnp.where(own.any(0), level, setup.level))
        every_round = jnp.full(len(setup.level), boosting.rounds)
        return boosting.run(setup, own, watched, every_round, jnp.array(True))

    folds = map_across(of_fold, (setup, weight), masks, 1)
    watched = weight.clip(max=MOST_WATCHED_WEIGHT) * test.sum(0)[:, None]
    curves, total = folds.history.sum(0), row_weight(watched).sum()
    curves_of_outputs = _pooled(curves / setup.unit, watched) @ _terms_of_outputs(setup, weight)
    if seeks_modes(loss):
        curves_of_outputs = curves_of_outputs.at[: 3 * boosting.annealed // 4].set(jnp.inf)
    rounds, offset = curves_of_outputs.argmin(0), jnp.zeros_like(setup.level)
    if not (is_of_residuals(loss) or traits(loss).takes_logits):
        # Deviations and quantiles are learned from residuals that the trees have made too small.
        def outputs_of(fold: Grown) -> Array:
            return BoostedModel.of(fold.splits, fold.values, fold.level, rounds).predict(x)

        outputs = mean_where(test[..., None], lax.map(outputs_of, folds))
        outputs = jnp.where(test.any(0)[:, None], outputs, setup.level)
        offset = best_offset(loss, setup.y, outputs, watched, setup.spread)
    tested = test[..., None] & ((train @ weight) > 0)[:, None]
    tested = tested if folds.outputs.shape[1:] == weight.shape else tested.any(2, keepdims=True)
    held_out = HeldOut(mean_where(tested, folds.outputs), tested.any(0), info_of())
    return Stop(rounds, safe_divide(curves[1:].sum(1), total), offset, held_out, folds)


def _pooled(curves: Array, watched: Array) -> Array:
    """Each term's held-out loss (rounds + 1, terms), joined by the others' if its rows are few."""
    excess = jnp.nan_to_num(curves - jnp.nanmin(curves, 0), nan=jnp.inf).clip(max=1e30)
    excess = safe_divide(excess, excess[0] + 0.02 * watched.sum(0).max()).clip(max=1e30)
    rows = (watched > 0).sum(0) if watched.shape[1] == curves.shape[1] else watched.any(1).sum()
    return excess + POOLED_ROWS / jnp.maximum(rows, 1) * excess.clip(max=1).mean(1, keepdims=True)


def _terms_of_outputs(setup: Setup, weight: Array) -> Array:
    """(terms, m) 1 where a term of the loss reads an output."""
    terms, outputs = len(setup.unit), len(setup.level)
    if terms == 1 or not isinstance(setup.loss, Likelihood):
        return jnp.ones((1, outputs)) if terms == 1 else jnp.eye(outputs)
    y = setup.y[spaced_rows(weight, min(len(weight), 8))[0]]

    def losses(output: Array) -> Array:
        return cell_losses(setup.loss, y, jnp.tile(output, (len(y), 1)), jnp.ones_like(y))

    reads = (jax.jacfwd(losses)(setup.level + 0.0123) != 0).any(0)  # off any point of symmetry
    return 1.0 * (reads | ~reads.any(0))
