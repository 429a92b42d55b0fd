"""The verbs that ask a fitted model for predictions and distributions."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.names import matched
from mtpjax.core.protocols import Decoder, Distribution, Key
from mtpjax.core.values import is_traced, is_value
from mtpjax.distributions.points import Points
from mtpjax.inputs.checks import as_key, as_numbers
from mtpjax.models.questions import prediction_of
from mtpjax.runtime.devices import on_host
from mtpjax.verbs.answering import checked_rows, run_query, unnamed
from mtpjax.verbs.model import Model, require_ability
from mtpjax.verbs.pairs import answer_cells, checked_sides


def predict(
    model: Model,
    x: Any,
    *,
    t: Any = None,
    decoder: Decoder | None = None,
    given: Any = None,
    pairs: Any = None,
    key: Key = None,
) -> Array:
    """Predict the targets of new rows.

    Args:
        model: The result of `fit`.
        x: (n, p) features. A data frame's columns are matched by name.
        t: (L, q) for a pairwise model, the features of the targets to predict. By default they
            are those of training.
        decoder: A rule from `mtpjax.decode`, in place of the model's own.
        given: (n, L) targets that are already known, and NaN elsewhere.
        pairs: Two index vectors, (rows, targets), to predict just those cells.
        key: For a model that estimates by sampling. Without it, the draws are a fixed set.

    Returns:
        (n, L) in the units, order and shape of the training y, or (m,) for m `pairs`. A target
        that was never measured is NaN.

    Example:
        >>> model = mtp.fit(mtp.Chain(mtp.Ridge()), x, y)
        >>> mtp.predict(model, x[:1], given=[[2.0, np.nan, np.nan]])[0, 0].item()
        2.0
    """
    if decoder is not None and not (is_value(decoder) and callable(decoder)):
        raise TypeError(f"decoder must be a decoder, such as decode.Mean(); got {decoder!r}.")
    if decoder is not None and isinstance(model, Model):
        decoder = matched(decoder, model.layout.targets)
    if t is None and pairs is None:
        return run_query(predicted, model, x, given, key, decoder)
    x, given = checked_rows(model, x, given)
    sides = checked_sides(model, x, t, pairs)
    if model.layout.t is not None and given is not None:
        raise ValueError("given: a pairwise model cannot condition on known targets.")
    return answer_cells(predicted, unnamed(model), sides, given, as_key(key), as_numbers(decoder))


def predict_members(model: Model, x: Any) -> Array:
    """Predict with each member of an ensemble, or each tree of a forest.

    Args:
        model: A fitted `Ensemble` or `Forest`, alone or inside wrappers.
        x: (n, p) features.

    Returns:
        (members, n, L). Where `Tuned` chose the number of members and this is called under a
        transformation, there are as many as in the largest candidate, and the surplus are NaN.

    Example:
        >>> model = mtp.fit(mtp.Ensemble(mtp.Ridge(), 4, bootstrap=True), x, y, key=key)
        >>> mtp.predict_members(model, x).shape
        (4, 60, 3)
    """
    members = jnp.moveaxis(run_query(_members, model, x), 1, 0)
    if is_traced(members):
        return members
    is_surplus = np.isnan(on_host(members[:, :1])).reshape(len(members), -1).all(1)
    return members[~is_surplus] if 0 < is_surplus.sum() < len(members) else members


def out_of_bag(model: Model, x: Any) -> Array:
    """Predict each training row from the trees that did not draw it.

    Args:
        model: A fitted `Forest` with `bootstrap=True`, alone or inside wrappers.
        x: (n, p) the training rows, in their order. Other rows are refused.

    Returns:
        (n, L), with NaN for a row that every tree drew.

    Example:
        >>> model = mtp.fit(mtp.Forest(30), x, y, key=key)
        >>> bool(mtp.metrics.mse(y, mtp.out_of_bag(model, x)) < y.var())
        True
    """
    found = run_query(_out_of_bag, model, x, whole=True)
    if not is_traced(found) and model.info.converged and np.isnan(on_host(found)).all():
        raise ValueError(
            f"{model.learner_name} has no out-of-bag predictions for x. It must be the training "
            "rows in their order, and the forest needs bootstrap=True. Otherwise use cross_predict."
        )
    return found


def distribution(model: Model, x: Any, *, given: Any = None, key: Key = None) -> Points:
    """The predictive distribution of each row, as weighted points in target space.

    Args:
        model: A fitted forest, chain, ensemble or classifier, alone or inside wrappers.
        x: (n, p) features.
        given: (n, L) targets that are already known, and NaN elsewhere.
        key: For a model that draws its points. Without it, the draws are a fixed set.

    Returns:
        `Points`, with `mean`, `quantile`, `modes` and `sample`.

    Example:
        >>> model = mtp.fit(mtp.Chain(mtp.Ridge()), x, y)
        >>> mtp.distribution(model, x).quantile([0.1, 0.9]).shape
        (2, 60, 3)
    """
    return run_query(_points, model, x, given, key)


def distribution_of(model: Model, x: Any, given: Any, key: Key) -> Distribution:
    """The model's distribution in its own form, or a refusal."""
    require_ability(model, "distribution")
    return model.fitted.distribution(x, given, key)


def with_given(y_hat: Array, given: Any) -> Array:
    """Predictions, with the known targets in their places."""
    return y_hat if given is None else jnp.where(jnp.isnan(given), y_hat, given)


def predicted(model: Model, x: Any, given: Any, key: Key, decoder: Decoder | None) -> Array:
    """The query of `predict`."""
    if decoder is not None:
        return with_given(decoder(distribution_of(model, x, given, key)), given)
    if given is not None:
        require_ability(model, "condition")
    return with_given(prediction_of(model.fitted, x, given, key), given)


def _members(model: Model, x: Array, *_: Any) -> Array:
    require_ability(model, "predict_members")
    return model.fitted.predict_members(x)


def _out_of_bag(model: Model, x: Array, *_: Any) -> Array:
    require_ability(model, "out_of_bag")
    return model.fitted.out_of_bag(x)


def _points(model: Model, x: Array, given: Any, key: Key, _: Any) -> Points:
    return distribution_of(model, x, given, key).as_points()
