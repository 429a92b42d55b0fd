"""The verbs that ask a model for probabilities and samples."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.kinds import are_labels
from mtpjax.core.protocols import Key, Unsupported
from mtpjax.core.top_labels import TopLabels
from mtpjax.core.values import is_traced, static, value
from mtpjax.distributions.gaussian import Gaussian
from mtpjax.distributions.labels import SAMPLES, Labels
from mtpjax.distributions.parametric import Parametric
from mtpjax.distributions.points import Modes, Points
from mtpjax.inputs.checks import as_key
from mtpjax.inputs.encoded import Encoded
from mtpjax.inputs.frames import Frame
from mtpjax.inputs.labels import check_labels
from mtpjax.models.abilities import abilities
from mtpjax.models.noise import has_noise
from mtpjax.models.questions import mean_of
from mtpjax.runtime.devices import on_host
from mtpjax.verbs.answering import checked_features, checked_targets, run_query
from mtpjax.verbs.kinds import by_class, shown
from mtpjax.verbs.model import Model, check_model, require_ability
from mtpjax.verbs.predicting import distribution, forecast_of, with_given


@value
class _Sizes:
    """The settings of a query that shape its program."""

    count: int = static(SAMPLES)
    width: int | None = static(None)
    holes: bool = static(False)


def marginals(
    model: Model, x: Any, *, given: Any = None, key: Key = None, samples: int = SAMPLES
) -> Array:
    """Each label's probability P(y_j = 1 | x, given), whatever the other labels are.

    Args:
        model: A classifier, or a regressor that was fitted to labels, such as a forest.
        x: (n, p) features.
        given: (n, L) labels that are already known, and NaN elsewhere.
        key: For a long chain's draws. Without it, they are a fixed set.
        samples: How many draws a long chain estimates from.

    Returns:
        (n, L) probabilities, before any threshold or decoder of the model. A target with more
        than two classes has a column for each, in their order. A number or a count has its mean.

    Example:
        >>> model = mtp.fit(mtp.Logistic(), x, labels)
        >>> np.array_equal(mtp.marginals(model, x) > 0.5, mtp.predict(model, x))
        True
    """
    found = run_query(means, model, x, given, key, _Sizes(_whole(samples, "samples")))
    is_checked = is_traced(found) or model.layout.kinds
    if not is_checked and (np.abs(on_host(found) - 0.5) > 0.5001).any():
        raise Unsupported(
            f"{model.learner_name} predicts values outside 0 to 1, so they are not probabilities. "
            "Fit Logistic, a ClassifierChain or a Forest to labels of 0 or 1."
        )
    return by_class(found, model.layout)


def log_prob(
    model: Model, x: Any, y: Any, *, given: Any = None, key: Key = None, samples: int = SAMPLES
) -> Array:
    """log P(y | x, given) for each row: of a set of labels, or as a density in the units of y.

    Args:
        model: A classifier, a model trained under a likelihood, or a ridge with its Gaussian.
        x: (n, p) features.
        y: (n, L) targets. One that is NaN is summed out.
        given: (n, L) targets that are already known, and NaN elsewhere.
        key: For a long chain's draws. Without it, they are a fixed set.
        samples: How many draws a long chain sums out from.

    Returns:
        (n,), with NaN for a row that holds a target which was never measured in training.

    Example:
        >>> model = mtp.fit(mtp.ClassifierChain(mtp.Logistic()), x, labels)
        >>> mtp.log_prob(model, x, labels).shape
        (60,)
    """
    check_model(model)
    is_classifier = abilities(model.fitted).classifier
    rows = checked_features(model.layout, x, "x")
    y = checked_targets(model, y, "y", rows.rows, rows.values.shape[0])
    if is_classifier and not model.layout.kinds:
        _require_label_sets(model)
        check_labels(y, "y")
    sizes = _Sizes(_whole(samples, "samples"), holes=is_traced(y) or bool(np.isnan(y).any()))
    return run_query(_log_prob, model, x, given, key, sizes, y, asks_noise=not is_classifier)


def sample(
    model: Model,
    x: Any,
    count: int,
    *,
    key: Array,
    given: Any = None,
    t: Any = None,
    pairs: Any = None,
) -> Array:
    """Draw from each row's predictive distribution.

    Args:
        model: A model that has a `distribution`.
        x: (n, p) features.
        count: The number of independent draws for each row.
        key: A JAX random key.
        given: (n, L) targets that are already known, and NaN elsewhere.
        t: As in `distribution`.
        pairs: As in `distribution`. Each cell is drawn on its own.

    Returns:
        (count, n, L), or (count, m) for m `pairs`.

    Example:
        >>> mtp.sample(mtp.fit(mtp.Logistic(), x, labels), x, 5, key=key).shape
        (5, 60, 3)
    """
    if key is None:
        raise ValueError("sample needs a key: pass key=jax.random.key(0).")
    sizes = _Sizes(_whole(count, "count"))
    if t is not None or pairs is not None:
        draws = distribution(model, x, given=given, t=t, pairs=pairs).sample(count, as_key(key))
        return draws if pairs is None else draws[..., 0]
    # Each row has its own key, so its draws do not depend on the batch that it falls in.
    frame = Frame.of(x, "x")
    rows = np.arange(frame.length if frame else np.shape(x)[0], dtype=np.uint32)
    draws = run_query(_sample, model, x, given, key, sizes, rows, asks_noise=True)
    return shown(jnp.moveaxis(draws, 1, 0), model.layout)


def top_k(model: Model, x: Any, k: int, *, width: int | None = None, given: Any = None) -> Modes:
    """The k most probable label sets of each row.

    They are exact for few labels. For many, or with `width`, they are the best that a beam finds.

    Args:
        model: A classifier.
        x: (n, p) features.
        k: The number of sets.
        width: The width of the beam.
        given: (n, L) labels that are already known, and NaN elsewhere.

    Returns:
        A named tuple of the sets, `points` (n, k, L), and their probabilities, `masses` (n, k).

    Example:
        >>> sets, probabilities = mtp.top_k(mtp.fit(mtp.Logistic(), x, labels), x, 8)
        >>> round(probabilities[0].sum().item(), 4)
        1.0
    """
    sizes = _Sizes(_whole(k, "k"), None if width is None else _whole(width, "width"))
    found = run_query(_top, model, x, given, None, sizes)
    failed = jnp.isnan(found.points).all(2)
    return Modes(
        shown(found.points, model.layout._replace(flat=False)),
        jnp.where(failed, jnp.nan, found.weights),
    )


def top_labels(model: Model, x: Any, k: int, *, key: Key = None) -> TopLabels:
    """The k labels of each row that score highest, without an (n, L) array of all the scores.

    Args:
        model: A classifier, whose scores are its `marginals`; or a regressor of labels.
        x: (n, p) features.
        k: The number of labels. One that was never measured comes last, with the score −∞.
        key: As in `marginals`.

    Returns:
        A named tuple of `indices` and `scores`, both (n, k), best first. `metrics.precision_at_k`
        and `metrics.ndcg_at_k` take it in place of scores, and match a frame by name.

    Example:
        >>> model = mtp.fit(mtp.Logistic(), x, labels)
        >>> best = mtp.top_labels(model, x, 2).indices[:, 0]
        >>> np.array_equal(best, mtp.marginals(model, x).argmax(1))
        True
    """
    check_model(model)
    if not are_labels(model.layout.kinds):
        raise Unsupported("top_labels ranks binary labels. For classes, use marginals or top_k.")
    if _whole(k, "k") > len(model.measured):
        raise ValueError(f"k must be at most the number of labels, {len(model.measured)}; got {k}.")
    found = run_query(_top_labels, model, x, None, key, _Sizes(int(k)))
    if model.layout.targets is None or is_traced(found):
        return found
    return found._replace(indices=Encoded(np.array(on_host(found.indices)), model.layout.targets))


def _top_labels(model: Model, x: Any, _: None, key: Key, sizes: _Sizes) -> TopLabels:
    scores = jnp.where(model.measured, means(model, x, None, key, None), -jnp.inf)
    return TopLabels(*jax.lax.top_k(scores, sizes.count)[::-1])


def _whole(number: Any, name: str) -> int:
    if not isinstance(number, numbers.Integral) or int(number) < 1:
        raise ValueError(f"{name} must be a whole number, at least 1; got {number!r}.")
    return int(number)


def _require_label_sets(model: Model) -> None:
    able = abilities(model.fitted)
    if able.classifier:
        require_ability(model, "distribution")
    if not able.label_sets:
        raise Unsupported(
            f"{model.learner_name} gives no probabilities of label sets. Fit Logistic, a "
            "ClassifierChain, Hierarchical, or an Ensemble of them."
        )


def _labels(model: Model, x: Array, given: Any, key: Key) -> Labels:
    _require_label_sets(model)
    return model.fitted.distribution(x, given, key)


def means(model: Model, x: Any, given: Any, key: Key, sizes: _Sizes | None) -> Array:
    """The query of `marginals`."""
    require_ability(model, "marginals")
    if abilities(model.fitted).label_sets:
        return _labels(model, x, given, key).mean((sizes or _Sizes()).count)
    if given is not None:
        require_ability(model, "condition")
    return with_given(mean_of(model.fitted, x, given, key), given)


def _density(model: Model, x: Array, given: Any, key: Key) -> Any:
    found = forecast_of(model, x, given, key) if has_noise(model.fitted) else None
    if not (isinstance(found, Gaussian) or (isinstance(found, Parametric) and found.has_density)):
        raise Unsupported(
            f"{model.learner_name} gives no density, and no probabilities of label sets. Fit a "
            "classifier, a ridge, or a likelihood such as MLP(loss=losses.Mixture(3)), without "
            "Chain, Transformed or Calibrated around it, which give points. Any distribution "
            "can be scored with metrics.crps."
        )
    return found


def _log_prob(model: Model, x: Array, known: tuple[Any, Array], key: Key, sizes: _Sizes) -> Array:
    given, y = known
    if abilities(model.fitted).classifier:
        found = _labels(model, x, given, key).log_prob(y, sizes.holes, sizes.count)
    else:
        found = _density(model, x, given, key).log_prob(y)
    return jnp.where((jnp.isnan(y) | model.measured).all(1), found, jnp.nan)


def _sample(model: Model, x: Array, known: tuple[Any, Array], key: Any, sizes: _Sizes) -> Array:
    given, rows = known
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, rows)
    return forecast_of(model, x, given, key).sample_rows(sizes.count, keys)


def _top(model: Model, x: Array, given: Any, key: Key, sizes: _Sizes) -> Points:
    sets, probabilities = _labels(model, x, given, key).top(sizes.count, sizes.width)
    return Points(sets, probabilities, jnp.ones_like(sets[:, 0]))
