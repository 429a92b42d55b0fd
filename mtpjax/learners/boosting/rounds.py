"""The rounds of boosting: each grows a tree on the loss's slopes, and steps in its leaves."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.hooks import traits
from mtpjax.learners.boosting.bins import Bins
from mtpjax.learners.boosting.steps import curvature_of, leaf_steps, lengths
from mtpjax.learners.boosting.tree import Rules, Splits, grow, leaf_sums, one_at_a_time, sketch
from mtpjax.learners.outputs import Outputs, seeks_modes
from mtpjax.losses.likelihoods import Likelihood
from mtpjax.losses.of_predictions import Squared, is_of_residuals
from mtpjax.losses.totals import cell_losses, total_loss
from mtpjax.numerics.hashing import mix, uniform
from mtpjax.numerics.moments import safe_divide
from mtpjax.numerics.resampling import live_rank, rough_quantiles
from mtpjax.numerics.segments import take
from mtpjax.numerics.training import cooling

STRETCH = 20  # rounds between two looks at whether to stop
LEAST_GAIN = 1e-3  # in a stretch, as a share of the loss, or of what it has fallen by


class Setup(NamedTuple):
    """The arrays that every fold shares."""

    bins: Bins
    y: Array
    loss: Any
    level: Array  # (m,) the outputs before the first round
    spread: Array  # (m,) about how far each has to move
    unit: Array  # (L or 1,) of each term of the loss
    rate: Array  # () or (m,)
    ridge: Array
    caution: Array
    row_share: Array
    seed: Array


def first_level(loss: Any, y: Array, weight: Array, seed: Array) -> tuple[Array, Array]:
    """(m,) twice: the constant outputs that boosting starts from, and their `spread`."""
    level, spread, _ = Outputs.of(loss, y, weight, seed)
    if isinstance(loss, Squared | Likelihood) or traits(loss).takes_logits or seeks_modes(loss):
        return level, spread
    # The loss may be a robust one, which one outlier must not start far away.
    low, median, high = rough_quantiles(y, weight, (0.05, 0.5, 0.95))
    level, spread = (
        jnp.where(high > low, median, level),
        jnp.where(high > low, (high - low) / 3, spread),
    )
    # A loss on another scale, such as log-counts, is safer from zero.
    at_level, at_zero = (total_loss(loss, y, 0 * y + start, weight) for start in (level, 0))
    return jnp.where(is_of_residuals(loss) | (at_level <= at_zero), level, 0), spread


class Grown(NamedTuple):
    """Each round's tree and loss. The rounds after a stop hold zeros, and repeat the last loss."""

    splits: Splits
    values: Array  # (rounds, leaves, m)
    history: Array  # (rounds + 1, L or 1) the watched rows' summed loss, from the start on
    level: Any = None  # (m,) the outputs before the first round
    outputs: Any = None  # (n, m) after the last round


class _State(NamedTuple):
    outputs: Array  # (n, m)
    scale: Array  # (m,) of the last step, as a share of Newton's
    last: Array  # (L or 1,) the watched loss
    lowest: Array
    is_going: Array
    # The feature at the last tree's root. A level that missed it would split where it hardly gains.
    leader: Array


@dataclasses.dataclass(frozen=True)
class Boosting:
    """The settings that shape the program."""

    rounds: int
    annealed: int  # the rounds over which a blurred loss sharpens
    depth: int
    features: int
    leaf_size: int
    stride: int  # between the bins' edges that one tree sees
    cores: bool

    def run(self, setup: Setup, weight: Array, watched: Array, last: Array, stops: Array) -> Grown:
        """Boost under `weight`, each output up to its `last` (m,) round.

        If it `stops`, that is also once the loss under the weight `watched` no longer falls.
        """
        last = last.astype(jnp.int32)  # with no weak type, folds and a final fit share their code
        return one_at_a_time(self._run)(setup, weight, watched, last, stops)

    def _run(self, setup: Setup, weight: Array, watched: Array, last: Array, stops: Array) -> Grown:
        stretches = math.ceil(self.rounds / STRETCH)
        numbers = jnp.arange(stretches * math.ceil(self.rounds / stretches)).reshape(stretches, -1)
        rank = live_rank(weight)[1]

        def one_round(state: _State, number: Array) -> tuple[_State, Grown]:
            seed = mix(setup.seed, number)
            is_drawn = uniform(mix(mix(seed, -1), rank)) < setup.row_share
            drawn = weight * is_drawn[:, None]
            splits, leaf, step, scale = self._tree(setup, state, drawn, number, last)
            outputs = state.outputs + take(step, leaf)
            losses = _by_term(setup, outputs, watched)
            leader = splits.feature[1].astype(jnp.int32)
            state = state._replace(outputs=outputs, scale=scale, last=losses, leader=leader)
            return state, Grown(splits, step, losses)

        def stretch(state: _State, numbers: Array) -> tuple[_State, Grown]:
            new, grown = lax.scan(one_round, state, numbers)
            lowest = jnp.minimum(state.lowest, grown.history.min(0))
            # An outlier adds much to a loss, and nothing to what has been gained.
            size = jnp.minimum(jnp.abs(lowest), losses - lowest)
            gain = safe_divide(state.lowest - lowest, size).sum() / math.sqrt(len(size))
            is_blurred = seeks_modes(setup.loss) & (numbers[-1] < self.annealed)
            is_going = (~stops | is_blurred | (gain > LEAST_GAIN)) & (numbers[-1] + 1 < last.max())
            return new._replace(lowest=lowest, is_going=is_going), grown

        def stretch_if_going(state: _State, numbers: Array) -> tuple[_State, Grown]:
            return lax.cond(state.is_going, stretch, stopped, state, numbers)

        def stopped(state: _State, numbers: Array) -> tuple[_State, Grown]:
            shape = (len(numbers), 2**self.depth)
            splits = Splits(jnp.zeros(shape, jnp.uint32), jnp.zeros(shape), jnp.zeros(shape, bool))
            values = jnp.zeros((*shape, len(setup.level)))
            return state, Grown(splits, values, jnp.tile(state.last, (len(numbers), 1)))

        outputs = jnp.tile(setup.level, (len(weight), 1))
        losses = _by_term(setup, outputs, watched)
        is_newton = traits(setup.loss).convex or isinstance(setup.loss, Likelihood)
        scale = jnp.full_like(setup.level, 1 if is_newton else 1 / 8)
        start = _State(outputs, scale, losses, losses, last.max() > 0, jnp.int32(-1))
        end, grown = lax.scan(stretch_if_going, start, numbers)
        grown = jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[: self.rounds], grown)
        history = jnp.vstack([losses, grown.history])
        return Grown(grown.splits, grown.values, history, setup.level, end.outputs)

    def _tree(
        self, setup: Setup, state: _State, weight: Array, number: Array, last: Array
    ) -> tuple[Splits, Array, Array, Array]:
        """One round's tree, each row's leaf, the leaves' steps, and the new `scale`."""
        loss, seed = setup.loss, mix(setup.seed, number)
        if seeks_modes(loss):
            loss = loss.blurred(setup.spread / 2 * cooling(jnp.minimum(number / self.annealed, 1)))

        def slopes_at(outputs: Array) -> Array:
            """In units of the spread, so that no square leaves the range of a float."""
            return jax.grad(total_loss, 2)(loss, setup.y, outputs, weight) * per_unit

        per_unit = setup.spread / (
            setup.unit if len(setup.unit) == len(last) else setup.unit.mean()
        )
        slopes = slopes_at(state.outputs)
        curvature = curvature_of(loss, slopes_at, state.outputs, slopes, weight, setup.spread)
        counts = (weight > 0).any(1).astype(float)
        total, squares = counts.sum(), counts @ jnp.square(slopes)
        usual = safe_divide(counts @ curvature, total)
        # Every output gets an equal say in the splits, whatever its unit.
        say = safe_divide(number < last, jnp.sqrt(safe_divide(squares, total)))
        # Each tree favours a few outputs, so that unrelated ones need not share every split.
        say *= (1 - uniform(mix(mix(seed, -3), jnp.arange(len(say))))) ** 4
        say = safe_divide(say, (say * jnp.sqrt(safe_divide(squares, total))).max())
        rules = Rules(self.depth, self.features, self.leaf_size, setup.ridge)
        shared = curvature @ safe_divide(1 / len(usual), usual)
        directions = sketch(slopes * say, weight, mix(seed, -2))
        bins = setup.bins.thinned(self.stride, number % self.stride)
        splits, leaf = grow(bins, directions, shared, counts, seed, rules, self.cores, state.leader)

        pull, stiffness = (leaf_sums(leaf, a, self.depth) for a in (slopes, curvature))
        is_absolute = traits(loss).takes_logits or isinstance(loss, Likelihood)
        ridge, noise = (
            setup.ridge * (1 if is_absolute else usual),
            safe_divide(squares, total * usual),
        )
        step = leaf_steps(pull, stiffness, ridge, setup.caution * noise) * (number < last)

        def pull_after(step: Array) -> Array:
            trial = state.outputs + take(step * setup.spread, leaf)
            return leaf_sums(leaf, slopes_at(trial), self.depth)

        scale = share = state.scale
        if not isinstance(loss, Squared):
            scale, share = lengths(loss, scale, step, (pull, stiffness + ridge), pull_after)
        return splits, leaf, step * share * setup.rate * setup.spread, scale


def _by_term(setup: Setup, outputs: Array, weight: Array) -> Array:
    return jnp.ones(len(outputs)) @ cell_losses(setup.loss, setup.y, outputs, weight)
