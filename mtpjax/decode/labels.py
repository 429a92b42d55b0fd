"""Decoders for sets of binary labels."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.kinds import DecodesKinds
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
    has_non_label = (is_other(cloud.points).any(2) & (cloud.weights > 0)).any(1)
    return cloud.points, jnp.where(has_non_label[:, None], jnp.nan, cloud.weights)


def _by_row(decide: Callable[[Array, Array], Array], sets: Array, weights: Array) -> Array:
    """`decide(sets, weights)` for each row. What follows from shared sets is computed once."""
    if sets.ndim == 2:
        return map_batches(lambda row: decide(sets, row), weights)
    return map_batches(lambda row: decide(*row), (sets, weights))


@value
class Exact(LabelDecoder, DecodesKinds):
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
class Beam(LabelDecoder, DecodesKinds):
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
class Epsilon(LabelDecoder, DecodesKinds):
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
        width = max(math.ceil(1 / self.epsilon) - 1, 1)
        return labels.best(width, self.epsilon)


@value
class Hamming(LabelDecoder, DecodesKinds):
    """The labels whose marginal is above ½, which is the best prediction for the Hamming loss.

    For a target with classes it is the likeliest of them.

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
            return distribution.each_likeliest(self.samples)
        return above(distribution.mean(), 0.5)


def _ranks(values: Array) -> Array:
    """Each value's place in its row, the largest first. Comparing a few is quicker than sorting."""
    index = jnp.arange(values.shape[1])
    if len(index) > 16:
        return jnp.argsort(jnp.argsort(-values))
    # Of equal values, the one in the earlier column is ahead.
    ahead = (
        jnp.where(j < index, column[:, None] >= values, column[:, None] > values)
        for j, column in enumerate(values.T)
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
        sizes = jnp.arange(1, sets.shape[-1] + 1)
        rows_share_sets = sets.ndim == 2

        def of_row(sets: Array, weights: Array) -> Array:
            true_sizes = sets.sum(1)
            f1_per_hit = 2 / (true_sizes[:, None] + sizes)
            if rows_share_sets:  # so that all rows make one matrix product
                delta = jnp.tensordot(weights, f1_per_hit[:, :, None] * sets[:, None], 1)
            else:
                delta = (weights[:, None] * f1_per_hit).T @ sets
            best_of_size = _ranks(delta) < sizes[:, None]
            expected_f1 = jnp.where(best_of_size, delta, 0).sum(1)
            best = expected_f1.argmax()
            gain_over_empty = expected_f1[best] - weights @ (true_sizes == 0).astype(float)
            return best_of_size[best] * above(gain_over_empty, 0)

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
        is_exact = 2 ** labels.shape[1] <= self.samples
        sets, weights = labels.support(self.samples, is_exact)

        def risks(candidates: Array, sets: Array, weights: Array) -> Array:
            losses = jax.vmap(jax.vmap(self.loss, (None, 0)), (0, None))(sets, candidates)
            if losses.ndim != 2:
                raise ValueError("BestOnSample: loss must give one number for a pair of rows.")
            # A loss that is not finite counts only where it has weight. One product finds both
            # kinds: an infinity adds 1 to the tally, and a NaN takes away more than all can add.
            codes = jnp.where(jnp.isnan(losses), -2.0 * len(sets), jnp.isinf(losses))
            tally = (weights > 0).astype(float) @ codes
            risk = weights @ jnp.where(jnp.isfinite(losses), losses, 0)
            return jnp.where(tally == 0, risk, jnp.where(tally > 0, jnp.inf, jnp.nan))

        def of_row(sets: Array, weights: Array) -> Array:
            vote = above(weights @ sets, 0.5)
            has_weight = (weights > 0).astype(float)
            candidates = jnp.vstack([sets, 0 * sets[0]])
            # A label that never varies, such as a given one, must keep its value.
            never_on, always_on = has_weight @ sets == 0, has_weight @ (1 - sets) == 0
            violations = candidates @ (1.0 * never_on - always_on) + always_on.sum()
            risk = jnp.where(violations > 0, jnp.inf, risks(candidates, sets, weights))
            is_vote = candidates @ (2 * vote - 1) == vote.sum()
            if is_exact:  # every set is a candidate, so the vote's risk is known already
                vote_risk = jnp.where(is_vote, risk, jnp.inf).min()
            else:
                vote_risk = risks(vote[None], sets, weights)[0]
            best = jnp.where(vote_risk <= risk.min(), vote, candidates[risk.argmin()])
            return jnp.where(jnp.isnan(risk.min() + vote_risk + vote.sum()), jnp.nan, best)

        return _by_row(of_row, sets, weights)
