"""Refitting on the rows that a first fit explains best (Antonenko and Read, IDA 2022)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.hashing import mix, seed_of
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Key, Learner, check_learner, split_key, two_keys
from mtpjax.core.values import number, value
from mtpjax.numerics.moments import safe_divide
from mtpjax.numerics.resampling import live_rank
from mtpjax.numerics.segments import running_sums, sort_keys


def trimmed_weight(error: Array, weight: Array, keep: Array, luck: Array) -> Array:
    """(n,) the weights of the share `keep` of the total weight that has the smallest errors.

    The row on the boundary keeps a part of its weight. Ties go to the lower `luck`.
    """
    keys = sort_keys(lax.stop_gradient(error)), luck, jnp.arange(len(error))
    order = lax.sort(keys, num_keys=2, is_stable=False)[2]
    ranked = weight[order]
    through = running_sums(ranked, jnp.zeros(len(error), bool))
    room = keep * through[-1] - (through - ranked)
    # A sliver left by rounding would count as a whole row in a tree.
    sliver = 4 * jnp.finfo(room.dtype).eps * through[-1]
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
class TrimmedModel:
    """The second fit. It answers everything that its base model can."""

    base: Any
    info: Info

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("base", "predict_chain"):
            raise AttributeError(name)
        return getattr(self.base, name)


@value
class Trimmed:
    """Fit `base`, then fit it afresh on the share `keep` of each target that it fitted best.

    Rows are ranked by |y − ŷ|, which orders them as the correntropy loss does. Ties, such as the
    zero residuals of a full tree, are broken at random. A `temperature`, such as 0.1, fades
    rows out in place of cutting them, so that the fit is smooth in `keep`.
    """

    base: Learner
    keep: float | Array = number(0.5, above=0, most=1)
    temperature: float | Array | None = number(None, above=0)

    def __post_init__(self) -> None:
        check_learner(self.base, "Trimmed")

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> TrimmedModel:
        tie_key, key = two_keys(key)
        luck = mix(seed_of(tie_key), live_rank(weight)[1])

        def trim(model: Any, weight: Array) -> Array:
            error = jnp.abs(y - model.predict(x))
            if self.temperature is None:
                weigh, setting = trimmed_weight, luck
            else:
                weigh, setting = softly_trimmed_weight, jnp.asarray(self.temperature)  # type: ignore[assignment]
            by_target = jax.vmap(weigh, (1, 1, None, None), 1)
            return by_target(error, weight, jnp.asarray(self.keep), setting)

        def step(weight: Array, item: tuple[Array, Key]) -> tuple[Array, Any]:
            model = self.base.fit(x, y, weight, item[1])
            return lax.cond(item[0], trim, lambda _, weight: weight, model, weight), model

        # A loop of two fits compiles the base learner once.
        passes = (jnp.array([True, False]), split_key(key, 2))
        both = lax.scan(step, jnp.broadcast_to(weight, y.shape), passes)[1]
        first, second = (jax.tree.map(lambda leaf, i=i: leaf[i], both) for i in (0, 1))
        return TrimmedModel(second, info_of(first))
