"""Laws that are made of other laws: one in other units, and a mixture."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.values import value
from mtpjax.distributions.laws import Law


class _OfLaws(Law):
    """The base class of a law that is made of others, and has what they have."""

    law: Any

    @property
    def has_density(self) -> bool:  # type: ignore[override]
        return self.law.has_density

    @property
    def has_cdf(self) -> bool:  # type: ignore[override]
        return self.law.has_cdf


@value
class Rescaled(_OfLaws):
    """The law of shift + unit z, where z follows `law`."""

    law: Any
    shift: Array  # (L,)
    unit: Array  # (L,) above 0

    def _inner(self, y: Array, measured: Any = True) -> Array:
        return jnp.where(measured, (y - self.shift) / self.unit, 0)

    def _outer(self, z: Array) -> Array:
        return self.shift + self.unit * z

    def log_prob(self, y: Array, measured: Array) -> Array:
        stretch = jnp.where(measured, jnp.log(self.unit), 0).sum()
        return self.law.log_prob(self._inner(y, measured), measured) - stretch

    def sample(self, key: Array) -> Array:
        return self._outer(self.law.sample(key))

    def points(self, count: int) -> tuple[Array, Array]:
        points, weights = self.law.points(count)
        return self._outer(points), weights

    def mean(self) -> Array:
        return self._outer(self.law.mean())

    def variance(self) -> Array:
        return jnp.square(self.unit) * self.law.variance()

    def quantile(self, q: Array) -> Array:
        return self._outer(self.law.quantile(q))

    def cdf(self, y: Array) -> Array:
        return self.law.cdf(self._inner(y))

    def given(self, y: Array, measured: Array) -> Law:
        measured = measured & ~jnp.isnan(self.shift)  # a target without data says nothing
        return Rescaled(self.law.given(self._inner(y, measured), measured), self.shift, self.unit)


@value
class Mixed(_OfLaws):
    """A mixture: of a network's components, or of an ensemble's members."""

    law: Any  # the k components, stacked
    log_shares: Array  # (k,) of shares that sum to 1

    def _each(self, method: str, *arguments: Any) -> Any:
        return jax.vmap(lambda law: getattr(law, method)(*arguments))(self.law)

    def _average(self, values: Array) -> Array:
        return jnp.tensordot(jnp.exp(self.log_shares), values, 1)

    def log_prob(self, y: Array, measured: Array) -> Array:
        return jax.nn.logsumexp(self.log_shares + self._each("log_prob", y, measured))

    def sample(self, key: Array) -> Array:
        choice_key, key = jax.random.split(key)
        return self._each("sample", key)[jax.random.categorical(choice_key, self.log_shares)]

    def points(self, count: int) -> tuple[Array, Array]:
        points, weights = self._each("points", max(count // len(self.log_shares), 32))
        return lax.collapse(points, 0, 2), (jnp.exp(self.log_shares)[:, None] * weights).ravel()

    def mean(self) -> Array:
        return self._average(self._each("mean"))

    def variance(self) -> Array:
        return self._average(self._each("variance") + jnp.square(self._each("mean") - self.mean()))

    def cdf(self, y: Array) -> Array:
        return self._average(self._each("cdf", y))

    def quantile(self, q: Array) -> Array:
        """By bisection between the components' own quantiles."""
        if not self.has_cdf:
            return super().quantile(q)
        fixed, level = lax.stop_gradient((self, q[:, None]))

        def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            is_below = fixed.cdf(middle) < level
            return jnp.where(is_below, middle, ends[0]), jnp.where(is_below, ends[1], middle)

        each = fixed._each("quantile", level[:, 0])
        found = lax.fori_loop(
            0, jnp.finfo(each.dtype).nmant + 8, halve, (each.min(0), each.max(0))
        )[1]
        # This adds nothing but the derivative of a root of cdf(y) = q.
        gap = self.cdf(found) - q[:, None]
        density = jax.jvp(fixed.cdf, (found,), (jnp.ones_like(found),))[1]
        return found - (gap - lax.stop_gradient(gap)) / jnp.maximum(density, 1e-30)

    def given(self, y: Array, measured: Array) -> Law:
        evidence = self._each("log_prob", y, measured) if self.has_density else 0
        log_shares = jax.nn.log_softmax(self.log_shares + evidence)
        return Mixed(self._each("given", y, measured), log_shares)
