"""Reading from a traced program roughly how long it takes on one core, and how large it is.

The estimates decide how work is divided, never what is computed. A factor of three is close enough.
"""

import contextlib
import functools
import math
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Var, jaxprs_in_params

MILLISECOND = 1e6  # work is counted in nanoseconds
USUAL_STEPS = 40  # of a `while_loop` that does not say

LOOPS = ("scan", "while")
# Primitives that only call their one inner program on their own arguments.
_CALLS = ("jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call")
# Nanoseconds for each element of the result, where that is not a quarter.
_BY_ELEMENT = dict.fromkeys(
    ("broadcast_in_dim", "reshape", "squeeze", "iota", "stop_gradient"), 0.0
)
_BY_ELEMENT |= dict.fromkeys(("gather", "exp", "log", "log1p", "tanh", "logistic", "cos"), 1.0)
_BY_ELEMENT |= {"cumsum": 3.0, "random_bits": 5.0, "sort": 100.0}
# Nanoseconds for each of the n × m × min(n, m) steps of a factorisation.
_BY_STEP = {"cholesky": 0.02, "lu": 0.04, "triangular_solve": 0.04, "qr": 0.1, "eigh": 0.3}
_BY_STEP["svd"] = 0.6


def expecting(steps: float) -> contextlib.AbstractContextManager[Any]:
    """Say about how many steps the `while_loop`s that are written inside this context take."""
    return jax.named_scope(f"expecting_{round(steps)}_steps")


def steps_of(loop: JaxprEqn) -> int:
    """The length of a `scan`, or the expected length of a `while_loop`."""
    if loop.primitive.name == "scan":
        return loop.params["length"]
    said = re.findall(r"expecting_(\d+)_steps", str(loop.source_info.name_stack))
    return int(said[-1]) if said else USUAL_STEPS


def body_of(equation: JaxprEqn) -> Jaxpr | None:
    """What a call or a loop runs, or the usual branch of a `cond`: the one for True."""
    name, params = equation.primitive.name, equation.params
    if name == "cond":
        return params["branches"][0 if params.get("branches_platforms") else -1]
    if name == "while":
        return params["body_jaxpr"]
    if name == "custom_linear_solve":
        return params["jaxprs"].solve
    return next(jaxprs_in_params(params)) if name == "scan" or is_call(equation) else None


def is_call(equation: JaxprEqn) -> bool:
    """Whether the equation's body could stand in its place."""
    return equation.primitive.name in _CALLS


def remembered[T](measure: Callable[[Jaxpr], T]) -> Callable[[Jaxpr], T]:
    """`measure`, computed once for each program and forgotten with it."""
    known: weakref.WeakKeyDictionary[Jaxpr, T] = weakref.WeakKeyDictionary()

    @functools.wraps(measure)
    def look_up(program: Jaxpr) -> T:
        if program not in known:
            known[program] = measure(program)
        return known[program]

    return look_up


@remembered
def work(program: Jaxpr) -> float:
    """The nanoseconds that a program takes."""
    return sum(map(work_of, program.eqns))


def work_of(equation: JaxprEqn) -> float:
    """The nanoseconds that one equation takes."""
    name, body = equation.primitive.name, body_of(equation)
    if body is not None:
        return work(body) * (steps_of(equation) if name in LOOPS else 1)
    given, made = ([_size(a) for a in arrays] for arrays in (equation.invars, equation.outvars))
    if name == "dot_general":
        left: Any = equation.invars[0].aval
        summed = math.prod(left.shape[k] for k in equation.params["dimension_numbers"][0][0])
        return 0.03 * made[0] * summed + 0.1 * sum(given)
    if name == "sparse_product":  # the stored values times the columns
        dense: Any = equation.invars[0].aval
        return 0.5 * given[1] * (dense.shape[1] + 4) + 0.25 * made[0]
    if name in _BY_STEP:
        matrix: Any = equation.invars[0].aval
        return 1000 + _BY_STEP[name] * given[-1] * (min(matrix.shape[-2:]) + 100)
    if name.startswith("scatter"):
        return 10 + given[2]
    if name == "dynamic_update_slice":
        made = given[1:2]
    elif name.startswith(("reduce", "arg")):
        made = given
    return 10 + _BY_ELEMENT.get(name, 0.25) * max(made, default=0)


@remembered
def emitted_work(program: Jaxpr) -> float:
    """The part of `work` in code that XLA generates, and not in BLAS or LAPACK.

    A loop or a branch that is not expected to run counts once, in case it does.
    """
    total = 0.0
    for equation in program.eqns:
        name, body = equation.primitive.name, body_of(equation)
        if name == "cond":
            total += max(map(emitted_work, equation.params["branches"]))
        elif body is not None:
            total += emitted_work(body) * (steps_of(equation) or 1 if name in LOOPS else 1)
        elif name not in ("dot_general", "sparse_product") and name not in _BY_STEP:
            total += work_of(equation)
    return total


def dependent_work(program: Jaxpr, varies: Sequence[bool] | None = None) -> float:
    """The part of `work` that depends on the arguments, or on those that `varies` marks."""
    total = 0.0
    for equation, marks in _dependent(program, varies):
        body = body_of(equation)
        if body is not None and (is_call(equation) or equation.primitive.name == "cond"):
            total += dependent_work(body, marks[len(marks) - len(body.invars) :])
        else:
            total += work_of(equation)
    return total


def dependent_arrays(program: Jaxpr) -> Iterator[Any]:
    """The types of the arrays that are computed from the arguments, at any depth."""
    for equation, _ in _dependent(program, None):
        yield from (made.aval for made in equation.outvars)
        for inner in jaxprs_in_params(equation.params):
            yield from dependent_arrays(inner)


def _dependent(
    program: Jaxpr, varies: Sequence[bool] | None
) -> Iterator[tuple[JaxprEqn, list[bool]]]:
    """The equations that depend on the marked arguments, and which of their own arguments do."""
    dependent = {given for k, given in enumerate(program.invars) if varies is None or varies[k]}
    for equation in program.eqns:
        marks = [isinstance(given, Var) and given in dependent for given in equation.invars]
        if any(marks):
            dependent.update(equation.outvars)
            yield equation, marks


@remembered
def length(program: Jaxpr) -> int:
    """The number of equations at any depth, which the time to compile follows."""
    inner = (part for equation in program.eqns for part in jaxprs_in_params(equation.params))
    return len(program.eqns) + sum(map(length, inner))


@remembered
def largest_array(program: Jaxpr) -> int:
    """The bytes of the largest array that a program makes in its usual branches."""
    made = [bytes_of([array]) for equation in program.eqns for array in equation.outvars]
    return max([0, *made, *map(largest_array, filter(None, map(body_of, program.eqns)))])


@remembered
def longest_sum(program: Jaxpr) -> int:
    """The most floats that any reduction adds up into one."""
    sums = [one for one in program.eqns if one.primitive.name == "reduce_sum"]
    sums = [one for one in sums if np.issubdtype(one.outvars[0].aval.dtype, np.floating)]  # type: ignore[attr-defined]
    terms = [_size(one.invars[0]) // max(_size(one.outvars[0]), 1) for one in sums]
    inner = (part for equation in program.eqns for part in jaxprs_in_params(equation.params))
    return max([0, *terms, *map(longest_sum, inner)])


def bytes_of(variables: Any) -> int:
    """The bytes of some variables of a program."""
    return sum(_size(one) and _size(one) * one.aval.dtype.itemsize for one in variables)


def _size(variable: Any) -> int:
    return variable.aval.size if isinstance(variable.aval, jax.core.ShapedArray) else 0
