"""Matching true and predicted classes, which may each come as names, numbers or codes."""

from typing import Any

from mtpjax.core.kinds import Kinds, kinds_in_scope
from mtpjax.core.values import is_traced
from mtpjax.inputs.arrays import Data
from mtpjax.inputs.classes import are_numbers, has_names
from mtpjax.inputs.frames import Frame
from mtpjax.inputs.spelling import text_of
from mtpjax.inputs.targets import Typed, is_yes_or_no, read_targets


def paired(true: Typed, given: Any) -> tuple[Any, Any, Data, Kinds | None]:
    """y and the `given` y_hat with the same codes for their classes; y_hat as read; and the kinds.

    Without classes the kinds are None, and both arrays are as they came.
    """
    y, frame = true.data.values, Frame.of(given, "y_hat")
    count = y.shape[1] if y.ndim == 2 else 1
    has_a_column_for_each_class = bool(
        true.kinds
        and frame
        and any("=" in name for name in set(frame.names) - set(map(str, true.data.labels or ())))
    )
    guess = read_targets(given, "y_hat", None if has_a_column_for_each_class else true.data.labels)
    y_hat = guess.data.values
    if y.ndim not in (1, 2) or not y.size:
        return y, y_hat, guess.data, None
    if not (true.kinds or guess.kinds):
        kinds = kinds_in_scope(count)
        is_widened = kinds and y_hat.ndim > y.ndim
        return y[:, None] if is_widened else y, y_hat, guess.data, kinds
    if y.shape != y_hat.shape:  # y_hat may be probabilities
        kinds = _kinds(true.kinds or (None,) * count)
        return true.codes(true.kinds, "y") if true.kinds else y, y_hat, guess.data, kinds
    own, theirs = (side.kinds or (None,) * count for side in (true, guess))
    for names, others, column in zip(own, theirs, y_hat.reshape(len(y), -1).T, strict=True):
        is_unclear = has_names(names) and not (others or are_numbers(names) or is_yes_or_no(names))
        if is_unclear and true.is_of_text and (len(names) != 2 or _has_more_codes(column)):
            raise ValueError(
                "y names its classes by text and y_hat holds plain numbers, so it is not known "
                "which is which. Pass the result of predict as it is, or of as_frame."
            )
    classes = tuple(map(_all_classes, own, theirs))
    # Plain numbers beside two classes may be their probabilities, which must stay as they are.
    of_guess = tuple(
        None
        if not others and len(names or ()) == 2 and (is_yes_or_no(names) or not are_numbers(names))
        else names
        for names, others in zip(classes, theirs, strict=True)
    )
    y, y_hat = true.codes(classes, "y", "last"), guess.codes(of_guess, "y_hat", "last")
    return y, y_hat, guess.data, _kinds(classes)


def _all_classes(true: Any, predicted: Any) -> tuple[Any, ...] | None:
    """The predicted classes, and then those that only the truth has."""
    first, more = (names if has_names(names) else () for names in (predicted, true))
    if is_yes_or_no(first) and is_yes_or_no(more):
        return first
    known = set(map(text_of, first))
    return (*first, *(name for name in more if text_of(name) not in known)) or None


def _kinds(classes: tuple[Any, ...]) -> Kinds:
    return tuple(max(len(names), 2) if has_names(names) else "number" for names in classes)


def _has_more_codes(column: Any) -> bool:
    """Whether predictions show a third class, as scores for the second of two would not."""
    return not is_traced(column) and bool((column > 1).any() and not (column % 1 > 0).any())
