"""A learner on features that approximate a kernel."""

import types
from typing import Any

from jax import Array

from mtpjax.core.batching import map_rows
from mtpjax.core.protocols import Key, Learner, check_learner, method, two_keys
from mtpjax.core.values import is_value, value
from mtpjax.numerics.moments import row_weight


@value
class ProjectedModel:
    """A model of `features(x)`. It answers everything that its base model can."""

    base: Any
    features: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("base", "features", "predict_chain", "intercept"):
            raise AttributeError(name)
        found = getattr(self.base, name)
        if not hasattr(found, "__self__"):
            return found

        def on_features(self: "ProjectedModel", x: Array, *rest: Any) -> Any:
            return found(self.features(x), *rest)

        return types.MethodType(on_features, self)


@value
class Projected:
    """Fit `base` to `features`, such as `Nystrom(kernel)` or `RandomFourier(kernel)`.

    A linear `base` becomes its kernel form, at a cost that grows only linearly with the rows.
    """

    base: Learner
    features: Any
    fills_missing = False

    def __post_init__(self) -> None:
        check_learner(self.base, "Projected", alters_x=True)
        if not (is_value(self.features) and hasattr(self.features, "draw")):
            raise TypeError(
                f"Projected: features must be a feature map, such as Nystrom(kernels.RBF()); got "
                f"{self.features!r}."
            )

    @property
    def shift_invariant(self) -> bool:
        return getattr(getattr(self.features, "kernel", None), "shift_invariant", False)

    @property
    def holds_out(self) -> bool:
        return getattr(self.base, "holds_out", False)

    def _drawn(self, x: Array, weight: Array, key: Key) -> tuple[Any, Key]:
        draw_key, key = two_keys(key)
        return self.features.draw(x, row_weight(weight), draw_key), key

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> ProjectedModel:
        features, key = self._drawn(x, weight, key)
        return ProjectedModel(self.base.fit(map_rows(features, x), y, weight, key), features)

    def fit_and_hold_out(self, x: Array, y: Array, weight: Array, key: Key) -> tuple[Any, Any]:
        """As in `Tuned`. The features do not depend on y, so one draw serves every fold."""
        features, key = self._drawn(x, weight, key)
        fit = method(self.base, "fit_and_hold_out")
        model, held_out = fit(map_rows(features, x), y, weight, key)
        return ProjectedModel(model, features), held_out
