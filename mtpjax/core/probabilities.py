"""The verbs that ask a model for probabilities and samples."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core import inputs
from mtpjax.core.binary import check_labels
from mtpjax.core.devices import on_host
from mtpjax.core.fitting import Model
from mtpjax.core.hashing import derived_keys, seed_of
from mtpjax.core.labels import SAMPLES, Labels, has_labels, labels_of
from mtpjax.core.points import Modes, Points
from mtpjax.core.predicting import ask
from mtpjax.core.protocols import Key, Unsupported, method
from mtpjax.core.values import is_traced, static, value


@value
class _Sizes:
    """The settings of a query that shape its program."""

    count: int = static()
    width: int | None = static(None)
    holes: bool = static(False)


def marginals(
    model: Model, x: Any, *, given: Any = None, key: Key = None, samples: int = SAMPLES
) -> Array:
    """(n, L) each label's probability P(y_j = 1 | x, given), whatever the other labels are.

    Long chains estimate it from `samples` draws; without a key, from a fixed set. A regressor that
    was fitted to labels, such as a forest, gives its predictions.
    """
    sizes = _Sizes(_whole(samples, "samples"))
    found = ask(_marginals, model, x, _checked(model, given), key, sizes)
    if not is_traced(found) and (np.abs(on_host(found) - 0.5) > 0.5001).any():
        raise Unsupported(
            "The model predicts values outside 0 to 1, so they are not probabilities. "
            "Fit Logistic, a ClassifierChain or a Forest to labels of 0 or 1."
        )
    return found


def log_prob(
    model: Model, x: Any, y: Any, *, given: Any = None, key: Key = None, samples: int = SAMPLES
) -> Array:
    """(n,) log P(y | x, given) for binary labels. A label that is NaN in `y` is summed out."""
    given = _checked(model, given)
    y = inputs.cast(inputs.as_array(y, "y", model.layout.y_columns))
    y = y[:, None] if model.layout.flat and y.ndim == 1 else y
    check_labels(y, "y")
    sizes = _Sizes(_whole(samples, "samples"), holes=is_traced(y) or bool(np.isnan(y).any()))
    if y.shape != (np.shape(x)[0], model.measured.shape[-1]):
        raise ValueError(
            f"y must have shape {(np.shape(x)[0], len(model.measured))}; got {y.shape}."
        )
    return ask(_log_prob, model, x, given, key, sizes, y)


def sample(model: Model, x: Any, count: int, *, key: Array, given: Any = None) -> Array:
    """(count, n, L) independent draws from each row's predictive distribution."""
    if key is None:
        raise ValueError("sample needs a key: pass key=jax.random.key(0).")
    sizes = _Sizes(_whole(count, "count"))
    # Each row has its own key, so its draws do not depend on the batch that it falls in.
    rows = np.arange(np.shape(x)[0], dtype=np.uint32)
    return jnp.moveaxis(ask(_sample, model, x, _checked(model, given), key, sizes, rows), 1, 0)


def top_k(model: Model, x: Any, k: int, *, width: int | None = None, given: Any = None) -> Modes:
    """The k most probable label sets, `points` (n, k, L), and their probabilities, `masses`.

    They are exact for few labels. For many, or with `width`, they are the best that a beam finds.
    """
    sizes = _Sizes(_whole(k, "k"), None if width is None else _whole(width, "width"))
    found = ask(_top, model, x, _checked(model, given), None, sizes)
    failed = jnp.isnan(found.points).all(2)
    return Modes(found.points, jnp.where(failed, jnp.nan, found.weights))


def _whole(number: Any, name: str) -> int:
    if not isinstance(number, numbers.Integral) or int(number) < 1:
        raise ValueError(f"{name} must be a whole number, at least 1; got {number!r}.")
    return int(number)


def _checked(model: Model, given: Any) -> Any:
    if not isinstance(model, Model):
        raise TypeError(f"model must be the result of mtpjax.fit; got {type(model).__name__}.")
    if given is not None and has_labels(model):
        known = inputs.as_array(given, "given", model.layout.y_columns)
        check_labels(known, "given", advice="Write NaN where a label is unknown.")
    return given


def _labels(fitted: Any, x: Array, given: Any, key: Key) -> Labels:
    if (labels := labels_of(fitted, x, given, key)) is None:
        raise Unsupported(
            f"{type(fitted).__name__} gives no probabilities of label sets. Fit Logistic, a "
            "ClassifierChain, Hierarchical, or an Ensemble of them."
        )
    return labels


def _marginals(fitted: Any, x: Array, given: Any, key: Key, sizes: _Sizes) -> Array:
    if has_labels(fitted):
        return _labels(fitted, x, given, key).mean(sizes.count)
    if given is None:
        return fitted.predict(x)
    return jnp.where(jnp.isnan(given), method(fitted, "condition")(x, given, key), given)


def _log_prob(fitted: Any, x: Array, known: tuple[Any, Array], key: Key, sizes: _Sizes) -> Array:
    return _labels(fitted, x, known[0], key).log_prob(known[1], sizes.holes, sizes.count)


def _sample(fitted: Any, x: Array, known: tuple[Any, Array], key: Any, sizes: _Sizes) -> Array:
    found, keys = method(fitted, "distribution")(x, known[0], key), derived_keys(key, known[1])
    if isinstance(found, Labels):
        return found.sample_rows(sizes.count, jax.vmap(seed_of)(keys))
    each = jax.tree.map(lambda leaf: leaf[:, None], found)
    return jax.vmap(lambda cloud, key: cloud.sample(sizes.count, key)[:, 0])(each, keys)


def _top(fitted: Any, x: Array, given: Any, key: Key, sizes: _Sizes) -> Points:
    sets, probabilities = _labels(fitted, x, given, key).top(sizes.count, sizes.width)
    return Points(sets, probabilities, jnp.ones_like(sets[:, 0]))
