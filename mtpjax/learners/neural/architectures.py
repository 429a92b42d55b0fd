"""The ways to describe a network: two functions, or a Flax or an Equinox module.

Each is called with (key, features, outputs), and gives a `Built` network. Flax and Equinox are
imported only by the class that needs them.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.protocols import Key
from mtpjax.core.values import static, value


class Built(NamedTuple):
    """A network at its random start."""

    parameters: Any
    state: Any
    # (parameters, state, x, key) -> (outputs, the next state). The key is None unless it trains.
    apply: Callable[[Any, Any, Array, Key], tuple[Array, Any]]


def blueprint(architecture: Any, features: int, outputs: int) -> Built:
    """A `Built` network with only the shapes of its arrays."""
    applies = []

    def arrays(key: Array) -> tuple[Any, Any]:
        parameters, state, apply = architecture(key, features, outputs)
        applies.append(apply)
        return parameters, state

    parameters, state = jax.eval_shape(arrays, jax.random.key(0))
    return Built(parameters, state, applies[0])


@value
class Functions:
    """`init` and `apply`, as `Network` and `Network.stateful` describe them."""

    init: Callable[..., Any] = static()
    apply: Callable[..., Any] = static()
    has_state: bool = static()

    def __call__(self, key: Array, features: int, outputs: int) -> Built:
        found = self.init(key, features, outputs)
        if self.has_state:
            return Built(found[0], found[1], self.apply)
        return Built(found, None, lambda parameters, _, x, key: (self.apply(parameters, x), None))


@value
class Module:
    """A class or a function that builds a module, with the arguments that were bound to it."""

    build: Callable[..., Any] = static()
    arguments: tuple[Any, ...] = static(())
    keywords: tuple[tuple[str, Any], ...] = static(())

    @classmethod
    def of(cls, build: Any) -> "Module":
        """Unlike a `functools.partial`, it compares by value and can be saved."""
        if isinstance(build, functools.partial):
            named = {k: tuple(v) if type(v) is list else v for k, v in build.keywords.items()}
            return cls(build.func, build.args, tuple(named.items()))
        if not (inspect.isclass(build) or inspect.isroutine(build)):
            raise TypeError(
                f"Network needs the class {type(build).__name__} itself, or a function that builds "
                "one, so that each fit gets its own sizes and random start."
            )
        return cls(build)

    def _module(self, *sizes: int, **random: Any) -> Any:
        return self.build(*self.arguments, *sizes, **dict(self.keywords), **random)


def _accepted(module: Any, trains: bool, **offered: Any) -> dict[str, Any]:
    """Those keywords that the module's call takes, among the usual ones for training."""
    offered |= dict.fromkeys(("train", "training", "is_training"), trains)
    offered |= dict.fromkeys(("deterministic", "inference", "use_running_average"), not trains)
    taken = inspect.signature(type(module).__call__).parameters
    return {name: given for name, given in offered.items() if name in taken}


@value
class NNX(Module):
    def __call__(self, key: Array, features: int, outputs: int) -> Built:
        from flax import nnx

        module = self._module(features, outputs, rngs=nnx.Rngs(key))
        pieces: Any = nnx.split(module, nnx.Param, nnx.RngState, ...)
        graph, parameters, streams, state = pieces
        forms, structure = jax.tree.flatten(jax.tree.map(jax.typeof, streams))

        def new_streams(key: Array) -> Any:
            leaves = [
                jnp.zeros(form.shape, form.dtype)
                if jnp.issubdtype(form.dtype, jnp.integer)
                else jax.random.split(jax.random.fold_in(key, k), form.shape)
                for k, form in enumerate(forms)
            ]
            return jax.tree.unflatten(structure, leaves)

        def apply(parameters: Any, state: Any, x: Array, key: Key) -> tuple[Array, Any]:
            trains = key is not None
            own, passed = jax.random.split(jax.random.key(0) if key is None else key)
            module = nnx.merge(graph, parameters, new_streams(own), state, copy=True)
            module.train() if trains else module.eval()
            found = module(x, **_accepted(module, trains, rngs=nnx.Rngs(passed)))
            return found, nnx.state(module, nnx.Param, nnx.RngState, ...)[2]

        return Built(parameters, state, apply)


@value
class Linen(Module):
    def __call__(self, key: Array, features: int, outputs: int) -> Built:
        module = self._module(outputs)
        state = dict(module.init(key, jnp.zeros((2, features)), **_accepted(module, False)))

        def apply(parameters: Any, state: Any, x: Array, key: Key) -> tuple[Array, Any]:
            variables, flags = state | {"params": parameters}, _accepted(module, key is not None)
            if key is None:
                return module.apply(variables, x, **flags), state
            # A stream that is not given, such as "dropout", falls back on that of "params".
            return module.apply(variables, x, **flags, rngs=key, mutable=list(state))

        return Built(state.pop("params"), state, apply)


@value
class Equinox(Module):
    def __call__(self, key: Array, features: int, outputs: int) -> Built:
        import equinox as eqx

        module, memory = eqx.nn.make_with_state(self._module)(features, outputs, key=key)
        parameters, rest = eqx.partition(module, eqx.is_inexact_array)
        buffers, skeleton = eqx.partition(rest, eqx.is_array)

        def apply(parameters: Any, state: Any, x: Array, key: Key) -> tuple[Array, Any]:
            # Equinox lets a state be used once, and the trainer may ask twice in a step.
            (buffers, memory), trains = jax.tree.map(lambda leaf: leaf, state), key is not None
            module = eqx.nn.inference_mode(eqx.combine(parameters, buffers, skeleton), not trains)

            def of_row(row: Array, key: Array) -> tuple[Array, Any]:
                flags = _accepted(module, trains, key=key)
                if jax.tree.leaves(memory):
                    return module(row, memory, **flags)
                return module(row, **flags), memory

            keys = jax.random.split(jax.random.key(0) if key is None else key, len(x))
            found, memory = jax.vmap(of_row, out_axes=(0, None), axis_name="batch")(x, keys)
            return found, (buffers, memory)

        return Built(parameters, (buffers, memory), apply)
