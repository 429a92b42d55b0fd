"""A multilayer perceptron under any loss."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.info import Info
from mtpjax.core.values import static, value
from mtpjax.learners.neural.architectures import Built
from mtpjax.learners.neural.network import NetworkSpace, Neural
from mtpjax.losses.of_predictions import Loss, Squared
from mtpjax.numerics.hashing import mix, seed_of, uniform

Layers = tuple[tuple[Array, Array], ...]  # a matrix and a bias each


def forward(layers: Layers, features: Array) -> Array:
    """The network's output, with SiLU between its layers."""
    for matrix, bias in layers[:-1]:
        features = jax.nn.silu(features @ matrix + bias)
    matrix, bias = layers[-1]
    return features @ matrix + bias


@value
class Perceptron:
    """The architecture: He's uniform start, but for a last layer that starts near zero."""

    hidden: tuple[int, ...] = static()

    def __call__(self, key: Array, features: int, outputs: int) -> Built:
        layers = []
        for depth, (inputs, width) in enumerate(
            itertools.pairwise((features, *self.hidden, outputs))
        ):
            counters = jnp.arange(math.prod((inputs + 1, width))).reshape(-1, width)
            noise = 2 * uniform(mix(mix(seed_of(key), depth), counters)) - 1
            layers.append((noise[1:] * math.sqrt(6 / max(inputs, 1)), noise[0]))
        layers[-1] = layers[-1][0] / 100, jnp.zeros(outputs)
        return Built(tuple(layers), None, lambda layers, _, x, key: (forward(layers, x), None))


@value
class MLPModel:
    """A network on standardised features, with its outputs scaled to what the loss reads."""

    layers: Layers
    center: Array
    gain: Array  # one over each feature's deviation; 0 for a constant one
    level: Array
    spread: Array
    info: Info | None = None

    def predict(self, x: Array) -> Array:
        return forward(self.layers, (x - self.center) * self.gain) * self.spread + self.level


@value
class MLPSpace(NetworkSpace):
    """A `NetworkSpace` whose model shows its layers."""

    def model(self, params: Layers, state: Any = None) -> MLPModel:
        found = super().model(params, state)
        return MLPModel(params, found.center, found.gain, found.level, found.spread)


@value
class MLP(Neural):
    """A multilayer perceptron, with SiLU between its layers.

    It standardises its inputs and outputs itself, and needs a key. The model shows `layers`: for
    each layer a matrix (inputs, outputs) and a bias (outputs,), in the standardised units. Where
    the loss has a term for each target, every target counts alike, whatever its unit.

    Args:
        hidden: The width of each hidden layer.
        loss: A loss from `mtpjax.losses`, or a function of one row's truth and prediction, both
            (L,). Under `LogLoss` the model is a classifier, and under a likelihood it has a
            distribution.
        penalty: A penalty or a tuple of them, which applies to each layer's matrix. It is weighed
            against the loss as if each target had a deviation of 1.
        optimizer: `Train(...)` or an optax transformation. By default it trains with Adam, in
            batches of 256 above 1,024 rows, and stops early on 15% of the rows.

    Example:
        >>> model = mtp.fit(mtp.MLP(hidden=(8,)), x, y, key=key)
        >>> [matrix.shape for matrix, bias in model.layers]
        [(4, 8), (8, 3)]
    """

    hidden: tuple[int, ...] = static((64, 64))
    loss: Loss = Squared()
    penalty: Any = None
    optimizer: Any = None

    def __post_init__(self) -> None:
        hidden: Any = self.hidden if isinstance(self.hidden, tuple) else (self.hidden,)
        if not all(isinstance(width, int) and width > 0 for width in hidden):
            raise ValueError(f"MLP: hidden must be positive whole widths; got {self.hidden!r}.")
        object.__setattr__(self, "hidden", hidden)
        self.check_settings()

    @property
    def architecture(self) -> Perceptron:
        return Perceptron(self.hidden)

    def space(self, x: Array, *arguments: Any) -> MLPSpace:
        found = super().space(x, *arguments)
        # A constant feature is 0 here, as a chain's later targets are, so it does not count.
        varying = jnp.maximum((found.untrained.gain > 0).sum(), 1)
        (matrix, bias), *rest = found.starts
        starts = (matrix * jnp.sqrt(x.shape[1] / varying), bias), *rest
        return MLPSpace(found.untrained, starts, found.states, found.terms)
