"""Regressor chains: ŷ_j = h_j(x, the targets before j)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.compose.chain_sampling import Examples, particles, with_target, without_targets
from mtpjax.compose.held_out import inner_masks, refitted
from mtpjax.core.batching import if_shared
from mtpjax.core.hashing import mix, seed_of
from mtpjax.core.info import Info, info_of
from mtpjax.core.points import Points
from mtpjax.core.protocols import Key, Learner, check_learner, column, split_key, two_keys
from mtpjax.core.values import choice, count, is_traced, value
from mtpjax.folds import KFold

_BAD_ORDER = "Chain: order must hold each target's index once."


@value
class RandomOrder:
    """What `order="random"` becomes, since a string cannot be a leaf."""

    random = True

    def __repr__(self) -> str:
        return "'random'"


@value
class ChainModel:
    """Link i, of the stacked `links`, predicts the target `order[i]`."""

    links: Any
    order: Array
    examples: Examples
    info: Info

    def predict(self, x: Array) -> Array:
        if hasattr(self.links, "predict_chain"):
            return self.links.predict_chain(x, self.order)
        return self._forward(x, None)

    def _forward(self, x: Array, given: Array | None) -> Array:
        def step(inputs: Array, link: tuple[Any, Array]) -> tuple[Array, None]:
            model, target = link
            y_hat = model.predict(inputs)
            if given is not None:
                y_hat = jnp.where(jnp.isnan(column(given, target)), y_hat, column(given, target))
            return with_target(inputs, x.shape[1], target, y_hat), None

        start = without_targets(x, len(self.order))
        return lax.scan(step, start, (self.links, self.order))[0][:, x.shape[1] :]

    def distribution(self, x: Array, given: Any, key: Key) -> Points:
        return particles(self.links, self.order, self.examples, x, given, key)

    def condition(self, x: Array, given: Array, key: Key) -> Array:
        # Known targets reach the later links directly, and the earlier ones by the shift that
        # they cause in the particles' mean. It is zero if they all come first.
        cloud = self.distribution(x, given, key)
        surplus = (cloud.weights - cloud.weights.mean(1, keepdims=True))[..., None]
        return self._forward(x, given) + (surplus * (cloud.points - cloud.points[:, :1])).sum(1)


@value
class Chain:
    """Predict the targets one after another, each from x and the targets before it.

    `order` is a permutation of the targets, "random", or None for the order of the columns.
    `inputs` is what a link sees of the earlier targets in training: their "true" values, their
    in-sample "predicted" values, or their predictions out of `folds` folds ("cv"). Where a true
    value is unmeasured, its prediction stands in. Every link gets all p + L columns, with zeros
    for the targets that come later.
    """

    base: Learner
    order: Any = None
    inputs: str = choice("true", "predicted", "cv")
    folds: int = count(5, least=2)

    def __post_init__(self) -> None:
        check_learner(self.base, type(self).__name__, alters_x=True)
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

    def _order(self, targets: int, key: Key) -> Array:
        if isinstance(self.order, RandomOrder):
            return jnp.argsort(mix(seed_of(key), jnp.arange(targets))).astype(jnp.int32)
        order = jnp.asarray(range(targets) if self.order is None else self.order, jnp.int32)
        if order.shape != (targets,):
            raise ValueError(f"Chain: order has shape {order.shape}, but y has {targets} targets.")
        return order

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> ChainModel:
        order_key, key = two_keys(key)
        order = self._order(y.shape[1], order_key)

        def one_by_one() -> tuple[Any, Info]:
            return self._fit_links(x, y, weight, order, key)

        def all_at_once(weight: Array) -> tuple[Any, Info]:
            return self.base.fit_links(x, y, weight, order), info_of()  # type: ignore[attr-defined]

        if self.inputs == "true" and hasattr(self.base, "fit_links"):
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
                split = inner_masks(KFold(self.folds), "row", y, weight, None)
                passed_on, _, info = refitted(self.base, inputs, truth, counts, key, split)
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
