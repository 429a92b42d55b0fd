"""Scoring a fold's distributions or intervals, which are too large to pool, inside the fold."""

import inspect
from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax.held_out.scoring import Metric
from mtpjax.verbs.intervals import interval
from mtpjax.verbs.model import Model
from mtpjax.verbs.predicting import distribution


def asks_for_forecast(metric: Metric) -> bool:
    """Whether a metric names its second parameter `distribution` or `interval`."""
    return _second_parameter(metric) in (["distribution"], ["interval"])


def _second_parameter(metric: Metric) -> list[str]:
    return list(inspect.signature(metric).parameters)[1:2]


def level_of(metric: Metric) -> float:
    """The coverage that a metric of intervals wants: its parameter `level`, or 0.9."""
    level = inspect.signature(metric).parameters.get("level")
    return 0.9 if level is None else level.default


def forecast_for(metric: Metric, model: Model, x: Array) -> Any:
    """What the metric takes in place of predictions."""
    if _second_parameter(metric) == ["interval"]:
        return interval(model, x, level_of(metric))
    return distribution(model, x)


def forecast_score(metric: Metric, y: Array, forecast: Any, weight: Array) -> Array:
    """Call such a metric, with `weight` if it takes one. Cells of weight 0 become NaN."""
    takes_weight = "weight" in inspect.signature(metric).parameters
    extras = {"weight": jnp.broadcast_to(weight, y.shape)} if takes_weight else {}
    return jnp.asarray(metric(jnp.where(weight > 0, y, jnp.nan), forecast, **extras), float)
