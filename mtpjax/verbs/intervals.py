"""`interval`: bounds on each target."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.kinds import class_counts
from mtpjax.core.protocols import Key
from mtpjax.core.values import is_traced
from mtpjax.distributions.conformal import bounds, central, threshold
from mtpjax.models.abilities import abilities, calibration_of
from mtpjax.runtime.programs import compiled
from mtpjax.verbs.answering import checked_rows, run_query, unnamed
from mtpjax.verbs.model import Model, check_model
from mtpjax.verbs.pairs import checked_sides
from mtpjax.verbs.predicting import distribution, forecast_of


def checked_coverage(coverage: Any) -> Any:
    """A share strictly between 0 and 1."""
    if np.ndim(coverage) or not (is_traced(coverage) or 0 < coverage < 1):
        raise ValueError(f"coverage must be one number between 0 and 1, as 0.9; got {coverage!r}.")
    return coverage if is_traced(coverage) else float(coverage)


def interval(
    model: Model,
    x: Any,
    coverage: float | Array = 0.9,
    *,
    given: Any = None,
    t: Any = None,
    pairs: Any = None,
    key: Key = None,
) -> tuple[Array, Array]:
    """Bounds that hold each new target, on its own, with probability `coverage`.

    They are the central quantiles of the `distribution`. Those of a `Calibrated` model are
    conformal, and infinite if it has too few rows for the coverage.

    Args:
        model: A model that has a `distribution`.
        x: (n, p) features.
        coverage: The probability, between 0 and 1.
        given: (n, L) targets that are already known, and NaN elsewhere. The bounds are then the
            conditional distribution's quantiles, also for a `Calibrated` model.
        t: As in `predict`.
        pairs: As in `predict`.
        key: As in `distribution`.

    Returns:
        `(low, high)`, each in the shape of `predict`. A target with more than two classes is NaN.

    Example:
        >>> low, high = mtp.interval(mtp.fit(mtp.Ridge(), x[:40], y[:40]), x[40:], coverage=0.8)
        >>> bool(0.6 < np.mean((low <= y[40:]) & (y[40:] <= high)) < 1)
        True
    """
    check_model(model)
    coverage, is_by_cell = checked_coverage(coverage), abilities(model.fitted).can("new_targets")
    if t is not None or (pairs is not None and model.layout.t and is_by_cell and given is None):
        found = distribution(model, x, given=given, t=t, pairs=pairs, key=key)
        return _ends(_central(found, coverage), pairs is not None)
    most = None if given is not None else _thresholds(unnamed(model), coverage)
    settings = coverage, most
    found = run_query(_interval, model, x, given, key, settings, asks_noise=True)
    if pairs is None:
        return _ends(found, False)
    rows, targets = checked_sides(model, checked_rows(model, x, None)[0], None, pairs).pairs
    found = found.reshape(len(found), 2, -1).at[rows, :, targets]
    return _ends(found.get(mode="fill", fill_value=jnp.nan), False)


@jax.jit(static_argnums=1)
def _ends(both: Array, is_list: bool) -> tuple[Array, Array]:
    both = both[..., 0] if is_list else both
    return both[:, 0], both[:, 1]


@compiled
def _central(forecast: Any, coverage: Array) -> Array:
    return jnp.stack(central(forecast, coverage), 1)


@compiled
def _thresholds(model: Model, coverage: Array) -> tuple[Array, Array] | None:
    """Each target's conformal threshold, and the floor that the scores were taken with."""
    found = calibration_of(model.fitted)
    if found is None or found.cell_scores is None:
        return None
    each = jax.vmap(threshold, (1, 1, None))(found.cell_scores, found.cell_weight, coverage)
    return each, found.floor


def _interval(model: Model, x: Array, given: Any, key: Key, settings: Any) -> Array:
    forecast, (coverage, conformal) = forecast_of(model, x, given, key), settings
    if conformal is None:
        found = _central(forecast, coverage)
    else:
        found = jnp.stack(bounds(forecast.as_points(), *conformal), 1)
    if model.layout.kinds:  # classes have no order
        found = jnp.where(class_counts(model.layout.kinds) > 2, jnp.nan, found)
    return jnp.where((coverage > 0) & (coverage < 1), found, jnp.nan)
