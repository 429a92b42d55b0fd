"""The one optax loop, shared by everything that is trained by gradient."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from mtpjax.core.values import count, is_traced, is_value, number, static, value
from mtpjax.numerics import optimizers
from mtpjax.runtime.branching import everywhere
from mtpjax.runtime.refusal import refusing_derivatives
from mtpjax.runtime.work import expecting


class Found(NamedTuple):
    """What an objective gives beside its value."""

    shown: Array  # the value in the user's units, for the history
    state: Any  # the model's, such as running means, after this step


# (parameters, the model's state, the number of the step) -> the value to minimise, and `Found`
Objective = Callable[[Any, Any, Array], tuple[Array, Found]]


def plain(function: Callable[[Any], Array]) -> Objective:
    """A function of the parameters alone, as an objective."""
    return lambda params, state, step: ((found := function(params)), Found(found, state))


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
        if not (rate is None or callable(rate) or is_traced(rate) or is_value(rate) or rate > 0):
            raise ValueError(f"Train: learning_rate must be above 0; got {rate}.")
        if callable(rate):
            object.__setattr__(self, "learning_rate", Schedule(rate))

    @property
    def random(self) -> bool:
        return self.batch_size is not None

    def with_defaults(self, rate: float, steps: int) -> "Train":
        """These settings with a step count, and a ready transformation that decays from `rate`."""
        optimizer, given, steps = self.optimizer, self.learning_rate, self.steps or steps
        if not hasattr(optimizer, "update"):
            given = given.function if isinstance(given, Schedule) else given
            optimizer = optimizers.from_factory(
                optimizer, given, rate, lambda step: cooling(step / steps)
            )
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
    state: Any  # the model's
    optimizer: optimizers.State
    steps: Array
    history: Array  # the objective at each step; after a stop, the last one repeats
    slope: Array  # the length of the first gradient
    best: Any  # the parameters and the state with the lowest score, under `patience`
    score: Array  # that lowest score
    waited: Array  # the epochs since it was reached
    done: Array
    reached: Any = None  # in the result, the parameters of the last step


def minimize(
    objective: Objective,
    params: Any,
    train: Train,
    *,
    state: Any = None,
    limit: Array | None = None,
    epoch: Array | int = 1,
    to_beat: Array | float = jnp.inf,
    score: Callable[[Any, Any], Array] | None = None,
    warmup: float = 0.0,
    solved: Callable[[Any], Array] | None = None,
) -> Run:
    """Run `train`, with its defaults filled in, on an objective.

    `score(params, state)` is what patience watches, every `epoch` steps from the share `warmup` of
    the steps on. The start is kept unless some score is below `to_beat`. A `limit` on the steps
    leaves the schedule as it is. `solved` ends the run by the optimiser's state. The loop also ends
    when the objective stops being finite.
    """
    steps = train.steps or 0
    last_step = steps if limit is None else limit

    def result(run: Run) -> tuple[Any, Any]:
        return optimizers.result(run.params, run.optimizer), run.state

    def check_score(run: Run) -> Run:
        found = score(*result(run)) if score else objective(*result(run), run.steps)[0]
        better = (found < run.score) | (run.steps <= warmup * steps)
        best, lowest = optax.tree.where(better, (result(run), found), (run.best, run.score))
        return run._replace(best=best, score=lowest, waited=jnp.where(better, 0, run.waited + 1))

    def step(run: Run) -> Run:
        def function(params: Any) -> tuple[Array, Found]:
            return objective(params, run.state, run.steps)

        (loss, found), gradient = jax.value_and_grad(function, has_aux=True)(run.params)
        params, optimizer = optimizers.step(
            train.optimizer, run.params, run.optimizer, loss, gradient, lambda p: function(p)[0]
        )
        # The history is set aside, so that the choices below do not copy it at every step.
        old = run._replace(history=jnp.zeros(()))
        new = old._replace(
            params=params, state=found.state, optimizer=optimizer, steps=run.steps + 1
        )
        if solved is None:
            is_later = everywhere(run.steps > 0)
            new = new._replace(
                slope=lax.cond(is_later, lambda: run.slope, lambda: optax.tree.norm(gradient))
            )
        if train.patience:
            is_due = everywhere(run.done | (new.steps % epoch == 0) | (new.steps == last_step))
            new = lax.cond(is_due, check_score, lambda run: run, new)
        stop = (new.steps >= last_step) | ~jnp.isfinite(loss)
        stop |= solved is not None and solved(optimizer.own)
        new = new._replace(done=stop | (new.waited >= (train.patience or steps)))
        # Finished runs stand still, so that mapped runs can share one stopping test.
        new = optax.tree.where(run.done, old, new)
        return new._replace(history=run.history.at[run.steps].set(found.shown, mode="drop"))

    zero = jnp.zeros((), jnp.int32)
    run = Run(
        params=params,
        state=state,
        optimizer=optimizers.start(train.optimizer, params),
        steps=zero,
        history=jnp.zeros(steps),
        slope=jnp.zeros(()),
        best=(params, state) if train.patience else None,
        score=jnp.zeros(()) + to_beat,
        waited=zero,
        done=zero >= last_step,
    )
    with expecting(steps=steps if solved is None else min(steps, 100)):
        run = lax.while_loop(lambda run: ~everywhere(run.done), step, run)
    history = run.history[jnp.minimum(jnp.arange(steps), run.steps - 1)]
    params, state = run.best if train.patience else result(run)
    return run._replace(params=params, state=state, history=history, reached=run.params)


without_gradient = refusing_derivatives(
    "This fit has no gradient: it is not a convex problem solved to convergence. Use a convex "
    "loss and the default optimizer, or a closed-form learner such as Ridge."
)
