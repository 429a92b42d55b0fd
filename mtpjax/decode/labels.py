"""Decoders for sets of binary labels."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.protocols import Distribution, Unsupported
from mtpjax.core.values import count, static, value
from mtpjax.distributions.labels import SAMPLES, WIDTH, Labels, above
from mtpjax.inputs.labels import is_other
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.precision import precise

_SMALLEST_EPSILON = 1e-4


class LabelDecoder:
    """The base class of the decoders whose predictions are labels of 0 or 1."""


def as_labels(distribution: Distribution, name: str) -> Labels:
    """The distribution, if it is one over label sets."""
    if not isinstance(distribution, Labels):
        raise Unsupported(
            f"{name} needs a joint model of binary labels. Fit Logistic, a ClassifierChain, "
            "Hierarchical, or an Ensemble of them."
        )
    return distribution


def _weighted_sets(distribution: Distribution, samples: int) -> tuple[Array, Array]:
    """As `Labels.support`. Points, such as a forest's neighbours, serve too if they are sets."""
    if isinstance(distribution, Labels):
        return distribution.support(samples)
    cloud = distribution.as_points()
    other = (is_other(cloud.points).any(2) & (cloud.weights > 0)).any(1)
    return cloud.points, jnp.where(other[:, None], jnp.nan, cloud.weights)


def _by_row(decide: Callable[[Array, Array], Array], sets: Array, weights: Array) -> Array:
    """`decide(sets, weights)` for each row. What follows from shared sets is computed once."""
    if sets.ndim == 2:
        return map_batches(lambda row: decide(sets, row), weights)
    return map_batches(lambda row: decide(*row), (sets, weights))


@value
class Exact(LabelDecoder):
    """The most probable set, which is the best prediction for the subset 0/1 loss.

    A chain may have at most 20 labels. For more, use `Beam` or `Epsilon`.

    Example:
        >>> mtp.decode.Exact()(mtp.IndependentLabels(jnp.array([[2.0, -1.0]]))).tolist()
        [[1.0, 0.0]]
    """

    @precise
    def __call__(self, distribution: Distribution) -> Array:
        return as_labels(distribution, "Exact").mode()


@value
class Beam(LabelDecoder):
    """Beam search for the most probable set.

    Args:
        width: How many of the most probable prefixes are kept at each label.

    Example:
        >>> mtp.decode.Beam(2)(mtp.IndependentLabels(jnp.array([[2.0, -1.0, 0.5]]))).tolist()
        [[1.0, 0.0, 1.0]]
    """

    width: int = count(WIDTH)

    @precise
    def __call__(self, distribution: Distribution) -> Array:
        return as_labels(distribution, "Beam").best(self.width)


def Greedy() -> Beam:
    """Take the likelier value of each label in turn.

    Returns:
        A `Beam` of width 1.

    Example:
        >>> mtp.decode.Greedy() == mtp.decode.Beam(1)
        True
    """
    return Beam(1)


@value
class Epsilon(LabelDecoder):
    """ε-search: branch while a prefix is more probable than `epsilon`, and go greedily elsewhere.

    It finds the mode if that is more probable than `epsilon`, and otherwise falls short of it by at
    most epsilon − 2^−L.

    Args:
        epsilon: 0, or from 0.0001 to 1. At 0 the search is `Exact`, and from ½ it is `Greedy`.

    Example:
        >>> mtp.decode.Epsilon(0.25)(mtp.IndependentLabels(jnp.array([[2.0, -1.0]]))).tolist()
        [[1.0, 0.0]]
    """

    epsilon: float = static(0.05)

    def __post_init__(self) -> None:
        if not (self.epsilon == 0 or _SMALLEST_EPSILON <= self.epsilon <= 1):
            raise ValueError(
                f"Epsilon: epsilon must be 0, or from {_SMALLEST_EPSILON} to 1; got {self.epsilon}."
            )

    @precise
    def __call__(self, distribution: Distribution) -> Array:
        labels = as_labels(distribution, "Epsilon")
        if self.epsilon == 0:
            return labels.mode()
        # Every path kept starts with a prefix of its own above ε, so there are fewer than 1/ε.
        return labels.best(max(math.ceil(1 / self.epsilon) - 1, 1), self.epsilon)


@value
class Hamming(LabelDecoder):
    """The labels whose marginal is above ½, which is the best prediction for the Hamming loss.

    Args:
        samples: The number of draws from which a long chain estimates its marginals.

    Example:
        >>> mtp.decode.Hamming()(mtp.IndependentLabels(jnp.array([[0.1, -0.1]]))).tolist()
        [[1.0, 0.0]]
    """

    samples: int = count(SAMPLES)

    @precise
    def __call__(self, distribution: Distribution) -> Array:
        if isinstance(distribution, Labels):
            return above(distribution.mean(self.samples), 0.5)
        return above(distribution.mean(), 0.5)


def _ranks(values: Array) -> Array:
    """Each value's place in its row, the largest first. Comparing a few is quicker than sorting."""
    index = jnp.arange(values.shape[1])
    if len(index) > 16:
        return jnp.argsort(jnp.argsort(-values))
    ahead = (
        jnp.where(j < index, v[:, None] >= values, v[:, None] > values)
        for j, v in enumerate(values.T)
    )
    return sum(ahead, jnp.zeros((), jnp.int32))


@value
class ExampleF1(LabelDecoder):
    """The set with the highest expected F1, by the general F-measure maximiser.

    With Δ_ki = E[2 y_i / (|y| + k)], the best set of size k is the top k of Δ_k, and its expected
    F1 is their sum. That of the empty set is P(y = 0).

    Args:
        samples: The number of draws that estimate Δ for many labels. For few labels it is exact.

    Example:
        No label is more likely on than off, yet predicting both beats predicting none:

        >>> unsure = mtp.IndependentLabels(jnp.array([[-0.2, -0.2]]))
        >>> mtp.decode.ExampleF1()(unsure).tolist()
        [[1.0, 1.0]]
    """

    samples: int = count(SAMPLES)

    @precise
    def __call__(self, distribution: Distribution) -> Array:
        sets, weights = _weighted_sets(distribution, self.samples)
        sizes, shared = jnp.arange(1, sets.shape[-1] + 1), sets.ndim == 2

        def of_row(sets: Array, weights: Array) -> Array:
            found = sets.sum(1)
            worth = 2 / (found[:, None] + sizes)
            if shared:  # so that all rows make one matrix product
                delta = jnp.tensordot(weights, worth[:, :, None] * sets[:, None], 1)
            else:
                delta = (weights[:, None] * worth).T @ sets
            chosen = _ranks(delta) < sizes[:, None]
            values = jnp.where(chosen, delta, 0).sum(1)
            k = values.argmax()
            margin = values[k] - weights @ (found == 0).astype(float)
            return chosen[k] * above(margin, 0)

        return _by_row(of_row, sets, weights)


@value
class BestOnSample(LabelDecoder):
    """The candidate set with the lowest expected value of any loss.

    The candidates are `samples` draws, their majority vote and the empty set. If there are no more
    than `samples` sets in all, every one is tried with its true weight, and the answer is exact.

    Args:
        loss: A function `loss(y, y_hat)` from two rows (L,) to a number.
        samples: The number of draws.

    Example:
        >>> def costly_misses(y, y_hat):
        ...     return (9 * y * (1 - y_hat) + (1 - y) * y_hat).sum()
        >>> unlikely = mtp.IndependentLabels(jnp.array([[-1.0, -4.0]]))
        >>> mtp.decode.BestOnSample(costly_misses)(unlikely).tolist()
        [[1.0, 0.0]]
    """

    loss: Callable[[Array, Array], Array] = static()
    samples: int = count(256)

    @precise
    def __call__(self, distribution: Distribution) -> Array:
        labels = as_labels(distribution, "BestOnSample")
        shared = 2 ** labels.shape[1] <= self.samples
        sets, weights = labels.support(self.samples, shared)

        def risks(candidates: Array, sets: Array, weights: Array) -> Array:
            losses = jax.vmap(jax.vmap(self.loss, (None, 0)), (0, None))(sets, candidates)
            if losses.ndim != 2:
                raise ValueError("BestOnSample: loss must give one number for a pair of rows.")
            # A loss that is not finite counts only where it has weight.
            kinds = jnp.where(jnp.isnan(losses), -2.0 * len(sets), jnp.isinf(losses))
            odd = (weights > 0).astype(float) @ kinds
            risk = weights @ jnp.where(jnp.isfinite(losses), losses, 0)
            return jnp.where(odd == 0, risk, jnp.where(odd > 0, jnp.inf, jnp.nan))

        def of_row(sets: Array, weights: Array) -> Array:
            vote, drawn = above(weights @ sets, 0.5), (weights > 0).astype(float)
            others = jnp.vstack([sets, 0 * sets[0]])
            # A label that never varies, such as a given one, is not up for choice.
            never, always = drawn @ sets == 0, drawn @ (1 - sets) == 0
            barred = others @ (1.0 * never - always) + always.sum() > 0
            risk = jnp.where(barred, jnp.inf, risks(others, sets, weights))
            # Shared sets are all the sets, so the vote is among them.
            is_vote = others @ (2 * vote - 1) == vote.sum()
            of_vote = (
                jnp.where(is_vote, risk, jnp.inf).min()
                if shared
                else risks(vote[None], sets, weights)[0]
            )
            best = jnp.where(of_vote <= risk.min(), vote, others[risk.argmin()])
            return jnp.where(jnp.isnan(risk.min() + of_vote + vote.sum()), jnp.nan, best)

        return _by_row(of_row, sets, weights)
