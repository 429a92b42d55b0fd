"""What each kind of optax optimiser needs from a training loop, as its documentation says."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from optax import contrib

# Their steps are far shorter than the rate, where Adam's are about as long.
_LEAST_RATE = {optax.adadelta: 3.0, optax.adagrad: 0.3, optax.lars: 3.0, optax.sgd: 0.05}


def from_factory(factory: Callable[..., Any], given: Any, rate: float, cooled: Any) -> Any:
    """`factory(given)`. With no rate given, it gets `rate` times the schedule `cooled`.

    A factory that takes no schedule gets a constant, and one that finds its own steps nothing.
    """
    first, *rest = inspect.signature(factory).parameters.values()
    name = getattr(factory, "__name__", "This optimizer")
    is_needed = [p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in rest]
    if any(is_needed) or "Transformation" in str(first.annotation):
        raise TypeError(
            f"{name} takes more than a learning rate. Build it yourself and pass the result, as in "
            "optimizer=optax.lookahead(optax.adam(0.01), 5, 0.5)."
        )
    takes_schedule = first.annotation is first.empty or "Callable" in str(first.annotation)
    if callable(given) and not takes_schedule:
        raise TypeError(f"{name} takes a number as its learning_rate, and no schedule.")
    if given is not None:
        return factory(given)
    if (
        factory is optax.polyak_sgd
    ):  # it aims at a loss of 0, so on noisy data it would never settle
        return factory(scaling=cooled)
    if factory is optax.lbfgs or first.default not in (first.empty, None):
        return factory()
    if factory is optax.adam:
        # A short memory lets Adam follow gradients that change in size as a loss anneals.
        factory = functools.partial(factory, b2=0.95, eps=1e-16)
    rate = max(rate, _LEAST_RATE.get(factory, 0))
    return factory((lambda step: rate * cooled(step)) if takes_schedule else rate / 3)


class State(NamedTuple):
    """An optimiser's state, and under `optax.lookahead` the slow parameters."""

    own: Any
    slow: Any = None


def _part(state: State, kind: type) -> Any:
    """The state of this kind, at any depth of a chain of transformations; or None."""
    leaves = jax.tree.leaves(state.own, is_leaf=lambda part: isinstance(part, kind))
    return next((leaf for leaf in leaves if isinstance(leaf, kind)), None)


def start(optimizer: Any, params: Any) -> State:
    """The state before the first step."""
    if getattr(optimizer.init, "__qualname__", "").startswith("lookahead."):
        return State(optimizer.init(optax.LookaheadParams(params, params)), params)
    state = State(optimizer.init(params))
    if _part(state, optax.LookaheadState):
        raise TypeError("optax.lookahead must be outermost: put the rest of the chain inside it.")
    if _part(state, contrib.DifferentiallyPrivateAggregateState):
        raise TypeError("dpsgd needs each row's own gradient, which this trainer does not form.")
    return state


def step(
    optimizer: Any, params: Any, state: State, loss: Array, gradient: Any, function: Any
) -> tuple[Any, State]:
    """The next parameters and state. `function` gives the loss at any other parameters."""
    extras = {"value": loss, "grad": gradient, "value_fn": function}
    if _part(state, contrib.SAMState):
        extras = {"grad_fn": lambda params, _: jax.grad(function)(params)}
    elif _part(state, contrib.SophiaState):
        extras = {"obj_fn": function}
    pair = params if state.slow is None else optax.LookaheadParams(params, state.slow)
    update = optax.with_extra_args_support(optimizer).update
    updates, own = update(gradient, state.own, pair, **extras)
    pair = optax.apply_updates(pair, updates)
    return (pair, State(own)) if state.slow is None else (pair.fast, State(own, pair.slow))


def result(params: Any, state: State) -> Any:
    """The parameters to predict with, which are not always those that take the gradients."""
    if state.slow is not None:
        return state.slow
    if schedule_free := _part(state, contrib.ScheduleFreeState):
        return contrib.schedule_free_eval_params(schedule_free, params)
    if (sam := _part(state, contrib.SAMState)) and sam.cache is not None:
        is_perturbed = sam.steps_since_sync > 0
        return jax.tree.map(functools.partial(jnp.where, is_perturbed), sam.cache, params)
    return params
