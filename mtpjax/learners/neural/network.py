"""Any network under any loss."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax import penalties
from mtpjax.core.info import Info
from mtpjax.core.kinds import PassesKinds
from mtpjax.core.protocols import Key, Predictor, ShiftEquivariant
from mtpjax.core.values import static, value
from mtpjax.learners.descent import Space, Trainable, descend
from mtpjax.learners.neural.architectures import NNX, Equinox, Functions, Linen, Module, blueprint
from mtpjax.learners.outputs import Outputs, as_the_loss_sees, moves_with_targets
from mtpjax.losses.likelihoods import Likelihood
from mtpjax.losses.of_predictions import Loss, Squared, as_loss
from mtpjax.numerics.copies import without_copies
from mtpjax.numerics.hashing import seed_of
from mtpjax.numerics.moments import row_weight, safe_divide, weighted_moments
from mtpjax.numerics.training import Train, as_train, without_gradient

FEW_ROWS, BATCHED = 300, 1024


@value
class NetworkModel:
    """A network on standardised features, with its outputs scaled to what the loss reads."""

    arrays: tuple[Array, ...]  # the leaves of its parameters and state, which any file can hold
    center: Array
    gain: Array  # one over each feature's deviation; 0 for a constant one
    level: Array
    spread: Array
    architecture: Any = static()
    info: Info | None = None

    def _trained(self) -> tuple[Any, Any, Callable[..., Any]]:
        *form, apply = blueprint(self.architecture, self.center.shape[-1], self.level.shape[-1])
        leaves, structure = jax.tree.flatten(form)
        saved = [array.shape[self.level.ndim - 1 :] for array in self.arrays]
        if saved != [leaf.shape for leaf in leaves]:
            raise ValueError("The network's code now builds other arrays than were trained.")
        parameters, state = jax.tree.unflatten(structure, self.arrays)
        return parameters, state, apply

    @property
    def parameters(self) -> Any:
        """The trained parameters, in the form that the network gave them."""
        return self._trained()[0]

    @property
    def state(self) -> Any:
        """What else it learned, such as running means."""
        return self._trained()[1]

    def predict(self, x: Array) -> Array:
        parameters, state, apply = self._trained()
        found = apply(parameters, state, (x - self.center) * self.gain, None)[0]
        return found * self.spread + self.level


@value
class NetworkSpace(Space):
    """See `Space`. A state is the network's own, and the offset of its outputs."""

    untrained: NetworkModel  # the scaling of the features and outputs
    starts: Any
    states: Any
    terms: tuple[Any, ...]

    @property
    def spread(self) -> Array:  # type: ignore[override]
        return self.untrained.spread

    def features(self, x: Array) -> Array:
        return (x - self.untrained.center) * self.untrained.gain

    def outputs(self, params: Any, state: Any, features: Array, seed: Any) -> tuple[Array, Any]:
        (own, offset), shape = state, (len(features), len(self.spread))
        apply = blueprint(self.untrained.architecture, features.shape[1], shape[1]).apply
        found, own = apply(params, own, features, None if seed is None else jax.random.key(seed))
        if jnp.shape(found) != shape:
            raise ValueError(
                f"Network: it must give {shape[1]} outputs for each row, with shape {shape} here; "
                f"got {jnp.shape(found)}. Size its last layer by the argument `outputs`."
            )
        return (found + offset) * self.spread + self.untrained.level, (own, offset)

    def penalised(self, losses: Array, params: Any, unit: Array) -> tuple[Array, Array]:
        matrices = [a.reshape(-1, a.shape[-1]) for a in jax.tree.leaves(params) if a.ndim > 1]
        penalty = sum(term(matrix) for term in self.terms for matrix in matrices)
        return (losses / unit).sum() + penalty, losses.sum() + penalty * unit.mean()

    def model(self, params: Any, state: Any = None) -> Any:
        own, offset = state
        arrays, level = jax.tree.leaves((params, own)), self.untrained.level + offset * self.spread
        return dataclasses.replace(self.untrained, arrays=tuple(arrays), level=level)


class Neural(Trainable, ShiftEquivariant, PassesKinds):
    """The base class of `Network` and `MLP`, which differ only in their `architecture`."""

    loss: Loss
    penalty: Any
    optimizer: Any
    architecture: Any
    random = shift_invariant = True

    def check_settings(self) -> None:
        object.__setattr__(self, "loss", as_loss(self.loss))
        object.__setattr__(self, "optimizer", as_train(self.optimizer))
        penalties.terms(self.penalty)

    def is_equivariant(self) -> bool:
        return moves_with_targets(self.loss)

    def training(self, optimizer: Train | None, rows: int) -> Train:
        """`optimizer` with this learner's defaults."""
        batch, epoch = (256, rows // 256) if rows > BATCHED else (None, 1)
        default = Train(batch_size=batch, patience=max(150 // epoch, 10), validation=0.15)
        return (optimizer or default).with_defaults(
            rate=0.01, steps=min(max(800, 60 * epoch), 30_000)
        )

    def space(
        self, x: Array, y: Array, weight: Array, key: Any, seed: Array, loss: Loss
    ) -> NetworkSpace:
        """The coordinates and the starts for `loss`. Equal seeds start from the same rows."""
        center, deviation = weighted_moments(x, row_weight(weight))
        level, spread, offsets = Outputs.of(loss, y, weight, seed)
        gain = safe_divide(deviation > 0, deviation)
        untrained = NetworkModel((), center, gain, level, spread, self.architecture)

        def start(key: Array) -> tuple[Any, Any]:
            return self.architecture(key, x.shape[1], len(level))[:2]

        starts, states = jax.vmap(start)(jax.random.split(key, len(offsets)))
        return NetworkSpace(untrained, starts, (states, offsets), penalties.terms(self.penalty))

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> Predictor:
        """Train from random weights. A loss with local minima gets the best of several starts."""
        self, x, y, weight = without_gradient((self, x, y, weight))
        if isinstance(self.loss, Likelihood) and self.optimizer is None:  # it holds rows out
            weight = without_copies(x, y, weight)
        y, finished = as_the_loss_sees(self.loss, y, weight)
        space = self.space(x, y, weight, key, seed_of(key), self.loss)
        train = self.training(self.optimizer, len(x))
        by_folds = (
            self.optimizer is None and isinstance(self.loss, Likelihood) and len(x) <= BATCHED
        )
        few_rows = FEW_ROWS if by_folds else None
        best, info = descend(space, self.loss, train, (x, y, weight), key, few_rows)
        return finished(dataclasses.replace(space.model(best.params, best.state), info=info))


@value
class Network(Neural):
    """Your own network, on the trainer that `MLP` has: annealing, restarts and early stopping.

    The network sees standardised features, and its outputs are of order 1. It needs a key. The
    model shows its `parameters` and its `state`. For a module, see `nnx`, `linen` and `equinox`;
    for dropout or running means in plain functions, `stateful`.

    Args:
        init: `init(key, features, outputs)` gives the parameters, as any pytree.
        apply: `apply(parameters, x)` maps (n, features) to (n, outputs), each row on its own.
        loss: A loss from `mtpjax.losses`, or a function of one row's truth and prediction.
        optimizer: As in `MLP`.
        penalty: As in `MLP`. It applies to each parameter that has two or more axes.

    Example:
        >>> def init(key, features, outputs):
        ...     return 0.1 * jax.random.normal(key, (features, outputs))
        >>> def apply(parameters, x):
        ...     return jnp.tanh(x) @ parameters
        >>> mtp.fit(mtp.Network(init, apply), x, y, key=key).parameters.shape
        (4, 3)
    """

    init: Any = static()
    apply: Any = static(None)
    loss: Loss = Squared()
    optimizer: Any = None
    penalty: Any = None

    def __post_init__(self) -> None:
        is_whole = isinstance(self.init, Module | Functions)
        if not (is_whole or (callable(self.init) and callable(self.apply))):
            raise TypeError(
                "Network needs two functions, init and apply. For a Flax or an Equinox module, use "
                "Network.nnx, Network.linen or Network.equinox."
            )
        self.check_settings()

    @property
    def architecture(self) -> Any:
        return self.init if self.apply is None else Functions(self.init, self.apply, False)

    @classmethod
    def stateful(cls, init: Any, apply: Any, *settings: Any, **named: Any) -> "Network":
        """A network with dropout or a state. The other arguments are those of `Network`.

        `init(key, features, outputs)` gives `(parameters, state)`. `apply(parameters, state, x,
        key)` gives `(outputs, state)`; its key is new at each step, and None when it predicts.
        """
        return cls(Functions(init, apply, True), None, *settings, **named)

    @classmethod
    def nnx(cls, build: Any, *settings: Any, **named: Any) -> "Network":
        """The Flax NNX module `build(features, outputs, rngs=rngs)`, which maps a batch of rows."""
        return cls(NNX.of(build), None, *settings, **named)

    @classmethod
    def linen(cls, build: Any, *settings: Any, **named: Any) -> "Network":
        """The Flax Linen module `build(outputs)`. Its call may take `train` or `deterministic`."""
        return cls(Linen.of(build), None, *settings, **named)

    @classmethod
    def equinox(cls, build: Any, *settings: Any, **named: Any) -> "Network":
        """The Equinox module `build(features, outputs, key=key)`, which maps one row.

        Its call may take a `key`. With a state it is `module(row, state)`, on the axis "batch".
        """
        return cls(Equinox.of(build), None, *settings, **named)
