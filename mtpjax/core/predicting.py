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
from mtpjax.core.fitting import Model, precise
from mtpjax.core.points import Points
from mtpjax.core.protocols import Decoder, Key, method
from mtpjax.core.values import is_traced, is_value, ranges_hold

# (fitted model, x, given, key, settings) -> arrays that lead with the rows
Query = Callable[[Any, Array, Any, Key, Any], Any]


def predict(
    model: Model, x: Any, *, decoder: Decoder | None = None, given: Any = None, key: Key = None
) -> Array:
    """Predict the targets of the rows of `x`, in the units, order and shape of the training `y`.

    A `decoder` replaces the model's own. `given` (n, L) holds targets that are already known, and
    NaN elsewhere. A target that was never measured is predicted as NaN.
    """
    if decoder is not None and not (is_value(decoder) and callable(decoder)):
        raise TypeError(f"decoder must be a decoder, such as decode.Mean(); got {decoder!r}.")
    return ask(_predicted, model, x, given, key, decoder)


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


def _predicted(fitted: Any, x: Array, given: Any, key: Key, decoder: Any) -> Array:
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
    return method(fitted, "distribution")(x, given, key)


def ask(
    query: Query,
    model: Model,
    x: Any,
    given: Any = None,
    key: Key = None,
    settings: Any = None,
    whole: bool = False,
) -> Any:
    """Check the rows, and run a query on them in one compiled call; in batches unless `whole`."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be the result of mtpjax.fit; got {type(model).__name__}.")
    x, given = _checked_rows(model, x, given)
    arguments = inputs.as_key(key), inputs.as_numbers(settings)
    # Names and offsets are no reason to compile again.
    model = dataclasses.replace(model, layout=inputs.Layout(*model.layout[:2]))
    rows = len(x)
    padding = 0 if whole or rows == 0 else _padded_count(rows) - rows
    if not padding or is_traced((x, given, arguments, model)):
        return _answer(query, whole, model, x, given, *arguments)
    x, given = jax.tree.map(lambda a: np.concatenate([a, a[[-1] * padding]]), (x, given))
    answer = _answer(query, whole, model, x, given, *arguments)
    if is_traced(answer):
        return jax.tree.map(lambda a: a[:rows], answer)
    # Slicing on the device would compile once for each row count after all.
    return jax.device_put(jax.tree.map(lambda a: np.asarray(a)[:rows], answer))


def _padded_count(rows: int) -> int:
    """One of a few sizes, so that ever-changing row counts do not compile each time."""
    if rows <= 256:
        return next(size for size in (1, 16, 64, 256) if rows <= size)
    step = max(256, 1 << (rows.bit_length() - 3))
    return -(-rows // step) * step


def _checked_rows(model: Model, x: Any, given: Any) -> tuple[Any, Any]:
    layout = model.layout
    if model.measured.ndim != 1:
        raise ValueError("model is a stack of models; map over it with jax.vmap, or index it.")
    x = inputs.as_features(x, "x", layout.x_columns)
    if x.shape[1] != layout.features:
        raise ValueError(
            f"x has {x.shape[1]} columns, but the model was fitted on {layout.features}."
        )
    x = inputs.less_origin(x, layout.origin)
    inputs.check_finite(x, "x", model.fills_missing)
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


@functools.partial(jax.jit, static_argnums=(0, 1))
@precise
def _answer(
    query: Query,
    whole: bool,
    model: Model,
    x: Array,
    given: Any,
    key: Key,
    settings: Any,
) -> Any:
    def run(rows: tuple[Array, Any]) -> Any:
        return query(model.fitted, *rows, key, settings)

    answer = run((x, given)) if whole or len(x) == 0 else map_rows(run, (x, given))
    readable = ~jnp.isinf(x) if model.fills_missing else jnp.isfinite(x)
    sound = readable.all(1) & model.info.converged & ranges_hold(settings)

    def finish(y: Array) -> Array:
        # A product, unlike a choice, makes the gradient of a failed fit NaN as well.
        y = y * jnp.where(sound, 1, jnp.nan).reshape(-1, *(1,) * (y.ndim - 1))
        return jnp.where(model.measured, y, jnp.nan) if y.ndim > 1 else y

    if isinstance(answer, Points):
        return dataclasses.replace(answer, points=finish(answer.points))
    return finish(answer)[..., 0] if model.layout.flat and answer.ndim > 1 else finish(answer)
