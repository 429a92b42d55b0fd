"""Held-out predictions for many ridge strengths, from as few factorisations as the learner can."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.cells import Cells
from mtpjax.core.hooks import hook
from mtpjax.core.info import Info
from mtpjax.core.paths import replaced
from mtpjax.core.protocols import Pairwise
from mtpjax.core.sparse import is_sparse
from mtpjax.folds.settings import Masks
from mtpjax.folds.splitters import is_partition
from mtpjax.held_out.predictions import (
    HeldOut,
    has_others,
    held_out,
    mean_where,
    over_folds,
    trainable,
)
from mtpjax.held_out.schemes import Scheme
from mtpjax.learners.kernel_ridge import KernelRidge
from mtpjax.learners.ridge import Ridge
from mtpjax.learners.shortcuts import RidgePath
from mtpjax.runtime.branching import everywhere
from mtpjax.runtime.devices import map_across
from mtpjax.verbs.fitting import measured_targets
from mtpjax.verbs.problem import Problem

FEW_FITS = 20
_FAILED = "A fit on a path of alphas failed."


def path_fields(problem: Problem) -> tuple[str, ...]:
    """The learner's fields whose values share a factorisation, if it has a path for this data."""
    learner = problem.learner
    if (
        hook(learner, "held_out_path") is None
        or isinstance(problem.y, Cells)
        or is_sparse(problem.x)
    ):
        return ()
    return learner.path_fields if isinstance(learner, RidgePath) else ("alpha",)


def pays(problem: Problem, scheme: Scheme, points: int) -> bool:
    """Whether a path of so many points is quicker than refits. Its eigenvectors cost many fits."""
    fits_by_cholesky = isinstance(problem.learner, Ridge | KernelRidge)
    return not fits_by_cholesky or scheme.masks is None or points * scheme.count > FEW_FITS


def held_out_along(problem: Problem, scheme: Scheme, points: dict[str, Array]) -> HeldOut:
    """`held_out` at each of the `points`, which set `path_fields`. All but `tested` lead with them.

    A path rounds more than a single fit does. Where it misses the tolerance, it gives way to
    `held_out`, and only a point that fails there too has failed.
    """
    path = _path(problem, scheme, points)
    passed = jnp.broadcast_to(path.info.converged, len(path.predictions))
    if not _single_fit_is_closer(problem, scheme):
        return path._replace(info=Info({_FAILED: passed}))

    def checked(item: tuple[dict[str, Array], Array, Array]) -> tuple[Array, Array]:
        point, predictions, passed = item

        def one_by_one() -> tuple[Array, Array]:
            found = held_out(problem._replace(learner=replaced(problem.learner, point)), scheme)
            return jnp.where(passed, predictions, found.predictions), passed | found.info.converged

        return lax.cond(everywhere(passed), lambda: (predictions, passed), one_by_one)

    predictions, passed = lax.cond(
        everywhere(passed.all()),
        lambda: (path.predictions, passed),
        lambda: lax.map(checked, (points, path.predictions, passed)),
    )
    return HeldOut(predictions, path.tested, Info({_FAILED: passed}))


def _single_fit_is_closer(problem: Problem, scheme: Scheme) -> bool:
    learner = problem.learner
    if isinstance(learner, Pairwise):  # its fit uses the same eigenvectors as its path
        return False
    is_path_itself = isinstance(learner, RidgePath) and not learner.has_closer_leave_one_out
    return scheme.masks is not None or not is_path_itself


def _path(problem: Problem, scheme: Scheme, points: dict[str, Array]) -> HeldOut:
    learner, x, y, weight, _ = problem
    if isinstance(learner, RidgePath):
        alphas = jax.vmap(lambda point: replaced(learner, point).path_point())(points)
    else:
        alphas = points["alpha"]
    if scheme.masks is None:
        path = hook(learner, "held_out_path")
        predictions, info = path(x, y, weight, alphas, None, scheme.setting)
        return HeldOut(predictions, has_others(x, weight), info)

    def tested_by(problem: Problem, fold: Masks) -> Array:
        train, test = trainable(problem.weight, fold)
        return test & measured_targets(problem.x, problem.y, problem.weight * train)

    def of_fold(shared: tuple[Problem, Array], fold: Masks) -> tuple[Array, Array, Info]:
        problem, alphas = shared
        path, train = hook(problem.learner, "held_out_path"), trainable(problem.weight, fold)[0]
        predictions, info = path(*problem[1:4], alphas, train, scheme.setting)
        return predictions, tested_by(problem, fold), info

    if isinstance(learner, RidgePath) and scheme.setting == "row" and is_partition(scheme.splitter):
        test_rows, most = scheme.masks.test[0][..., 0], scheme.most_rows(len(y))
        if (found := learner.fold_path(x, y, weight, alphas, test_rows, most)) is not None:
            tested = jax.vmap(tested_by, (None, 0))(problem, scheme.masks)
            return HeldOut(found[0], tested.any(0), found[1])
    predictions, tested, info = map_across(of_fold, (problem, alphas), scheme.masks)
    return HeldOut(mean_where(tested[:, None], predictions), tested.any(0), over_folds(info))
