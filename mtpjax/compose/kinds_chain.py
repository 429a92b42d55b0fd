"""Chains over classes, counts and numbers: P(y | x) = Π_j P(y_j | x, the targets before j).

`Chain` and `ClassifierChain` become one when y has such targets. The links of each family are
fitted as one stack, with the classes padded to the most that any target has.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.compose.chain_holes import PARTICLES, Data, by_stochastic_em
from mtpjax.compose.links import drawn_order, with_particles, without_targets
from mtpjax.core.cells import column
from mtpjax.core.hooks import INHERITED, traits
from mtpjax.core.info import Info
from mtpjax.core.keys import split_key
from mtpjax.core.kinds import (
    NOT_OF_KIND,
    Kinds,
    as_indicators,
    class_counts,
    for_kinds,
    indicator_columns,
    is_class,
    is_outside,
    reads_kinds,
    refusal,
)
from mtpjax.core.protocols import Key, Learner, Unsupported, outline
from mtpjax.core.sparse import ReadsSparse, with_columns
from mtpjax.core.values import static, value
from mtpjax.distributions.families import Class, by_family, groups, width_of
from mtpjax.distributions.kinds import IndependentKinds, StepwiseOfKinds
from mtpjax.distributions.labels import FLOOR
from mtpjax.learners.of_kinds import KindsModel
from mtpjax.learners.ridge import LinearModel
from mtpjax.models.abilities import Abilities
from mtpjax.models.classifier import LabelModel
from mtpjax.models.noise import without_evidence
from mtpjax.models.questions import mean_of
from mtpjax.numerics.hashing import mix, uniform
from mtpjax.numerics.moments import weighted_moments
from mtpjax.runtime.devices import map_across


@value
class Inputs:
    """How earlier targets become features: as indicators, and each count also as log(1 + count).

    Numbers and counts are standardised. A count is held to the largest in training, since a link
    may take its exponential.
    """

    center: Array
    scale: Array
    most: Array  # (L,)
    kinds: Kinds = static()

    @classmethod
    def of(cls, y: Array, weight: Array, kinds: Kinds) -> "Inputs":
        is_count = np.array([kind == "count" for kind in kinds])
        raw = cls(jnp.zeros(()), jnp.ones(()), jnp.where(is_count, y.max(0), jnp.inf), kinds)
        weight = weight if weight.shape[1] == 1 else weight[:, raw.targets]
        center, deviation = weighted_moments(raw(y, jnp.ones(len(kinds), bool)), weight)
        is_scaled = (class_counts(kinds)[raw.targets] == 0) & (deviation > 0)
        return cls(center * is_scaled, jnp.where(is_scaled, deviation, 1), raw.most, kinds)

    @property
    def _counts(self) -> np.ndarray:
        return np.flatnonzero([kind == "count" for kind in self.kinds])

    @property
    def targets(self) -> np.ndarray:
        """The target that each feature comes from."""
        return np.concatenate([indicator_columns(self.kinds)[0], self._counts])

    def __call__(self, y: Array, is_seen: Array) -> Array:
        """The features of y (..., L), with zeros for the targets that are not seen (L,)."""
        y = jnp.minimum(y, self.most)
        found = jnp.concatenate([as_indicators(self.kinds, y), jnp.log1p(y[..., self._counts])], -1)
        return jnp.where(is_seen[self.targets], (found - self.center) / self.scale, 0)


def _earlier(order: Array, target: Array) -> Array:
    """(L,) whether each target comes before this one."""
    place = jnp.argsort(order)
    return place < place[target]


def _is_linear(link: Any) -> bool:
    return isinstance(link, KindsModel) and isinstance(link.base, LinearModel)


def _parameters(link: Any, family: Any, x: Any, seen: Array) -> Array:
    """(n, m, ·) what a link says of its target after each of the prefixes' features (n, m, F)."""
    if _is_linear(link):  # the part from x is computed once for all the prefixes
        from_x = link.base.predict(without_targets(x, seen.shape[2]))
        return link.parameters(from_x[:, None] + seen @ link.base.coef[x.shape[1] :])[:, :, 0]
    inputs = with_particles(x, seen)
    if family is Class:
        on = mean_of(link, inputs)
        found = jnp.log((jnp.hstack([1 - on, on]) if on.shape[1] == 1 else on).clip(FLOOR))
    elif isinstance(law := link.distribution(inputs, None, None), IndependentKinds):
        found = law.parameters
    else:
        raise Unsupported(
            "A link for a number or a count must be one model. Put the Ensemble, or a Tuned that "
            "chooses among learners, around the chain."
        )
    return found.reshape(*seen.shape[:2], -1)


@value
class LinkedKinds(StepwiseOfKinds):
    """The distribution of such a chain, whose links are asked about each prefix."""

    links: tuple[Any, ...]
    inputs: Inputs
    order: Array
    x: Any
    given: Array | None = None
    key: Key = None

    @property
    def kinds(self) -> Kinds:  # type: ignore[override]
        return self.inputs.kinds

    @property
    def shape(self) -> tuple[int, int]:
        return self.x.shape[-2], len(self.kinds)

    @property
    def cheap_up_to(self) -> int:
        return 12 if all(map(_is_linear, self.links)) else 10

    def logit(self, step: Array, prefixes: Array) -> Array:
        target, families, width = self.order[step], groups(self.kinds), width_of(self.kinds)
        seen = self.inputs(prefixes, _earlier(self.order, target))

        def of_link(family: Any) -> Array:
            stack, slot = (
                self.links[list(families).index(family)],
                (families[family] < target).sum(),
            )
            found = _parameters(jax.tree.map(lambda leaf: leaf[slot], stack), family, self.x, seen)
            if family is not Class:
                return jnp.pad(found, ((0, 0), (0, 0), (0, width - 2)))
            exists = jnp.arange(width) < jnp.asarray(class_counts(self.kinds))[target]
            return jax.nn.log_softmax(found, 2, exists)

        return by_family(self.kinds, target, of_link)


@value
class KindsChainModel(LabelModel):
    """`links` has a stack for each family, in the order of the columns."""

    links: tuple[Any, ...]
    inputs: Inputs
    order: Array
    info: Info

    def abilities(self) -> Abilities:
        able = Abilities({}, classifier=True, label_sets=True, kinds=self.inputs.kinds)
        return able.refusing("predict_members", "out_of_bag")

    def distribution(self, x: Array, given: Array | None, key: Key) -> LinkedKinds:
        return LinkedKinds(self.links, self.inputs, self.order, x, given, key)


@value
class KindsChain(ReadsSparse):
    """The chain of `base` in `order`, for targets of these `kinds`."""

    base: Learner
    order: Any
    kinds: Kinds = static()
    shift_invariant = fills_missing = sums_over_rows = INHERITED

    def __post_init__(self) -> None:
        if not (reads_kinds(self.base) or all(map(is_class, self.kinds))):
            raise refusal(self.base)

    def __repr__(self) -> str:
        return f"Chain({outline(self.base)})"

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> KindsChainModel:
        order, inputs = drawn_order(self.order, y.shape[1], key), Inputs.of(y, weight, self.kinds)

        def fit_links(x: Array, y: Array, weight: Array) -> tuple[Any, ...]:
            shared, keys = (self, inputs, order, x, y, weight), split_key(key, y.shape[1])
            return tuple(
                map_across(
                    functools.partial(_fit_link, family),
                    shared,
                    (jnp.asarray(own), None if keys is None else keys[own]),
                )
                for family, own in groups(self.kinds).items()
            )

        def with_holes_drawn(links: Any, x: Array, known: Array, seeds: Array) -> Array:
            each = mix(seeds[:, None], jnp.arange(PARTICLES))
            sets, log_weights = LinkedKinds(links, inputs, order, x, known).draw(each)
            below = jax.nn.softmax(log_weights, 1).cumsum(1)
            return sets[jnp.arange(len(sets)), (below[:, :-1] < uniform(seeds)[:, None]).sum(1)]

        if weight.shape[1] == 1:
            links = fit_links(x, y, weight)
        else:
            is_rigid, data = traits(self.base).sums_over_rows, Data(x, y, weight, order)
            links = by_stochastic_em(fit_links, data, True, is_rigid, key, with_holes_drawn)
        info = Info({NOT_OF_KIND: ~is_outside(self.kinds, y).any()})
        return KindsChainModel(links, inputs, order, info)


def _fit_link(family: Any, shared: tuple[Any, ...], item: tuple[Array, Key]) -> Any:
    (chain, inputs, order, x, y, weight), (target, key) = shared, item
    kinds = (width_of(chain.kinds) if family is Class else family.__name__.lower(),)
    x, truth = with_columns(x, inputs(y, _earlier(order, target))), column(y, target)
    if reads_kinds(chain.base):
        return for_kinds(chain.base, kinds).fit(x, truth, column(weight, target), key)
    # A regressor's predictions of the indicators are read as probabilities.
    return without_evidence(
        chain.base.fit(x, as_indicators(kinds, truth), column(weight, target), key)
    )
