"""The one optax loop, shared by everything that is trained by gradient."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from mtpjax.core.values import count, number, static, value
from mtpjax.numerics.hashing import mix
from mtpjax.runtime.branching import everywhere
from mtpjax.runtime.refusal import refusing_derivatives
from mtpjax.runtime.work import expecting

# (parameters, indices of the rows or None for all, progress from 0 to 1) -> a mean loss
Objective = Callable[[Any, Array | None, Array], Array]


@value
class Schedule:
    """An optax schedule in the place of a number."""

    function: Callable[[Array], Array] = static()


@value
class Train:
    """How to run an optax optimiser. Whatever is None is left to the learner.

    A model that was trained shows the objective at each step in `info.history` (steps,).

    Args:
        optimizer: A factory such as `optax.adam` or `optax.lbfgs`, or a ready transformation.
        learning_rate: A number or a schedule, for a factory. It applies to parameters that the
            learner has scaled to be of order 1.
        steps: The most steps to take.
        batch_size: The number of rows to draw for each step. None takes all of them.
        patience: Training stops once this many epochs bring no lower loss, and keeps its best
            parameters.
        validation: The share of the rows, at most 0.9, that is held out for the loss that
            `patience` watches. With fewer than 50 rows, that loss is on the training rows.

    Example:
        >>> learner = mtp.Linear(optimizer=mtp.Train(learning_rate=0.1, steps=50))
        >>> history = mtp.fit(learner, x, y).info.history
        >>> len(history), bool(history[-1] < history[0])
        (50, True)
    """

    optimizer: Any = static(optax.adam)
    learning_rate: Any = None
    steps: int | None = count(None)
    batch_size: int | None = count(None)
    patience: int | None = count(None)
    validation: float | Array = number(0.0, least=0, most=0.9)

    def __post_init__(self) -> None:
        rate = self.learning_rate
        if not (callable(self.optimizer) or hasattr(self.optimizer, "update")):
            raise TypeError(f"optimizer must come from optax; got {self.optimizer!r}.")
        if hasattr(self.optimizer, "update") and rate is not None:
            raise ValueError("Train: a ready optimizer already has its learning_rate.")
        if isinstance(rate, float) and not rate > 0:
            raise ValueError(f"Train: learning_rate must be above 0; got {rate}.")
        if callable(rate):
            object.__setattr__(self, "learning_rate", Schedule(rate))

    @property
    def random(self) -> bool:
        return self.batch_size is not None

    def with_defaults(self, rate: float, steps: int) -> "Train":
        """These settings with a step count, and a ready transformation that decays from `rate`."""
        optimizer, given, steps = self.optimizer, self.learning_rate, self.steps or steps
        if isinstance(given, Schedule):
            optimizer = optimizer(given.function)
        elif given is not None or optimizer is optax.lbfgs:
            optimizer = optimizer(given)
        elif not hasattr(optimizer, "update"):
            # A short memory lets Adam follow gradients that change in size as a loss anneals.
            factory = (
                functools.partial(optimizer, b2=0.95, eps=1e-16)
                if optimizer is optax.adam
                else optimizer
            )
            optimizer = factory(lambda step: rate * cooling(step / steps))
        return dataclasses.replace(self, optimizer=optimizer, learning_rate=None, steps=steps)


def as_train(optimizer: object) -> Train | None:
    """A learner's `optimizer` as `Train`; None leaves every choice to the learner."""
    return optimizer if optimizer is None or isinstance(optimizer, Train) else Train(optimizer)


def cooling(progress: Array) -> Array:
    """From 1 to 6e-6: slowly at first, then through each scale in turn."""
    return jnp.exp(-12 * progress**3)


class Run(NamedTuple):
    """The state of the loop, and its result."""

    params: Any
    state: Any  # the optimiser's
    steps: Array
    history: Array  # the objective at each step; after a stop, the last one repeats
    best: Any  # the parameters with the lowest score, under `patience`
    score: Array  # that lowest score
    waited: Array  # the epochs since it was reached
    done: Array


def minimize(
    objective: Objective,
    params: Any,
    train: Train,
    rows: int,
    seed: Array,
    *,
    score: Callable[[Any], Array] | None = None,
    warmup: float = 0.0,
    solved: Callable[[Any], Array] | None = None,
) -> Run:
    """Run `train`, with its defaults filled in, on an objective over `rows` rows.

    `score` is what patience watches, from the share `warmup` of the steps on. `solved` ends the
    run by the optimiser's state. The loop also ends when the objective stops being finite.
    """
    optimizer, steps = optax.with_extra_args_support(train.optimizer), train.steps or 0
    batch = train.batch_size if train.batch_size and train.batch_size < rows else None
    epoch = rows // batch if batch else 1
    score_of = score or (lambda params: objective(params, None, jnp.ones(())))

    def check_score(run: Run) -> Run:
        found = score_of(run.params)
        better = (found < run.score) | (run.steps <= warmup * steps)
        best, score = optax.tree_utils.tree_where(
            better, (run.params, found), (run.best, run.score)
        )
        return run._replace(best=best, score=score, waited=jnp.where(better, 0, run.waited + 1))

    def step(run: Run) -> Run:
        index = None
        if batch:
            index = (mix(mix(seed, run.steps), jnp.arange(batch)) % rows).astype(jnp.int32)

        def function(params: Any) -> Array:
            return objective(params, index, (run.steps + 1) / steps)

        loss, gradient = jax.value_and_grad(function)(run.params)
        updates, state = optimizer.update(
            gradient, run.state, run.params, value=loss, grad=gradient, value_fn=function
        )
        params = optax.apply_updates(run.params, updates)
        # The history is set aside, so that the choices below do not copy it at every step.
        new = run._replace(params=params, state=state, steps=run.steps + 1, history=None)  # type: ignore[arg-type]
        if train.patience:
            is_due = everywhere(run.done | (new.steps % epoch == 0) | (new.steps == steps))
            new = lax.cond(is_due, check_score, lambda run: run, new)
        stop = (new.steps >= steps) | ~jnp.isfinite(loss) | (solved is not None and solved(state))
        new = new._replace(done=stop | (new.waited >= (train.patience or steps)))
        # Finished runs stand still, so that mapped runs can share one stopping test.
        new = optax.tree_utils.tree_where(run.done, run._replace(history=None), new)  # type: ignore[arg-type]
        return new._replace(history=run.history.at[run.steps].set(loss, mode="drop"))

    zero, best = jnp.zeros((), jnp.int32), params if train.patience else None
    run = Run(
        params=params,
        state=optimizer.init(params),
        steps=zero,
        history=jnp.zeros(steps),
        best=best,
        score=zero + jnp.inf,
        waited=zero,
        done=zero > 0,
    )
    with expecting(steps=steps if solved is None else min(steps, 100)):
        run = lax.while_loop(lambda run: ~everywhere(run.done), step, run)
    history = run.history[jnp.minimum(jnp.arange(steps), run.steps - 1)]
    return run._replace(params=run.best if train.patience else run.params, history=history)


without_gradient = refusing_derivatives(
    "This fit has no gradient: it is not a convex problem solved to convergence. Use a convex "
    "loss and the default optimizer, or a closed-form learner such as Ridge."
)
