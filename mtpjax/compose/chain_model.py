"""A fitted chain: its prediction, its distribution, and both once some targets are known."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax.compose.chain_sampling import Examples, leading_known, particles
from mtpjax.compose.links import forward, joint_labels, label_chain_abilities
from mtpjax.compose.trimmed import TrimmedModel
from mtpjax.core.info import Info
from mtpjax.core.protocols import Key
from mtpjax.core.values import static, value
from mtpjax.distributions.gaussian import Noise
from mtpjax.learners.evidence import RidgeEvidence
from mtpjax.learners.ridge import LinearModel
from mtpjax.models.abilities import Abilities, Composite, abilities
from mtpjax.models.noise import has_noise, refusing_noise
from mtpjax.models.questions import prediction_of

# With so many rows for each coefficient, a linear fit's own residuals can be corrected.
ROWS_PER_COEFFICIENT = 5


def is_linear(links: Any) -> bool:
    """Whether the chain is one linear model, whose errors do not depend on the path through it."""
    return isinstance(links.base if isinstance(links, TrimmedModel) else links, LinearModel)


@value
class ChainModel(Composite):
    """Link i, of the stacked `links`, predicts the target `order[i]`."""

    links: Any
    order: Array
    examples: Examples | RidgeEvidence
    info: Info
    saw_truth: bool = static()  # the links were trained on true targets, not on predictions

    def abilities(self) -> Abilities:
        of_links = abilities(self.links)
        if of_links.classifier:  # it predicts greedily, where a `ClassifierChain` finds the mode
            return dataclasses.replace(label_chain_abilities(self.links), own_decoder=True)
        able = Abilities({}, own_decoder=of_links.own_decoder)
        able = able.refusing("predict_members", "out_of_bag")
        rows, features = self.examples.x.shape[-2:]
        has_many_rows = is_linear(self.links) and rows >= ROWS_PER_COEFFICIENT * (features + 1)
        if has_noise(self.links) or isinstance(self.examples, RidgeEvidence) or has_many_rows:
            return able
        return refusing_noise(able, "Its links have only their training residuals.")

    def predict(self, x: Array) -> Array:
        return forward(self.links, self.order, x)

    def _linear_noise(self, x: Array) -> tuple[Noise, Array]:
        if isinstance(self.examples, RidgeEvidence):
            return self.examples.noise(self, x)
        rows, y, weight = self.examples
        spent = jnp.minimum((x.shape[1] + 1) / (weight > 0).sum(0), 0.9)  # on the coefficients
        return Noise.of(y - self.predict(rows), weight), jnp.sqrt((1 + spent) / (1 - spent))

    def _fed(self, given: Array) -> Array:
        """The known targets that the links can take as they are, with NaN for the others."""
        weight = self.examples.weight > 0
        had_stand_ins = is_linear(self.links) & (weight != weight.any(1, keepdims=True)).any()
        return jnp.where(self.saw_truth & ~had_stand_ins, leading_known(given, self.order), jnp.nan)

    def distribution(self, x: Array, given: Array | None, key: Key) -> Any:
        if abilities(self.links).classifier:
            return joint_labels(self.links, self.order, x, given, key)
        if is_linear(self.links):
            noise, factor = self._linear_noise(x)
            return noise.points(self.predict(x), given, factor)
        assert isinstance(self.examples, Examples)
        fed = jnp.full((len(x), len(self.order)), jnp.nan) if given is None else self._fed(given)
        cloud = particles(self.links, self.order, self.examples, self.saw_truth, x, fed, key)
        return cloud if given is None else cloud.given(given)

    def marginals(self, x: Array, given: Array | None, key: Key) -> Array:
        if self.abilities().own_decoder:
            return self.distribution(x, given, key).mean()
        return prediction_of(self, x, given, key)

    def condition(self, x: Array, given: Array, key: Key) -> Array:
        if abilities(self.links).classifier:
            knows_any = ~jnp.isnan(given).all(1, keepdims=True)
            return jnp.where(knows_any, self.distribution(x, given, key).decide(), self.predict(x))
        fed = self._fed(given)
        if is_linear(self.links):
            noise, factor = self._linear_noise(x)
            mean = noise.gaussian(self.predict(x), factor).given(given).mean()
        else:
            mean = self.distribution(x, given, key).mean()
        is_all_fed = (jnp.isnan(fed) == jnp.isnan(given)).all(1, keepdims=True)
        return jnp.where(is_all_fed, forward(self.links, self.order, x, fed), mean)
