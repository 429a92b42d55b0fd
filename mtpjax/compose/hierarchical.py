"""Labels in a hierarchy: each learns P(y_i = 1 | its parents are on, x)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.compose.classifier_chain import for_labels
from mtpjax.core.binary import binary_info
from mtpjax.core.info import Info
from mtpjax.core.label_steps import Stepwise, flips
from mtpjax.core.labels import FLOOR, SAMPLES, LabelModel, logits_of
from mtpjax.core.protocols import Key, Learner, check_learner
from mtpjax.core.values import value
from mtpjax.hierarchy import Hierarchy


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

    def walk(self, forced: Array, marks: Array) -> tuple[Array, Array]:
        flipped = flips(forced, marks, self.logits[:, None])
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

    def distribution(self, x: Array, given: Any, key: Key) -> HierarchicalLabels:
        otherwise = jnp.where(self.unmeasured, -1, 1) * jnp.log(FLOOR)
        logits = jnp.where(self.has_data, logits_of(self.base, x), otherwise)
        return HierarchicalLabels(logits, self.hierarchy, given, key)


@value
class Hierarchical:
    """Fit `base` to all labels at once, each on the rows where its parents are on.

    A label in y implies its ancestors. The default prediction is the marginals above ½, which is
    closed under ancestors. `base` is as for `ClassifierChain`.
    """

    base: Learner
    hierarchy: Hierarchy

    def __post_init__(self) -> None:
        check_learner(self.base, "Hierarchical")
        if not isinstance(self.hierarchy, Hierarchy):
            raise TypeError(
                f"Hierarchical needs an mtpjax.Hierarchy; got {type(self.hierarchy).__name__}. "
                "See Hierarchy.from_parents, from_edges and from_paths."
            )
        object.__setattr__(self, "base", for_labels(self.base))

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> HierarchicalModel:
        closed = self.hierarchy.close(lax.stop_gradient(y))
        measured = jnp.broadcast_to(weight > 0, y.shape)
        unmeasured = ~measured.any(0)
        # An unmeasured parent is known to be on only where a child is, which would bias the child.
        known_on = jnp.where(unmeasured, 1, closed * measured)
        is_open = self.hierarchy.of_parents(self.hierarchy.capped(jnp.maximum(closed, unmeasured)))
        weight = weight * (is_open * self.hierarchy.of_parents(known_on) > 0)
        base = self.base.fit(x, jnp.where(weight > 0, closed, 0), weight, key)
        has_data = (weight > 0).any(0)
        return HierarchicalModel(base, self.hierarchy, has_data, unmeasured, binary_info(y))
