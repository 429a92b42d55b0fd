"""Running a traced program from the host, in pieces.

XLA runs a loop on one core, compiles both sides of every branch, and cannot be stopped. So an eager
call is traced as `jit` would trace it, and its large loops and branches are then taken out and run
in Python, between compiled pieces. No learner needs to know: any `lax.map` gets all the cores.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from mtpjax.runtime.batching import LEAST_SHARE
from mtpjax.runtime.job import Job
from mtpjax.runtime.memory import how_many_fit
from mtpjax.runtime.options import machine_cores
from mtpjax.runtime.piece import Program
from mtpjax.runtime.steps import STRETCH, Branch, Scan, Step, While, carried
from mtpjax.runtime.work import (
    LOOPS,
    MILLISECOND,
    body_of,
    bytes_of,
    is_call,
    largest_array,
    length,
    remembered,
    steps_of,
    work,
    work_of,
)

# A piece costs the host about 0.05 ms to start.
LEAST_STEP = 0.3 * MILLISECOND
LONG_LOOP = 2000 * MILLISECOND  # it is run from the host, so that it can be stopped
LONG_BODY = 500  # equations
LONG_BRANCH = 50  # equations, which take about a tenth of a second to compile


def is_hosted(equation: JaxprEqn) -> bool:
    """Whether the host should run this loop or branch, or something in this call."""
    name, body = equation.primitive.name, body_of(equation)
    if body is None or not (name in ("cond", *LOOPS) or is_call(equation)):
        return False
    if is_call(equation):
        return has_hosted(body)
    if name == "cond":
        if equation.params.get("branches_platforms"):  # XLA drops the other branch itself
            return has_hosted(body)
        branches = equation.params["branches"]
        return any(map(has_hosted, branches)) or max(map(length, branches[:-1])) > LONG_BRANCH
    if name == "while":
        if equation.params["cond_jaxpr"].out_avals[0].shape:  # each mapped item has its own test
            return False
        return _looks_inside(equation, body) or work_of(equation) > LONG_LOOP
    if any(jax.dtypes.issubdtype(made.dtype, jax.dtypes.extended) for made in body.out_avals):
        return False  # NumPy cannot stack keys
    # As a piece, a long body compiles once even if the program has it twice.
    is_long = length(body) > LONG_BODY and work(body) > LEAST_SHARE
    least = LONG_LOOP if carried(equation) and not is_long else LEAST_SHARE
    return _looks_inside(equation, body) or (work(body) > LEAST_STEP and work_of(equation) > least)


def _is_settled(equation: JaxprEqn) -> bool:
    """Whether the equation just runs its body once: a call, or a choice by platform."""
    return is_call(equation) or bool(equation.params.get("branches_platforms"))


def _looks_inside(loop: JaxprEqn, body: Jaxpr) -> bool:
    """Whether a loop is worth running from the host for the sake of its body."""
    if steps_of(loop) == 0 and loop.primitive.name == "while":  # so it need not be compiled yet
        return length(body) > LONG_BRANCH
    return (work(body) > LEAST_STEP or 0 < steps_of(loop) <= 2) and has_hosted(body)


@remembered
def has_hosted(program: Jaxpr) -> bool:
    """Whether any equation `is_hosted`. Effects, such as printing, must keep their order."""
    return not program.effects and any(map(is_hosted, program.eqns))


def plan(program: Jaxpr, runs: float) -> Step:
    """A program as one piece, or as several if the host should run some of it."""
    only_hands_on = not program.eqns  # which XLA would do by copying
    return (Plan if only_hands_on or has_hosted(program) else Program)(program, runs)


class _Task(NamedTuple):
    step: Step
    reads: list[Any]
    writes: list[Any]
    work: float
    largest_array: int


class Plan:
    """A program as stages. The tasks of one stage do not depend on one another."""

    def __init__(self, program: Jaxpr, runs: float) -> None:
        self.known: dict[Var, Any] = {}
        self.arguments = [Var(given.aval) for given in program.invars]
        equations: list[JaxprEqn] = []
        self.results = self._inline(program, self.arguments, equations)
        stages = _in_stages(equations)
        self.stages: list[list[_Task]] = []
        self.unused_after: list[set[Var]] = []
        needed = set(_variables(self.results))
        for stage in reversed(stages):
            if is_hosted(stage[0]):
                tasks = [_hosted(equation, runs) for equation in stage]
            else:
                tasks = [_piece(stage, needed, program, runs)]
            used = {one for task in tasks for one in _variables(task.reads + task.writes)}
            self.stages.insert(0, tasks)
            self.unused_after.insert(0, used - needed)
            needed |= used
        self.work = sum(task.work for tasks in self.stages for task in tasks) or 1

    def _inline(self, program: Jaxpr, arguments: list[Any], equations: list[JaxprEqn]) -> list[Any]:
        """Add the program's `equations`, with calls opened where needed, and give its results.

        Variables are made anew, since one program may be called twice.
        """
        names = dict(zip(program.invars, arguments, strict=True))
        for variable, constant in zip(program.constvars, program.consts, strict=True):
            names[variable] = Var(variable.aval)
            self.known[names[variable]] = constant

        def renamed(atoms: Sequence[Any]) -> list[Any]:
            return [atom if isinstance(atom, Literal) else names[atom] for atom in atoms]

        for equation in program.eqns:
            body, reads = body_of(equation), renamed(equation.invars)
            if body is not None and _is_settled(equation) and is_hosted(equation):
                writes = self._inline(body, reads[len(reads) - len(body.invars) :], equations)
            elif equation.primitive.name == "stop_gradient":  # as a piece's result, it is a copy
                writes = reads
            else:
                writes = [Var(made.aval) for made in equation.outvars]
                equations.append(equation.replace(invars=reads, outvars=writes))
            names.update(zip(equation.outvars, writes, strict=True))
        return renamed(program.outvars)

    def run(self, arrays: Sequence[Any], job: Job, share: float) -> Sequence[Any]:
        values = self.known | dict(zip(self.arguments, arrays, strict=True))

        def read(atoms: list[Any]) -> list[Any]:
            return [
                _as_array(atom) if isinstance(atom, Literal) else values[atom] for atom in atoms
            ]

        def do(task: _Task) -> None:
            results = task.step.run(read(task.reads), job, share * task.work / self.work)
            values.update(zip(task.writes, results, strict=True))

        for tasks, unused in zip(self.stages, self.unused_after, strict=True):
            if sum(task.work > LEAST_SHARE for task in tasks) > 1:
                at_once = how_many_fit(max(task.largest_array for task in tasks))
                job.for_each(lambda k, tasks=tasks: do(tasks[k]), len(tasks), at_once)  # type: ignore[misc]
            else:
                for task in tasks:
                    do(task)
            for variable in unused:
                del values[variable]
        return read(self.results)

    def programs(self) -> list[Program]:
        return [one for tasks in self.stages for task in tasks for one in task.step.programs()]

    def peak(self) -> int:
        live: set[Var] = set()
        most = 0
        for tasks, unused in zip(self.stages, self.unused_after, strict=True):
            for task in tasks:
                most = max(most, bytes_of(live) + task.step.peak())
                live.update(task.writes)
            live -= unused
        return most


def _as_array(literal: Any) -> Any:
    is_array = isinstance(literal.val, jax.Array)
    return literal.val if is_array else np.asarray(literal.val, literal.aval.dtype)


def _variables(atoms: Sequence[Any]) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]


def _in_stages(equations: list[JaxprEqn]) -> list[list[JaxprEqn]]:
    """The equations in stages that are by turns plain and hosted.

    Hosted ones come as early as they can, so that the stages are few. Plain ones come as late as
    they can, so that XLA fuses them with what reads them.
    """
    hosted, stage_of = list(map(is_hosted, equations)), [0] * len(equations)
    ready: dict[Var, int] = {}  # the first plain stage that can read each variable
    for k, equation in enumerate(equations):
        earliest = max((ready.get(one, 0) for one in _variables(equation.invars)), default=0)
        stage_of[k] = earliest + 1
        ready.update(dict.fromkeys(equation.outvars, earliest + 2 * hosted[k]))
    last = max(ready.values(), default=0)
    due: dict[Var, int] = {}  # the last plain stage that can write it
    for k, equation in reversed(list(enumerate(equations))):
        if not hosted[k]:
            stage_of[k] = min((due.get(one, last) for one in equation.outvars), default=last)
        for one in _variables(equation.invars):
            due[one] = min(due.get(one, last), stage_of[k] - hosted[k])
    stages: list[list[JaxprEqn]] = [[] for _ in range(last + 1)]
    for equation, stage in zip(equations, stage_of, strict=True):
        stages[stage].append(equation)
    return [stage for stage in stages if stage]


def _has_whole_steps(scan: JaxprEqn, body: Jaxpr) -> bool:
    """Whether each step of a hosted map is one piece, since hosting its loops would gain nothing.

    That is so if a step is short, and its loops are in sequence or the cores are busy already.
    """
    fills_cores = steps_of(scan) >= 4 * machine_cores()

    def needs_host(equation: JaxprEqn) -> bool:
        if not is_hosted(equation):
            return False
        is_plain_loop = equation.primitive.name == "scan" and (fills_cores or carried(equation))
        inner: Any = body_of(equation)
        return not (is_plain_loop or _is_settled(equation)) or any(map(needs_host, inner.eqns))

    return not carried(scan) and work(body) < STRETCH and not any(map(needs_host, body.eqns))


def _hosted(equation: JaxprEqn, runs: float) -> _Task:
    name, body = equation.primitive.name, body_of(equation)
    assert body is not None
    step: Step
    if name == "while":
        step = While(equation, plan, runs, _looks_inside(equation, body))
    elif name == "scan":
        step = Scan(equation, Program if _has_whole_steps(equation, body) else plan, runs)
    else:
        step = Branch(equation, plan, runs)
    largest = max(largest_array(body), bytes_of(equation.outvars))
    return _Task(step, list(equation.invars), list(equation.outvars), work_of(equation), largest)


def _piece(equations: list[JaxprEqn], needed: set[Var], whole: Jaxpr, runs: float) -> _Task:
    made = dict.fromkeys(one for equation in equations for one in equation.outvars)
    given = (one for equation in equations for one in _variables(equation.invars))
    reads = list(dict.fromkeys(one for one in given if one not in made))
    writes = [one for one in made if one in needed]
    piece = Jaxpr([], reads, writes, equations, debug_info=whole.debug_info.with_unknown_names())
    return _Task(Program(piece, runs), reads, writes, work(piece), largest_array(piece))
