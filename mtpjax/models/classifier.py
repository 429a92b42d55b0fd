"""The base class of models of binary labels."""

import dataclasses

from jax import Array

from mtpjax.core.protocols import Key
from mtpjax.distributions.labels import Labels
from mtpjax.models.abilities import Abilities, Composite, by_its_methods


class LabelModel(Composite):
    """The base class of a probabilistic classifier's model. Give it a `distribution`.

    It then predicts that distribution's default, works with every label decoder and verb, and can
    be a link of a `ClassifierChain`.

    Example:
        >>> @mtp.value
        ... class Prior(mtp.LabelModel):
        ...     logits: jax.Array
        ...     def distribution(self, x, given, key):
        ...         return mtp.IndependentLabels(jnp.tile(self.logits, (len(x), 1)), given, key)
        >>> Prior(jnp.array([-1.0, 2.0])).predict(x[:1]).tolist()
        [[0.0, 1.0]]
    """

    def distribution(self, x: Array, given: Array | None, key: Key) -> Labels:
        """The distribution over label sets for the rows x, once the `given` labels are known."""
        raise NotImplementedError

    def condition(self, x: Array, given: Array | None, key: Key) -> Array:
        return self.distribution(x, given, key).decide()

    def predict(self, x: Array) -> Array:
        return self.condition(x, None, None)

    def abilities(self) -> Abilities:
        return dataclasses.replace(
            by_its_methods(self).allowing("marginals"),
            classifier=True,
            label_sets=True,
            own_decoder=type(self).predict is not LabelModel.predict,
        )
