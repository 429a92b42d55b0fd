"""A classifier from a regressor's held-out predictions of the labels and of their frequent sets.

Whole sets carry the dependence between labels, as in the label powerset method. A few numbers,
fitted by the held-out likelihood, turn the regressor's scores into probabilities.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Key
from mtpjax.core.values import value
from mtpjax.distributions.frequent_sets import FrequentSets, agrees
from mtpjax.inputs.labels import binary_info
from mtpjax.models.classifier import LabelModel
from mtpjax.models.noise import without_evidence
from mtpjax.numerics.hashing import mix
from mtpjax.numerics.moments import row_weight, safe_divide
from mtpjax.numerics.resampling import sample_of_rows, spaced_rows
from mtpjax.numerics.training import Train, minimize, plain, without_gradient
from mtpjax.select.stacked import Stacked

MOST_SETS, MOST_ROWS = 64, 4096
SOFTENING = 0.02  # a regressor's score of 0 or less still leaves about this chance


class Link(NamedTuple):
    """What turns scores into probabilities."""

    offsets: Array  # (L,) of the labels' log-odds
    of_labels: Array  # the factors of a score's log-odds, of the score, and of 1
    of_sets: Array  # those of its labels' log-probability, its log score, its log rate, and 1


def _distribution(link: Link, scores: Array, sets: Array, rates: Array) -> FrequentSets:
    """From the scores (n, L + k) of the labels and the sets, and the sets' rates (n or 1, k)."""
    on, of_sets = jnp.split(scores, [sets.shape[1]], 1)
    odds = (jnp.maximum(on, 0) + SOFTENING) / (jnp.maximum(1 - on, 0) + SOFTENING)
    logits = link.offsets + link.of_labels[0] * jnp.log(odds) + link.of_labels[1] * on
    logits += link.of_labels[2]
    by_labels = logits @ sets.T - jax.nn.softplus(logits).sum(1, keepdims=True)
    by_score, factors = jnp.log(jnp.maximum(of_sets, 0) + SOFTENING), link.of_sets
    found = factors[0] * by_labels + factors[1] * by_score
    found += factors[2] * jnp.log(rates + 1e-9) + factors[3]
    found = jnp.pad(jnp.where(rates > 0, found, -jnp.inf), ((0, 0), (0, 1)))
    return FrequentSets(sets, logits, jax.nn.log_softmax(found, 1))


@value
class LabelSetsModel(LabelModel):
    """A regressor that `scores` the labels and the frequent `sets`, with the `link` from those."""

    scorer: Any
    sets: Array  # (k, L)
    rates: Array  # (k,) in training; 0 for a place that no set fills
    link: Link
    info: Info

    def distribution(self, x: Array, given: Array | None, key: Key) -> FrequentSets:
        found = _distribution(self.link, self.scorer.predict(x), self.sets, self.rates)
        return FrequentSets(found.sets, found.logits, found.log_shares, given, key)


def _frequent(y: Array, is_whole: Array) -> tuple[Array, Array]:
    """(k, L) the commonest sets among the whole rows, and which of them occur twice or more."""
    rows, is_real = spaced_rows(is_whole, min(len(y), MOST_ROWS))
    codes = (y[rows].astype(jnp.uint32) * mix(jnp.uint32(0), jnp.arange(y.shape[1]))).sum(1)
    is_same = (codes[:, None] == codes) & is_real & is_real[:, None]
    counts = is_same.sum(1) * ~jnp.tril(is_same, -1).any(1)  # at each set's first row
    counts, places = lax.top_k(counts, min(MOST_SETS, 2 ** y.shape[1], len(rows)))
    return y[rows[places]], counts > 1


def fit_label_sets(blend: Stacked, x: Array, y: Array, weight: Array, key: Key) -> LabelSetsModel:
    """Fit the blend to the labels and the sets, and the link to its held-out predictions."""
    x, y, weight = without_gradient((x, y, weight))
    y, share = jnp.where(weight > 0, y, 0), row_weight(weight)
    is_whole = ((weight > 0) | ~weight.any(0)).all(1, keepdims=True)
    sets, is_used = _frequent(y, is_whole)
    is_set, whole = agrees(y, sets) & is_used, share * is_whole
    both = weight if weight.shape[1] == 1 else jnp.hstack([weight, jnp.tile(whole, len(sets))])
    scorer, held = blend.fit_and_hold_out(x, jnp.hstack([y, is_set]), both, key)

    counts = (whole * is_set).sum(0)
    rows, stands_for = sample_of_rows(share * held.tested.any(1, keepdims=True), MOST_ROWS)
    others = safe_divide(counts - (whole * is_set)[rows], whole.sum())  # as a new row finds them
    truth, each = jnp.where(weight > 0, y, jnp.nan)[rows], share[rows, 0] * stands_for
    each = safe_divide(each, each.sum())

    def surprise(link: Link) -> Array:
        found = _distribution(link, held.predictions[rows], sets, others * (others > 1e-7))
        prior = jnp.square(link.offsets).sum() + jnp.square(link.of_labels - start.of_labels).sum()
        prior += jnp.square(link.of_sets - start.of_sets).sum() / 10
        return prior / (each > 0).sum().clip(1) - each @ found.knowing(truth).log_evidence()

    start = Link(jnp.zeros(y.shape[1]), jnp.array([1.0, 0, 0]), jnp.array([0.6, 0.7, 0.2, 5]))
    link = minimize(plain(surprise), start, Train(optax.adam).with_defaults(0.1, 200)).params
    rates = safe_divide(counts, whole.sum())
    return LabelSetsModel(without_evidence(scorer), sets, rates, link, info_of(binary_info(y)))
