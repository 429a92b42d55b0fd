"""Label distributions of the form P(y) = Π_j P(y_j | the labels before j), and how to walk them."""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.protocols import Key
from mtpjax.core.values import own_arrays, value
from mtpjax.distributions.labels import (
    SAMPLES,
    Labels,
    Table,
    above,
    bits,
    max_and_argmax,
    seeds_by_row,
)
from mtpjax.numerics.hashing import mix, uniform

_PREFIXES_AT_ONCE = 32


def flips(forced: Array, uniforms: Array, logits: Array) -> Array:
    """Labels that are on where `uniforms` fall below their probability, unless `forced`."""
    return jnp.where(jnp.isnan(forced), uniforms < jax.nn.sigmoid(logits), forced)


class Stepwise(Labels):
    """A subclass supplies `shape`, `order` and `logit`, and may override the rest for speed."""

    order: Any  # (L,) the label of each step
    code_type: Any = bool  # in which a beam keeps its prefixes

    def logit(self, step: Array, prefixes: Array) -> Array:
        """(n, m) the log-odds of the label `order[step]` after `prefixes` (n, m, L).

        A prefix is in the order of the columns, with zeros for the labels still to come.
        """
        raise NotImplementedError

    # These four say what a `logit` means. `StepwiseOfKinds` gives it another meaning.

    def pick(self, target: Array, forced: Array, uniforms: Array, logit: Array) -> Array:
        """(n, m) the `target` as drawn by `uniforms`, or as `forced` where that is not NaN."""
        return flips(forced, uniforms, logit)

    def log_likelihood(self, sets: Array, logits: Array) -> Array:
        """(..., L) the log-probability of each label; 0 where it is NaN."""
        each = jax.nn.log_sigmoid(jnp.where(sets > 0, logits, -logits))
        return jnp.where(jnp.isnan(sets), 0, each)

    def expected(self, logits: Array) -> Array:
        """(..., L) each label's mean."""
        return jax.nn.sigmoid(logits)

    def children(self, scores: Array, logit: Array) -> Array:
        """(n, values, m) the log-probabilities of prefixes with `scores` (n, m), one step on."""
        # log sigmoid(±z) = min(±z, 0) − log(1 + exp(−|z|)), so both children share a term.
        likelier = scores - jnp.log(1 + jnp.exp(-jnp.abs(logit)))
        return likelier[:, None] + jnp.minimum(jnp.array([[-1], [1]]) * logit[:, None], 0)

    def forced(self) -> Array:
        """(n, L) the labels that a walk must take, and NaN where it is free."""
        return jnp.full(self.shape, jnp.nan) if self.given is None else self.given

    def _nan_if_invalid(self) -> Array:
        """(n,) 0, or NaN for a row whose given values are not labels."""
        return jnp.where(self.is_invalid(self.forced()), jnp.nan, 0)

    def walk(self, forced: Array, uniforms: Array) -> tuple[Array, Array]:
        """Ancestral sampling. Returns the sets (n, m, L) and the log-odds along the way.

        `forced` is (n, m or 1, L), and `uniforms` (n or 1, m, L) are uniform numbers.
        """

        def step(sets: Array, at: Array) -> tuple[Array, Array]:
            label, logit = self.order[at], self.logit(at, sets)
            drawn = self.pick(label, forced[..., label], uniforms[..., label], logit)
            return sets.at[..., label].set(drawn), logit

        start = jnp.zeros(jnp.broadcast_shapes(forced.shape, uniforms.shape))
        sets, logits = lax.scan(step, start, jnp.arange(self.shape[1]))
        return sets, jnp.moveaxis(logits[jnp.argsort(self.order)], 0, 2)

    def logits_along(self, sets: Array) -> Array:
        """(n, m, L) each label's log-odds, given the labels of `sets` that come before it."""
        return self.walk(sets, jnp.zeros_like(sets))[1]

    def logits_of_prefixes(self) -> list[Array]:
        """For each step j, (2^j, n) the log-odds after every prefix."""
        n, labels = self.shape
        size = min(_PREFIXES_AT_ONCE, 2 ** (labels - 1))
        # Equal chunks of prefixes let one compiled copy of `logit` serve every step.
        chunks = [(j, first) for j in range(labels) for first in range(0, 2**j, size)]

        def of_chunk(chunk: Array) -> Array:
            # A chunk is (step, first prefix). Prefixes are bit codes, cut to the steps so far.
            codes = chunk[1] + jnp.arange(size)
            prefixes = (codes & ((1 << chunk[0]) - 1))[:, None]
            sets = ((prefixes >> jnp.argsort(self.order)) & 1).astype(float)
            return self.logit(chunk[0], jnp.broadcast_to(sets, (n, size, labels))).T

        found = lax.map(of_chunk, np.array(chunks, np.int32)).reshape(len(chunks) * size, n)
        starts = itertools.accumulate((max(2**j, size) for j in range(labels - 1)), initial=0)
        return [found[start : start + 2**j] for j, start in enumerate(starts)]

    def joint(self, sets: Array) -> Array:
        return self.log_likelihood(sets, self.logits_along(sets)).sum(2)

    def table(self) -> Table:
        """Each label doubles the table: every prefix goes on with it off and with it on."""
        table, log_evidence = jnp.ones((1, self.shape[0])), self._nan_if_invalid()
        forced, branch = self.forced()[:, self.order].T, jnp.arange(2.0)[:, None, None]
        for j, logits in enumerate(self.logits_of_prefixes()):
            odds = jnp.where(logits == -jnp.inf, 0, jnp.exp(jnp.clip(logits, -60, 60)))
            off = table / (1 + odds)
            table = jnp.stack([off, off * odds])
            if self.given is not None:
                table = jnp.where(forced[j] == 1 - branch, 0, table)
                kept = table.sum((0, 1))
                table = table / jnp.where(kept > 0, kept, 1)
                log_evidence = log_evidence + jnp.log(kept)
            table = table.reshape(2 ** (j + 1), self.shape[0])
        if self.given is not None:
            table = jnp.where(log_evidence > -jnp.inf, table, jnp.nan)
        return Table(table, self.order, log_evidence)

    def search(self, width: int, epsilon: float = 0) -> tuple[Array, Array]:
        """A beam. A prefix's less likely child is dropped at a probability of `epsilon` or less."""
        (n, labels), forced = self.shape, self.forced()

        def step(beam: tuple[Array, Array], at: Array) -> tuple[tuple[Array, Array], None]:
            (sets, scores), label = beam, self.order[at]
            children = self.children(scores, self.logit(at, sets.astype(float)))
            branch = jnp.arange(children.shape[1])[:, None]
            dropped = jnp.abs(forced[:, label, None, None] - branch) > 0
            if epsilon and self.given is None:
                dropped |= (children <= np.log(epsilon)) & (branch != children.argmax(1)[:, None])
            children = jnp.where(dropped, -jnp.inf, children).reshape(n, len(branch) * width)
            if width == 1:  # `top_k` would take most of the time
                scores, chosen = (best[:, None] for best in max_and_argmax(children.T))
            else:
                scores, chosen = lax.top_k(children, width)
                parents = chosen[..., None] % width
                sets = jnp.take_along_axis(sets, parents, 1, mode="promise_in_bounds")
            return (sets.at[..., label].set((chosen // width).astype(sets.dtype)), scores), None

        scores = jnp.where(jnp.arange(width) == 0, self._nan_if_invalid()[:, None], -jnp.inf)
        start = jnp.zeros((n, width, labels), self.code_type), scores
        (sets, scores), _ = lax.scan(step, start, jnp.arange(labels))
        return sets.astype(float), scores + self._nan_if_invalid()[:, None]

    def _walk_from_seeds(self, seeds: Array) -> tuple[Array, Array]:
        uniforms = uniform(mix(seeds[..., None], jnp.arange(self.shape[1])))
        return self.walk(self.forced()[:, None], uniforms)

    def draw(self, seeds: Array) -> tuple[Array, Array]:
        sets, logits = self._walk_from_seeds(seeds)
        if self.given is None:
            return sets, jnp.zeros(sets.shape[:2])
        log_weights = self.log_likelihood(self.forced()[:, None], logits).sum(2)
        return sets, log_weights + self._nan_if_invalid()[:, None]

    def mean(self, samples: int = SAMPLES) -> Array:
        if self.is_cheap or self.given is not None:
            return super().mean(samples)
        # The mean of the conditionals varies less than that of the draws, and is never just 0.
        _, logits = self._walk_from_seeds(self.seeds(samples))
        return self.expected(logits).mean(1)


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

    def __post_init__(self) -> None:
        own_arrays(self)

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
        return values + self._nan_if_invalid()[:, None]

    def mean(self, samples: int = SAMPLES) -> Array:
        return self._or_given(jax.nn.sigmoid(self.logits))

    def mode(self) -> Array:
        return self._or_given(above(self.logits, 0))

    def decide(self) -> Array:
        return self.mode()

    def log_evidence(self, samples: int = SAMPLES) -> Array:
        return self.log_likelihood(self.forced(), self.logits).sum(1) + self._nan_if_invalid()

    def sample_rows(self, count: int, keys: Array) -> Array:
        return self.draw(seeds_by_row(count, keys))[0]


class _BranchAndBound(NamedTuple):
    """The state of the search for the mode. A head is a setting of the first half of the labels."""

    open_heads: Array  # (2^half, n) the probability of each head, or 0 once it is completed
    best_score: Array  # (n,) the log-probability of the best set so far
    best_code: Array  # (n,) that set, with a bit for each step
    can_improve: Array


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
        n, labels = self.shape
        half = math.ceil(labels / 2)
        if labels < 8:
            return super()._mode()
        self = lax.stop_gradient(self)
        coupling, forced = self.coupling[self.order], self.forced()[:, self.order]

        def table_of(steps: slice, shift: Any) -> Table:
            offsets = self.offsets[:, steps] + shift
            given = None if self.given is None else forced[:, steps]
            order = jnp.arange(offsets.shape[1])
            return LinearChainLabels(offsets, coupling[steps, steps], order, given).table()

        def complete(state: _BranchAndBound) -> _BranchAndBound:
            head_probability, head = max_and_argmax(state.open_heads)
            tails = table_of(slice(half, None), bits(head, half) @ coupling[:half, half:])
            tail_probability, tail = max_and_argmax(tails.probabilities)
            score = jnp.log(head_probability * tail_probability) + tails.log_evidence
            best_code = jnp.where(score > state.best_score, head + (tail << half), state.best_code)
            best_score = jnp.maximum(score, state.best_score)
            is_completed = jnp.arange(len(state.open_heads))[:, None] == head
            open_heads = jnp.where(is_completed, 0, state.open_heads)
            can_improve = (jnp.log(open_heads.max(0)) > best_score).any()
            return _BranchAndBound(open_heads, best_score, best_code, can_improve)

        start = _BranchAndBound(
            open_heads=table_of(slice(half), 0).probabilities,
            best_score=jnp.full(n, -jnp.inf, float),
            best_code=jnp.zeros(n, int),
            can_improve=jnp.array(True),
        )
        end = lax.while_loop(lambda state: state.can_improve, complete, start)
        sets = bits(end.best_code, labels)[:, jnp.argsort(self.order)]
        return jnp.where(end.best_score[:, None] > -jnp.inf, sets, jnp.nan)
