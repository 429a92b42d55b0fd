"""Probabilistic classifier chains (Dembczyński et al., ECAI 2012).

P(y | x) = Π_j P(y_j | x, the labels before j), with one link for each factor.
"""

from typing import Any

from jax import Array

from mtpjax.compose.chain import Chain
from mtpjax.compose.checks import check_reads_features
from mtpjax.compose.kinds_chain import KindsChain
from mtpjax.compose.links import drawn_order, forward, joint_labels, label_chain_abilities
from mtpjax.core.hooks import INHERITED
from mtpjax.core.info import Info, info_of
from mtpjax.core.kinds import Kinds, ReadsKinds
from mtpjax.core.protocols import Key, Learner, outline
from mtpjax.core.sparse import ReadsSparse
from mtpjax.core.values import map_values, value
from mtpjax.distributions.labels import Labels, above
from mtpjax.inputs.labels import binary_info
from mtpjax.losses.of_predictions import LogLoss, Squared
from mtpjax.models.abilities import Abilities, abilities
from mtpjax.models.classifier import LabelModel


def for_labels(base: Learner) -> Learner:
    """`base` with `LogLoss` in place of `Squared`, the default of learners that take a loss."""
    return map_values(lambda _: LogLoss(), Squared, base)


@value
class ClassifierChainModel(LabelModel):
    """Link i, of the stacked `links`, gives the probability of the label `order[i]`."""

    links: Any
    order: Array
    info: Info

    def abilities(self) -> Abilities:
        return label_chain_abilities(self.links)

    def distribution(self, x: Array, given: Array | None, key: Key) -> Labels:
        return joint_labels(self.links, self.order, x, given, key)

    def predict(self, x: Array) -> Array:
        if abilities(self.links).own_decoder:  # such as thresholds, which the mode would ignore
            return above(forward(self.links, self.order, x), 0.5)
        return super().predict(x)


@value
class ClassifierChain(ReadsSparse, ReadsKinds):
    """A `Chain` over labels or classes. It predicts the most probable set, not the greedy one.

    Args:
        base: A classifier such as `Logistic`, or a regressor such as `Forest`, whose predictions
            are read as probabilities. `Linear` and `MLP` get `LogLoss` in place of `Squared`.
            Links with thresholds or a decoder of their own decide one label at a time.
        order: A permutation of the labels, "random", or None for the order of the columns.

    Example:
        >>> model = mtp.fit(mtp.ClassifierChain(mtp.Logistic()), x, labels)
        >>> np.array_equal(mtp.predict(model, x), mtp.top_k(model, x, 1).points[:, 0])
        True
    """

    base: Learner
    order: Any = None
    shift_invariant = fills_missing = sums_over_rows = INHERITED

    def __post_init__(self) -> None:
        check_reads_features(self.base, "ClassifierChain")
        object.__setattr__(self, "base", for_labels(self.base))
        object.__setattr__(self, "order", Chain(self.base, self.order).order)

    def for_kinds(self, kinds: Kinds) -> Learner:
        return KindsChain(self.base, self.order, kinds)

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> ClassifierChainModel:
        chain = Chain(self.base, self.order)
        order = drawn_order(self.order, y.shape[1], key)
        links, info = chain.links(x, y, weight, order, key, labels=True)
        abilities(links).require("marginals", outline(self.base))
        return ClassifierChainModel(links, order, info_of(info, binary_info(y)))
