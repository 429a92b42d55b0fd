"""A learner with its data, checked and converted for the verbs that fit."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from mtpjax.core.cells import Cells, Sides, as_grid, as_indices, row_features, with_values
from mtpjax.core.hooks import takes_cells, traits
from mtpjax.core.names import (
    Names,
    are_same_set,
    check_row_order,
    first_names,
    is_numbered,
    matched,
    plain_names,
)
from mtpjax.core.protocols import Key, Learner, OfAnyTargets, check_learner, outline
from mtpjax.core.values import is_traced, parts
from mtpjax.inputs.arrays import Data, as_array
from mtpjax.inputs.checks import as_key, as_numbers
from mtpjax.inputs.encoded import encoding_of
from mtpjax.inputs.frames import rows_of
from mtpjax.inputs.rounding import counted_cells
from mtpjax.inputs.sparse import is_sparse_matrix
from mtpjax.inputs.targets import Typed, read_targets
from mtpjax.inputs.weights import as_weight
from mtpjax.kernels.precomputed import for_matrices
from mtpjax.runtime.precision import numerical_settings
from mtpjax.verbs.casting import check_differences, recentred_targets
from mtpjax.verbs.kinds import settled
from mtpjax.verbs.layout import Layout
from mtpjax.verbs.sides import cast_side, in_target_order, read_side, readers, shifted_side


class Problem(NamedTuple):
    """A checked learner with its data."""

    learner: Learner
    x: Any  # (n, p), less the layout's origin; `Sides` for a pairwise learner
    y: Any  # (n, L), with NaN at the holes; or `Cells`
    weight: Any  # (n, 1) if every target is known to share it, else (n, L); (m,) for `Cells`
    key: Key


class Prepared(NamedTuple):
    """A problem, with what it takes to answer in the user's terms."""

    problem: Problem
    layout: Layout
    y_origin: Any  # what was taken out of y before the cast, or None
    rows: Names  # the labels of the rows


@numerical_settings()
def prepare(
    learner: Learner,
    x: Any,
    y: Any,
    weight: Any,
    key: Any,
    t: Any = None,
    *,
    keep_cells: bool = False,
) -> Prepared:
    """Check and convert the arguments of a verb that fits.

    `Cells` become a grid, unless the verb says `keep_cells` and the learner can take them.
    """
    check_learner(learner, "fit")
    if key is None and traits(learner).random:
        raise ValueError(f"{outline(learner)} is random here: pass key=jax.random.key(0).")
    x_reader, t_reader, network = readers(learner, x, t)
    file_columns, x = encoding_of(x), read_side(x, x_reader, "x")
    typed = Typed(Data(y), ()) if isinstance(y, Cells) else _read_targets(y, x.values.shape[0])
    learner, targets, classes, kinds = settled(learner, typed)
    y = typed.data
    t = t_reader and read_side(t, t_reader, "t", y.labels)
    rows = {"x": x.rows, "y": y.rows} | ({"y's header": y.labels} if network else {})
    check_row_order(rows)

    has_repeats = False
    if isinstance(targets, Cells):
        sides = Sides(x.values, (t or x).values) if t or network else x.values
        targets, weight = _training_cells(targets, weight, sides)
        has_repeats = _has_repeats(targets, weight)
        if not (keep_cells and takes_cells(learner)) or network or is_sparse_matrix(x.values):
            targets, weight = as_grid(targets, weight, x.values.shape[0])
    is_flat = not isinstance(targets, Cells) and targets.ndim == 1
    targets = targets[:, None] if is_flat else targets
    count = targets.target_count if isinstance(targets, Cells) else targets.shape[1]
    names = _target_names(y, x if network else t, learner, count)
    if not isinstance(targets, Cells):
        weight = as_weight(weight, targets.shape, names, rows)
        if network:
            targets, weight = _mirrored(targets, weight)
        weight = _without_holes(targets, weight)

    undecided = next((part for part in parts(learner) if isinstance(part, OfAnyTargets)), None)
    if undecided is not None and _are_labels(targets, weight):
        learner = undecided.on_labels(learner)

    features, layout = shifted_side(x, x_reader, "x", _counted_rows(targets, weight))
    x_cast, layout = cast_side(features, x_reader, "x"), layout._replace(flat=is_flat)
    if t_reader is not None:
        t_features, t_layout = shifted_side(in_target_order(t, t_reader, y.labels), t_reader, "t")
        x_cast = Sides(x_cast, cast_side(t_features, t_reader, "t"))
        layout = layout._replace(t=t_layout)
    elif network:
        x_cast, layout = Sides(x_cast, x_cast), layout._replace(t=layout, network=True)
    row_labels = y.rows if x.rows is None else x.rows
    learner = matched(learner, names, row_labels, (x.columns, t.columns if t else None))
    learner = as_numbers(for_matrices(learner, x_cast))

    if isinstance(targets, Cells):
        values, origin = _cast_cells(targets, weight, learner)
        targets = with_values(targets, values)
    else:
        if layout.t is None:
            check_differences(learner, features, counted_cells(targets, weight), x.columns)
        targets, origin = recentred_targets(targets, weight, learner, names)
    problem = Problem(learner, x_cast, targets, weight, as_key(key))
    layout = layout._replace(
        targets=None if names is None else plain_names(names),
        classes=classes,
        kinds=kinds,
        file_columns=file_columns,
        has_repeats=has_repeats,
        sparse=is_sparse_matrix(x_cast),
    )
    return Prepared(problem, layout, origin, row_labels)


def _are_labels(y: Any, weight: Any) -> bool:
    """Whether y is known to hold nothing but 0 and 1."""
    if not isinstance(y, np.ndarray):
        return False
    counted = y[~np.isnan(y) & (is_traced(weight) or weight > 0)]
    return bool(((counted == 0) | (counted == 1)).all())


def _counted_rows(y: Any, weight: Any) -> Any:
    """An index of the rows that have weight. Padding must not decide how the others are cast."""
    if is_traced(weight) or (isinstance(y, Cells) and is_traced(y.rows)):
        return slice(None)
    if isinstance(y, Cells):
        return np.unique(y.rows[weight > 0])
    return slice(None) if weight.all() else weight.any(1)


def _read_targets(given: Any, rows: int) -> Typed:
    y = (typed := read_targets(given, "y")).data
    if y.values.ndim not in (1, 2) or len(y.values) != rows or y.values.size == 0:
        raise ValueError(
            f"y must have one row for each of the {rows} rows of x, and neither may be empty; "
            f"y has shape {y.values.shape}."
        )
    return typed


def _target_names(y: Data, t: Data | None, learner: Learner, count: Any) -> Names:
    """y's own names. Without them, the first argument that has some says what its columns are."""
    own = y.labels
    if y.frame is not None and y.frame.is_series and y.frame.labels[0] not in (None, ""):
        own = y.frame.labels
    if own is not None and not is_numbered(own):
        return own
    found: Names = None if t is None or t.rows is None else tuple(t.rows)
    if found is None or len(found) != count or is_numbered(found):
        found = first_names(learner, count)
    return own if found is None or are_same_set(own, found) else found


def _cast_cells(cells: Cells, weight: Any, learner: Learner) -> tuple[Any, Any]:
    """The values cast, and one origin for all of them."""
    values, origin = recentred_targets(cells.values[:, None], weight[:, None], learner, None)
    return values[:, 0], None if origin is None else origin.reshape(())


def _without_holes(y: Any, weight: Any) -> Any:
    """The weight with 0 at the holes, and in one column if all the targets share it."""
    holes = is_traced(y) or np.isnan(y).any()
    if is_traced((y, weight)):
        return jnp.broadcast_to(weight, y.shape) if holes else weight
    weight = np.where(np.isnan(y), 0, weight) if holes else weight
    if not weight.any():
        raise ValueError("Every cell of y is NaN or has a weight of zero: there is nothing to fit.")
    return weight[:, :1] if (weight == weight[:, :1]).all() else weight


def _training_cells(cells: Cells, weight: Any, x: Any) -> tuple[Cells, Any]:
    count = len(x.t) if isinstance(x, Sides) else cells.target_count
    if cells.target_count not in (None, count):
        raise ValueError(f"Cells: target_count is {cells.target_count}, but t has {count} rows.")
    parts = {"rows": cells.rows, "targets": cells.targets, "values": cells.values, "weight": weight}
    check_row_order({f"Cells: {name}": rows_of(part) for name, part in parts.items()})
    rows = as_indices(cells.rows, "Cells: rows", row_features(x).shape[0])
    targets = as_indices(cells.targets, "Cells: targets", count)
    values = as_array(cells.values, "Cells: values")
    if not (rows.shape == targets.shape == values.shape and len(rows)):
        raise ValueError(
            "Cells: rows, targets and values must be vectors of one length, and not empty; got "
            f"shapes {rows.shape}, {targets.shape} and {values.shape}."
        )
    if count is None and is_traced(targets):
        raise ValueError("Cells: traced targets need their number, as in target_count=L.")
    weight = _without_holes(values[:, None], as_weight(weight, (len(values), 1)))[:, 0]
    return Cells(rows, targets, values, count or int(targets.max()) + 1), weight


def _has_repeats(cells: Cells, weight: Any) -> bool:
    if is_traced((cells.rows, cells.targets)):
        return False
    places = np.asarray(cells.rows, np.int64) * (cells.target_count or 0) + cells.targets
    return not np.diff(np.sort(places if is_traced(weight) else places[weight > 0])).all()


def _mirrored(y: Any, weight: Any) -> tuple[Any, Any]:
    """A network in which each unmeasured cell is its mirror, and an object's weight its cells'."""
    if y.shape[0] != y.shape[1]:
        raise ValueError(f"With symmetric=True, y must be square; got shape {y.shape}.")
    weight = weight * weight.T if weight.shape[1] == 1 else weight
    xp: Any = jnp if is_traced((y, weight)) else np
    return xp.where(xp.isnan(y), y.T, y), xp.where(xp.isnan(y), weight.T, weight)
