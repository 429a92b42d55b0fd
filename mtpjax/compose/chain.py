"""Regressor chains: ŷ_j = h_j(x, the targets before j)."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.compose.chain_sampling import Examples, particles
from mtpjax.compose.checks import check_reads_features
from mtpjax.compose.links import (
    forward,
    joint_labels,
    label_chain_abilities,
    with_target,
    without_targets,
)
from mtpjax.core.cells import column
from mtpjax.core.hooks import INHERITED, hook, traits
from mtpjax.core.info import Info, info_of
from mtpjax.core.keys import split_key
from mtpjax.core.protocols import Key, Learner, ShiftEquivariant, is_equivariant
from mtpjax.core.values import choice, count, is_traced, value
from mtpjax.distributions.labels import Labels
from mtpjax.folds import KFold
from mtpjax.held_out.predictions import held_out
from mtpjax.held_out.schemes import inner_scheme
from mtpjax.models.abilities import Abilities, Composite, abilities
from mtpjax.models.questions import prediction_of
from mtpjax.numerics.hashing import mix, seed_of
from mtpjax.runtime.branching import if_shared
from mtpjax.verbs.problem import Problem

_BAD_ORDER = "Chain: order must hold each target's index once."


@value
class RandomOrder:
    """What `order="random"` becomes, since a string cannot be a leaf."""

    random = True

    def __repr__(self) -> str:
        return "'random'"


@value
class ChainModel(Composite):
    """Link i, of the stacked `links`, predicts the target `order[i]`."""

    links: Any
    order: Array
    examples: Examples
    info: Info

    def abilities(self) -> Abilities:
        of_links = abilities(self.links)
        if of_links.classifier:  # it predicts greedily, where a `ClassifierChain` finds the mode
            return dataclasses.replace(label_chain_abilities(self.links), own_decoder=True)
        able = Abilities({}, own_decoder=of_links.own_decoder)
        return able.refusing("predict_members", "out_of_bag")

    def predict(self, x: Array) -> Array:
        return forward(self.links, self.order, x)

    def distribution(self, x: Array, given: Array | None, key: Key) -> Any:
        if abilities(self.links).classifier:
            return joint_labels(self.links, self.order, x, given, key)
        return particles(self.links, self.order, self.examples, x, given, key)

    def marginals(self, x: Array, given: Array | None, key: Key) -> Array:
        if self.abilities().own_decoder:
            return self.distribution(x, given, key).mean()
        return prediction_of(self, x, given, key)

    def condition(self, x: Array, given: Array, key: Key) -> Array:
        found = self.distribution(x, given, key)
        if isinstance(found, Labels):
            knows_any = ~jnp.isnan(given).all(1, keepdims=True)
            return jnp.where(knows_any, found.decide(), self.predict(x))
        # Known targets reach the later links directly, and the earlier ones by the shift that
        # they cause in the particles' mean. It is zero if they all come first.
        surplus = (found.weights - found.weights.mean(1, keepdims=True))[..., None]
        shift = (surplus * (found.points - found.points[:, :1])).sum(1)
        return forward(self.links, self.order, x, given) + shift


@value
class Chain(ShiftEquivariant):
    """Predict the targets one after another, each from x and the targets before it.

    ŷ_j = h_j(x, ŷ_1, …, ŷ_{j−1}) (Spyromitros-Xioufis et al., Machine Learning 2016). Every link
    gets all p + L columns, with zeros for the targets that come later.

    Args:
        base: The learner of each link.
        order: A permutation of the targets, "random", or None for the order of the columns.
        inputs: What a link sees of the earlier targets in training: their "true" values, their
            in-sample "predicted" values, or their held-out predictions ("cv"). Where a true value
            is unmeasured, its prediction stands in.
        folds: The number of folds for `inputs="cv"`.

    Example:
        >>> mtp.fit(mtp.Chain(mtp.Ridge(), order=[2, 0, 1]), x, y).order.tolist()
        [2, 0, 1]
    """

    base: Learner
    order: Any = None
    inputs: str = choice("true", "predicted", "cv")
    folds: int = count(5, least=2)
    shift_invariant = fills_missing = sums_over_rows = INHERITED

    def __post_init__(self) -> None:
        check_reads_features(self.base, "Chain")
        order = self.order
        if isinstance(order, str) and order == "random":
            order = RandomOrder()
        elif not (order is None or isinstance(order, RandomOrder) or is_traced(order)):
            order = np.asarray(order)
            if order.dtype.kind not in "iu" or sorted(order.flat) != list(range(len(order.flat))):
                raise ValueError(
                    "Chain: order must be 'random' or a permutation of 0 to L − 1; "
                    f"got {self.order!r}."
                )
            order = order.astype(np.int32)
        object.__setattr__(self, "order", order)

    def is_equivariant(self) -> bool:
        # The targets are features of the later links.
        return traits(self.base).shift_invariant and is_equivariant(self.base)

    def drawn_order(self, targets: int, key: Key) -> Array:
        """(L,) the target of each link."""
        if isinstance(self.order, RandomOrder):
            return jnp.argsort(mix(seed_of(key), jnp.arange(targets))).astype(jnp.int32)
        order = jnp.asarray(range(targets) if self.order is None else self.order, jnp.int32)
        if order.shape != (targets,):
            raise ValueError(f"Chain: order has shape {order.shape}, but y has {targets} targets.")
        return order

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> ChainModel:
        order = self.drawn_order(y.shape[1], key)

        def one_by_one() -> tuple[Any, Info]:
            return self._fit_links(x, y, weight, order, key)

        def all_at_once(weight: Array) -> tuple[Any, Info]:
            return hook(self.base, "fit_links")(x, y, weight, order), info_of()

        if self.inputs == "true" and hook(self.base, "fit_links") is not None:
            links, info = if_shared(weight, all_at_once, one_by_one)
        else:
            links, info = one_by_one()
        is_permutation = (order[:, None] == jnp.arange(len(order))).any(0).all()
        info = info_of(info, Info({_BAD_ORDER: is_permutation}))
        return ChainModel(links, order, Examples.of(x, y, weight), info)

    def _fit_links(self, x: Array, y: Array, weight: Array, order: Array, key: Key) -> Any:
        def step(inputs: Array, link: tuple[Array, Key]) -> tuple[Array, tuple[Any, Info]]:
            target, key = link
            truth, counts = column(y, target), column(weight, target)
            model, info = self.base.fit(inputs, truth, counts, key), info_of()
            if self.inputs == "cv":
                # Rows are dealt out by all the targets, so that every link has the same folds.
                scheme = inner_scheme(
                    Problem(self.base, x, y, weight, None), KFold(self.folds), "row"
                )
                found = held_out(Problem(self.base, inputs, truth, counts, key), scheme)
                passed_on, info = found.or_mean(truth, counts), found.info
            elif self.inputs == "predicted":
                passed_on = model.predict(inputs)
            elif weight.shape[1] > 1:
                passed_on = jnp.where(counts > 0, truth, model.predict(inputs))
            else:
                passed_on = truth
            return with_target(inputs, x.shape[1], target, passed_on), (model, info)

        start = without_targets(x, len(order))
        links, info = lax.scan(step, start, (order, split_key(key, len(order))))[1]
        return links, info_of(info)
