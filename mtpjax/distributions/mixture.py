"""The label distribution of an ensemble: the mean of its members' distributions."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.kinds import as_indicators, class_counts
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
    def kinds(self) -> Any:
        return self.members.kinds

    @property
    def size(self) -> int:
        return len(jax.tree.leaves(self.members)[0])

    def _member(self, member: Any) -> Labels:
        """One member, with the mixture's given labels and key."""
        return dataclasses.replace(member, given=self.given, key=self.key)

    def _each(self, function: Callable[[Labels], Any]) -> Any:
        return map_batches(lambda member: function(self._member(member)), self.members)

    def joint(self, sets: Array) -> Array:
        each = self._each(lambda member: member.joint(sets))
        return jax.nn.logsumexp(each, 0) - jnp.log(self.size)

    def mean(self, samples: int = SAMPLES) -> Array:
        means, evidence = self._each(
            lambda member: (member.mean(samples), member.log_evidence(samples))
        )
        shares = jax.nn.softmax(evidence, 0)[..., None]
        return self.at_most_one((shares * jnp.where(shares == 0, 0, means)).sum(0))

    def log_evidence(self, samples: int = SAMPLES) -> Array:
        each = self._each(lambda member: member.log_evidence(samples))
        return jax.nn.logsumexp(each, 0) - jnp.log(self.size)

    def table(self) -> Table:
        n, labels = self.shape
        index, columns = jnp.arange(self.set_count), jnp.arange(labels)
        sizes = None if self.kinds is None else jnp.asarray(class_counts(self.kinds))

        def add(state: tuple[Array, Array], member: Labels) -> tuple[tuple[Array, Array], None]:
            """Update a running mean of the tables, each weighted by its member's evidence."""
            mean, evidence = state
            table = self._member(member).table()
            # Each member's table is indexed in its own order of the labels.
            own_index = (((index[:, None] >> table.order) & 1) << columns).sum(1)
            own_index = own_index if sizes is None else index
            evidence = jnp.logaddexp(evidence, table.log_evidence)
            share = jnp.exp(table.log_evidence - evidence)
            mixed = mean + share * (table.probabilities[own_index] - mean)
            return (jnp.where(share > 0, mixed, mean), evidence), None

        start = jnp.zeros((len(index), n)), jnp.full(n, -jnp.inf, float)
        (table, evidence), _ = lax.scan(add, start, self.members)
        table = jnp.where(evidence > -jnp.inf, table, jnp.nan)
        return Table(table, columns, evidence - jnp.log(self.size), sizes)

    def search(self, width: int, epsilon: float = 0) -> tuple[Array, Array]:
        """Members differ in order, so each runs its own beam; the mixture scores all they find."""
        n, labels = self.shape
        sets, scores = self._each(lambda member: member.search(width, epsilon))
        sets = sets.swapaxes(0, 1).reshape(n, self.size * width, labels)
        found = scores.swapaxes(0, 1).reshape(sets.shape[:2]) > -jnp.inf
        # A set that several members found is kept only at its first place.
        signs = 2 * as_indicators(self.kinds, sets) - 1
        same = jnp.einsum("nal,nbl->nab", signs, signs) == signs.shape[2]
        repeated = (jnp.tril(same, -1) & found[:, None]).any(2)
        return sets, jnp.where(found & ~repeated, self.joint(sets), -jnp.inf)

    def draw(self, seeds: Array) -> tuple[Array, Array]:
        chosen = mix(seeds, jnp.array(-1)) % self.size

        def take(drawn: tuple[Array, Array], item: Any) -> tuple[tuple[Array, Array], None]:
            """Keep this member's draws for the seeds that chose it."""
            sets, log_weights = drawn
            index, member = item
            own_sets, own_log_weights = self._member(member).draw(seeds)
            is_chosen = chosen == index
            sets = jnp.where(is_chosen[..., None], own_sets, sets)
            log_weights = jnp.where(is_chosen, own_log_weights, log_weights)
            return (sets, log_weights), None

        (n, labels), count = self.shape, seeds.shape[1]
        start = jnp.zeros((n, count, labels)), jnp.zeros((n, count))
        drawn, _ = lax.scan(take, start, (jnp.arange(self.size, dtype=jnp.uint32), self.members))
        return drawn
