"""Leave-one-out predictions in closed form."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax.core.cells import Sides
from mtpjax.core.devices import compiled
from mtpjax.core.fitting import cleaned, precise
from mtpjax.core.info import Info, info_of, raise_if_failed
from mtpjax.core.inputs import Problem, prepare
from mtpjax.core.protocols import Learner, Unsupported, check_learner
from mtpjax.folds.settings import SETTINGS


@functools.partial(compiled, static=(1,))
@precise
def _held_out(problem: Problem, setting: str) -> tuple[Array, Info]:
    (learner, x, y, weight, _), valid = cleaned(problem)
    y_hat, info = learner.leave_one_out(x, y, weight, setting)
    info, live = info_of(info, valid), weight > 0
    known = live if isinstance(x, Sides) else live.sum(0) > live
    # A product, unlike a choice, makes the gradient of a failed fit NaN as well.
    return jnp.where(known, y_hat * jnp.where(info.converged, 1, jnp.nan), jnp.nan), info


def leave_one_out(
    learner: Learner, x: Any, y: Any, *, t: Any = None, weight: Any = None, setting: str = "row"
) -> Array:
    """Predict each cell from a fit without its "row", its "target", "both" or just the "cell".

    The result is shaped like y. A pairwise learner gives NaN at cells of weight 0. Kernel widths
    that were left to default are set once, from all rows.
    """
    check_learner(learner, "leave_one_out")
    if setting not in SETTINGS:
        raise ValueError(f"setting must be one of {SETTINGS}; got {setting!r}.")
    if not hasattr(learner, "leave_one_out"):
        raise Unsupported(
            f"{type(learner).__name__} has no closed form for leave-one-out. "
            "Use cross_predict with folds='loo', or with fewer folds."
        )
    problem, layout = prepare(learner, x, y, weight, None, t)
    y_hat, info = _held_out(problem, setting)
    raise_if_failed(info)
    return y_hat[:, 0] if layout.flat else y_hat
