"""Casting the training data for one learner: right in float32, or refused."""

from typing import Any

import numpy as np

from mtpjax import kernels
from mtpjax.core.hooks import hook, traits
from mtpjax.core.names import Names, listed
from mtpjax.core.paths import settings
from mtpjax.core.protocols import Kernel, Learner, Pairwise, is_equivariant
from mtpjax.core.values import is_traced, parts
from mtpjax.feature_maps import Nystrom, RandomFourier
from mtpjax.graphs import TargetGraph
from mtpjax.inputs.arrays import Data
from mtpjax.inputs.columns import Columns
from mtpjax.inputs.rounding import (
    TOLERANCE,
    cast_targets,
    counted_cells,
    less_origin,
    lost_difference,
    origin_of,
    refuse_rounding,
    rounding_loss,
    sample_of,
)
from mtpjax.inputs.sparse import full_columns, is_from_scipy
from mtpjax.kernels.precomputed import is_precomputed
from mtpjax.runtime.precision import USE_X64, cast, float_dtype

# Predictions are float32 too. Rounding them may cost this share of the targets' spread, which is a
# quarter of a per cent of their variance.
MOST_ROUNDING_OF_ANSWERS = 0.05


def features_origin(x: Data, reader: Learner | Kernel, name: str) -> tuple[float, ...] | None:
    """The offset to take out of those features that the cast would flatten."""
    if is_from_scipy(x.values):
        return _sparse_origin(x.values) if traits(reader).shift_invariant else None
    loss = rounding_loss(x.values)
    origin = origin_of(x.values, loss)
    if origin is None or is_precomputed(reader):
        return None
    if traits(reader).shift_invariant:
        return tuple(origin.tolist())
    labels = None if x.columns is None else x.columns.encoded_names
    refuse_rounding(loss, name, labels, "Subtract a constant, wrap the learner in Standardized")
    return None


def _sparse_origin(x: Any) -> tuple[float, ...] | None:
    """Sparse x is centred after its products, so even an offset that the cast keeps is a loss."""
    (columns, values), origin = full_columns(x), np.zeros(x.shape[1])
    with np.errstate(all="ignore"):
        level = np.ma.masked_invalid(values).mean(0, dtype=float).filled(0)
        is_far = np.abs(level) > 10 * np.ma.masked_invalid(values).std(0, dtype=float).filled(0)
    origin[columns[is_far]] = level[is_far]
    return tuple(origin.tolist()) if is_far.any() else None


def check_resolution(x: Any, origin: Any, reader: Learner | Kernel, name: str) -> None:
    """Refuse features whose rounding a narrow kernel would see, such as minutes a year apart."""
    narrow = [part for part in parts(reader) if isinstance(part, kernels.RBF | kernels.Laplacian)]
    gammas = [(part, part.gamma) for part in narrow if part.gamma is not None]
    if not gammas or not isinstance(x, np.ndarray) or traits(reader).fills_missing:
        return  # a default width, like a standardised feature, follows the spread
    sample = less_origin(sample_of(x), origin)
    error = np.sqrt(np.square(cast(sample) - sample).mean(0))
    for kernel, gamma in gammas:
        if not is_traced(gamma):
            per_unit = np.max(np.asarray(gamma)) ** (0.5 if isinstance(kernel, kernels.RBF) else 1)
            if TOLERANCE < per_unit * error.max() < np.inf:
                raise ValueError(
                    f"{name}: column {error.argmax()} spans so many widths of {kernel!r} that "
                    f"float32 would change the kernel's values. Fit its clusters apart, or "
                    f"{USE_X64} (x64)."
                )


def recentred_targets(y: Any, weight: Any, learner: Learner, names: Names) -> tuple[Any, Any]:
    """y cast, less an origin where it lies far from zero and the learner allows; and the origin."""
    counted = counted_cells(y, weight)
    origin = origin_of(counted, rounding_loss(counted, of_answers=True))
    if origin is None or not is_equivariant(learner):
        advice = "Subtract a constant, wrap the learner in Standardized with targets=True"
        return cast_targets(y, counted, names, advice), None
    refuse_rounding(
        rounding_loss(counted), "y", names, "Subtract a constant", MOST_ROUNDING_OF_ANSWERS
    )
    if joins_targets(learner):  # a target may take its level from the others, so all move together
        origin = np.nanmedian(counted)
    origin = cast(np.asarray(origin))
    y = y - origin.astype(float)
    return cast_targets(y, counted_cells(y, weight), names), origin


def joins_targets(learner: Learner) -> bool:
    """Whether the learner can predict a target from the others, by their features or a graph."""
    return any(isinstance(part, Pairwise | TargetGraph) for part in parts(learner))


def check_differences(learner: Learner, x: Any, y: Any, columns: Columns | None) -> None:
    """Refuse a linear fit that needs a difference between features which the cast would drown."""
    is_on_host = isinstance(x, np.ndarray) and isinstance(y, np.ndarray)
    if not is_on_host or float_dtype() == np.float64 or not _is_linear(learner):
        return
    alpha = _least_alpha(learner)
    if traits(learner).fills_missing:  # it standardises, so alpha acts on columns of variance 1
        alpha = alpha * np.ma.masked_invalid(sample_of(x)).var(0, dtype=float).filled(0)
    if lost := lost_difference(x, y, alpha):
        shown = lost if columns is None else [columns.encoded_names[k] for k in lost]
        raise ValueError(
            f"x: y depends on a difference between the columns {listed(shown)} that is too small "
            "for float32 beside the columns themselves. Replace one of them by the difference, "
            f"as an end time by the duration, or {USE_X64} (x64)."
        )


def _is_linear(learner: Learner) -> bool:
    """Whether it fits coefficients to x itself. No other learner finds such a difference."""
    inside = list(parts(learner))
    if any(isinstance(part, Nystrom | RandomFourier) for part in inside):
        return False
    return any(hook(p, "sums_over_rows") is True or isinstance(p, kernels.Linear) for p in inside)


def _least_alpha(learner: Learner) -> float:
    """The least ridge penalty in the learner or its grid. One that is traced counts as 1."""
    alphas = [alpha for path, alpha in settings(learner) if path.rpartition(".")[2] == "alpha"]
    return min((1 if is_traced(alpha) else np.min(alpha) for alpha in alphas), default=0)
