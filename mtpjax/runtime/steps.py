"""The steps of a `Plan`: the loops and branches that the host runs between compiled pieces."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, jaxpr_as_fun

from mtpjax.runtime.job import Job
from mtpjax.runtime.memory import how_many_fit
from mtpjax.runtime.piece import Program, types_of
from mtpjax.runtime.precision import blank
from mtpjax.runtime.work import MILLISECOND, bytes_of, expecting, largest_array, steps_of, work

STRETCH = 500 * MILLISECOND


class Step(Protocol):
    """A function from a list of arrays to a list of arrays."""

    def run(self, arrays: Sequence[Any], job: Job, share: float) -> Sequence[Any]:
        """The results. The step counts for this `share` of the job's progress."""

    def programs(self) -> list[Program]:
        """The programs that it is sure to run."""

    def peak(self) -> int:
        """The bytes that it needs beside its arguments. To know them, it compiles."""


# Makes a step of a traced program, which is expected to run so many times in all.
Planner = Callable[[Jaxpr, float], Step]


class Branch:
    """A `cond`. A branch that is never taken is never compiled."""

    def __init__(self, equation: JaxprEqn, plan: Planner, runs: float) -> None:
        branches = equation.params["branches"]
        self.branch = functools.cache(lambda index: plan(branches[index], runs))
        self.usual, self.lock = len(branches) - 1, threading.Lock()

    def run(self, arrays: Sequence[Any], job: Job, share: float) -> Sequence[Any]:
        with self.lock:
            taken = self.branch(int(arrays[0]))
        return taken.run(arrays[1:], job, share)

    def programs(self) -> list[Program]:
        return []

    def peak(self) -> int:
        return self.branch(self.usual).peak()


class While:
    """A `while_loop`. Short steps go in stretches, so that the host costs them nothing."""

    def __init__(self, equation: JaxprEqn, plan: Planner, runs: float, looks_inside: bool) -> None:
        params, self.steps = equation.params, max(steps_of(equation), 1)
        self.ends = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        self.test = Program(params["cond_jaxpr"], runs)
        self.shared = slice(self.ends[0] if looks_inside else 0, self.ends[1])
        body = params["body_jaxpr"]
        if looks_inside:
            self.body = plan(body, runs * self.steps)
        else:
            stretch = math.ceil(STRETCH / work(body))
            self.body = Program(
                _stretch_of(equation, self.ends, stretch), runs * self.steps / stretch
            )
            self.steps = math.ceil(self.steps / stretch)
        self.bytes, self.is_sure = bytes_of(equation.outvars), steps_of(equation) > 0

    def run(self, arrays: Sequence[Any], job: Job, share: float) -> Sequence[Any]:
        for_test, for_body, state = (
            arrays[: self.ends[0]],
            arrays[self.shared],
            arrays[self.ends[1] :],
        )
        left = share
        while self.test.run([*for_test, *state], job, 0)[0]:
            part = min(share / self.steps, left)
            state, left = self.body.run([*for_body, *state], job, part), left - part
        job.advance(left)
        return state

    def programs(self) -> list[Program]:
        return self.test.programs() + (self.body.programs() if self.is_sure else [])

    def peak(self) -> int:
        return self.bytes + (self.body.peak() if self.is_sure else 0)


def _stretch_of(loop: JaxprEqn, ends: tuple[int, int], most: int) -> Jaxpr:
    """The loop, but for at `most` so many steps."""
    test, body = (jaxpr_as_fun(loop.params[part]) for part in ("cond_jaxpr", "body_jaxpr"))

    def stretch(*arrays: Any) -> Any:
        for_test, for_body = arrays[: ends[0]], arrays[ends[0] : ends[1]]
        with expecting(steps=most):
            return lax.while_loop(
                lambda state: (state[0] < most) & test(*for_test, *state[1])[0],
                lambda state: (state[0] + 1, body(*for_body, *state[1])),
                (0, list(arrays[ends[1] :])),
            )[1]

    return jax.make_jaxpr(stretch)(*types_of(loop.invars))


def carried(scan: JaxprEqn) -> int:
    """The number of arrays that a `scan` hands from step to step. With none, it is a map."""
    return len(scan.params["ft_in"].unpack()[1])


class Scan:
    """A `scan`. If it carries nothing, its steps run on all the cores."""

    def __init__(self, equation: JaxprEqn, plan: Planner, runs: float) -> None:
        body, self.length = equation.params["jaxpr"], equation.params["length"]
        self.first = len(equation.params["ft_in"].unpack()[0])
        self.carried, self.is_reversed = carried(equation), equation.params["reverse"]
        whole = self.first + self.carried

        def step(index: Any, *arrays: Any) -> Any:
            items = [lax.dynamic_index_in_dim(a, index, keepdims=False) for a in arrays[whole:]]
            return jaxpr_as_fun(body)(*arrays[:whole], *items)

        traced = jax.make_jaxpr(step)(np.int32(0), *types_of(equation.invars))
        self.body = plan(traced, runs * self.length)
        self.stacks, self.bytes = (
            types_of(equation.outvars[self.carried :]),
            bytes_of(equation.outvars),
        )
        self.at_once = 1 if self.carried else how_many_fit(largest_array(body), self.bytes)

    def run(self, arrays: Sequence[Any], job: Job, share: float) -> Sequence[Any]:
        arrays, carry = list(arrays), slice(self.first, self.first + self.carried)
        stacks = [blank(stack.shape, stack.dtype) for stack in self.stacks]

        def step(number: int) -> None:
            index = self.length - 1 - number if self.is_reversed else number
            results = self.body.run([np.int32(index), *arrays], job, share / self.length)
            arrays[carry] = results[: self.carried]
            for stack, result in zip(stacks, results[self.carried :], strict=True):
                stack[index] = result

        job.for_each(step, self.length, self.at_once)
        return [*arrays[carry], *stacks]

    def programs(self) -> list[Program]:
        return self.body.programs()

    def peak(self) -> int:
        return self.bytes + self.body.peak()
