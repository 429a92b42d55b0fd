"""Probabilistic classifier chains (Dembczyński et al., ECAI 2012).

P(y | x) = Π_j P(y_j | x, the labels before j), with one link for each factor.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.compose.chain import Chain
from mtpjax.core.binary import binary_info
from mtpjax.core.info import Info, info_of
from mtpjax.core.label_steps import Stepwise
from mtpjax.core.labels import LabelModel, Labels, logits_of
from mtpjax.core.protocols import Key, Learner, check_learner
from mtpjax.core.values import map_values, value
from mtpjax.losses import LogLoss, Squared


def for_labels(base: Any) -> Any:
    """`base` with `LogLoss` in place of `Squared`, the default of learners that take a loss."""
    return map_values(lambda _: LogLoss(), Squared, base)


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
        (n, m, labels), p = prefixes.shape, self.x.shape[1]
        inputs = jnp.concatenate([jnp.broadcast_to(self.x[:, None], (n, m, p)), prefixes], 2)
        link = jax.tree.map(lambda leaf: leaf[step], self.links)
        return logits_of(link, inputs.reshape(n * m, p + labels)).reshape(n, m)


@value
class ClassifierChainModel(LabelModel):
    """Link i, of the stacked `links`, gives the probability of the label `order[i]`."""

    links: Any
    order: Array
    info: Info

    def distribution(self, x: Array, given: Any, key: Key) -> Labels:
        # Only the links' own class is asked: a wrapper might change x first.
        quick = getattr(type(self.links), "chain_labels", lambda *_: None)(
            self.links, x, self.order
        )
        labels = LinkedLabels(self.links, self.order, x) if quick is None else quick
        return dataclasses.replace(labels, given=given, key=key)


@value
class ClassifierChain:
    """A `Chain` over binary labels. It predicts the most probable set, not just the greedy one.

    `base` is a classifier such as `Logistic`, or a regressor such as `Forest`, whose predictions
    are read as probabilities. `Linear` and `MLP` get `LogLoss` in place of `Squared`. `order` is a
    permutation of the labels, "random", or None for the order of the columns.
    """

    base: Learner
    order: Any = None

    def __post_init__(self) -> None:
        check_learner(self.base, "ClassifierChain", alters_x=True)
        object.__setattr__(self, "base", for_labels(self.base))
        object.__setattr__(self, "order", Chain(self.base, self.order).order)

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> ClassifierChainModel:
        chain = Chain(self.base, self.order).fit(x, y, weight, key)
        return ClassifierChainModel(chain.links, chain.order, info_of(chain.info, binary_info(y)))
