"""The label distribution of an ensemble: the mean of its members' distributions."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.protocols import Key
from mtpjax.core.values import value
from mtpjax.distributions.labels import SAMPLES, Labels, Table
from mtpjax.numerics.hashing import mix
from mtpjax.runtime.batching import map_batches


@value
class Mixture(Labels):
    """Equally likely `members`, stacked. Given labels favour the members that expected them."""

    members: Any
    given: Array | None = None
    key: Key = None

    @property
    def shape(self) -> Any:
        return self.members.shape

    @property
    def cheap_up_to(self) -> Any:
        return self.members.cheap_up_to

    @property
    def predicts_mode(self) -> Any:
        return self.members.predicts_mode

    @property
    def size(self) -> int:
        return len(jax.tree.leaves(self.members)[0])

    def _member(self, member: Any) -> Any:
        return dataclasses.replace(member, given=self.given, key=self.key)

    def _each(self, function: Callable[[Labels], Any]) -> Any:
        return map_batches(lambda member: function(self._member(member)), self.members)

    def joint(self, sets: Array) -> Array:
        each = self._each(lambda member: member.joint(sets))
        return jax.nn.logsumexp(each, 0) - jnp.log(self.size)

    def mean(self, samples: int = SAMPLES) -> Array:
        means, evidence = self._each(lambda m: (m.mean(samples), m.log_evidence(samples)))
        shares = jax.nn.softmax(evidence, 0)[..., None]
        return jnp.minimum((shares * jnp.where(shares == 0, 0, means)).sum(0), 1)

    def log_evidence(self, samples: int = SAMPLES) -> Array:
        each = self._each(lambda member: member.log_evidence(samples))
        return jax.nn.logsumexp(each, 0) - jnp.log(self.size)

    def table(self) -> Table:
        n, labels = self.shape
        index, columns = jnp.arange(2**labels), jnp.arange(labels)

        def add(total: tuple[Array, Array], member: Any) -> tuple[tuple[Array, Array], None]:
            table = self._member(member).table()
            own_index = (((index[:, None] >> table.order) & 1) << columns).sum(1)
            evidence = jnp.logaddexp(total[1], table.log_evidence)
            share = jnp.exp(table.log_evidence - evidence)
            mixed = total[0] + share * (table.probabilities[own_index] - total[0])
            return (jnp.where(share > 0, mixed, total[0]), evidence), None

        start = jnp.zeros((len(index), n)), jnp.full(n, -jnp.inf, float)
        table, evidence = lax.scan(add, start, self.members)[0]
        table = jnp.where(evidence > -jnp.inf, table, jnp.nan)
        return Table(table, columns, evidence - jnp.log(self.size))

    def search(self, width: int, epsilon: float = 0) -> tuple[Array, Array]:
        """Members differ in order, so each runs its own beam; the mixture scores all they find."""
        n, labels = self.shape
        sets, scores = self._each(lambda member: member.search(width, epsilon))
        sets = sets.swapaxes(0, 1).reshape(n, self.size * width, labels)
        found = scores.swapaxes(0, 1).reshape(sets.shape[:2]) > -jnp.inf
        same = jnp.einsum("nal,nbl->nab", 2 * sets - 1, 2 * sets - 1) == labels
        repeated = (jnp.tril(same, -1) & found[:, None]).any(2)
        return sets, jnp.where(found & ~repeated, self.joint(sets), -jnp.inf)

    def draw(self, seeds: Array) -> tuple[Array, Array]:
        chosen = mix(seeds, jnp.array(-1)) % self.size

        def take(drawn: tuple[Array, Array], item: Any) -> tuple[tuple[Array, Array], None]:
            (sets, log_weights), mine = self._member(item[1]).draw(seeds), chosen == item[0]
            sets = jnp.where(mine[..., None], sets, drawn[0])
            return (sets, jnp.where(mine, log_weights, drawn[1])), None

        (n, labels), count = self.shape, seeds.shape[1]
        start = jnp.zeros((n, count, labels)), jnp.zeros((n, count))
        return lax.scan(take, start, (jnp.arange(self.size, dtype=jnp.uint32), self.members))[0]
