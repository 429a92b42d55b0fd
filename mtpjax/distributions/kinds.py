"""Stepwise distributions over targets of any kind: classes, counts and numbers.

They walk, search and sample by the code of binary labels. Only what one step gives is different:
in place of a log-odds, the parameters of the target's family.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.kinds import Kinds, as_indicators, class_counts, is_class
from mtpjax.core.protocols import Key
from mtpjax.core.values import static, value
from mtpjax.distributions.families import by_family, indicator_means, of_each
from mtpjax.distributions.labels import SAMPLES, Table, seeds_by_row
from mtpjax.distributions.points import checked_shares
from mtpjax.distributions.stepwise import Stepwise

_SETS_AT_ONCE = 128


class StepwiseOfKinds(Stepwise):
    """A subclass supplies `kinds`, `shape`, `order` and a `logit` of shape (n, m, width)."""

    kinds: Kinds
    code_type = jnp.int16

    def pick(self, target: Array, forced: Array, uniforms: Array, logit: Array) -> Array:
        drawn = by_family(self.kinds, target, lambda family: family.quantile(logit, uniforms))
        return jnp.where(jnp.isnan(forced), drawn, forced)

    def log_likelihood(self, sets: Array, logits: Array) -> Array:
        each = of_each(self.kinds, "log_prob", logits, jnp.nan_to_num(sets))
        return jnp.where(jnp.isnan(sets), 0, each)

    def expected(self, logits: Array) -> Array:
        return indicator_means(self.kinds, logits)

    def children(self, scores: Array, logit: Array) -> Array:
        return scores[:, None] + logit.swapaxes(1, 2)

    def table(self) -> Table:
        """Every set is scored on its own, since prefixes have no fixed shape in a traced order."""
        (n, targets), count = self.shape, int(self.set_count)
        blank = Table(
            jnp.zeros(()), jnp.arange(targets), jnp.zeros(()), jnp.asarray(class_counts(self.kinds))
        )
        size = min(count, _SETS_AT_ONCE)

        def of_chunk(first: Array) -> Array:
            sets = jnp.broadcast_to(blank.sets(first + jnp.arange(size)), (n, size, targets))
            contradicts = (jnp.abs(sets - self.forced()[:, None]) > 0).any(2)
            return jnp.where(contradicts, -jnp.inf, self.joint(sets)).T

        firsts = size * np.arange(math.ceil(count / size), dtype=np.int32)
        log_joint = lax.collapse(lax.map(of_chunk, firsts), 0, 2)[:count]
        evidence = jax.nn.logsumexp(log_joint, 0) + self._nan_if_invalid()
        return blank._replace(probabilities=jnp.exp(log_joint - evidence), log_evidence=evidence)


@value
class IndependentKinds(StepwiseOfKinds):
    """Targets that are independent given the row, with `parameters` (n, L, width)."""

    parameters: Array
    kinds: Kinds = static()
    given: Array | None = None
    key: Key = None
    predicts_mode = False
    cheap_up_to = 12

    @property
    def shape(self) -> Any:
        return self.parameters.shape[-3:-1]

    @property
    def order(self) -> Array:
        return jnp.arange(self.shape[1])

    def logit(self, step: Array, prefixes: Array) -> Array:
        own = self.parameters[:, step, None]
        return jnp.broadcast_to(own, (*prefixes.shape[:2], own.shape[2]))

    def logits_along(self, sets: Array) -> Array:
        return self.parameters[:, None]

    def walk(self, forced: Array, uniforms: Array) -> tuple[Array, Array]:
        drawn = of_each(self.kinds, "quantile", self.parameters[:, None], uniforms)
        sets = jnp.where(jnp.isnan(forced), drawn, forced)
        return sets, jnp.broadcast_to(
            self.parameters[:, None], (*sets.shape, self.parameters.shape[2])
        )

    def mean(self, samples: int = SAMPLES) -> Array:
        known = as_indicators(self.kinds, self.forced())
        found = jnp.where(jnp.isnan(known), self.expected(self.parameters), known)
        return found + self._nan_if_invalid()[:, None]

    def quantile(self, q: Any) -> Array:
        shares = checked_shares(q)[..., None, None] * jnp.ones(self.shape)
        found = of_each(self.kinds, "quantile", self.parameters, shares)
        return jnp.where(jnp.isnan(self.forced()), found, self.forced())

    def mode(self) -> Array:
        return self.decide() if all(map(is_class, self.kinds)) else super().mode()

    def log_evidence(self, samples: int = SAMPLES) -> Array:
        return self.log_likelihood(self.forced(), self.parameters).sum(1) + self._nan_if_invalid()

    def sample_rows(self, count: int, keys: Array) -> Array:
        return self.draw(seeds_by_row(count, keys))[0]
