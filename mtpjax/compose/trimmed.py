"""Refitting on the rows that a first fit explains best (Antonenko and Read, IDA 2022)."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.hooks import INHERITED
from mtpjax.core.info import Info, info_of
from mtpjax.core.keys import split_key
from mtpjax.core.protocols import Key, Learner, Predictor, ShiftEquivariant, check_learner
from mtpjax.core.values import number, value
from mtpjax.models.abilities import Abilities
from mtpjax.models.noise import refusing_noise, without_evidence
from mtpjax.models.questions import soft_prediction_of
from mtpjax.models.wrapper import ShowsAttributes, Wrapper
from mtpjax.numerics.hashing import mix, seed_of
from mtpjax.numerics.moments import safe_divide
from mtpjax.numerics.resampling import live_rank
from mtpjax.numerics.segments import running_sums, sort_keys


def trimmed_weight(error: Array, weight: Array, keep: Array, tie_breakers: Array) -> Array:
    """(n,) the weights of the share `keep` of the total weight that has the smallest errors.

    The row on the boundary keeps a part of its weight. Ties go to the lower `tie_breakers`.
    """
    keys = sort_keys(lax.stop_gradient(error)), tie_breakers, jnp.arange(len(error))
    order = lax.sort(keys, num_keys=2, is_stable=False)[2]
    ranked = weight[order]
    cumulative = running_sums(ranked, jnp.zeros(len(error), bool))
    room = keep * cumulative[-1] - (cumulative - ranked)
    # A sliver left by rounding would count as a whole row in a tree.
    sliver = 4 * jnp.finfo(room.dtype).eps * cumulative[-1]
    kept = jnp.where(room + sliver >= ranked, ranked, jnp.where(room > sliver, room, 0))
    return jnp.zeros_like(weight).at[order].set(kept, unique_indices=True)


def softly_trimmed_weight(error: Array, weight: Array, keep: Array, temperature: Array) -> Array:
    """(n,) weight × sigmoid((cut − error) / width), with the cut that leaves the share `keep`.

    The width is `temperature` times the mean error. The result is smooth in every argument.
    """
    mean = safe_divide((weight * error).sum(), weight.sum())
    scaled = safe_divide(error, temperature * mean)

    def kept(cut: Array) -> Array:
        return weight * jax.nn.sigmoid(cut - scaled)

    def bisect(surplus: Callable[[Array], Array], high: Array) -> Array:
        def halve(_: int, ends: Array) -> Array:
            return ends.at[(surplus(ends.mean()) > 0).astype(int)].set(ends.mean())

        return lax.fori_loop(0, 64, halve, jnp.array([-30, high])).mean()

    high = jnp.where(weight > 0, scaled, 0).max() + 30
    cut = lax.custom_root(
        lambda cut: kept(cut).sum() - keep * weight.sum(),
        high,
        bisect,
        lambda slope, side: safe_divide(side, slope(jnp.ones_like(side))),
    )
    return kept(cut)


@value
class TrimmedModel(Wrapper, ShowsAttributes):
    """The second fit, with the `info` of the first."""

    base: Any
    info: Info

    def abilities(self) -> Abilities:
        able = super().abilities()
        return able if able.classifier else refusing_noise(able, "It left out its largest errors.")


@value
class Trimmed(ShiftEquivariant):
    """Fit `base`, then fit it afresh on the share of each target that it fitted best.

    Rows are ranked by |y − ŷ|, which orders them as the correntropy loss does; for a classifier, ŷ
    is the probability. Ties, such as the zero residuals of a full tree, are broken at random.

    Args:
        base: The learner.
        keep: The share of each target's weight that the second fit gets.
        temperature: If set, such as to 0.1, rows fade out in place of being cut, so that the fit
            is smooth in `keep`.

    Example:
        >>> mtp.fit(mtp.Trimmed(mtp.Ridge(), keep=0.8), x, y).coef.shape
        (4, 3)
    """

    base: Learner
    keep: float | Array = number(0.5, above=0, most=1)
    temperature: float | Array | None = number(None, above=0)
    shift_invariant = fills_missing = sums_over_rows = INHERITED

    def __post_init__(self) -> None:
        check_learner(self.base, "Trimmed")

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> TrimmedModel:
        tie_breakers = mix(seed_of(key), live_rank(weight)[1])

        def of_target(error: Array, weight: Array) -> Array:
            keep = jnp.asarray(self.keep)
            if self.temperature is None:
                return trimmed_weight(error, weight, keep, tie_breakers)
            return softly_trimmed_weight(error, weight, keep, jnp.asarray(self.temperature))

        def trim(model: Predictor, weight: Array) -> Array:
            return jax.vmap(of_target, 1, 1)(jnp.abs(y - soft_prediction_of(model, x)), weight)

        def step(weight: Array, item: tuple[Array, Key]) -> tuple[Array, Predictor]:
            is_first, key = item
            model = without_evidence(self.base.fit(x, y, weight, key))
            return lax.cond(is_first, trim, lambda _, weight: weight, model, weight), model

        # A loop of two fits compiles the base learner once.
        passes = (jnp.array([True, False]), split_key(key, 2))
        _, both = lax.scan(step, jnp.broadcast_to(weight, y.shape), passes)
        first, second = (jax.tree.map(operator.itemgetter(index), both) for index in (0, 1))
        return TrimmedModel(second, info_of(first))
