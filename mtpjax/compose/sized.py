"""A learner that is built once the size of the data is known."""

from collections.abc import Callable
from typing import Any

from jax import Array

from mtpjax.compose.held_out import set_folds
from mtpjax.core.protocols import Key, Learner
from mtpjax.core.values import static, value


@value
class Sized:
    """Fit `build(rows, features, folds)`, for recipes whose parts depend on the size of x.

    `folds` is that of `Tuned`: it follows a cross-validation around the fit.
    """

    build: Callable[[int, int, Any], Learner] = static()
    folds: Any = None
    setting: str | None = static(None)
    has_inner_folds = random = True

    def __post_init__(self) -> None:
        set_folds(self)

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> Any:
        return self.build(len(x), x.shape[1], self.folds).fit(x, y, weight, key)
