"""Matching true and predicted classes, which may each come as names, numbers or codes."""

from typing import Any, NamedTuple

import numpy as np

from mtpjax.core.kinds import Kinds, class_counts, indicator_columns
from mtpjax.core.names import Names, as_text, positions
from mtpjax.core.scope import kinds_in_scope
from mtpjax.core.values import is_traced
from mtpjax.inputs.arrays import Data
from mtpjax.inputs.classes import ByClass, are_numbers, has_names
from mtpjax.inputs.encoded import Encoded
from mtpjax.inputs.frames import Frame
from mtpjax.inputs.targets import Typed, indicator_names, is_yes_or_no, meanings, read_targets


class Pair(NamedTuple):
    """y and y_hat with the same codes for their classes, and as they were read."""

    y: Any
    y_hat: Any
    truth: Data
    predicted: Data
    kinds: Kinds | None = None  # None if nothing is known of classes
    is_of_text: bool = False  # all that is known of them is the texts that occur


def paired(given_y: Any, given: Any) -> Pair:
    """Read a metric's y, and its `given` predictions or probabilities."""
    true = read_targets(given_y, "y")
    if isinstance(given, Encoded) and isinstance(given.encoding, ByClass):
        return _beside_probabilities(given_y, true.data.labels, given)
    labels, frame = true.data.labels, Frame.of(given, "y_hat")
    names = labels or (true.data.frame and true.data.frame.labels)
    if (
        frame
        and not frame.is_series
        and names
        and true.kinds
        and not set(as_text(names)) <= set(frame.names)
    ):
        labels = indicator_names(names, true.kinds)  # a frame of probabilities
    guess = read_targets(given, "y_hat", labels, true.kinds)
    true = read_targets(given_y, "y", None, guess.kinds) if guess.kinds else true
    y, y_hat, kinds = _with_same_codes(true, guess)
    return Pair(y, y_hat, true.data, guess.data, kinds, true.is_of_text and guess.is_of_text)


def _beside_probabilities(given_y: Any, labels: Names, means: Encoded) -> Pair:
    """The result of `marginals` in the order of y's targets, and y's codes among its classes."""
    classes, names = means.encoding
    order = positions(names, labels, "y_hat") or range(len(classes))
    target = indicator_columns(_kinds(classes))[0]
    y_hat = np.asarray(means).reshape(len(means), -1)
    y_hat = y_hat[:, np.concatenate([np.flatnonzero(target == k) for k in order])]
    classes = tuple(classes[k] for k in order)
    true = read_targets(given_y, "y", None, classes)
    if true.data.values.size != len(y_hat) * len(classes):
        return Pair(true.data.values, np.asarray(means), true.data, Data(y_hat))
    y, kinds = true.codes(classes, "y", "last"), _kinds(classes)
    y = np.where((class_counts(kinds) == 2) & (y > 1), 0, y)  # it is not the second class either
    return Pair(y, y_hat, true.data, Data(y_hat), kinds)


def _with_same_codes(true: Typed, guess: Typed) -> tuple[Any, Any, Kinds | None]:
    y = true.data.values
    y_hat = guess.data.values
    if y.ndim not in (1, 2) or not y.size:
        return y, y_hat, None
    count = y.size // len(y)
    if not (true.kinds or guess.kinds):
        kinds = kinds_in_scope(count)
        return y[:, None] if kinds and y_hat.ndim > y.ndim else y, y_hat, kinds
    own, theirs = (side.kinds or (None,) * count for side in (true, guess))
    if y.shape != y_hat.shape:  # y_hat may be probabilities
        return true.codes(own, "y"), y_hat, _kinds(own)
    # Where only y has classes, y_hat holds plain numbers. Beside two, they may be scores.
    classes, of_guess = tuple(map(_all_classes, own, theirs)), []
    for names, others, column in zip(classes, theirs, y_hat.reshape(len(y), -1).T, strict=True):
        is_coded = names is not None and not others and not are_numbers(names)
        if is_coded and true.is_of_text and not _is_clear(names, column):
            raise ValueError(
                "y names its classes by text and y_hat holds plain numbers, so it is not known "
                "which is which. Pass the result of predict as it is, or of as_frame."
            )
        are_scores = not others and (is_yes_or_no(names) or (is_coded and len(names) == 2))
        of_guess.append(None if are_scores else names)
    y, y_hat = true.codes(classes, "y", "last"), guess.codes(tuple(of_guess), "y_hat", "last")
    return y, y_hat, _kinds(classes)


def _is_clear(names: tuple[Any, ...], column: Any) -> bool:
    """Whether plain predictions can be read: for two classes, unless they show a third."""
    shows_third = not is_traced(column) and (column > 1).any() and not (column % 1 > 0).any()
    return len(names) == 2 and not shows_third


def _all_classes(true: Any, predicted: Any) -> Any:
    """The predicted classes, and then those that only the truth has; None if neither has any."""
    first, more = (names if has_names(names) else () for names in (predicted, true))
    if is_yes_or_no(first) and is_yes_or_no(more):
        return first
    meaning = meanings(first, more)
    known = set(map(meaning, first))
    return (*first, *(name for name in more if meaning(name) not in known)) or None


def _kinds(classes: tuple[Any, ...]) -> Kinds:
    return tuple(max(len(names), 2) if has_names(names) else "number" for names in classes)
