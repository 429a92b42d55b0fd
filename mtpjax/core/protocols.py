"""What the verbs and combinators ask of a learner, a model, a kernel and a decoder."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.hashing import derived_keys
from mtpjax.core.values import children, parts

Key = Array | None


class Learner(Protocol):
    """A value that can be fitted. docs/extending.md lists the optional traits and methods."""

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> Any:
        """Fit finite x (n, p) and y (n, L). `weight` is (n, L), or (n, 1) if targets share it."""


class Kernel(Protocol):
    """A similarity between rows."""

    def __call__(self, a: Array, b: Array) -> Array:
        """(n, p) and (m, p) rows to an (n, m) matrix."""


class Decoder(Protocol):
    """A rule that turns a predictive distribution into the best prediction for some loss."""

    def __call__(self, distribution: Any) -> Array:
        """A distribution over n rows to (n, L) targets."""


def is_random(learner: Any) -> bool:
    """Whether any part of a learner says `random = True`, so that fitting it needs a key."""
    return any(getattr(part, "random", False) for part in parts(learner))


def is_precomputed(learner: Any) -> bool:
    """Whether the learner reads x as a kernel matrix and not as features."""
    return any(getattr(part, "precomputed", False) for part in parts(learner))


def has_trait(item: Any, name: str) -> bool:
    """The item's own word on a trait; where it has none, that of all the learners inside it."""
    if hasattr(item, name):
        return bool(getattr(item, name))
    inner = [child for child in children(item) if hasattr(child, "fit")]
    return bool(inner) and all(has_trait(child, name) for child in inner)


def check_learner(learner: Any, name: str, *, alters_x: bool = False) -> None:
    """Refuse what is not a learner, and precomputed kernels where `name` would change x."""
    if isinstance(learner, type):
        raise TypeError(f"{name} got the class {learner.__name__}; write {learner.__name__}().")
    if not hasattr(learner, "fit") or jax.tree_util.all_leaves([learner]):
        raise TypeError(
            f"{name} needs an mtpjax learner, such as Ridge(), but got {type(learner).__name__}. "
            "A class of your own needs a fit method and the @mtpjax.value decorator."
        )
    if alters_x and is_precomputed(learner):
        raise ValueError(
            f"{name} changes the columns of x, so it cannot take a Precomputed kernel. "
            "Give it features and a kernel such as RBF()."
        )


class Unsupported(TypeError):
    """A model was asked for something that it cannot give."""


def method(model: Any, name: str) -> Any:
    """An optional method of a model, or an error that says which models have it."""
    if not hasattr(model, name):
        raise Unsupported(f"{type(model).__name__} {_LACKS.get(name, f'has no {name}.')}")
    return getattr(model, name)


_LACKS = {
    "distribution": "has no predictive distribution. Fit an Ensemble, a Forest, a Chain or "
    "a classifier.",
    "condition": "cannot condition on `given`. Fit a Chain, a Forest or an ensemble of them.",
    "predict_members": "has no members. Fit an Ensemble or a Forest.",
    "out_of_bag": "has no out-of-bag predictions. Fit a Forest with bootstrap=True.",
}


def split_key(key: Key, count: int) -> Any:
    """`count` keys, or None where there is no key; either can be mapped over."""
    return None if key is None else derived_keys(key, jnp.arange(count))


def two_keys(key: Key) -> tuple[Key, Key]:
    """One key for a combinator itself and one to hand on."""
    keys = split_key(key, 2)
    return (None, None) if keys is None else (keys[0], keys[1])


def column(array: Array, index: Array) -> Array:
    """Column `index` as (n, 1), also of a weight that has one column for all targets."""
    return array if array.shape[1] == 1 else jnp.take(array, index, 1, mode="clip")[:, None]


def matched_to(settings: Any, columns: Any) -> Any:
    """`settings` with every hierarchy in it put in the order of y's named `columns`, if any."""

    def is_named(part: Any) -> bool:
        return columns is not None and hasattr(part, "for_targets")

    return jax.tree.map(
        lambda part: part.for_targets(columns.names) if is_named(part) else part,
        settings,
        is_leaf=is_named,
    )
