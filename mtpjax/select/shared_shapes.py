"""Padding small cross-validations, so that data sets of other shapes share a compiled program.

Such a program takes a second or two to compile and a tenth of one to run. A learner's first data set
is only rounded up in its rows. If one comes that does not fit in that shape, the script is a table
over data sets, and whatever differed is given ample room for the rest.
"""

import functools
import math
import threading
from typing import Any, NamedTuple

import jax
import numpy as np

from mtpjax.core.values import is_traced, parts
from mtpjax.folds.settings import Masks
from mtpjax.folds.splitters import Assigned, KFold
from mtpjax.held_out.padding import ignores_columns, ignores_rows
from mtpjax.held_out.schemes import Scheme
from mtpjax.learners.trees.forest import Forest
from mtpjax.runtime.devices import device_count
from mtpjax.verbs.problem import Problem

ROWS = (64, 128, 192, 256, 384, 512, 768, 1024)
AMPLE = ((1024,), (32, 64), (8, 16))  # rows, features and targets
MOST_FOLDS = 20
MOST_TREES = 1000  # in all the folds; with more, empty columns cost more than compiling does


class Shape(NamedTuple):
    rows: int
    features: int
    targets: int


class _Shapes:
    """The shapes that one learner has been compiled for. A data set keeps the one it first got."""

    def __init__(self) -> None:
        self.given: dict[Shape, Shape] = {}
        self.lock = threading.Lock()

    def holding(self, needed: Shape) -> Shape:
        with self.lock:
            if needed not in self.given:
                known = [one for one in self.given.values() if min(np.subtract(one, needed)) >= 0]
                self.given[needed] = min(known, key=math.prod) if known else self._new(needed)
            return self.given[needed]

    def _new(self, needed: Shape) -> Shape:
        sizes = zip(needed, *self.given, strict=True)
        return Shape(
            *(
                seen[0] if len(set(seen)) == 1 else _next_of(ample, max(seen))
                for seen, ample in zip(sizes, AMPLE, strict=True)
            )
        )


@functools.lru_cache(256)
def _shapes_of(structure: Any, folds: int) -> _Shapes:
    return _Shapes()


def _next_of(sizes: tuple[int, ...], least: int) -> int:
    return next(size for size in sizes if size >= least)


def shared_shape(problem: Problem, scheme: Scheme) -> Shape | None:
    """The shape to pad the problem to, or None if it is to be left as it is."""
    learner, x, y, weight, _ = problem
    if scheme.setting != "row" or is_traced((problem, scheme)) or device_count() > 1:
        return None
    if len(y) > ROWS[-1] or not ignores_rows(learner) or scheme.count > MOST_FOLDS:
        return None
    needed = Shape(_next_of(ROWS, len(y)), x.shape[1], y.shape[1])
    if needed.features + needed.targets > 0.8 * len(y):  # wide data has solvers of its own
        return None
    trees = sum(part.trees for part in parts(learner) if isinstance(part, Forest))
    is_narrow = needed.features <= AMPLE[1][-1] and needed.targets <= AMPLE[2][-1]
    is_cheap = is_narrow and trees * scheme.count <= MOST_TREES
    if is_cheap and weight.shape[1] == 1 and ignores_columns(learner):
        return _shapes_of(jax.tree.structure(learner), scheme.count).holding(needed)
    return needed


def padded(problem: Problem, scheme: Scheme, shape: Shape) -> tuple[Problem, Scheme]:
    """The problem with rows of weight 0 and columns of zeros, and its folds, which hold neither."""
    learner, x, y, weight, key = problem

    def grown(array: Any, *sizes: int) -> np.ndarray:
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
