"""A multilayer perceptron under any loss."""

import dataclasses
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax import penalties
from mtpjax.core.hooks import traits
from mtpjax.core.info import Info
from mtpjax.core.protocols import Key, ShiftEquivariant
from mtpjax.core.values import static, value
from mtpjax.learners.binary import LogitModel
from mtpjax.learners.descent import Trainable, descend, drawn_rows, seeks_modes
from mtpjax.losses import Loss, Squared, as_loss, is_of_residuals
from mtpjax.numerics.hashing import mix, seed_of, uniform
from mtpjax.numerics.moments import row_weight, safe_divide, weighted_moments
from mtpjax.numerics.training import Train, as_train, without_gradient

Layers = tuple[tuple[Array, Array], ...]  # a matrix and a bias each
STARTS = 4


def forward(layers: Layers, features: Array) -> Array:
    """The network's output, with SiLU between its layers."""
    for matrix, bias in layers[:-1]:
        features = jax.nn.silu(features @ matrix + bias)
    matrix, bias = layers[-1]
    return features @ matrix + bias


@value
class MLPModel:
    """A network on standardised features, with its output scaled back to the targets."""

    layers: Layers
    center: Array
    gain: Array  # one over each feature's deviation; 0 for a constant one
    level: Array
    spread: Array
    info: Info | None = None

    def predict(self, x: Array) -> Array:
        return forward(self.layers, (x - self.center) * self.gain) * self.spread + self.level


@value
class MLPSpace:
    """See `Space`."""

    untrained: MLPModel  # the scaling of the features and targets, without layers
    starts: Layers
    terms: tuple[Any, ...]

    @property
    def spread(self) -> Array:
        return self.untrained.spread

    def features(self, x: Array) -> Array:
        return (x - self.untrained.center) * self.untrained.gain

    def apply(self, params: Layers, features: Array) -> Array:
        return forward(params, features) * self.spread + self.untrained.level

    def penalty(self, params: Layers) -> Array:
        return sum((term(matrix) for term in self.terms for matrix, _ in params), jnp.zeros(()))

    def model(self, params: Layers) -> MLPModel:
        return dataclasses.replace(self.untrained, layers=params)


@value
class MLP(Trainable, ShiftEquivariant):
    """A multilayer perceptron, with SiLU between its layers.

    It standardises its inputs and outputs itself, and needs a key. The model shows `layers`: for
    each layer a matrix (inputs, outputs) and a bias (outputs,), in the standardised units.

    Args:
        hidden: The width of each hidden layer.
        loss: A loss from `mtpjax.losses`, or a function of one row's truth and prediction, both
            (L,). Under `LogLoss` the model is a classifier.
        penalty: A penalty or a tuple of them, which applies to each layer's matrix.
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
    random = shift_invariant = True

    def __post_init__(self) -> None:
        hidden: Any = self.hidden if isinstance(self.hidden, tuple) else (self.hidden,)
        if not all(isinstance(width, int) and width > 0 for width in hidden):
            raise ValueError(f"MLP: hidden must be positive whole widths; got {self.hidden!r}.")
        object.__setattr__(self, "hidden", hidden)
        object.__setattr__(self, "loss", as_loss(self.loss))
        object.__setattr__(self, "optimizer", as_train(self.optimizer))
        penalties.terms(self.penalty)

    def is_equivariant(self) -> bool:
        return is_of_residuals(self.loss)

    def training(self, optimizer: Train | None, rows: int) -> Train:
        """`optimizer` with this learner's defaults."""
        batch, epoch = (256, rows // 256) if rows > 1024 else (None, 1)
        default = Train(batch_size=batch, patience=max(150 // epoch, 10), validation=0.15)
        return (optimizer or default).with_defaults(
            rate=0.01, steps=min(max(800, 60 * epoch), 30_000)
        )

    def space(
        self, x: Array, y: Array, weight: Array, key: Key, seed: Array, loss: Loss
    ) -> MLPSpace:
        """The coordinates and the starts for `loss`. Equal seeds start from the same rows."""
        center, deviation = weighted_moments(x, row_weight(weight))
        level, spread = weighted_moments(y, weight)
        if traits(loss).takes_logits:
            level, spread = 0 * level, 1 + 0 * level
        count = STARTS if seeks_modes(loss) else 1
        widths = (x.shape[1], *self.hidden, y.shape[1])
        layers = []
        for depth, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            shape = (count, inputs + 1, outputs)  # row 0 of each start is the bias
            counters = jnp.arange(math.prod(shape)).reshape(shape)
            noise = 2 * uniform(mix(mix(seed_of(key), depth + 2), counters)) - 1
            # He's uniform initialisation. A constant feature is 0 here, so it does not count.
            fan_in = inputs if depth else jnp.maximum((deviation > 0).sum(), 1)
            layers.append((noise[:, 1:] * jnp.sqrt(6 / fan_in), noise[:, 0]))
        # The first start predicts the mean, and each of the others some row's targets.
        offsets = safe_divide(jnp.where(weight > 0, y - level, 0), spread)
        bias = offsets[drawn_rows(seed, weight, (count,))].at[0].set(0)
        last_matrix, _ = layers[-1]
        layers[-1] = (last_matrix / 100, bias)
        gain = safe_divide(deviation > 0, deviation)
        untrained = MLPModel((), center, gain, level, spread)
        return MLPSpace(untrained, tuple(layers), penalties.terms(self.penalty))

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> MLPModel | LogitModel:
        """Train from random weights. A loss that seeks a mode gets the best of several starts."""
        self, x, y, weight = without_gradient((self, x, y, weight))
        space = self.space(x, y, weight, key, seed_of(key), self.loss)
        train = self.training(self.optimizer, len(x))
        params, info = descend(space, self.loss, train, x, y, weight, key)
        model = dataclasses.replace(space.model(params), info=info)
        return LogitModel(model) if traits(self.loss).takes_logits else model
