"""Reading the features of the rows and of the targets, for a fit."""

import math
from typing import Any

import jax
import numpy as np

from mtpjax.core.hooks import traits
from mtpjax.core.names import Names, as_text, positions
from mtpjax.core.protocols import Kernel, Learner, is_learner, outline, pairwise_part
from mtpjax.core.sparse import reads_sparse
from mtpjax.core.values import is_traced
from mtpjax.inputs.arrays import Data, read_features, read_square, read_target_features
from mtpjax.inputs.checks import check_finite, refuse
from mtpjax.inputs.columns import Columns
from mtpjax.inputs.frames import is_frame
from mtpjax.inputs.rounding import less_origin, unless_flattened
from mtpjax.inputs.sparse import cast_features, dense_copy, is_from_scipy, is_sparse_matrix
from mtpjax.kernels.precomputed import is_precomputed
from mtpjax.runtime.devices import on_host
from mtpjax.verbs.casting import check_resolution, features_origin
from mtpjax.verbs.layout import Layout


def readers(learner: Learner, x: Any, t: Any) -> tuple[Learner | Kernel, Kernel | None, bool]:
    """What reads x, what reads t, and whether the targets are the rows."""
    pairwise = pairwise_part(learner)
    if pairwise is None:
        if t is not None:
            raise ValueError(
                f"t was given, but {outline(learner)} does not use features of the targets. "
                "Leave it out, or use KroneckerRidge or TwoStepRidge."
            )
        return learner, None, False
    if pairwise.symmetric and t is not None and t is not x:
        raise ValueError("t: with symmetric=True the targets are the rows of x, so leave t out.")
    if pairwise.symmetric:
        return pairwise.x_kernel, None, True
    if t is None:
        raise ValueError(
            f"{type(pairwise).__name__} needs t: the features of the targets, one row for each "
            "column of y, or their kernel matrix."
        )
    return pairwise.x_kernel, pairwise.t_kernel or pairwise.x_kernel, False


def read_side(given: Any, reader: Learner | Kernel, name: str, targets: Names = None) -> Data:
    """Features, or a kernel matrix with its columns in the order of its rows."""
    if is_precomputed(reader) and is_frame(given):
        return read_square(given, name)
    side = read_target_features(given, targets) if name == "t" else read_features(given, name)
    if not is_sparse_matrix(side.values) or reads_sparse(reader, math.prod(side.values.shape)):
        return side
    reason = (
        f"{outline(reader)} needs dense features. Use Ridge, Logistic or Linear, which keep them "
        "sparse, or reduce them first, as with a truncated SVD."
    )
    return side._replace(values=dense_copy(side.values, name, reason))


def in_target_order(t: Data, reader: Kernel, targets: Names) -> Data:
    """The rows of t that the `targets` name, in their order; a kernel's columns too."""
    order = positions(t.rows, targets, "t")
    values, labels = t.values if order is None else t.values[order], t.labels or targets
    if not is_precomputed(reader) or t.values.shape[0] != t.values.shape[1] or labels is None:
        return t._replace(values=values)
    if order is not None:
        values, labels = values[:, order], [labels[k] for k in order]
    return t._replace(values=values, columns=Columns.numeric(as_text(labels)))


def shifted_side(
    side: Data, reader: Learner | Kernel, name: str, rows: Any = slice(None)
) -> tuple[Any, Layout]:
    """Features less their origin, not yet cast, and the layout that repeats that for new rows.

    Only the `rows` have a say in the origin.
    """
    is_on_host = isinstance(side.values, np.ndarray) or is_from_scipy(side.values)
    counted = side._replace(values=side.values[rows]) if is_on_host else side
    origin = features_origin(counted, reader, name)
    check_resolution(counted.values, origin, reader, name)
    layout = Layout(side.values.shape[1], False, side.columns, None, origin)
    return less_origin(side.values, origin), layout


def cast_side(features: Any, reader: Learner | Kernel, name: str) -> Any:
    """Features cast, once they are known to be finite."""
    features = cast_features(features, to_fit=True)
    if not is_learner(reader) and not is_traced(features):  # a pairwise learner's kernel
        refuse(np.isnan(on_host(features)), name, "NaN", "Fill the gaps before a pairwise fit.")
    check_finite(features, name, traits(reader).fills_missing)
    return unless_flattened(features) if isinstance(features, jax.core.Tracer) else features
