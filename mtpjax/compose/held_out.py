"""Held-out predictions inside a fit, for the combinators that learn from them."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.cells import Sides
from mtpjax.core.devices import spread
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Key, method, split_key, two_keys
from mtpjax.core.values import is_value
from mtpjax.folds.settings import Masks, cells, masks
from mtpjax.folds.splitters import KFold, LeaveOneOut, as_splitter, inner_splitter
from mtpjax.numerics.moments import safe_divide

Metric = Callable[..., Any]


class HeldOut(NamedTuple):
    """Predictions for the training cells by models that did not see them."""

    predictions: Array  # (n, L), 0 where no fold tests the cell
    tested: Array  # broadcasts to (n, L)
    info: Info


def score(metric: Metric, y: Any, y_hat: Any, weight: Any, y_train: Callable[[], Any]) -> Any:
    """Call a metric, with `weight` if it takes one, and with `y_train` if it needs that."""
    parameters, extras = inspect.signature(metric).parameters, {}
    if weight is not None and "weight" in parameters:
        extras["weight"] = weight
    if "y_train" in parameters:
        extras["y_train"] = y_train()
    return metric(y, y_hat, **extras)


def following(learner: Any, splitter: Any, setting: str) -> Any:
    """The learner with all the inner folds that it leaves open set to follow an outer scheme."""

    def follow(part: Any) -> Any:
        if not getattr(part, "has_inner_folds", False):
            return following(part, splitter, setting) if hasattr(part, "fit") else part
        folds = part.folds
        if folds is None or isinstance(folds, KFold):
            folds = inner_splitter(splitter, None if folds is None else folds.k)
        part = dataclasses.replace(part, folds=folds, setting=part.setting or setting)
        return inside(part, lambda inner: following(inner, folds or KFold(), part.setting))

    def inside(item: Any, change: Callable[[Any], Any]) -> Any:
        return jax.tree.map(
            lambda part: change(part) if is_value(part) else part,
            item,
            is_leaf=lambda part: part is not item and is_value(part),
        )

    return (
        follow(learner) if getattr(learner, "has_inner_folds", False) else inside(learner, follow)
    )


def set_folds(combinator: Any) -> None:
    """Check and convert the `folds` and `setting` of a combinator that is being built."""
    if combinator.folds is not None:
        object.__setattr__(combinator, "folds", as_splitter(combinator.folds))


def leaves_one_out(learner: Any, x: Any, weight: Array, folds: Any, setting: str) -> bool:
    """Whether held-out predictions come from the learner's closed form."""
    if not hasattr(learner, "leave_one_out") or not (
        folds is None or isinstance(folds, LeaveOneOut)
    ):
        return False
    if isinstance(x, Sides):  # its closed forms need a grid without holes
        return folds is not None or weight.shape[1] == 1
    return setting == "row"


def inner_masks(folds: Any, setting: str, y: Array, weight: Array, key: Key) -> Masks:
    """The masks of inner folds over the cells that have weight. By default there are five."""
    default = KFold(min(5, y.shape[1] if setting in ("target", "both") else len(y)))
    return masks(folds or default, setting, y, jnp.broadcast_to(weight > 0, y.shape), key)


def over_folds(
    predict: Callable[[Any, Array, Key], tuple[Array, Info]], shared: Any, split: Masks, key: Key
) -> HeldOut:
    """Gather `predict(shared, train mask, key)`, (..., n, L), over the cells each fold tests."""

    def of_fold(shared: Any, fold: tuple[Masks, Key]) -> HeldOut:
        predictions, info = predict(shared, cells(fold[0].train), fold[1])
        test = cells(fold[0].test)
        return HeldOut(jnp.where(test, predictions, 0), test, info)

    each = spread(of_fold, shared, (split, split_key(key, len(split.test[0]))))
    times = each.tested.sum(0)
    checks = {advice: passed.all(0) for advice, passed in each.info.checks.items()}
    info = Info(checks, residual=each.info.residual.max(0))
    return HeldOut(safe_divide(each.predictions.sum(0), times), times > 0, info)


def held_out(
    learner: Any, x: Any, y: Array, weight: Array, key: Key, folds: Any, setting: str,
    marginals: bool = False,
) -> HeldOut:  # fmt: skip
    """Held-out predictions by refitting, or by leave-one-out where that is free and in order."""
    if leaves_one_out(learner, x, weight, folds, setting) and not marginals:
        predictions, info = learner.leave_one_out(x, y, weight, setting)
        return HeldOut(predictions, jnp.ones((1, 1), bool), info)

    fold_key, key = two_keys(key)
    split = inner_masks(folds, setting, y, weight, fold_key)
    return refitted(learner, x, y, weight, key, split, marginals)


def refitted(
    learner: Any, x: Any, y: Array, weight: Array, key: Key, split: Masks, marginals: bool = False
) -> HeldOut:
    """The predictions, or a classifier's marginals, from a fit for each fold."""

    def predict(problem: tuple[Any, ...], train: Array, key: Key) -> tuple[Array, Info]:
        learner, x, y, weight = problem
        model = learner.fit(x, y, weight * train, key)
        if marginals:
            return method(model, "distribution")(x, None, None).mean(), info_of(model)
        return model.predict(x), info_of(model)

    return over_folds(predict, (learner, x, y, weight), split, key)
