"""The base class of models of binary labels."""

import dataclasses

from jax import Array

from mtpjax.core.protocols import Key
from mtpjax.distributions.labels import Labels
from mtpjax.distributions.stepwise import IndependentLabels
from mtpjax.models.abilities import Abilities, Composite, by_its_methods


class LabelModel(Composite):
    """The base class of a probabilistic classifier's model.

    Give it a method `logits`, or for labels that depend on one another a `distribution`. It then
    works with every label decoder and verb, and can be a link of a `ClassifierChain`.

    Example:
        >>> @mtp.value
        ... class FirstFeatures(mtp.LabelModel):
        ...     def logits(self, x):
        ...         return x[:, :2]
        >>> FirstFeatures().predict(jnp.array([[-1.0, 2.0, 0.0]])).tolist()
        [[0.0, 1.0]]
    """

    def logits(self, x: Array) -> Array:
        """(n, L) the log-odds of labels that are independent given the rows x."""
        raise NotImplementedError(f"{type(self).__name__} needs a method logits or distribution.")

    def distribution(self, x: Array, given: Array | None, key: Key) -> Labels:
        """The distribution over label sets for the rows x, once the `given` labels are known."""
        return IndependentLabels(self.logits(x), given, key)

    def condition(self, x: Array, given: Array | None, key: Key) -> Array:
        return self.distribution(x, given, key).decide()

    def predict(self, x: Array) -> Array:
        return self.condition(x, None, None)

    def abilities(self) -> Abilities:
        return dataclasses.replace(
            by_its_methods(self).allowing("marginals"),
            classifier=True,
            label_sets=True,
            independent=type(self).distribution is LabelModel.distribution,
            own_decoder=type(self).predict is not LabelModel.predict,
        )
