"""Making the folds inside a learner follow those of the cross-validation around it."""

from typing import Any

import jax

from mtpjax.core.paths import replaced
from mtpjax.core.protocols import Learner, is_learner
from mtpjax.core.values import is_value
from mtpjax.folds.settings import check_setting
from mtpjax.folds.splitters import KFold, Splitter, as_splitter, inner_splitter
from mtpjax.held_out.schemes import Scheme, inner_scheme
from mtpjax.verbs.problem import Problem


class InnerFolds:
    """The base class of learners that hold data out while they fit.

    Each has the fields `folds` and `setting`, which are None where the user left them open.
    """

    folds: Any
    setting: str | None

    def check_folds(self) -> None:
        """Check and convert both fields, as the learner is built."""
        if self.folds is not None:
            object.__setattr__(self, "folds", as_splitter(self.folds))
        if self.setting is not None:
            check_setting(self.setting)

    def nested(self, learner: Learner) -> Learner:
        """An inner learner, with its own open folds set to follow this one's."""
        return following(learner, self.folds or KFold(), self.setting or "row")

    @property
    def rows_are_exchangeable(self) -> bool:
        """Whether the folds take no account of groups or of time."""
        return self.folds is None or isinstance(self.folds, KFold)

    def scheme(self, problem: Problem, by_refits: bool = False) -> Scheme:
        """How this learner holds out the data of an inner problem."""
        return inner_scheme(problem, self.folds, self.setting or "row", by_refits)


def following(learner: Any, splitter: Splitter, setting: str) -> Any:
    """The learner with all the inner folds that it leaves open set to follow an outer scheme."""
    if isinstance(learner, InnerFolds):
        folds = learner.folds
        if folds is None or isinstance(folds, KFold):  # a count keeps the outer kind
            folds = inner_splitter(splitter, None if folds is None else folds.k)
        splitter, setting = folds or KFold(), learner.setting or setting
        learner = replaced(learner, {"folds": folds, "setting": setting})

    def is_inner(part: object) -> bool:
        return part is not learner and is_value(part)

    return jax.tree.map(
        lambda part: following(part, splitter, setting) if is_learner(part) else part,
        learner,
        is_leaf=is_inner,
    )
