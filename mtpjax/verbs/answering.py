"""What every verb on a model shares: checking the rows, batching them, and marking failures."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.kinds import for_indicators
from mtpjax.core.names import Names, check_row_order
from mtpjax.core.protocols import Key
from mtpjax.core.sparse import is_sparse, row_has
from mtpjax.core.top_labels import TopLabels
from mtpjax.core.values import is_traced, ranges_hold
from mtpjax.distributions.gaussian import Gaussian
from mtpjax.distributions.parametric import Parametric
from mtpjax.distributions.points import Affine, Points
from mtpjax.inputs.arrays import Data, read, read_features
from mtpjax.inputs.checks import as_key, as_numbers, check_finite
from mtpjax.inputs.encoded import encoded_as, of_same_file
from mtpjax.inputs.labels import check_labels
from mtpjax.inputs.rounding import less_origin
from mtpjax.inputs.sparse import cast_features, dense_copy, is_from_scipy, is_sparse_matrix
from mtpjax.inputs.targets import read_targets
from mtpjax.models.abilities import abilities
from mtpjax.models.noise import defers
from mtpjax.runtime.batching import FEWEST_ROWS, map_rows
from mtpjax.runtime.chunks import in_chunks
from mtpjax.runtime.devices import across
from mtpjax.runtime.precision import cast
from mtpjax.runtime.programs import compiled
from mtpjax.verbs.kinds import check_kinds
from mtpjax.verbs.layout import Layout
from mtpjax.verbs.model import Model, check_model

DEFERRED_ROWS = 4096  # every batch repeats the work that the fit put off
# (model, x, given, key, settings) -> arrays that lead with the rows
Query = Callable[[Model, Any, Any, Key, Any], Any]


def run_query(
    query: Query,
    model: Model,
    x: Any,
    given: Any = None,
    key: Key = None,
    settings: Any = None,
    beside: Any = None,
    whole: bool = False,
    asks_noise: bool = False,
) -> Any:
    """Check the rows, and run a query on them; in batches and over the devices, unless `whole`.

    `beside` is an array with more about each row, which the query gets as `(given, beside)`.
    `asks_noise` says that the query needs the model's distribution.
    """
    x, given = checked_rows(model, x, given)
    given = given if beside is None else (given, beside)
    return run_checked(query, model, x, given, key, settings, whole, asks_noise)


def rows_at_once(model: Model) -> int:
    """The fewest rows in a batch that asks for a distribution."""
    return DEFERRED_ROWS if defers(model.fitted) else FEWEST_ROWS


def run_checked(
    query: Query,
    model: Model,
    x: Any,
    given: Any,
    key: Key,
    settings: Any,
    whole: bool = False,
    asks_noise: bool = False,
) -> Any:
    """`run_query`, on what `checked_rows` gave."""
    model, key, settings = unnamed(model), as_key(key), as_numbers(settings)
    fewest = rows_at_once(model) if asks_noise else FEWEST_ROWS

    def answer(rows: tuple[Any, Any]) -> Any:
        features = cast_features(rows[0]) if is_sparse_matrix(rows[0]) else rows[0]
        is_checked = isinstance(jax.tree.leaves(features)[0], np.ndarray)
        try:
            check_finite(features, "x", model.fills_missing)
        except ValueError:  # so that the message counts in all of x
            check_finite(cast_features(x), "x", model.fills_missing)
        return answer_rows(
            query, None if whole else fewest, is_checked, model, features, rows[1], key, settings
        )

    is_on_host = isinstance(x, np.ndarray) or is_from_scipy(x)
    if whole or not x.shape[0] or not is_on_host or is_traced((given, key, settings, model)):
        return answer((cast(x), given))
    width = x.shape[1] if isinstance(x, np.ndarray) else x.nnz // x.shape[0]
    return in_chunks(answer, (x, given), width + len(model.measured), fewest)


def unnamed(model: Model) -> Model:
    """The model without its names and offsets, which are no reason to compile again."""
    layout = model.layout
    t = layout.t and Layout(*layout.t[:2])
    plain = Layout(
        *layout[:2], t=t, has_repeats=layout.has_repeats, sparse=layout.sparse, kinds=layout.kinds
    )
    return model if layout == plain else dataclasses.replace(model, layout=plain)


def checked_features(layout: Layout, given: Any, name: str) -> Data:
    """Features as the model was fitted on them, but not yet cast."""
    columns = layout.x_columns or of_same_file(given, layout.file_columns)
    x = read_features(encoded_as(given, layout.file_columns or columns, name), name, columns)
    if x.values.shape[1] != layout.features:
        raise ValueError(
            f"{name} has {x.values.shape[1]} columns, but the model was fitted on "
            f"{layout.features}. (A Precomputed kernel has a row for each new item and a column "
            "for each old one.)"
        )
    if is_sparse_matrix(x.values) and not layout.sparse:
        reason = "The model was fitted to dense features. Give it fewer rows at a time."
        x = x._replace(values=dense_copy(x.values, name, reason))
    return x._replace(values=less_origin(x.values, layout.origin))


def checked_targets(model: Model, given: Any, name: str, x_rows: Names, count: int) -> Any:
    """Targets of `count` new rows as (n, L), in the model's order and with classes as codes."""
    layout = model.layout
    typed = read_targets(given, name, layout.targets, layout.classes) if layout.classes else None
    found = typed.data if typed else read(given, name, layout.targets)
    check_row_order({"x": x_rows, name: found.rows})
    y, shape = cast(found.values), (count, len(model.measured))
    y = y[:, None] if model.layout.flat and y.ndim == 1 else y
    if y.shape != shape:
        raise ValueError(
            f"{name} must have shape {shape}, with NaN where a target is unknown; got {y.shape}."
        )
    y = cast(typed.codes(layout.classes or (), name)) if typed else y
    if layout.kinds:
        check_kinds(layout.kinds, y, name)
    return y


def checked_rows(model: Model, x: Any, given: Any) -> tuple[Any, Any]:
    """x less its origin, and `given` as (n, L), once they are known to suit the model."""
    check_model(model)
    x = checked_features(model.layout, x, "x")
    if given is not None:
        given = checked_targets(model, given, "given", x.rows, x.values.shape[0])
        check_finite(given, "given", allow_missing=True)
        if abilities(model.fitted).classifier and not model.layout.kinds:
            check_labels(given, "given", advice="Write NaN where a label is unknown.")
    return x.values, given


@functools.partial(compiled, static=(0, 1, 2), rows=4)
def answer_rows(
    query: Query,
    fewest: int | None,
    is_checked: bool,
    model: Model,
    x: Array,
    given: Any,
    key: Key,
    settings: Any,
) -> Any:
    """The query's answer, with NaN for a failed fit, a bad row or a target that has no data.

    A batch has at least the `fewest` rows. With None, all the rows are one.
    """

    def of_share(shared: tuple[Model, Key, Any], rows: tuple[Array, Any]) -> Any:
        model, key, settings = shared
        return map_rows(
            lambda rows: query(model, rows[0], rows[1], key, settings), rows, fewest or 0
        )

    if fewest is None:
        answer = query(model, x, given, key, settings)
    elif is_sparse(x):  # its entries cannot be divided among devices by row
        answer = of_share((model, key, settings), (x, given))
    else:
        answer = across(of_share, (model, key, settings), (x, given))
    sound = model.info.converged & ranges_hold(settings)
    if not is_checked:
        sound &= ~row_has(jnp.isinf if model.fills_missing else lambda a: ~jnp.isfinite(a), x)

    def finish(y: Array) -> Array:
        # A product, unlike a choice, makes the gradient of a failed fit NaN as well.
        y = y * jnp.where(sound, 1, jnp.nan).reshape(-1, *(1,) * (y.ndim - 1))
        if y.ndim == 1:
            return y
        is_by_target = y.shape[-1] == len(model.measured)
        measured = (
            model.measured if is_by_target else for_indicators(model.layout.kinds, model.measured)
        )
        return jnp.where(measured, y, jnp.nan)

    if isinstance(answer, TopLabels):
        return answer._replace(scores=answer.scores * jnp.where(sound, 1, jnp.nan).reshape(-1, 1))
    if isinstance(answer, Gaussian):
        return dataclasses.replace(answer, center=finish(answer.center))
    if isinstance(answer, Parametric):
        return answer.transformed(Affine(finish))
    if isinstance(answer, Points):
        return dataclasses.replace(answer, points=finish(answer.points))
    is_flat = model.layout.flat and answer.ndim > 1 and answer.shape[-1] == 1
    return finish(answer)[..., 0] if is_flat else finish(answer)
