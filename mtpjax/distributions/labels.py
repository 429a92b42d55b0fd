"""A distribution over the sets of L binary labels, for each of n rows.

It is lazy: it holds what is needed to score a set, and lists all 2^L sets only when asked. With
`kinds`, a "set" is a value for each target, which may be a class, a count or a number.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.kinds import (
    as_indicators,
    class_counts,
    for_indicators,
    is_class,
    is_outside,
    likeliest,
)
from mtpjax.core.protocols import Key, Unsupported
from mtpjax.distributions.points import Points, checked_shares
from mtpjax.inputs.labels import is_other
from mtpjax.numerics.hashing import mix, seed_of, uniform
from mtpjax.runtime.precision import precise

MOST_EXACT = 20
SAMPLES = 1024
WIDTH = 16
# How near to 0 and 1 a probability may come where a model gives it directly, as a tree does.
FLOOR = 1e-6


def bits(numbers: Array, count: int) -> Array:
    """(..., count) the binary digits of `numbers`, the lowest first."""
    return ((numbers[..., None] >> jnp.arange(count)) & 1).astype(float)


def max_and_argmax(table: Array) -> tuple[Array, Array]:
    """Each column's largest entry, and its place. It takes a fraction of the time of `argmax`."""
    largest, index = table.max(0), jnp.arange(len(table))
    return largest, jnp.where(table >= largest, index[:, None], len(index)).min(0)


def seeds_by_row(count: int, keys: Array) -> Array:
    """(n, count) seeds for `Labels.draw`, from one key for each row."""
    return mix(jax.vmap(seed_of)(keys)[:, None], jnp.arange(count))


class Table(NamedTuple):
    """The probability of every set. Bit j of an entry's index is the label `order[j]`."""

    probabilities: Array  # (2^L, n)
    order: Array
    log_evidence: Array  # (n,) of the given labels
    sizes: Array | None = None  # (L,) for classes, whose index has a digit for each column instead

    def sets(self, index: Array) -> Array:
        """(..., L) the sets that the entries at `index` stand for."""
        if self.sizes is not None:
            return (index[..., None] // (self.sizes.cumprod() // self.sizes) % self.sizes).astype(
                float
            )
        return ((index[..., None] >> jnp.argsort(self.order)) & 1).astype(float)


class Labels:
    """The `Distribution` of binary labels. A subclass supplies the first five methods.

    `given` (n, L) holds the known labels, and NaN elsewhere. Everything is conditioned on it
    except `joint`, and the scores that come from it.
    """

    given: Array | None
    key: Key
    # Up to this many labels, listing every set costs less than searching or sampling.
    cheap_up_to: Any = 8
    # Whether the default prediction is the joint mode, and not the marginals above ½.
    predicts_mode: Any = True
    kinds: Any = None  # each target's, unless all are binary labels

    @property
    def shape(self) -> tuple[int, int]:
        """(n, L)."""
        raise NotImplementedError

    def joint(self, sets: Array) -> Array:
        """(n, m) the log-probability of the sets (n, m, L), whatever is given."""
        raise NotImplementedError

    def table(self) -> Table:
        """Every set's probability."""
        raise NotImplementedError

    def search(self, width: int, epsilon: float = 0) -> tuple[Array, Array]:
        """The sets (n, m, L) that a beam ends on, and their `joint`; −∞ for an empty place."""
        raise NotImplementedError

    def draw(self, seeds: Array) -> tuple[Array, Array]:
        """A set (n, m, L) for each of `seeds` (n or 1, m), with the given labels held fixed.

        The second result (n, m) is the log-likelihood of the given labels along each draw.
        """
        raise NotImplementedError

    @property
    def set_count(self) -> Any:
        """How many sets there are. With a number or a count, that is infinite."""
        if self.kinds is None:
            return 2 ** self.shape[1]
        return math.prod(self.kinds) if all(map(is_class, self.kinds)) else math.inf

    @property
    def is_cheap(self) -> bool:
        return bool(self.set_count <= 2**self.cheap_up_to)

    def is_invalid(self, y: Array) -> Array:
        """(n,) whether a row of y holds a value that its target cannot take."""
        return (is_other(y) if self.kinds is None else is_outside(self.kinds, y)).any(1)

    def at_most_one(self, means: Array) -> Array:
        """Means less any rounding that lifts a probability above 1."""
        if self.kinds is None:
            return jnp.minimum(means, 1)
        is_share = for_indicators(self.kinds, class_counts(self.kinds) > 0)
        return jnp.where(is_share, jnp.minimum(means, 1), means)

    def _beam(self, width: int, epsilon: float = 0) -> tuple[Array, Array]:
        self._require_classes()
        return self.search(min(width, self.set_count), epsilon)

    def _require_classes(self) -> None:
        if self.set_count == math.inf:
            raise Unsupported(
                "Some targets are numbers or counts, so there is no likeliest set to search for. "
                "Leave the decoder out, for each target's own best prediction."
            )

    def knowing(self, given: Array | None) -> Self:
        """The distribution with these known labels in place of its own."""
        return dataclasses.replace(self, given=given)  # type: ignore[type-var]

    def seeds(self, count: int) -> Array:
        """(1, count) seeds that all rows share, so that no row's answer depends on the others."""
        return mix(seed_of(self.key), jnp.arange(count))[None]

    def support(self, samples: int = SAMPLES, exact: bool | None = None) -> tuple[Array, Array]:
        """Sets and their weights (n, m): all sets (m, L) if cheap, and else samples (n, m, L)."""
        if self.is_cheap if exact is None else exact:
            table = self.table()
            return table.sets(jnp.arange(len(table.probabilities))), table.probabilities.T
        sets, log_weights = self.draw(self.seeds(samples))
        return sets, jax.nn.softmax(log_weights, 1)

    def as_points(self, samples: int = SAMPLES) -> Points:
        """All sets as weighted points if there are at most `samples`, and else so many draws."""
        sets, weights = self.support(samples, self.set_count <= samples)
        return Points.of(jnp.broadcast_to(sets, (*weights.shape, self.shape[1])), weights)

    def mean(self, samples: int = SAMPLES) -> Array:
        """(n, L) the marginals P(y_j = 1); with `kinds`, the means of the indicator form."""
        sets, weights = self.support(samples)
        sets = as_indicators(self.kinds, sets)
        mean = weights @ sets if sets.ndim == 2 else jnp.einsum("nm,nml->nl", weights, sets)
        return self.at_most_one(mean)

    @precise
    def quantile(self, q: Any) -> Array:
        """(n, L) each label's quantile, which is 0 or 1; (len(q), n, L) for several."""
        if self.kinds is not None:
            return self.as_points().quantile(q)
        on = self.mean()
        is_on = (checked_shares(q)[..., None, None] > 1 - on) | (on == 1)
        return jnp.where(jnp.isnan(on), jnp.nan, is_on)

    def transformed(self, function: Callable[[Array], Array]) -> Points:
        """The distribution of `function(y)`, whose outcomes need no longer be labels."""
        return self.as_points().transformed(function)

    def log_evidence(self, samples: int = SAMPLES) -> Array:
        """(n,) the log-probability of the given labels."""
        if self.given is None:
            return jnp.zeros(self.shape[0])
        if self.is_cheap:
            return self.table().log_evidence
        return jax.nn.logsumexp(self.draw(self.seeds(samples))[1], 1) - jnp.log(samples)

    def log_prob(self, y: Array, holes: bool = True, samples: int = SAMPLES) -> Array:
        """(n,) the log-probability of y (n, L). With `holes`, its NaN labels are summed out."""
        known = y if self.given is None else jnp.where(jnp.isnan(y), self.given, y)
        log_joint = self.joint(jnp.nan_to_num(known)[:, None])[:, 0]
        if holes:
            log_marginal = self.knowing(known).log_evidence(samples)
            log_joint = jnp.where(jnp.isnan(known).any(1), log_marginal, log_joint)
        if self.given is not None:
            contradicts_given = (jnp.abs(known - self.given) > 0).any(1)
            log_joint = jnp.where(contradicts_given, -jnp.inf, log_joint)
        return jnp.where(self.is_invalid(y), jnp.nan, log_joint - self.log_evidence(samples))

    def sample_rows(self, count: int, keys: Array) -> Array:
        """(n, count, L) independent draws, from one key for each row."""
        seeds = seeds_by_row(count, keys)
        if self.given is None:
            return self.draw(seeds)[0]
        # `draw` only weights its sets by the given labels, so resample by those weights.
        sets, weights = self.support()
        cumulative = weights.cumsum(1)
        quantiles = uniform(seeds) * cumulative[:, -1:]
        index = jax.vmap(lambda a, b: jnp.searchsorted(a, b, side="right"))(cumulative, quantiles)
        drawn = sets[index] if sets.ndim == 2 else jnp.take_along_axis(sets, index[..., None], 1)
        return jnp.where(jnp.isnan(quantiles)[..., None], jnp.nan, drawn)

    def sample(self, count: int, key: Array) -> Array:
        """(count, n, L) independent draws."""
        return self.sample_rows(count, jax.random.split(key, self.shape[0])).swapaxes(0, 1)

    def mode(self) -> Array:
        """(n, L) the most probable set, exactly."""
        self._require_classes()
        if self.set_count > 2**MOST_EXACT:
            raise ValueError(
                f"Exact would list 2^{math.log2(self.set_count):.0f} label sets for each row, "
                f"and its limit is {MOST_EXACT} labels. Use decode.Beam(width), "
                "decode.Epsilon(epsilon) or decode.Greedy()."
            )
        return self._mode()

    def _mode(self) -> Array:
        table = self.table()
        largest, index = max_and_argmax(table.probabilities)
        return jnp.where(largest[:, None] > 0, table.sets(index), jnp.nan)

    def best(self, width: int, epsilon: float = 0) -> Array:
        """(n, L) the most probable set that a beam finds."""
        sets, scores = self._beam(width, epsilon)
        best = jnp.take_along_axis(sets, scores.argmax(1)[:, None, None], 1)[:, 0]
        return jnp.where(scores.max(1, keepdims=True) > -jnp.inf, best, jnp.nan)

    def top(self, k: int, width: int | None = None) -> tuple[Array, Array]:
        """The k most probable sets (n, k, L) and their probabilities; by a beam, if `width`."""
        if not 1 <= k <= min(self.set_count, width or k):
            raise ValueError(f"k must be from 1 to the number of label sets and `width`; got {k}.")
        if width is None and self.is_cheap:
            table = self.table()
            probabilities, index = lax.top_k(table.probabilities.T, k)
            return table.sets(index), probabilities
        width = width or max(2 * k, WIDTH)
        sets, scores = self._beam(width)
        scores, index = lax.top_k(scores, k)
        probabilities = jnp.exp(scores - self.log_evidence()[:, None])
        return jnp.take_along_axis(sets, index[..., None], 1), probabilities

    def decide(self) -> Array:
        """(n, L) the default prediction."""
        if not self.predicts_mode or self.set_count == math.inf:
            return self.each_likeliest()
        return self.mode() if self.is_cheap else self.best(WIDTH)

    def each_likeliest(self, samples: int = SAMPLES) -> Array:
        """(n, L) each target's likeliest value on its own; for a number or a count, its mean."""
        means = self.mean(samples)
        return above(means, 0.5) if self.kinds is None else likeliest(self.kinds, means)


def above(values: Array, threshold: Any) -> Array:
    """1 where the values exceed the threshold and 0 where not. NaN stays NaN."""
    return jnp.where(jnp.isnan(values), jnp.nan, values > threshold)
