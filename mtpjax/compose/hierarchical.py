"""Labels in a hierarchy: each learns P(y_i = 1 | its parents are on, x)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.compose.classifier_chain import for_labels
from mtpjax.compose.links import DECIDE_OUTSIDE
from mtpjax.core.hooks import INHERITED
from mtpjax.core.info import Info
from mtpjax.core.kinds import Kinds, ReadsKinds, are_labels, refusal
from mtpjax.core.protocols import Key, Learner, check_learner, outline
from mtpjax.core.sparse import ReadsSparse
from mtpjax.core.values import value
from mtpjax.distributions.labels import FLOOR, SAMPLES, above
from mtpjax.distributions.stepwise import Stepwise, flips
from mtpjax.hierarchy import Hierarchy
from mtpjax.inputs.labels import binary_info
from mtpjax.models.abilities import Abilities, abilities
from mtpjax.models.classifier import LabelModel
from mtpjax.models.questions import logits_of


def _padded(groups: Any) -> np.ndarray:
    """(longest, L) each label's group of labels, in order, filled up with the index L."""
    table = np.full((max(1, *map(len, groups)), len(groups)), len(groups), np.int32)
    for label, group in enumerate(groups):
        table[: len(group), label] = sorted(group)
    return table


@value
class HierarchicalLabels(Stepwise):
    """A label is off unless its parents are on; then it has the log-odds `logits` (n, L)."""

    logits: Array
    hierarchy: Hierarchy
    given: Array | None = None
    key: Key = None
    predicts_mode = False
    cheap_up_to = 12

    @property
    def shape(self) -> Any:
        return self.logits.shape[-2:]

    @property
    def order(self) -> Array:
        return jnp.asarray(np.array(self.hierarchy.order))

    def logit(self, step: Array, prefixes: Array) -> Array:
        label = self.order[step]
        parents = jnp.asarray(_padded(self.hierarchy.parents))[:, label]
        is_open = jnp.take(prefixes, parents, 2, mode="fill", fill_value=1).min(2) > 0
        return jnp.where(is_open, self.logits[:, label, None], -jnp.inf)

    def forced(self) -> Array:
        if self.given is None:
            return super().forced()
        return jnp.where(jnp.isnan(self.given), self.hierarchy.close(self.given), self.given)

    def walk(self, forced: Array, uniforms: Array) -> tuple[Array, Array]:
        flipped = flips(forced, uniforms, self.logits[:, None])
        sets = self.hierarchy.capped(flipped)
        is_open = self.hierarchy.of_parents(sets) > 0
        return sets, jnp.where(is_open, self.logits[:, None], -jnp.inf)

    def mean(self, samples: int = SAMPLES) -> Array:
        if self.given is not None:
            # Rounding in a weighted sum must not lift a child above its parent.
            return self.hierarchy.capped(super().mean(samples))
        # On a DAG too, a label is on just when it and each of its ancestors pass their own test.
        # All multiply in the same order, so that not even rounding puts a child above its parent.
        lines = _padded([{i, *above} for i, above in enumerate(self.hierarchy.ancestors)])
        passes = jnp.pad(jax.nn.sigmoid(self.logits).T, ((0, 1), (0, 0)), constant_values=1)
        start = jnp.ones_like(passes[1:])
        return lax.scan(lambda product, line: (product * passes[line], None), start, lines)[0].T


@value
class HierarchicalModel(LabelModel):
    """`base` gives every label's probability where its parents are on."""

    base: Any
    hierarchy: Hierarchy
    has_data: Array  # (L,) whether any training row had the label's parents on
    unmeasured: Array  # (L,) a label that was never measured holds no descendant back
    info: Info

    def abilities(self) -> Abilities:
        own_decoder = abilities(self.base).own_decoder
        able = Abilities({}, classifier=True, label_sets=True, own_decoder=own_decoder)
        able = able.refusing("predict_members", "out_of_bag", "new_targets")
        return able.refusing("condition", advice=DECIDE_OUTSIDE) if own_decoder else able

    def predict(self, x: Array) -> Array:
        if not abilities(self.base).own_decoder:
            return super().predict(x)
        # From the top down, a label is on if its parents are and its own rule says so.
        passes = jnp.where(self.has_data, above(self.base.predict(x), 0.5), self.unmeasured)
        return self.hierarchy.capped(passes)

    def distribution(self, x: Array, given: Array | None, key: Key) -> HierarchicalLabels:
        otherwise = jnp.where(self.unmeasured, -1, 1) * jnp.log(FLOOR)
        logits = jnp.where(self.has_data, logits_of(self.base, x), otherwise)
        return HierarchicalLabels(logits, self.hierarchy, given, key)


@value
class Hierarchical(ReadsSparse, ReadsKinds):
    """Fit `base` to all labels at once, each on the rows where its parents are on.

    A label in y implies its ancestors. The default prediction is the marginals above ½, which is
    closed under ancestors. A base with thresholds of its own decides from the top down instead.

    Args:
        base: A classifier, or a regressor whose predictions are read as probabilities.
        hierarchy: The tree or DAG over the columns of y.

    Example:
        >>> tree = mtp.Hierarchy.from_parents([-1, 0, 0])
        >>> on = mtp.marginals(mtp.fit(mtp.Hierarchical(mtp.Logistic(), tree), x, labels), x)
        >>> bool((on[:, 1] <= on[:, 0]).all())
        True
    """

    base: Learner
    hierarchy: Hierarchy
    shift_invariant = fills_missing = sums_over_rows = INHERITED

    def __post_init__(self) -> None:
        check_learner(self.base, "Hierarchical")
        if not isinstance(self.hierarchy, Hierarchy):
            raise TypeError(
                f"Hierarchical needs an mtpjax.Hierarchy; got {type(self.hierarchy).__name__}. "
                "See Hierarchy.from_parents, from_edges and from_paths."
            )
        object.__setattr__(self, "base", for_labels(self.base))

    def for_kinds(self, kinds: Kinds) -> "Hierarchical":
        if not are_labels(kinds):
            raise refusal(self)
        return super().for_kinds(kinds)

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> HierarchicalModel:
        measured = jnp.broadcast_to(weight > 0, y.shape)
        closed = self.hierarchy.close(lax.stop_gradient(jnp.where(measured, y, 0)))
        unmeasured = ~measured.any(0)
        # An unmeasured parent is known to be on only where a child is, which would bias the child.
        known_on = jnp.where(unmeasured, 1, closed * measured)
        is_open = self.hierarchy.of_parents(self.hierarchy.capped(jnp.maximum(closed, unmeasured)))
        weight = weight * (is_open * self.hierarchy.of_parents(known_on) > 0)
        base = self.base.fit(x, jnp.where(weight > 0, closed, 0), weight, key)
        abilities(base).require("marginals", outline(self.base))
        has_data = (weight > 0).any(0)
        return HierarchicalModel(base, self.hierarchy, has_data, unmeasured, binary_info(y))
