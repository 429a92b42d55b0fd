"""Asking a model for something, in one form for every verb."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.hooks import hook
from mtpjax.core.protocols import Key
from mtpjax.distributions.labels import FLOOR
from mtpjax.distributions.stepwise import IndependentLabels
from mtpjax.models.abilities import abilities


class Question(NamedTuple):
    """A call of the model's method `name` on the rows x (n, p).

    The answer is a `Distribution`, or else an array whose last axis is the targets.
    """

    name: str
    x: Any
    given: Array | None = None  # (n, L) the targets that are known, and NaN elsewhere
    key: Key = None


def ask(model: Any, question: Question) -> Any:
    """The model's answer to a question that its `abilities` allow."""
    name, x, given, key = question
    if name == "predict":
        return model.predict(x)
    if name == "marginals":
        return mean_of(model, x, given, key)
    method = hook(model, name)
    return method(x, given, key) if name in ("distribution", "condition") else method(x)


def prediction_of(model: Any, x: Any, given: Array | None = None, key: Key = None) -> Array:
    """(n, L) the model's own prediction, once the `given` targets are known."""
    return ask(model, Question("predict" if given is None else "condition", x, given, key))


def mean_of(model: Any, x: Any, given: Array | None = None, key: Key = None) -> Array:
    """(n, L) each target's mean before any decoder. For a label, that is its probability."""
    if (marginals := hook(model, "marginals")) is not None:
        return marginals(x, given, key)
    if abilities(model).classifier:
        return model.distribution(x, given, key).mean()
    return prediction_of(model, x, given, key)


def soft_prediction_of(model: Any, x: Any) -> Array:
    """(n, L) a classifier's probabilities, or any other model's predictions."""
    able = abilities(model)
    return mean_of(model, x) if able.classifier and able.can("marginals") else model.predict(x)


def logits_of(model: Any, x: Any) -> Array:
    """(n, L) the log-odds of each label. A regressor's means are read as probabilities."""
    if abilities(model).label_sets:
        labels = model.distribution(x, None, None)
        if isinstance(labels, IndependentLabels):  # exact, however near to certainty
            return labels.logits
    return jax.scipy.special.logit(jnp.clip(mean_of(model, x), FLOOR, 1 - FLOOR))
