"""The model of targets of any kind that are independent given the row."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.kinds import Kinds
from mtpjax.core.protocols import Key
from mtpjax.core.values import static, value
from mtpjax.distributions.kinds import IndependentKinds
from mtpjax.losses.by_kind import parameters_of
from mtpjax.models.abilities import Abilities
from mtpjax.models.classifier import LabelModel
from mtpjax.models.wrapper import ShowsAttributes


@value
class KindsModel(LabelModel, ShowsAttributes):
    """`base` gives the outputs of `ByTarget`, in which a number is (y − center) / scale."""

    base: Any
    center: Array  # (L,)
    scale: Array
    kinds: Kinds = static()

    def abilities(self) -> Abilities:
        return dataclasses.replace(super().abilities(), kinds=self.kinds)

    def parameters(self, outputs: Array) -> Array:
        """(..., L, width) the parameters of each target's family, in the user's units."""
        found = parameters_of(self.kinds, outputs)
        numbers = np.flatnonzero([kind == "number" for kind in self.kinds])
        center, scale = self.center[numbers], self.scale[numbers]
        found = found.at[..., numbers, 0].set(center + scale * found[..., numbers, 0])
        return found.at[..., numbers, 1].add(jnp.log(scale))

    def distribution(self, x: Array, given: Array | None, key: Key) -> IndependentKinds:
        return IndependentKinds(self.parameters(self.base.predict(x)), self.kinds, given, key)
