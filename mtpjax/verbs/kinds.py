"""Classes on their way into a fit, and on their way out of a model."""

from typing import Any, NamedTuple

import numpy as np

from mtpjax.core.cells import Cells
from mtpjax.core.kinds import (
    FOR_CLASSES,
    Kinds,
    OfStatedKinds,
    are_labels,
    for_kinds,
    is_outside,
    reads_kinds,
)
from mtpjax.core.names import listed
from mtpjax.core.protocols import Learner, Unsupported, outline
from mtpjax.core.values import is_traced, parts
from mtpjax.inputs.checks import refuse
from mtpjax.inputs.classes import ByClass, Declared, declared, from_codes, has_names, marked
from mtpjax.inputs.encoded import Encoded
from mtpjax.inputs.targets import Typed, are_named_classes, kinds_of
from mtpjax.runtime.devices import on_host
from mtpjax.verbs.layout import Layout


class Settled(NamedTuple):
    """A learner and its targets, once each knows of the other."""

    learner: Learner
    y: Any  # in its own shape, with each class as its code
    classes: Declared | None  # for each target, the names of its classes or None
    kinds: Kinds | None  # None if the learner takes y as plain numbers or labels


def settled(learner: Learner, y: Typed) -> Settled:
    """Tell the learner the kinds of its targets, or refuse one that would misread them."""
    values, losses = y.data.values, [p for p in parts(learner) if isinstance(p, OfStatedKinds)]
    if not (y.kinds or losses):
        return Settled(learner, values, None, None)
    if isinstance(values, Cells):
        raise Unsupported(
            f"{losses[0]!r} needs y as a table, with NaN at the holes, and not Cells."
        )
    own = y.kinds or (None,) * (1 if values.ndim == 1 else values.shape[1])
    if losses and (stated := losses[0].stated()) is not None:
        each = [stated] * len(own) if isinstance(stated, str | int) else list(stated)
        each = [mine or theirs for mine, theirs in zip(own, each, strict=False)] + each[len(own) :]
        own = declared(each, values)
    codes = y.codes(own, "y")
    classes = tuple(names if has_names(names) else None for names in own)
    named: list[Any] = list(filter(are_named_classes, own))
    if not (losses or reads_kinds(learner)):
        if named:
            raise Unsupported(
                f"{outline(learner)} is a regressor, but y has the classes {listed(named[0])}. "
                f"{FOR_CLASSES} If they are quantities, give y a type of numbers."
            )
        return Settled(learner, codes.reshape(values.shape), None, None)
    kinds = kinds_of(codes, own)
    check_kinds(kinds, codes, "y")
    classes_or_none = classes if any(classes) else None
    if are_labels(kinds) and not losses:
        return Settled(learner, codes.reshape(values.shape), classes_or_none, None)
    return Settled(for_kinds(learner, kinds), codes.reshape(values.shape), classes_or_none, kinds)


def check_kinds(kinds: Kinds, codes: Any, name: str) -> None:
    """Refuse known values (n, L) that their targets cannot take."""
    if not is_traced(codes):
        advice = f"The targets' kinds are {listed(kinds)}; a count is a whole number from 0."
        refuse(is_outside(kinds, np.asarray(codes)), name, "a value of another kind", advice)


def shown(codes: Any, layout: Layout) -> Any:
    """A result in the shape of y, or a stack of them, with classes as arrays hold them."""
    if layout.classes is None:
        return codes
    codes = codes if is_traced(codes) else np.array(on_host(codes))
    found = from_codes(codes[..., None] if layout.flat else codes, layout.classes)
    found = found[..., 0] if layout.flat else found
    times = found.shape[-1] if layout.flat and found.ndim > 1 else 1
    return (
        found
        if is_traced(found)
        else marked(found, layout.classes * times, None if layout.flat else layout.targets)
    )


def by_class(means: Any, layout: Layout) -> Any:
    """`marginals`, marked with their classes so that metrics can match them."""
    if layout.classes is None or is_traced(means):
        return means
    return Encoded(np.array(on_host(means)), ByClass(layout.classes, layout.targets))
