"""The verbs that ask a fitted model for predictions and distributions."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.cells import Sides
from mtpjax.core.kinds import check_decoder
from mtpjax.core.names import matched
from mtpjax.core.protocols import Decoder, Distribution, Key, OfMembers, Unsupported
from mtpjax.core.values import is_traced, is_value
from mtpjax.distributions.gaussian import Gaussian
from mtpjax.distributions.parametric import Parametric
from mtpjax.distributions.points import Affine, Points
from mtpjax.inputs.checks import as_key, as_numbers
from mtpjax.inputs.classes import from_codes
from mtpjax.models.abilities import abilities
from mtpjax.models.noise import defers
from mtpjax.models.questions import prediction_of
from mtpjax.runtime.devices import on_host
from mtpjax.runtime.programs import compiled
from mtpjax.verbs.answering import checked_rows, run_query, unnamed
from mtpjax.verbs.kinds import shown
from mtpjax.verbs.model import Model, check_model, require_ability
from mtpjax.verbs.pairs import answer_cells, checked_sides

_GIVEN_WITH_T = "given holds training targets, so it cannot go with other targets `t`."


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
        that was never measured is NaN. A class that is named by text is its code; see `as_frame`.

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
        asks_noise = given is not None or decoder is not None
        found = run_query(predicted, model, x, given, key, decoder, asks_noise=asks_noise)
        return shown(found, model.layout)
    x, given = checked_rows(model, x, given)
    sides = checked_sides(model, x, t, pairs)
    if t is not None and given is not None:
        raise ValueError(_GIVEN_WITH_T)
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
    if is_traced(members) or model.layout.classes:
        return shown(members, model.layout)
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


def distribution(
    model: Model, x: Any, *, given: Any = None, t: Any = None, pairs: Any = None, key: Key = None
) -> Any:
    """The predictive distribution of each row. It includes the noise of a new target.

    Args:
        model: The result of `fit`. One that has no distribution says so, and names `Calibrated`.
        x: (n, p) features.
        given: (n, L) targets that are already known, and NaN elsewhere.
        t: As in `predict`, for a pairwise model.
        pairs: As in `predict`, for a pairwise model. Each cell is then a row with one target.
        key: For a model that draws its points. Without it, the draws are a fixed set.

    Returns:
        `Points`, with `mean`, `variance`, `quantile`, `modes`, `given` and `sample`. `Ridge`,
        `KernelRidge` and the pairwise learners give a Gaussian in closed form, which has those
        too, and `deviation`, `covariance` and `log_prob`. A model that was trained under a
        likelihood gives that likelihood's distribution, with `deviation` and `log_prob`.

    Example:
        >>> model = mtp.fit(mtp.Chain(mtp.Ridge()), x, y)
        >>> mtp.distribution(model, x).quantile([0.1, 0.9]).shape
        (2, 60, 3)
    """
    check_model(model)
    if t is None and pairs is None:  # a Gaussian has parts that all rows share, so it comes whole
        found = run_query(_points, model, x, given, key, whole=defers(model.fitted))
        if model.layout.classes and isinstance(found, Points):
            points = jnp.asarray(from_codes(found.points, model.layout.classes))
            found = dataclasses.replace(found, points=points)
        return dataclasses.replace(found, targets=model.layout.targets)
    if model.layout.t is None or given is not None:
        raise ValueError(
            "distribution takes t and pairs for a pairwise model, and without `given`. Leave them "
            "out, and read the cells from the result."
        )
    sides = checked_sides(model, checked_rows(model, x, None)[0], t, pairs)
    return _of_cells(unnamed(model), sides, as_key(key))


@compiled
def _of_cells(model: Model, sides: Sides, key: Key) -> Any:
    require_ability(model, "new_targets")
    found = _points(model, sides, None, key, None)
    return found.transformed(Affine(lambda y: y * jnp.where(model.info.converged, 1, jnp.nan)))


def forecast_of(model: Model, x: Any, given: Any, key: Key) -> Any:
    """The model's distribution, unless it leaves out noise."""
    require_ability(model, "distribution")
    require_ability(model, "noise")
    if model.layout.has_repeats:
        raise Unsupported(
            "The model was fitted to the means of repeated Cells, which hide the noise of one "
            "measurement. Give each repeat a row of its own, with Calibrated and folds.Grouped; "
            "or, for the distribution of such a mean, average the repeats yourself."
        )
    return distribution_of(model, x, given, key)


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
        check_decoder(decoder, model.layout.kinds)
        found = distribution_of(model, x, given, key)
        if isinstance(decoder, OfMembers) and abilities(model.fitted).can("predict_members"):
            found = found if given is not None else _of_members(model, x, found)
        return with_given(decoder(found), given)
    if given is not None:
        require_ability(model, "condition")
    return with_given(prediction_of(model.fitted, x, given, key), given)


def _of_members(model: Model, x: Array, own: Distribution) -> Points:
    """The members' predictions as points, in the unit of the model's `own` distribution."""
    members = model.fitted.predict_members(x)
    is_real = ~jnp.isnan(members).all(2)  # `Tuned` may have chosen fewer than there is room for
    found = Points.of(jnp.where(is_real[..., None], members, members[:, :1]), 1.0 * is_real)
    return dataclasses.replace(found, unit=own.as_points().unit)


def _members(model: Model, x: Array, *_: Any) -> Array:
    require_ability(model, "predict_members")
    return model.fitted.predict_members(x)


def _out_of_bag(model: Model, x: Array, *_: Any) -> Array:
    require_ability(model, "out_of_bag")
    return model.fitted.out_of_bag(x)


def _points(model: Model, x: Any, given: Any, key: Key, _: Any) -> Any:
    found = forecast_of(model, x, given, key)
    return found if isinstance(found, Gaussian | Parametric) else found.as_points()
