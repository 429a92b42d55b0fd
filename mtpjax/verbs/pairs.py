"""Predictions for other targets' features `t`, and for a list of chosen cells."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.cells import Sides, as_indices, in_range
from mtpjax.core.protocols import Decoder, Key
from mtpjax.core.values import ranges_hold
from mtpjax.inputs.checks import check_finite
from mtpjax.models.abilities import abilities
from mtpjax.runtime.batching import FEWEST_ROWS, map_rows
from mtpjax.runtime.precision import cast
from mtpjax.runtime.programs import compiled
from mtpjax.verbs.answering import Query, answer_rows, checked_features, rows_at_once
from mtpjax.verbs.model import Model, require_ability

# Up to this many cells, predicting the grid and reading from it beats predicting cell by cell.
_SMALL_GRID = 2**26


def checked_sides(model: Model, x: Any, t: Any, pairs: Any) -> Sides:
    """The rows, the targets' features and the wanted cells, once they suit the model."""
    x = cast(x)
    check_finite(x, "x", model.fills_missing)
    if t is not None:
        if model.layout.t is None:
            raise ValueError("t was given, but the model was fitted without features of targets.")
        t = cast(checked_features(model.layout.t, t, "t").values)
        check_finite(t, "t", model.fills_missing)
    if pairs is not None:
        if not isinstance(pairs, tuple) or len(pairs) != 2:
            raise TypeError("pairs must be a tuple of two index vectors: (rows, targets).")
        rows = as_indices(pairs[0], "pairs: rows", len(x))
        targets = as_indices(pairs[1], "pairs: targets", len(model.measured if t is None else t))
        if len(rows) != len(targets):
            raise ValueError(f"pairs has {len(rows)} rows, but {len(targets)} targets.")
        pairs = rows, targets
    return Sides(x, t, pairs)


@functools.partial(compiled, static=(0,))
def answer_cells(
    query: Query, model: Model, sides: Sides, given: Any, key: Key, decoder: Decoder | None
) -> Array:
    """A query's (n, L) answer for the targets `sides.t`, or its (m,) cells at `sides.pairs`."""
    x, t, pairs = sides.x, sides.t, sides.pairs
    able, shape = abilities(model.fitted), (len(x), len(model.measured if t is None else t))
    # A decoder may need all the targets of a row, and so may settings for each target.
    is_by_cell = able.can("new_targets") and decoder is None and not able.own_decoder
    is_by_cell &= given is None
    fewest = FEWEST_ROWS if given is None and decoder is None else rows_at_once(model)

    def from_sides(pairs: Any) -> Array:
        answer = query(model, Sides(x, t, pairs), None, key, decoder)
        sound_rows = jnp.isfinite(x).all(1) & model.info.converged & ranges_hold(decoder)
        sound_targets = model.measured if t is None else jnp.isfinite(t).all(1)
        if pairs is None:
            return answer * jnp.where(sound_rows[:, None] & sound_targets, 1, jnp.nan)
        return answer.squeeze(1) * jnp.where(
            sound_rows[pairs[0]] & sound_targets[pairs[1]], 1, jnp.nan
        )

    def of_rows(rows: Any) -> Array:
        chosen = jax.tree.map(lambda array: array[rows], (x, given))
        return answer_rows(query, fewest, False, model, *chosen, key, decoder).reshape(-1, shape[1])

    def of_pairs(pairs: tuple[Array, Array]) -> Array:
        return jnp.take_along_axis(of_rows(pairs[0]), pairs[1][:, None], 1)[:, 0]

    if t is not None:
        require_ability(model, "new_targets")
    if pairs is None:
        return from_sides(None)
    if model.layout.t is not None and is_by_cell:
        found = from_sides(pairs)
    elif t is not None:
        found = from_sides(None)[pairs]
    elif not len(pairs[0]) or (len(x) <= len(pairs[0]) and math.prod(shape) <= _SMALL_GRID):
        found = of_rows(slice(None))[pairs]
    else:
        found = map_rows(of_pairs, pairs)
    return jnp.where(in_range(pairs[0], pairs[1], shape), found, jnp.nan)
