"""A distribution over label sets that favours those which were common in training."""

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.protocols import Key
from mtpjax.core.values import value
from mtpjax.distributions.labels import SAMPLES, Labels, Table
from mtpjax.distributions.stepwise import IndependentLabels
from mtpjax.numerics.hashing import mix, uniform


def agrees(known: Array, sets: Array) -> Array:
    """(..., k) whether labels (..., L) agree with each of the sets (k, L), but for their NaN."""
    return jnp.nan_to_num(known) @ (1 - sets).T + jnp.nan_to_num(1 - known) @ sets.T == 0


@value
class FrequentSets(Labels):
    """A mixture of k single `sets` and of independent labels, which give every set a chance."""

    sets: Array  # (k, L)
    logits: Array  # (n, L) of the independent labels
    log_shares: Array  # (n, k + 1), with that of the independent labels last
    given: Array | None = None
    key: Key = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.logits.shape[-2], self.logits.shape[-1]

    @property
    def _rest(self) -> IndependentLabels:
        return IndependentLabels(self.logits, self.given, self.key)

    def _with_given(self) -> Array:
        """(n, k + 1) the log-probability of each part together with the given labels."""
        if self.given is None:
            return self.log_shares
        of_sets = jnp.where(agrees(self.given, self.sets), 0, -jnp.inf)
        return self.log_shares + jnp.hstack([of_sets, self._rest.log_evidence()[:, None]])

    def log_evidence(self, samples: int = SAMPLES) -> Array:
        return jax.nn.logsumexp(self._with_given(), 1)

    def mean(self, samples: int = SAMPLES) -> Array:
        shares = jax.nn.softmax(self._with_given(), 1)
        return (shares[:, :-1] @ self.sets + shares[:, -1:] * self._rest.mean()).clip(0, 1)

    def joint(self, sets: Array) -> Array:
        own = jnp.where(agrees(sets, self.sets), self.log_shares[:, None, :-1], -jnp.inf).max(2)
        return jnp.logaddexp(own, self.log_shares[:, -1:] + self._rest.joint(sets))

    def table(self) -> Table:
        rest, shares = self._rest.table(), jax.nn.softmax(self._with_given(), 1).T
        index = (self.sets[:, rest.order].astype(int) << jnp.arange(self.shape[1])).sum(1)
        probabilities = (rest.probabilities * shares[-1]).at[index].add(shares[:-1])
        return Table(probabilities, rest.order, self.log_evidence())

    def search(self, width: int, epsilon: float = 0) -> tuple[Array, Array]:
        """The frequent sets, and the likeliest of the rest. The mode is always among them."""
        others, scores = self._rest.search(width, epsilon)
        is_frequent = self._with_given()[:, :-1] > -jnp.inf
        is_new = (scores > -jnp.inf) & ~(agrees(others, self.sets) & is_frequent[:, None]).any(2)
        sets = jnp.hstack([jnp.broadcast_to(self.sets, (len(others), *self.sets.shape)), others])
        return sets, jnp.where(jnp.hstack([is_frequent, is_new]), self.joint(sets), -jnp.inf)

    def mode(self) -> Array:
        return self.best(1)

    decide = mode

    def draw(self, seeds: Array) -> tuple[Array, Array]:
        below = jax.nn.softmax(self._with_given(), 1)[:, None, :-1].cumsum(2)
        part = (below <= uniform(mix(seeds, jnp.array(-1)))[..., None]).sum(2)
        is_rest = (part == len(self.sets))[..., None]
        sets = jnp.where(
            is_rest, self._rest.draw(seeds)[0], jnp.take(self.sets, part, 0, mode="clip")
        )
        return sets, jnp.broadcast_to(self.log_evidence()[:, None], part.shape)
