"""Leave-one-out predictions in closed form."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax.core.cells import Sides
from mtpjax.core.hooks import hook
from mtpjax.core.info import Info, info_of, raise_if_failed
from mtpjax.core.protocols import Learner, Unsupported, check_learner, outline
from mtpjax.folds.settings import check_setting
from mtpjax.folds.splitters import LeaveOneOut
from mtpjax.held_out.predictions import held_out
from mtpjax.held_out.schemes import Scheme
from mtpjax.inputs.sparse import dense_copy, is_sparse_matrix, read_sparse
from mtpjax.runtime.programs import compiled
from mtpjax.verbs.fitting import cleaned
from mtpjax.verbs.problem import Problem, prepare


@functools.partial(compiled, static=(1,))
def _in_closed_form(problem: Problem, setting: str) -> tuple[Array, Info]:
    problem, valid = cleaned(problem)
    found = held_out(problem, Scheme(LeaveOneOut(), None, setting))
    info = info_of(found.info, valid)
    known = problem.weight > 0 if isinstance(problem.x, Sides) else found.tested
    # A product, unlike a choice, makes the gradient of a failed fit NaN as well.
    y_hat = found.predictions * jnp.where(info.converged, 1, jnp.nan)
    return jnp.where(known, y_hat, jnp.nan), info


def leave_one_out(
    learner: Learner, x: Any, y: Any, *, t: Any = None, weight: Any = None, setting: str = "row"
) -> Array:
    """Predict each cell from a fit without it, in closed form.

    Kernel widths that were left to default are set once, from all rows.

    Args:
        learner: `Ridge`, `KernelRidge`, `KroneckerRidge` or `TwoStepRidge`.
        x: (n, p) features.
        y: (n, L) or (n,) targets, with NaN where unmeasured.
        t: (L, q) the targets' features, for a pairwise learner.
        weight: (n,) or (n, L).
        setting: What is left out with the cell: its "row", its "target", "both", or just the
            "cell".

    Returns:
        Predictions shaped like y. A pairwise learner gives NaN at cells of weight 0.

    Example:
        >>> refits = mtp.cross_predict(mtp.Ridge(), x, y, folds="loo")
        >>> np.allclose(mtp.leave_one_out(mtp.Ridge(), x, y), refits, atol=1e-4)
        True
    """
    check_learner(learner, "leave_one_out")
    check_setting(setting)
    if hook(learner, "leave_one_out") is None:
        raise Unsupported(
            f"{outline(learner)} has no closed form for leave-one-out. "
            "Use cross_predict with folds='loo', or with fewer folds."
        )
    if is_sparse_matrix(x):
        x = dense_copy(read_sparse(x, "x"), "x", "The closed form needs one. Use cross_predict.")
    problem, layout, y_origin, _ = prepare(learner, x, y, weight, None, t)
    y_hat, info = _in_closed_form(problem, setting)
    raise_if_failed(info)
    y_hat = y_hat if y_origin is None else y_hat + jnp.broadcast_to(y_origin, y_hat.shape)
    return y_hat[:, 0] if layout.flat else y_hat
