"""The kinds of targets, and how a learner is told of them.

A kind is "number", "count", or a number of classes K. A yes or no has two. Inside the library a
class is its code, from 0 to K − 1.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.protocols import Unsupported, is_learner, outline
from mtpjax.core.values import is_traced, is_value, parts

type Kind = str | int
type Kinds = tuple[Kind, ...]

FOR_CLASSES = (
    "For classes, use Logistic or ClassifierChain(base). For classes beside numbers, use "
    "losses.ByTarget() in Linear, MLP, Network or Boosted, a Chain of those, or auto()."
)
NOT_OF_KIND = "y holds a value that its target's kind cannot take."


class PassesKinds:
    """The base class of a learner that takes any kind of target if the parts in it do."""

    def for_kinds(self, kinds: Kinds) -> Any:
        """The learner for targets of these kinds."""
        held = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]
        inner = {name: for_kinds(part, kinds) for name, part in held.items() if is_learner(part)}
        if "loss" in held:
            inner["loss"] = for_kinds(held["loss"], kinds)
        return dataclasses.replace(self, **inner)  # type: ignore[type-var]


class ReadsKinds(PassesKinds):
    """The base class of the learners and losses that model classes themselves."""


class OfStatedKinds(ReadsKinds):
    """The base class of a loss that needs the targets' kinds, and may state them."""

    def stated(self) -> Any:
        """A kind for each target or one for all, as `Targets` takes them; or None."""
        raise NotImplementedError


class DecodesKinds:
    """The base class of the decoders that also choose among classes."""


def check_decoder(decoder: Any, kinds: Kinds | None) -> None:
    """Refuse one of our decoders that would read the codes of classes as numbers or as labels."""
    is_ours = type(decoder).__module__.startswith("mtpjax.")
    if is_ours and not (are_labels(kinds) or isinstance(decoder, DecodesKinds)):
        raise Unsupported(
            f"{type(decoder).__name__} cannot decode targets that are classes or mixed. Use "
            "decode.Hamming() for each target's best, or Exact, Beam or Greedy for the likeliest "
            "classes together."
        )


def for_kinds(part: Any, kinds: Kinds) -> Any:
    """A learner or a loss, made ready for targets of these kinds."""
    if not isinstance(part, PassesKinds):
        raise refusal(part)
    return part.for_kinds(kinds)


def refusal(part: Any) -> Unsupported:
    """The error for a learner or a loss that would read classes as numbers."""
    name = outline(part) if is_value(part) else "Your loss"
    return Unsupported(f"{name} cannot take targets that are classes or mixed. {FOR_CLASSES}")


def reads_kinds(learner: Any) -> bool:
    """Whether any part of a learner models classes."""
    return any(isinstance(part, ReadsKinds) for part in parts(learner))


def is_class(kind: Kind) -> bool:
    return isinstance(kind, int)


def are_labels(kinds: Kinds | None) -> bool:
    """Whether every target is a yes or no. So it is for a classifier that was told no kinds."""
    return all(kind == 2 for kind in kinds or ())


def class_counts(kinds: Kinds) -> np.ndarray:
    """(L,) each target's number of classes, or 0."""
    return np.array([kind if isinstance(kind, int) else 0 for kind in kinds], np.int32)


def is_outside(kinds: Kinds, y: Any) -> Array:
    """Where y (..., L) is neither NaN nor a value of its target's kind."""
    sizes, is_number = class_counts(kinds), np.array([kind == "number" for kind in kinds])
    is_code = (y >= 0) & (y % 1 == 0) & ((y < sizes) | (sizes == 0))
    return ~(is_code | is_number) & (y == y)


# The indicator form has a column for each class of a target with more than two, and one column
# for any other target. Its mean is what `marginals` gives.


def indicator_columns(kinds: Kinds) -> tuple[np.ndarray, np.ndarray]:
    """(m,) each such column's target, and its class; −1 where it is the target itself."""
    each = [range(size) if size > 2 else [-1] for size in class_counts(kinds)]
    return np.repeat(range(len(each)), list(map(len, each))), np.concatenate(each)


def as_indicators(kinds: Kinds | None, y: Any) -> Any:
    """y (..., L) in the indicator form (..., m). NaN stays NaN."""
    if kinds is None or class_counts(kinds).max() <= 2:
        return y
    (target, code), xp = indicator_columns(kinds), jnp if is_traced(y) else np
    y = y[..., target]
    return xp.where((code < 0) | (y != y), y, y == code).astype(y.dtype)


def for_indicators(kinds: Kinds, by_target: Any) -> Any:
    """Weights or flags (..., L) for the indicator form. One column for all targets stays one."""
    return by_target if by_target.shape[-1] == 1 else by_target[..., indicator_columns(kinds)[0]]


def likeliest(kinds: Kinds, means: Array) -> Array:
    """(n, L) from the means (n, m) of the indicator form: each likeliest class, and other means."""
    target, code = indicator_columns(kinds)
    first, sizes = np.flatnonzero(code <= 0), class_counts(kinds)
    columns = np.minimum(first[:, None] + np.arange(max(sizes.max(), 1)), len(target) - 1)
    is_own = target[columns] == np.arange(len(kinds))[:, None]
    best, own = jnp.where(is_own, means[:, columns], -1).argmax(2), means[:, first]
    found = jnp.where(sizes > 2, best, jnp.where(sizes == 2, own > 0.5, own))
    return jax.lax.select(jnp.isnan(own), own, found.astype(own.dtype))
