"""`region`: bounds on all the targets at once."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.kinds import are_labels
from mtpjax.core.protocols import Key, Unsupported
from mtpjax.core.values import is_traced, static, value
from mtpjax.distributions.conformal import row_threshold
from mtpjax.distributions.gaussian import Gaussian
from mtpjax.distributions.labels import Labels, bits
from mtpjax.distributions.parametric import Parametric
from mtpjax.distributions.points import Points
from mtpjax.distributions.regions import (
    MOST_CORRELATED,
    SHRINKAGES,
    Smoothing,
    Whitened,
    label_scores,
    log_count,
)
from mtpjax.inputs.labels import check_labels
from mtpjax.inputs.sparse import cast_features
from mtpjax.inputs.units import without_loss
from mtpjax.models.abilities import abilities, calibration_of
from mtpjax.numerics.correlation import ellipsoid_widening
from mtpjax.numerics.quantiles import weighted_quantiles
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.devices import on_host
from mtpjax.runtime.precision import float_dtype
from mtpjax.runtime.programs import compiled
from mtpjax.verbs.answering import checked_features, checked_targets, run_checked, unnamed
from mtpjax.verbs.intervals import checked_coverage
from mtpjax.verbs.model import Model, check_model
from mtpjax.verbs.predicting import forecast_of

MOST_LISTED_LABELS = 12


@value
class Region:
    """For each of n rows, a set of target vectors. `region` returns one.

    Args:
        model: The model.
        x: (n, p) the rows, as the model reads them.
        coverage: The probability that was asked for.
        conformal: The threshold and the smoothing of a `Calibrated` model's scores, or None.
        rows: The labels of the rows, if they have any.

    Example:
        >>> found = mtp.region(mtp.fit(mtp.Ridge(), x, y), x[:2])
        >>> found.contains([y[0], y[1] + 5]).tolist()
        [True, False]
    """

    model: Model
    x: Any
    coverage: Any
    conformal: Any
    rows: Any = static(None)

    def _ask(self, query: Any, y: Any = None) -> Array:
        settings = self.coverage, self.conformal
        return run_checked(query, self.model, self.x, y, None, settings, asks_noise=True)

    def holds(self, y: Any) -> Array:
        """As `contains`, but as numbers, so that a failed fit can show.

        Args:
            y: (n, L) targets.

        Returns:
            (n,) 1, 0 or NaN.

        Example:
            >>> mtp.region(mtp.fit(mtp.Ridge(), x, y), x[:1]).holds(y[:1] + 5).tolist()
            [0.0]
        """
        y = checked_targets(self.model, y, "y", self.rows, len(self.x))
        if abilities(self.model.fitted).label_sets:
            check_labels(y, "y")
        return self._ask(_holds, y)

    def contains(self, y: Any) -> Array:
        """Whether each row's region holds its y. A hole counts at its likeliest value.

        Args:
            y: (n, L) targets, with NaN where unmeasured.

        Returns:
            (n,) booleans.

        Example:
            >>> bool(mtp.region(mtp.fit(mtp.Ridge(), x, y), x).contains(y).mean() > 0.8)
            True
        """
        return self.holds(y) > 0

    def log_volume(self) -> Array:
        """The natural logarithm of `volume`, which stays in range for any number of targets.

        Returns:
            (n,).

        Example:
            >>> mtp.region(mtp.fit(mtp.Ridge(), x, y), x).log_volume().shape
            (60,)
        """
        return self._ask(_log_volume)

    def volume(self) -> Any:
        """Each region's volume in the targets' units, or for labels its number of sets.

        It is exact for an ellipsoid or a few labels, and otherwise estimated from 1,024 draws.

        Returns:
            (n,), which is infinite for an unbounded region. Volumes that float32 cannot hold are
            NumPy float64.

        Example:
            >>> model = mtp.fit(mtp.Logistic(), x, labels)
            >>> bool((mtp.region(model, x).volume() <= 8).all())
            True
        """
        logs, is_count = self.log_volume(), abilities(self.model.fitted).label_sets
        if is_traced(logs):
            return jnp.exp(logs).round() if is_count else jnp.exp(logs)
        found = np.exp(on_host(logs).astype(float))
        return without_loss(found.round() if is_count else found)

    def sets(self) -> tuple[Array, Array]:
        """List a classifier's regions, for up to 12 labels. For more, see `top_k`.

        Returns:
            All the label sets (2^L, L), and (n, 2^L) whether each row's region holds each.

        Example:
            >>> sets, is_inside = mtp.region(mtp.fit(mtp.Logistic(), x, labels), x).sets()
            >>> sets.shape, is_inside.shape
            ((8, 3), (60, 8))
        """
        count = len(self.model.measured)
        if not abilities(self.model.fitted).label_sets or count > MOST_LISTED_LABELS:
            raise Unsupported(
                f"sets lists the regions of a classifier of at most {MOST_LISTED_LABELS} labels. "
                "Use contains, or top_k."
            )
        sets, rows = bits(jnp.arange(2**count), count), len(self.x)
        each = jax.lax.map(lambda one: self._ask(_holds, jnp.tile(one, (rows, 1))), sets)
        return sets, each.T > 0


def region(model: Model, x: Any, coverage: float | Array = 0.9) -> Region:
    """The target vectors that hold each new row's whole y with probability `coverage`.

    A region follows the distribution: it is narrow across correlated targets, and splits between
    modes. For labels it is a set of label sets, the most probable first. That of a `Calibrated`
    model is conformal, and unbounded if it has too few rows for the coverage.

    Args:
        model: A `Calibrated` model, a classifier, or one whose distribution has a density.
        x: (n, p) features.
        coverage: The probability, between 0 and 1.

    Returns:
        A `Region`, with `contains(y)` and `volume()`.

    Example:
        >>> model = mtp.fit(mtp.Calibrated(mtp.Ridge()), x[:40], y[:40])
        >>> bool(mtp.region(model, x[40:]).contains(y[40:]).mean() > 0.7)
        True
    """
    check_model(model)
    if not are_labels(model.layout.kinds):
        raise Unsupported(
            "Classes and mixed targets have no region. Use top_k for the likeliest classes "
            "together, and interval for numbers and counts."
        )
    rows, coverage = checked_features(model.layout, x, "x"), checked_coverage(coverage)
    conformal = _conformal(unnamed(model), coverage)
    labels = None if rows.rows is None else tuple(rows.rows)
    return Region(model, cast_features(rows.values), coverage, conformal, labels)


@compiled
def _conformal(model: Model, coverage: Array) -> Any:
    if (found := calibration_of(model.fitted)) is not None:
        return row_threshold(found, coverage), found.floor, found.smoothing
    one_row = jax.ShapeDtypeStruct((1, model.layout.features), float_dtype())
    form = jax.eval_shape(lambda x: forecast_of(model, x, None, None), one_row)
    is_ellipsoid = isinstance(form, Gaussian) and len(model.measured) <= MOST_CORRELATED
    has_density = isinstance(form, Parametric) and form.has_density
    if not (is_ellipsoid or has_density or isinstance(form, Labels)):
        raise Unsupported(
            f"{model.learner_name} cannot say how large a joint region must be. Wrap the whole "
            "learner in Calibrated."
        )
    return None


def _for_each_row(function: Any, forecast: Any, settings: Any, y: Any = None) -> Array:
    """`function(whitened cloud, bandwidth, threshold, y)` for each row."""
    coverage, conformal = settings
    ellipsoid = None, jnp.zeros(()), Smoothing(jnp.array(SHRINKAGES[0] / 100), jnp.ones(()))
    most, floor, smoothing = conformal or ellipsoid

    def of_row(row: tuple[Points, Any]) -> Array:
        cloud = Whitened(row[0], floor, smoothing.shrinkage)
        own = _own_threshold(cloud, forecast, coverage) if most is None else most
        return function(cloud, smoothing.bandwidth, own, row[1])

    return map_batches(of_row, (forecast.as_points(), y))


def _own_threshold(cloud: Whitened, forecast: Gaussian, coverage: Array) -> Array:
    """The score below which a Gaussian has this mass, widened since it was itself estimated."""
    scores = jnp.square(cloud.points).sum(1) / 2
    found = weighted_quantiles(scores[None, :, None], cloud.weights[None], coverage.reshape(1, 1))
    return found.reshape(()) * ellipsoid_widening(len(cloud.mean), forecast.evidence)


def _label_threshold(settings: Any) -> Array:
    coverage, conformal = settings
    return coverage if conformal is None else conformal[0]


def _holds(model: Model, x: Array, y: Array, key: Key, settings: Any) -> Array:
    forecast = forecast_of(model, x, None, None)
    if isinstance(forecast, Labels):
        y = jnp.where(jnp.isnan(y), forecast.knowing(y).best(4), y)
        return 1.0 * (label_scores(forecast, y[:, None])[:, 0] <= _label_threshold(settings))
    if isinstance(forecast, Parametric) and settings[1] is None:
        return 1.0 * (forecast.mass_above(y) < settings[0])

    def is_inside(cloud: Whitened, bandwidth: Array, most: Array, y: Array) -> Array:
        return 1.0 * (cloud.peak(bandwidth) - cloud.greatest_height(y, bandwidth) <= most)

    return _for_each_row(is_inside, forecast, settings, y)


def _log_volume(model: Model, x: Array, _: None, key: Key, settings: Any) -> Array:
    forecast = forecast_of(model, x, None, None)
    if isinstance(forecast, Labels):
        return log_count(forecast, _label_threshold(settings))
    if isinstance(forecast, Parametric) and settings[1] is None:
        return jnp.where(model.measured.all(), forecast.log_volume(settings[0]), jnp.inf)
    return _for_each_row(lambda cloud, *rest: cloud.log_volume(*rest[:2]), forecast, settings)
