"""Fitting a chain to targets with holes, by expectation maximisation.

A link must see the earlier targets as they really occur beside its own. A prediction in place of a
hole is too smooth for that, and ignores the later targets of its row. So each pass fills the holes
from the last pass's chain, given all that the row measures, and fits again.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.compose.links import joint_labels, with_particles, with_target
from mtpjax.core.cells import column
from mtpjax.core.protocols import Key
from mtpjax.distributions.labels import bits
from mtpjax.numerics.hashing import mix, seed_of, uniform
from mtpjax.numerics.moments import length, row_weight, safe_divide
from mtpjax.numerics.quantiles import weighted_quantiles
from mtpjax.numerics.resampling import drawn_from_measured, live_rank
from mtpjax.runtime.batching import map_rows
from mtpjax.runtime.branching import everywhere

MOST_EXACT_LABELS = 3  # for so few, a row is repeated once for every set of labels
PARTICLES = 24
ERRORS = 64  # quantiles that stand for a link's errors

# (x, y without holes, weight) -> the stacked links
FitLinks = Callable[[Array, Array, Array], Any]
# (links, x, y with NaN at the holes, a seed for each row) -> y with its holes drawn
Draw = Callable[[Any, Array, Array, Array], Array]


class Data(NamedTuple):
    """A chain's training data, with weight (n, L)."""

    x: Array
    y: Array
    weight: Array
    order: Array

    @property
    def is_hole(self) -> Array:
        """(n, L) the unmeasured cells, but for rows and targets that have no others."""
        measured = self.weight > 0
        return ~measured & measured.any(0) & measured.any(1, keepdims=True)

    @property
    def known(self) -> Array:
        return jnp.where(self.is_hole, jnp.nan, jnp.where(self.weight > 0, self.y, 0))

    @property
    def weight_with_holes(self) -> Array:
        return jnp.where(self.is_hole, row_weight(self.weight), self.weight)

    @property
    def starting_weight(self) -> Array:
        """The weight, mostly on the rows whose earlier targets are all measured, if many are."""
        holes = self.is_hole[:, self.order]
        is_whole = (holes.cumsum(1) - holes)[:, jnp.argsort(self.order)] == 0
        whole = (self.weight * is_whole).sum(0)
        return self.weight * jnp.where(is_whole, 1, jnp.square(20 / (20 + whole)))


def _passes(
    fit: Callable[[Any, Array], Any],
    refill: Callable[[Any, Any, Array], Any],
    start: Any,
    count: int,
    data: Data,
) -> Any:
    """The last of `count` fits, with a refill between each two. Without holes, just that one."""
    fit, is_whole = jax.jit(fit), everywhere(~data.is_hole.any())
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(fit, start, jnp.arange(count)[0]))

    def one_pass(state: tuple[Any, Any], index: Array) -> tuple[tuple[Any, Any], None]:
        filled, is_last = state[0], index == count - 1
        links = lax.cond(is_whole & ~is_last, lambda: blank, lambda: fit(filled, index))
        filled = lax.cond(is_whole | is_last, lambda: filled, lambda: refill(links, filled, index))
        return (filled, links), None

    return lax.scan(one_pass, (start, blank), jnp.arange(count))[0][1]


def by_exact_em(fit_links: FitLinks, data: Data) -> Any:
    """For a few labels: each row's weight is shared among all the sets that it could be."""
    (n, labels), known = data.y.shape, data.known[:, None]
    sets = jnp.broadcast_to(bits(jnp.arange(2**labels), labels), (n, 2**labels, labels))
    is_possible = ~(jnp.abs(sets - known) > 0).any(2)

    def fit(shares: Array, index: Array) -> Any:
        weight = jnp.where(index == 0, data.starting_weight, data.weight_with_holes)
        weight = (weight[:, None] * shares[..., None]).reshape(-1, labels)
        return fit_links(data.x.repeat(2**labels, 0), sets.reshape(-1, labels), weight)

    def refill(links: Any, *_: Any) -> Array:
        joint = joint_labels(links, data.order, data.x, None, None).joint(sets)
        return jax.nn.softmax(joint, 1, where=is_possible)

    return _passes(fit, refill, safe_divide(is_possible, is_possible.sum(1)[:, None]), 12, data)


def by_stochastic_em(
    fit_links: FitLinks,
    data: Data,
    labels: bool,
    is_linear: bool,
    key: Key,
    draw: Draw | None = None,
) -> Any:
    """Each hole is drawn. A flexible link would only repeat the draws that it was fitted to, so
    there each half of the rows is filled in by a chain of the other half.
    """
    count, rank = 8 if is_linear else 5, live_rank(data.weight)[1]
    seed, half = mix(seed_of(key), jnp.array(-2)), mix(jnp.uint32(0), rank)[:, None] % 2

    def is_fitted(index: Array) -> Array:
        return is_linear | (index == count - 1) | (half == index % 2)

    def fit(filled: Array, index: Array) -> Any:
        # A flexible link learns nothing from a draw of its own target.
        later = data.weight_with_holes if is_linear else data.weight
        weight = jnp.where(index == 0, data.starting_weight, later)
        return fit_links(data.x, filled, weight * is_fitted(index))

    def refill(links: Any, filled: Array, index: Array) -> Array:
        is_new = is_linear | ~is_fitted(index)
        errors = None if labels else _errors(links, data, filled, data.starting_weight * is_new)
        rows = data.x, data.known, mix(mix(seed, index), rank)
        drawn = map_rows(
            lambda rows: (
                draw(links, *rows) if draw else _filtered(links, data.order, errors, *rows)
            ),
            rows,
        )
        return jnp.where(is_new & data.is_hole & jnp.isfinite(drawn), drawn, filled)

    return _passes(fit, refill, drawn_from_measured(data.y, data.weight, seed), count, data)


def _errors(links: Any, data: Data, filled: Array, weight: Array) -> Array:
    """(L, ERRORS) quantiles of each link's errors, on the rows that have this weight."""
    place, shares = jnp.argsort(data.order), (jnp.arange(ERRORS) + 0.5) / ERRORS

    def of_link(item: tuple[Any, Array]) -> Array:
        link, target = item
        inputs = jnp.hstack([data.x, filled * (place < place[target])])
        error = column(filled, target) - map_rows(link.predict, inputs)
        return weighted_quantiles(error[None], column(weight, target).T, shares[:, None])[:, 0, 0]

    return lax.map(of_link, (links, data.order))


def _filtered(
    links: Any, order: Array, errors: Array | None, x: Array, known: Array, seeds: Array
) -> Array:
    """(n, L) one draw of each row's holes, by a particle filter. Labels have no `errors`."""

    def step(drawn: Array, at: Array) -> tuple[Array, None]:
        truth, numbers = column(known, order[at]), mix(seeds, at)[:, None]
        shares = (jnp.arange(PARTICLES) + uniform(numbers)) / PARTICLES
        chance = uniform(mix(numbers, jnp.arange(PARTICLES)))
        if errors is None:
            logit = joint_labels(links, order, x, None, None).logit(at, drawn)
            values = 1.0 * (chance < jax.nn.sigmoid(logit))
            log_weights = jax.nn.log_sigmoid(jnp.where(truth > 0, logit, -logit))
        else:
            link = jax.tree.map(lambda leaf: leaf[at], links)
            y_hat = link.predict(with_particles(x, drawn)).reshape(len(x), PARTICLES)
            values = y_hat + errors[at, (chance * ERRORS).astype(jnp.int32)]
            width = 0.3 * length(errors[at] - errors[at].mean()) / ERRORS**0.5
            gaps = safe_divide((truth - y_hat)[..., None] - errors[at], width)
            log_weights = jax.nn.logsumexp(-jnp.square(lax.stop_gradient(gaps)) / 2, 2)
        drawn = with_target(
            drawn, 0, order[at], jnp.where(jnp.isnan(truth), values, truth)[..., None]
        )
        weights = jax.nn.softmax(jnp.where(jnp.isnan(truth), 0, log_weights), 1)
        kept = (weights.cumsum(1)[:, None] < shares[..., None]).sum(2)
        return jnp.take_along_axis(drawn, kept[..., None], 1, mode="clip"), None

    drawn = lax.scan(step, jnp.zeros((len(x), PARTICLES, len(order))), jnp.arange(len(order)))[0]
    return drawn[jnp.arange(len(x)), seeds % PARTICLES]
