"""Running the stacked links of a chain: link i reads [x, y] and predicts the target `order[i]`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.cells import column
from mtpjax.core.linalg import solve_triangular
from mtpjax.core.protocols import Key
from mtpjax.core.sparse import Sparse, with_columns
from mtpjax.core.values import value
from mtpjax.distributions.stepwise import LinearChainLabels, Stepwise
from mtpjax.learners.binary import LogitModel
from mtpjax.learners.ridge import LinearModel
from mtpjax.models.abilities import Abilities, abilities
from mtpjax.models.questions import logits_of
from mtpjax.numerics.hashing import mix, seed_of

DECIDE_OUTSIDE = (
    "Its parts decide one label at a time by rules of their own. Pass a decoder, such as "
    "decode.Hamming(), or put Thresholded around the whole."
)


@value
class RandomOrder:
    """What `order="random"` becomes, since a string cannot be a leaf."""

    random = True

    def __repr__(self) -> str:
        return "'random'"


def drawn_order(order: Any, targets: int, key: Key) -> Array:
    """(L,) the target of each link, for a chain's field `order`."""
    if isinstance(order, RandomOrder):
        return jnp.argsort(mix(seed_of(key), jnp.arange(targets))).astype(jnp.int32)
    order = jnp.asarray(range(targets) if order is None else order, jnp.int32)
    if order.shape != (targets,):
        raise ValueError(f"Chain: order has shape {order.shape}, but y has {targets} targets.")
    return order


def with_target(inputs: Array, features: int, target: Array, values: Array) -> Array:
    """A link's inputs [x, y] with the column of `target` filled in from `values` (..., 1)."""
    if isinstance(inputs, Sparse):
        beside = with_target(inputs.beside, features - len(inputs.shift), target, values)
        return dataclasses.replace(inputs, beside=beside)
    return jnp.where(jnp.arange(inputs.shape[-1]) == features + target, values, inputs)


def without_targets(x: Array, targets: int) -> Array:
    """The first link's inputs: x, and zeros for the targets."""
    return with_columns(x, jnp.zeros((len(x), targets)))


def with_particles(x: Array, drawn: Array) -> Array:
    """(n m, p + L) a link's inputs, for m particles (n, m, L) of each row of x."""
    return with_columns(x.repeat(drawn.shape[1], 0), lax.collapse(drawn, 0, 2))


def forward(links: Any, order: Array, x: Array, given: Array | None = None) -> Array:
    """(n, L) each link's own prediction in turn. A `given` target takes the place of its link's."""
    if isinstance(links, LinearModel) and given is None:
        return _linear_forward(links, order, x)

    def step(inputs: Array, link: tuple[Any, Array]) -> tuple[Array, None]:
        model, target = link
        y_hat = model.predict(inputs)
        if given is not None:
            known = column(given, target)
            y_hat = jnp.where(jnp.isnan(known), y_hat, known)
        return with_target(inputs, x.shape[1], target, y_hat), None

    inputs, _ = lax.scan(step, without_targets(x, len(order)), (links, order))
    return (inputs.beside if isinstance(inputs, Sparse) else inputs)[:, -len(order) :]


def _linear_forward(links: LinearModel, order: Array, x: Array) -> Array:
    """Linear links fold into one linear model, so their chain is one matrix product."""
    p, coef, place = x.shape[1], links.coef[..., 0].T, jnp.argsort(order)
    center, level = links.center[0, :p], links.level[:, 0]
    # In chain order, ŷ − level = (x − center) coef_x + (ŷ − level) coupling + offset.
    start = jnp.concatenate([center, level[place]])
    offset = ((start - links.center).T * coef).sum(0)
    rows = jnp.concatenate([coef[:p], offset[None]])
    coupling = jnp.triu(coef[p:][order], 1)
    folded = solve_triangular(-coupling, rows.T, trans="T", unit_diagonal=True)[place].T
    return (x - center) @ folded[:p] + (folded[p] + start[p:])


@value
class LinkedLabels(Stepwise):
    """The distribution of a chain of any links, which are asked about each prefix."""

    links: Any
    order: Array
    x: Array
    given: Array | None = None
    key: Key = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.x.shape[-2], self.order.shape[-1]

    def logit(self, step: Array, prefixes: Array) -> Array:
        link = jax.tree.map(lambda leaf: leaf[step], self.links)
        return logits_of(link, with_particles(self.x, prefixes)).reshape(prefixes.shape[:2])


def joint_labels(links: Any, order: Array, x: Array, given: Array | None, key: Key) -> Stepwise:
    """P(y | x) = Π_j P(y_j | x, the labels before j), with each factor from its link."""
    if not (isinstance(links, LogitModel) and isinstance(links.base, LinearModel)):
        return LinkedLabels(links, order, x, given, key)
    # A linear link's log-odds are a part from x plus a part from the prefix: compute each once.
    p, coef, centers = x.shape[1], links.base.coef[..., 0].T, links.base.center
    start = centers[0].at[p:].set(0)
    level = links.base.level[:, 0] + ((start - centers).T * coef).sum(0)
    comes_before = jnp.argsort(order)[:, None] < jnp.arange(len(order))
    offsets = (x - start[:p]) @ coef[:p] + level
    return LinearChainLabels(offsets, coef[p:] * comes_before, order, given, key)


def label_chain_abilities(links: Any) -> Abilities:
    """What a chain can answer whose links give the probabilities of labels."""
    of_links = abilities(links)
    able = Abilities({}, classifier=True, label_sets=True, own_decoder=of_links.own_decoder)
    able = able.refusing("predict_members", "out_of_bag")
    if not of_links.can("marginals"):
        advice = of_links.refused["marginals"]
        return able.refusing("marginals", "distribution", "condition", advice=advice)
    return able.refusing("condition", advice=DECIDE_OUTSIDE) if of_links.own_decoder else able
