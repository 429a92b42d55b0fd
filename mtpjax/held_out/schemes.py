"""Which cells each fold trains on and tests."""

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.cells import Cells, Sides, cell_values
from mtpjax.core.hooks import hook
from mtpjax.core.protocols import Learner, outline, pairwise_part
from mtpjax.core.sparse import is_sparse
from mtpjax.core.values import static, value
from mtpjax.folds.settings import Masks, check_setting, list_masks, masks
from mtpjax.folds.splitters import KFold, LeaveOneOut, Splitter, Stratified, most_tested, of_axes
from mtpjax.learners.shortcuts import RidgePath
from mtpjax.verbs.casting import joins_targets
from mtpjax.verbs.fitting import measured_targets
from mtpjax.verbs.problem import Problem

DEFAULT_FOLDS = 5


@value
class Scheme:
    """A splitter applied to a problem. `masks` is None for leave-one-out in closed form."""

    splitter: Splitter
    masks: Masks | None
    setting: str = static()

    @property
    def count(self) -> int:
        """The number of folds."""
        assert self.masks is not None
        return len(self.masks.test[0])

    def most_trained(self, rows: int) -> int:
        """A bound on the number of rows with weight that one fold trains on."""
        are_even = self.setting == "row" and isinstance(self.splitter, KFold | Stratified)
        return rows - rows // self.count if are_even else rows

    def most_rows(self, rows: int) -> int:
        """A bound on the number of rows in which one fold tests cells."""
        holds_out_rows = self.setting in ("row", "both")
        return most_tested(of_axes(self.splitter)[0], rows) if holds_out_rows else rows


def outer_scheme(problem: Problem, splitter: Splitter, setting: str) -> Scheme:
    """The folds of a cross-validation, which deal out every cell, measured or not."""
    return _scheme(problem, splitter, setting, jnp.ones(problem.y.shape, bool))


def inner_scheme(
    problem: Problem, splitter: Splitter | None, setting: str, by_refits: bool = False
) -> Scheme:
    """Folds over the cells that have weight: by default leave-one-out if it is free, or five.

    `by_refits` says that each fold's model is needed, and not just its predictions.
    """
    check_can_serve(problem.learner, setting)
    if not by_refits and _has_closed_form(problem, splitter, setting):
        return Scheme(LeaveOneOut(), None, setting)
    if splitter is None:
        targets = len(measured_targets(problem.x, problem.y, problem.weight))
        items = targets if setting in ("target", "both") else len(problem.x)
        splitter = KFold(min(DEFAULT_FOLDS, items))
    live = jnp.broadcast_to(problem.weight > 0, cell_values(problem.y).shape)
    return _scheme(problem, splitter, setting, live)


def check_can_serve(learner: Learner, setting: str) -> None:
    """Refuse to hold out whole targets from a learner that cannot predict an unseen one."""
    check_setting(setting)
    if setting in ("target", "both") and not joins_targets(learner):
        raise ValueError(
            f"{outline(learner)} cannot predict a target that it has not seen, so it has no "
            f"setting={setting!r}. Use setting='row' or 'cell', or a learner that relates the "
            "targets, such as KroneckerRidge or GraphRidge."
        )


def _has_closed_form(problem: Problem, splitter: Splitter | None, setting: str) -> bool:
    learner, x, y, weight, _ = problem
    if hook(learner, "leave_one_out") is None or isinstance(y, Cells) or is_sparse(x):
        return False
    if splitter is not None:
        # A pairwise learner finds out only when it runs whether its weights allow the closed form.
        weight = weight[:, :1]
    if isinstance(learner, RidgePath) and not learner.has_leave_one_out(weight, setting):
        return False
    is_default = splitter is None and (isinstance(x, Sides) or setting == "row")
    return is_default or isinstance(splitter, LeaveOneOut)


def _scheme(problem: Problem, splitter: Splitter, setting: str, live: Array) -> Scheme:
    y, key = problem.y, problem.key
    if isinstance(y, Cells):
        return Scheme(
            splitter, list_masks(splitter, setting, y, live, len(problem.x), key), setting
        )
    split, pairwise = masks(splitter, setting, y, live, key), pairwise_part(problem.learner)
    if pairwise is not None and pairwise.symmetric and setting == "cell":
        # A cell joins its mirror's fold. Other masks are mirrored by the learner itself.
        split = jax.tree.map(lambda mask: jnp.triu(mask) | jnp.triu(mask).mT, split)
    return Scheme(splitter, split, setting)
