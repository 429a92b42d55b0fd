"""The verbs that ask a fitted model about new rows."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core import inputs
from mtpjax.core.batching import map_rows
from mtpjax.core.cells import Sides, as_indices, in_range
from mtpjax.core.chunks import in_chunks
from mtpjax.core.devices import across, compiled
from mtpjax.core.fitting import Model, precise
from mtpjax.core.labels import Labels
from mtpjax.core.points import Points
from mtpjax.core.protocols import Decoder, Key, matched_to, method
from mtpjax.core.values import is_traced, is_value, ranges_hold

# (fitted model, x, given, key, settings) -> arrays that lead with the rows
Query = Callable[[Any, Array, Any, Key, Any], Any]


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
    """Predict the targets of the rows of `x`, in the units, order and shape of the training `y`.

    A `decoder` replaces the model's own. `given` (n, L) holds targets that are already known, and
    NaN elsewhere. A target that was never measured is predicted as NaN. A pairwise model predicts
    the targets whose features are `t`, by default those of training. `pairs=(rows, targets)` asks
    for a vector of just those cells.
    """
    if decoder is not None and not (is_value(decoder) and callable(decoder)):
        raise TypeError(f"decoder must be a decoder, such as decode.Mean(); got {decoder!r}.")
    if isinstance(model, Model):
        decoder = matched_to(decoder, model.layout.y_columns)
    if t is None and pairs is None:
        return ask(_predicted, model, x, given, key, decoder)
    x, given = _checked_rows(model, x, given)
    sides = _checked_sides(model, x, t, pairs)
    if model.layout.t is not None and given is not None:
        raise ValueError("given: a pairwise model cannot condition on known targets.")
    return _answer_cells(
        _unnamed(model), sides, given, inputs.as_key(key), inputs.as_numbers(decoder)
    )


def predict_members(model: Model, x: Any) -> Array:
    """(members, n, L) the prediction of each member of an ensemble, or each tree of a forest."""
    return jnp.moveaxis(ask(_members, model, x), 1, 0)


def out_of_bag(model: Model, x: Any) -> Array:
    """Predict each training row from the trees that did not draw it; NaN if they all did.

    `x` must be the training rows, in their order.
    """
    return ask(_out_of_bag, model, x, whole=True)


def distribution(model: Model, x: Any, *, given: Any = None, key: Key = None) -> Points:
    """The predictive distribution of each row, as weighted points in target space."""
    return ask(_points, model, x, given, key)


def _predicted(fitted: Any, x: Any, given: Any, key: Key, decoder: Any) -> Array:
    if given is not None:
        method(fitted, "condition")
    if decoder is not None:
        y_hat = decoder(method(fitted, "distribution")(x, given, key))
    else:
        y_hat = fitted.predict(x) if given is None else fitted.condition(x, given, key)
    return y_hat if given is None else jnp.where(jnp.isnan(given), y_hat, given)


def _members(fitted: Any, x: Array, *_: Any) -> Array:
    return method(fitted, "predict_members")(x)


def _out_of_bag(fitted: Any, x: Array, *_: Any) -> Array:
    return method(fitted, "out_of_bag")(x)


def _points(fitted: Any, x: Array, given: Any, key: Key, _: Any) -> Points:
    found = method(fitted, "distribution")(x, given, key)
    return found.as_points() if isinstance(found, Labels) else found


def ask(
    query: Query,
    model: Model,
    x: Any,
    given: Any = None,
    key: Key = None,
    settings: Any = None,
    beside: Any = None,
    whole: bool = False,
) -> Any:
    """Check the rows, and run a query on them; in batches and over the devices, unless `whole`.

    `beside` is an array with more about each row, which the query gets as `(given, beside)`.
    """
    x, given = _checked_rows(model, x, given)
    given = given if beside is None else (given, beside)
    model, key, settings = _unnamed(model), inputs.as_key(key), inputs.as_numbers(settings)

    def answer(rows: tuple[Any, Any]) -> Any:
        is_checked = isinstance(rows[0], np.ndarray)
        try:
            inputs.check_finite(rows[0], "x", model.fills_missing)
        except ValueError:  # so that the message counts in all of x
            inputs.check_finite(inputs.cast(x), "x", model.fills_missing)
        return _answer(query, whole, is_checked, model, *rows, key, settings)

    if (
        whole
        or not len(x)
        or not isinstance(x, np.ndarray)
        or is_traced((given, key, settings, model))
    ):
        return answer((inputs.cast(x), given))
    return in_chunks(answer, (x, given), x.shape[1] + len(model.measured))


def _unnamed(model: Model) -> Model:
    """The model without its names and offsets, which are no reason to compile again."""
    layout = model.layout
    plain = inputs.Layout(*layout[:2], t=layout.t and inputs.Layout(*layout.t[:2]))
    return model if layout == plain else dataclasses.replace(model, layout=plain)


def _checked_features(layout: inputs.Layout, x: Any, name: str) -> Any:
    x = inputs.as_features(x, name, layout.x_columns)
    if x.shape[1] != layout.features:
        raise ValueError(
            f"{name} has {x.shape[1]} columns, but the model was fitted on {layout.features}. "
            "(A Precomputed kernel has a row for each new item and a column for each old one.)"
        )
    return inputs.less_origin(x, layout.origin)


def _checked_sides(model: Model, x: Any, t: Any, pairs: Any) -> Sides:
    x = inputs.cast(x)
    inputs.check_finite(x, "x", model.fills_missing)
    if t is not None:
        if model.layout.t is None:
            raise ValueError("t was given, but the model was fitted without features of targets.")
        t = inputs.cast(_checked_features(model.layout.t, t, "t"))
        inputs.check_finite(t, "t", model.fills_missing)
    if pairs is not None:
        if not isinstance(pairs, tuple) or len(pairs) != 2:
            raise TypeError("pairs must be a tuple of two index vectors: (rows, targets).")
        rows = as_indices(pairs[0], "pairs: rows", len(x))
        targets = as_indices(pairs[1], "pairs: targets", len(model.measured if t is None else t))
        if len(rows) != len(targets):
            raise ValueError(f"pairs has {len(rows)} rows, but {len(targets)} targets.")
        pairs = rows, targets
    return Sides(x, t, pairs)


def _checked_rows(model: Model, x: Any, given: Any) -> tuple[Any, Any]:
    if not isinstance(model, Model):
        raise TypeError(f"model must be the result of mtpjax.fit; got {type(model).__name__}.")
    layout = model.layout
    if model.measured.ndim != 1:
        raise ValueError("model is a stack of models; map over it with jax.vmap, or index it.")
    x = _checked_features(layout, x, "x")
    if given is not None:
        given = inputs.cast(inputs.as_array(given, "given", layout.y_columns))
        given = given[:, None] if layout.flat and given.ndim == 1 else given
        if given.shape != (len(x), len(model.measured)):
            raise ValueError(
                f"given must have shape {(len(x), len(model.measured))}, with NaN where a target "
                f"is unknown; got {given.shape}."
            )
        inputs.check_finite(given, "given", allow_missing=True)
    return x, given


@functools.partial(compiled, static=(0, 1, 2), rows=4)
@precise
def _answer(
    query: Query,
    whole: bool,
    is_checked: bool,
    model: Model,
    x: Array,
    given: Any,
    key: Key,
    settings: Any,
) -> Any:
    def of_share(shared: tuple[Any, Key, Any], rows: tuple[Array, Any]) -> Any:
        fitted, key, settings = shared
        return map_rows(lambda rows: query(fitted, rows[0], rows[1], key, settings), rows)

    if whole:
        answer = query(model.fitted, x, given, key, settings)
    else:
        answer = across(of_share, (model.fitted, key, settings), (x, given))
    sound = model.info.converged & ranges_hold(settings)
    if not is_checked:
        sound &= (~jnp.isinf(x) if model.fills_missing else jnp.isfinite(x)).all(1)

    def finish(y: Array) -> Array:
        # A product, unlike a choice, makes the gradient of a failed fit NaN as well.
        y = y * jnp.where(sound, 1, jnp.nan).reshape(-1, *(1,) * (y.ndim - 1))
        return jnp.where(model.measured, y, jnp.nan) if y.ndim > 1 else y

    if isinstance(answer, Points):
        return dataclasses.replace(answer, points=finish(answer.points))
    return finish(answer)[..., 0] if model.layout.flat and answer.ndim > 1 else finish(answer)


@compiled
@precise
def _answer_cells(model: Model, sides: Sides, given: Any, key: Key, decoder: Any) -> Array:
    x, t, pairs = sides.x, sides.t, sides.pairs
    shape = len(x), len(model.measured if t is None else t)

    def of_rows(rows: Any) -> Array:
        chosen = jax.tree.map(lambda a: a[rows], (x, given))
        return _answer(_predicted, False, False, model, *chosen, key, decoder).reshape(-1, shape[1])

    def of_pairs(pairs: tuple[Array, Array]) -> Array:
        return jnp.take_along_axis(of_rows(pairs[0]), pairs[1][:, None], 1)[:, 0]

    if model.layout.t is not None:
        y = _predicted(model.fitted, sides, None, key, decoder)
        readable = (
            jnp.isfinite(x).all(1),
            jnp.isfinite(model.measured[:, None] if t is None else t).all(1),
        )
        if pairs is None:
            sound = readable[0][:, None] & readable[1]
        else:
            y, sound = y[:, 0], readable[0][pairs[0]] & readable[1][pairs[1]]
        y *= jnp.where(sound & model.info.converged & ranges_hold(decoder), 1, jnp.nan)
    elif not len(pairs[0]) or (len(x) <= len(pairs[0]) and shape[0] * shape[1] <= 2**26):
        y = of_rows(slice(None))[pairs]
    else:
        y = map_rows(of_pairs, pairs)
    return y if pairs is None else jnp.where(in_range(pairs[0], pairs[1], shape), y, jnp.nan)
