"""Label distributions of the form P(y) = Π_j P(y_j | the labels before j), and how to walk them."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.protocols import Key
from mtpjax.core.values import value
from mtpjax.distributions.labels import SAMPLES, Labels, Table, above, bits, peak, seeds_by_row
from mtpjax.inputs.labels import is_other
from mtpjax.numerics.hashing import mix, uniform

_PREFIXES_AT_ONCE = 32


def log_likelihood(labels: Array, logits: Array) -> Array:
    """log P(label) for each cell; 0 where the label is NaN."""
    each = jax.nn.log_sigmoid(jnp.where(labels > 0, logits, -logits))
    return jnp.where(jnp.isnan(labels), 0, each)


def flips(forced: Array, uniforms: Array, logits: Array) -> Array:
    """Labels that are on where `uniforms` fall below their probability, unless `forced`."""
    return jnp.where(jnp.isnan(forced), uniforms < jax.nn.sigmoid(logits), forced)


class Stepwise(Labels):
    """A kind supplies `shape`, `order` and `logit`. The other methods may be made quicker."""

    order: Any  # (L,) the label of each step

    def logit(self, step: Array, prefixes: Array) -> Array:
        """(n, m) the log-odds of the label `order[step]` after `prefixes` (n, m, L).

        A prefix is in the order of the columns, with zeros for the labels still to come.
        """
        raise NotImplementedError

    def forced(self) -> Array:
        """(n, L) the labels that a walk must take, and NaN where it is free."""
        return jnp.full(self.shape, jnp.nan) if self.given is None else self.given

    def _unless_invalid(self) -> Array:
        """(n,) 0, or NaN for a row whose given values are not labels."""
        return jnp.where(is_other(self.forced()).any(1), jnp.nan, 0)

    def walk(self, forced: Array, uniforms: Array) -> tuple[Array, Array]:
        """Draw the labels in turn. Returns the sets (n, m, L) and the log-odds along the way.

        `forced` is (n, m or 1, L), and `uniforms` (n or 1, m, L) are uniform numbers.
        """

        def step(sets: Array, at: Array) -> tuple[Array, Array]:
            label, logit = self.order[at], self.logit(at, sets)
            return sets.at[..., label].set(
                flips(forced[..., label], uniforms[..., label], logit)
            ), logit

        start = jnp.zeros(jnp.broadcast_shapes(forced.shape, uniforms.shape))
        sets, logits = lax.scan(step, start, jnp.arange(self.shape[1]))
        return sets, jnp.moveaxis(logits[jnp.argsort(self.order)], 0, -1)

    def logits_along(self, sets: Array) -> Array:
        """(n, m, L) each label's log-odds, given the labels of `sets` that come before it."""
        return self.walk(sets, jnp.zeros_like(sets))[1]

    def logits_of_prefixes(self) -> list[Array]:
        """For each step j, (2^j, n) the log-odds after every prefix."""
        (n, labels), size = self.shape, min(_PREFIXES_AT_ONCE, 2 ** (self.shape[1] - 1))
        # Equal chunks of prefixes let one compiled copy of `logit` serve every step.
        chunks = [(j, first) for j in range(labels) for first in range(0, 2**j, size)]

        def of_chunk(chunk: Array) -> Array:
            prefixes = ((chunk[1] + jnp.arange(size)) & ((1 << chunk[0]) - 1))[:, None]
            sets = ((prefixes >> jnp.argsort(self.order)) & 1).astype(float)
            return self.logit(chunk[0], jnp.broadcast_to(sets, (n, size, labels))).T

        found = lax.map(of_chunk, np.array(chunks, np.int32)).reshape(len(chunks) * size, n)
        starts = itertools.accumulate((max(2**j, size) for j in range(labels - 1)), initial=0)
        return [found[start : start + 2**j] for j, start in enumerate(starts)]

    def joint(self, sets: Array) -> Array:
        return log_likelihood(sets, self.logits_along(sets)).sum(2)

    def table(self) -> Table:
        """Each label doubles the table: every prefix goes on with it off and with it on."""
        table, log_evidence = jnp.ones((1, self.shape[0])), self._unless_invalid()
        forced, branch = self.forced()[:, self.order].T, jnp.arange(2.0)[:, None, None]
        for j, logits in enumerate(self.logits_of_prefixes()):
            odds = jnp.where(logits == -jnp.inf, 0, jnp.exp(jnp.clip(logits, -60, 60)))
            off = table / (1 + odds)
            table = jnp.stack([off, off * odds])
            if self.given is not None:
                table = jnp.where(forced[j] == 1 - branch, 0, table)
                kept = table.sum((0, 1))
                table, log_evidence = (
                    table / jnp.where(kept > 0, kept, 1),
                    log_evidence + jnp.log(kept),
                )
            table = table.reshape(2 ** (j + 1), self.shape[0])
        if self.given is not None:
            table = jnp.where(log_evidence > -jnp.inf, table, jnp.nan)
        return Table(table, self.order, log_evidence)

    def search(self, width: int, epsilon: float = 0) -> tuple[Array, Array]:
        """A beam. A prefix's less likely child is dropped at a probability of `epsilon` or less."""
        (n, labels), forced = self.shape, self.forced()
        branch = jnp.arange(2.0)[:, None]

        def step(beam: tuple[Array, Array], at: Array) -> tuple[tuple[Array, Array], None]:
            (sets, scores), label = beam, self.order[at]
            logit = self.logit(at, sets.astype(float))
            common = scores - jnp.log(1 + jnp.exp(-jnp.abs(logit)))
            children = common[:, None] + jnp.minimum((2 * branch - 1) * logit[:, None], 0)
            dropped = forced[:, label, None, None] == 1 - branch
            if epsilon and self.given is None:
                dropped |= (children <= np.log(epsilon)) & (branch != (logit[:, None] > 0))
            children = jnp.where(dropped, -jnp.inf, children).reshape(n, 2 * width)
            scores, chosen = lax.top_k(children, width)
            sets = jnp.take_along_axis(sets, chosen[..., None] % width, 1, mode="promise_in_bounds")
            return (sets.at[..., label].set(chosen >= width), scores), None

        scores = jnp.where(jnp.arange(width) == 0, self._unless_invalid()[:, None], -jnp.inf)
        start = jnp.zeros((n, width, labels), bool), scores
        sets, scores = lax.scan(step, start, jnp.arange(labels))[0]
        return sets.astype(float), scores + self._unless_invalid()[:, None]

    def _walked(self, seeds: Array) -> tuple[Array, Array]:
        uniforms = uniform(mix(seeds[..., None], jnp.arange(self.shape[1])))
        return self.walk(self.forced()[:, None], uniforms)

    def draw(self, seeds: Array) -> tuple[Array, Array]:
        sets, logits = self._walked(seeds)
        if self.given is None:
            return sets, jnp.zeros(sets.shape[:2])
        log_weights = log_likelihood(self.forced()[:, None], logits).sum(2)
        return sets, log_weights + self._unless_invalid()[:, None]

    def mean(self, samples: int = SAMPLES) -> Array:
        if self.is_cheap or self.given is not None:
            return super().mean(samples)
        # The mean of the conditionals varies less than that of the draws, and is never just 0.
        return jax.nn.sigmoid(self._walked(self.seeds(samples))[1]).mean(1)


@value
class IndependentLabels(Stepwise):
    """Binary labels that are independent given the row: what a simple classifier predicts.

    Args:
        logits: (n, L) each label's log-odds.
        given: (n, L) the labels that are known, with NaN elsewhere, or None.
        key: The key for estimates by sampling, or None.

    Example:
        >>> mtp.IndependentLabels(jnp.array([[0.0, 30.0]])).mean().tolist()
        [[0.5, 1.0]]
    """

    logits: Array
    given: Array | None = None
    key: Key = None
    predicts_mode = False
    cheap_up_to = 12

    @property
    def shape(self) -> Any:
        return self.logits.shape[-2:]

    @property
    def order(self) -> Array:
        return jnp.arange(self.shape[1])

    def logit(self, step: Array, prefixes: Array) -> Array:
        return jnp.broadcast_to(self.logits[:, step, None], prefixes.shape[:2])

    def walk(self, forced: Array, uniforms: Array) -> tuple[Array, Array]:
        sets = flips(forced, uniforms, self.logits[:, None])
        return sets, jnp.broadcast_to(self.logits[:, None], sets.shape)

    def _or_given(self, values: Array) -> Array:
        if self.given is None:
            return values
        values = jnp.where(jnp.isnan(self.given), values, self.given)
        return values + self._unless_invalid()[:, None]

    def mean(self, samples: int = SAMPLES) -> Array:
        return self._or_given(jax.nn.sigmoid(self.logits))

    def mode(self) -> Array:
        return self._or_given(above(self.logits, 0))

    def log_evidence(self, samples: int = SAMPLES) -> Array:
        return log_likelihood(self.forced(), self.logits).sum(1) + self._unless_invalid()

    def sample_rows(self, count: int, keys: Array) -> Array:
        return self.draw(seeds_by_row(count, keys))[0]


@value
class LinearChainLabels(Stepwise):
    """Step j has the log-odds `offsets[:, j] + y @ coupling[:, j]`, of which x sets the first."""

    offsets: Array  # (n, L) by step
    coupling: Array  # (L, L) by label and step; zero unless the label comes before the step
    order: Array
    given: Array | None = None
    key: Key = None
    cheap_up_to = 16

    @property
    def shape(self) -> Any:
        return self.offsets.shape[-2:]

    def logit(self, step: Array, prefixes: Array) -> Array:
        return self.offsets[:, step, None] + prefixes @ self.coupling[:, step]

    def logits_along(self, sets: Array) -> Array:
        place = jnp.argsort(self.order)
        return self.offsets[:, None, place] + sets @ self.coupling[:, place]

    def logits_of_prefixes(self) -> list[Array]:
        labels = self.shape[1]
        shifts = bits(jnp.arange(2 ** (labels - 1)), labels) @ self.coupling[self.order]
        return [shifts[: 2**j, j, None] + self.offsets[:, j] for j in range(labels)]

    def _mode(self) -> Array:
        """Branch and bound: a set is no more probable than its first half.

        First halves are completed, the most probable first, until none could beat the best set.
        """
        (n, labels), half = self.shape, (self.shape[1] + 1) // 2
        if labels < 8:
            return super()._mode()
        self = lax.stop_gradient(self)
        coupling, forced = self.coupling[self.order], self.forced()[:, self.order]

        def table_of(steps: slice, shift: Any) -> Table:
            offsets = self.offsets[:, steps] + shift
            given = None if self.given is None else forced[:, steps]
            order = jnp.arange(offsets.shape[1])
            return LinearChainLabels(offsets, coupling[steps, steps], order, given).table()

        def complete(state: Any) -> Any:
            left, best, code, _ = state
            bound, head = peak(left)
            tails = table_of(slice(half, None), bits(head, half) @ coupling[:half, half:])
            largest, tail = peak(tails.probabilities)
            score = jnp.log(bound * largest) + tails.log_evidence
            code, best = (
                jnp.where(score > best, head + (tail << half), code),
                jnp.maximum(score, best),
            )
            left = jnp.where(jnp.arange(len(left))[:, None] == head, 0, left)
            return left, best, code, (jnp.log(left.max(0)) > best).any()

        heads = table_of(slice(half), 0).probabilities
        start = heads, jnp.full(n, -jnp.inf, float), jnp.zeros(n, int), jnp.array(True)
        _, best, code, _ = lax.while_loop(lambda state: state[3], complete, start)
        sets = bits(code, labels)[:, jnp.argsort(self.order)]
        return jnp.where(best[:, None] > -jnp.inf, sets, jnp.nan)
