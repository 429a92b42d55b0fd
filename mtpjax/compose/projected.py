"""A learner on features that approximate a kernel."""

from collections.abc import Callable
from typing import Any

from jax import Array

from mtpjax.compose.checks import check_reads_features
from mtpjax.core.cells import Cells, row_maxima
from mtpjax.core.hooks import INHERITED, fit_either, traits
from mtpjax.core.keys import two_keys
from mtpjax.core.kinds import PassesKinds
from mtpjax.core.protocols import Key, Learner, ShiftEquivariant
from mtpjax.core.values import is_value, value
from mtpjax.feature_maps import FeatureMap
from mtpjax.models.wrapper import ShowsAttributes, Wrapper
from mtpjax.runtime.batching import map_rows
from mtpjax.verbs.problem import Problem


@value
class ProjectedModel(Wrapper, ShowsAttributes):
    """A model of `features(x)`."""

    base: Any
    features: Callable[[Array], Array]

    def x_in(self, x: Array) -> Array:
        return self.features(x)

    def _inner_attribute(self, name: str) -> Any:
        if name == "intercept":
            raise AttributeError("The intercept of Projected is not at x = 0; see base.intercept.")
        return getattr(self.base, name)


@value
class Projected(ShiftEquivariant, PassesKinds):
    """Fit `base` to features whose inner products approximate a kernel.

    A linear `base` becomes its kernel form, at a cost that grows only linearly with the rows.

    Args:
        base: The learner.
        features: `Nystrom(kernel, size)` or `RandomFourier(kernel, size)`. Both need a key.

    Example:
        >>> learner = mtp.Projected(mtp.Ridge(), mtp.Nystrom(mtp.kernels.RBF(), size=20))
        >>> mtp.fit(learner, x, y, key=key).coef.shape
        (20, 3)
    """

    base: Learner
    features: FeatureMap
    sums_over_rows = INHERITED

    def __post_init__(self) -> None:
        check_reads_features(self.base, "Projected")
        if not (is_value(self.features) and hasattr(self.features, "draw")):
            raise TypeError(
                f"Projected: features must be a feature map, such as Nystrom(kernels.RBF()); got "
                f"{self.features!r}."
            )

    @property
    def shift_invariant(self) -> bool:
        return traits(self.features).shift_invariant

    def projected(self, problem: Problem) -> tuple[Problem, Callable[[Array], Array]]:
        """The problem that `base` gets, and the drawn map to its features."""
        _, x, y, weight, key = problem
        draw_key, key = two_keys(key)
        features = self.features.draw(x, row_maxima(y, weight, len(x)), draw_key)
        return Problem(self.base, map_rows(features, x), y, weight, key), features

    def fit(self, x: Array, y: Array | Cells, weight: Array, key: Key) -> ProjectedModel:
        problem, features = self.projected(Problem(self, x, y, weight, key))
        return ProjectedModel(fit_either(*problem), features)

    fit_cells = fit
