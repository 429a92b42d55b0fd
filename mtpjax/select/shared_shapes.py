"""Padding small cross-validations, so that data sets of other shapes share a compiled program.

Such a program takes a second or two to compile and a tenth of one to run, so the shapes are few
and roomy. The shape depends on the call alone, and not on what was called before it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from mtpjax.core.cells import Sides
from mtpjax.core.protocols import Key
from mtpjax.core.sparse import Sparse
from mtpjax.core.values import is_traced, parts
from mtpjax.folds.settings import Masks
from mtpjax.folds.splitters import Assigned, KFold, Splitter
from mtpjax.held_out.padding import ignores_columns, ignores_rows
from mtpjax.held_out.schemes import Scheme
from mtpjax.learners.kernel_ridge import KernelRidge
from mtpjax.learners.svr import SVR
from mtpjax.learners.trees.forest import Forest
from mtpjax.runtime.devices import device_count
from mtpjax.runtime.options import pads
from mtpjax.runtime.programs import compiled
from mtpjax.verbs.problem import Problem

MOST_FOLDS = 20
ROWS = (64, 128, 192, 256, 320, 384, 512, 640, 768, 1024)  # where only the rows are padded
COLUMNS = ((4, 2), (32, 8))  # features and targets
# Empty columns cost a forest as much as full ones. Beyond this, compiling is cheaper.
MOST_TREES_TIMES_ROWS = 2**19


class Shape(NamedTuple):
    rows: int
    features: int
    targets: int


def shared_folds(problem: Problem, splitter: Splitter, setting: str) -> Scheme | None:
    """Plain folds of few rows, from one program for any number of them; None for other folds."""
    rows = len(problem.y)
    # A subclass may count the rows.
    is_plain = type(splitter) is KFold and setting == "row" and splitter.k <= rows <= ROWS[-1]
    if not (is_plain and pads()) or is_traced(problem) or device_count() > 1:
        return None
    split = _split(splitter, np.arange(ROWS[-1]) < rows, problem.key)
    if is_traced(split):  # inside a caller's jit, even though the data are constants
        return None
    masks: Any = [(np.array(mask)[:, :rows, None],) for mask in split]
    return Scheme(splitter, Masks(*masks), setting)


@compiled
def _split(splitter: KFold, live: Array, key: Key) -> tuple[Array, Array]:
    return splitter.split(live, live, key)


def shared_shape(problem: Problem, scheme: Scheme) -> Shape | None:
    """The shape to pad the problem to, or None if it is to be left as it is."""
    learner, x, y, weight, _ = problem
    if scheme.setting != "row" or isinstance(x, Sides | Sparse):
        return None
    if is_traced((problem, scheme)) or device_count() > 1:
        return None
    (rows, features), targets = x.shape, y.shape[1]
    if rows > ROWS[-1] or scheme.count > MOST_FOLDS or not (pads() and ignores_rows(learner)):
        return None
    if features + targets > 0.8 * rows:  # wide data has solvers of its own
        return None
    trees = sum(part.trees for part in parts(learner) if isinstance(part, Forest))
    is_cheap = trees * scheme.count * rows <= MOST_TREES_TIMES_ROWS
    roomy = [sizes for sizes in COLUMNS if features <= sizes[0] and targets <= sizes[1]]
    if not (roomy and is_cheap and weight.shape[1] == 1 and ignores_columns(learner)):
        return Shape(next(size for size in ROWS if size >= rows), features, targets)
    has_kernel = any(isinstance(part, KernelRidge | SVR) for part in parts(learner))
    return Shape(256 if has_kernel and rows <= 256 else ROWS[-1], *roomy[0 if trees else -1])


def padded(problem: Problem, scheme: Scheme, shape: Shape) -> tuple[Problem, Scheme]:
    """The problem with rows of weight 0 and columns of zeros, and its folds, which hold neither."""
    learner, x, y, weight, key = problem

    def grown(array: Any, *sizes: int) -> Any:
        larger = np.zeros(sizes, array.dtype)
        larger[tuple(map(slice, array.shape))] = array
        return larger

    x, y = grown(x, shape.rows, shape.features), grown(y, shape.rows, shape.targets)
    weight, k = grown(weight, shape.rows, weight.shape[1]), scheme.count
    assert scheme.masks is not None
    train, test = (grown(mask, k, shape.rows, 1) for (mask,) in scheme.masks)
    # The splitter now only bounds the folds' sizes.
    are_even = k > 1 and test.sum(1).max() <= math.ceil(shape.rows / k)
    are_even = are_even and train.sum(1).max() <= shape.rows - shape.rows // k
    bounds = KFold(k) if are_even else Assigned(None, k)
    return Problem(learner, x, y, weight, key), Scheme(bounds, Masks((train,), (test,)), "row")
