"""Matching true and predicted classes, which may each come as names, numbers or codes."""

from typing import Any

from mtpjax.core.kinds import Kinds, kinds_in_scope
from mtpjax.core.names import as_text
from mtpjax.core.values import is_traced
from mtpjax.inputs.arrays import Data
from mtpjax.inputs.classes import are_numbers, has_names
from mtpjax.inputs.frames import Frame
from mtpjax.inputs.spelling import text_of
from mtpjax.inputs.targets import Typed, indicator_names, is_yes_or_no, read_targets


def paired(true: Typed, given: Any) -> tuple[Any, Any, Data, Kinds | None]:
    """y and the `given` y_hat with the same codes for their classes; y_hat as read; and the kinds.

    Without classes the kinds are None, and both arrays are as they came.
    """
    y, labels, frame = true.data.values, true.data.labels, Frame.of(given, "y_hat")
    if frame and labels and true.kinds and not set(as_text(labels)) <= set(frame.names):
        labels = indicator_names(labels, true.kinds)  # a frame of probabilities
    guess = read_targets(given, "y_hat", labels)
    y_hat = guess.data.values
    if y.ndim not in (1, 2) or not y.size:
        return y, y_hat, guess.data, None
    count = y.size // len(y)
    if not (true.kinds or guess.kinds):
        kinds = kinds_in_scope(count)
        return y[:, None] if kinds and y_hat.ndim > y.ndim else y, y_hat, guess.data, kinds
    own, theirs = (side.kinds or (None,) * count for side in (true, guess))
    if y.shape != y_hat.shape:  # y_hat may be probabilities
        return true.codes(own, "y"), y_hat, guess.data, _kinds(own)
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
    return y, y_hat, guess.data, _kinds(classes)


def _is_clear(names: tuple[Any, ...], column: Any) -> bool:
    """Whether plain predictions can be read: for two classes, unless they show a third."""
    shows_third = not is_traced(column) and (column > 1).any() and not (column % 1 > 0).any()
    return len(names) == 2 and not shows_third


def _all_classes(true: Any, predicted: Any) -> Any:
    """The predicted classes, and then those that only the truth has; None if neither has any."""
    first, more = (names if has_names(names) else () for names in (predicted, true))
    if is_yes_or_no(first) and is_yes_or_no(more):
        return first
    known = set(map(text_of, first))
    return (*first, *(name for name in more if text_of(name) not in known)) or None


def _kinds(classes: tuple[Any, ...]) -> Kinds:
    return tuple(max(len(names), 2) if has_names(names) else "number" for names in classes)
