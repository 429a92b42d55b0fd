"""What a learner, a model, a distribution, a kernel and a decoder must have.

What they may have besides is in `hooks.py`.
"""

from collections.abc import Callable
from typing import Any, Protocol

import jax
from jax import Array

from mtpjax.core.values import children, parts

# A random key, or None where the learner draws nothing.
Key = Array | None


class Predictor(Protocol):
    """A learner's own model. `mtpjax.fit` puts it inside a `Model`."""

    def predict(self, x: Any) -> Array:
        """(n, L) predictions for the rows x (n, p)."""


class Learner(Protocol):
    """A value that can be fitted."""

    def fit(self, x: Any, y: Any, weight: Array, key: Key) -> Predictor:
        """Fit finite x (n, p) and y (n, L). `weight` is (n, L), or (n, 1) if targets share it."""


class ShiftEquivariant:
    """The base class of the learners whose predictions move with a constant added to a target.

    Targets far from zero are recentred for them before the cast. A wrapper has the property if the
    learners in it do; a class overrides `is_equivariant` if it also depends on its settings.
    """

    def is_equivariant(self) -> bool:
        return all(map(is_equivariant, inner_learners(self)))


class OfAnyTargets:
    """The base class of a learner that is built anew once it is known that y holds labels."""

    def on_labels(self, whole: Learner) -> Learner:
        """`whole`, the learner that holds this one at any depth, for a y of only 0 and 1."""
        raise NotImplementedError


class Pairwise(ShiftEquivariant):
    """The base class of the learners that also read the targets' features. Their x is `Sides`."""

    x_kernel: Any
    t_kernel: Any
    symmetric: bool
    intercept: bool

    def is_equivariant(self) -> bool:
        return self.intercept  # one constant for all the targets, that is


class Distribution(Protocol):
    """A distribution over the L targets, for each of n rows. `Points` and `Labels` both are one.

    A distribution that gives each outcome a probability also has `log_prob(y)`.
    """

    def mean(self) -> Array:
        """(n, L) the mean of each target."""

    def quantile(self, q: Any) -> Array:
        """(n, L) each target's quantile; (len(q), n, L) for several."""

    def sample(self, count: int, key: Array) -> Array:
        """(count, n, L) independent draws."""

    def sample_rows(self, count: int, keys: Array) -> Array:
        """(n, count, L) independent draws, from one key for each row."""

    def transformed(self, function: Callable[[Array], Array]) -> "Distribution":
        """The distribution of `function(y)`, which acts on each target of an (..., L) array."""

    def as_points(self) -> Any:
        """The distribution as `Points`: exactly where that is possible, and else by sampling."""


class Kernel(Protocol):
    """A similarity between rows."""

    def __call__(self, a: Array, b: Array) -> Array:
        """(n, p) and (m, p) rows to an (n, m) matrix."""


class Decoder(Protocol):
    """A rule that turns a predictive distribution into the best prediction for some loss."""

    def __call__(self, distribution: Distribution) -> Array:
        """A distribution over n rows to (n, L) targets."""


class OfMembers:
    """The base class of a decoder of members' predictions, which an ensemble's noise would blur."""


class Unsupported(TypeError):
    """A learner or a model was asked for something that it cannot give.

    The message names the learner and says what to write instead.

    Example:
        >>> mtp.predict_members(mtp.fit(mtp.Standardized(mtp.Ridge()), x, y), x)
        Traceback (most recent call last):
        mtpjax.core.protocols.Unsupported: Standardized(Ridge) has no members. Fit an Ensemble ...
    """


def is_learner(item: object) -> bool:
    """Whether `item` is a pytree with a `fit` method."""
    return hasattr(item, "fit") and not jax.tree_util.all_leaves([item])


def check_learner(learner: object, name: str) -> None:
    """Refuse what is not a learner. `name` is the function or class that was given it."""
    if isinstance(learner, type):
        raise TypeError(f"{name} got the class {learner.__name__}; write {learner.__name__}().")
    if not is_learner(learner):
        raise TypeError(
            f"{name} needs an mtpjax learner, such as Ridge(), but got {type(learner).__name__}. "
            "A class of your own needs a fit method and the @mtpjax.value decorator."
        )


def inner_learners(learner: object) -> list[Learner]:
    """The learners that `learner` holds directly."""
    return [child for child in children(learner) if is_learner(child)]


def pairwise_part(learner: Learner) -> Pairwise | None:
    """The part of a learner that reads the targets' features, if there is one."""
    return next((part for part in parts(learner) if isinstance(part, Pairwise)), None)


def outline(learner: object) -> str:
    """A learner as the user nested it, without its settings, for use in messages.

    For example, "Standardized(Chain(Ridge))".
    """
    name = repr(learner).partition("(")[0]
    inner = ", ".join(map(outline, inner_learners(learner)))
    return f"{name}({inner})" if inner else name


def is_equivariant(learner: object) -> bool:
    """Whether adding a constant to a target only adds it to the predictions."""
    return isinstance(learner, ShiftEquivariant) and learner.is_equivariant()
