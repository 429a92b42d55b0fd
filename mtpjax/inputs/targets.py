"""Reading targets that may hold classes: from frames, series, arrays of text, or `Targets`."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from mtpjax.core.kinds import Kinds
from mtpjax.core.names import Names, as_text, listed, plain_names, positions
from mtpjax.core.values import is_traced
from mtpjax.inputs.arrays import Data, read
from mtpjax.inputs.classes import (
    Declared,
    Targets,
    TracedTargets,
    are_numbers,
    as_codes,
    has_names,
    stand_ins,
)
from mtpjax.inputs.column import Column, place_in
from mtpjax.inputs.column_types import categories_of, numbers_of
from mtpjax.inputs.frames import Frame
from mtpjax.inputs.spelling import TRUTH, Spelling, number_in, text_of

# Larger whole numbers, such as years and prices, are measurements rather than counts.
USUAL_COUNT = 100


class Typed(NamedTuple):
    """Targets as an array, and what their container said of each."""

    data: Data
    kinds: Declared  # empty if it said nothing
    is_of_text: bool = False  # some classes are known only from the texts that occur

    def codes(self, kinds: Declared, name: str, unseen: str = "refuse") -> Any:
        """(n, L) the values, with each class as its code among `kinds`. See `as_codes`."""
        y = self.data.values.reshape(len(self.data.values), -1)
        own = [
            mine if has_names(mine) else theirs
            for mine, theirs in zip(self.kinds or kinds, kinds, strict=True)
        ]
        y = as_codes(y, tuple(own), name, unseen)
        for k, (mine, theirs) in enumerate(zip(own, kinds, strict=True)):
            if mine != theirs and not is_traced(y):
                y[:, k] = _translated(y[:, k], mine, theirs, f"{name}: column {k}", unseen)
        return y


def _translated(
    codes: np.ndarray, mine: tuple[Any, ...], theirs: Any, place: str, unseen: str
) -> np.ndarray:
    """Codes among one list of classes, as those among another."""
    table = stand_ins(mine)
    if has_names(theirs):
        if is_yes_or_no(mine) and is_yes_or_no(theirs):
            return codes
        meaning = meanings(mine, theirs)
        code_of = {meaning(name): k for k, name in enumerate(theirs)}
        table = np.array(
            [code_of.get(meaning(name), len(theirs) + k) for k, name in enumerate(mine)], float
        )
    elif not (are_numbers(mine) or is_yes_or_no(mine)):
        raise ValueError(f"{place} must hold numbers, but it holds {listed(mine)}.")
    found = np.append(table, [np.inf, np.inf, np.nan])[np.nan_to_num(codes, nan=-1).astype(int)]
    if unseen == "refuse" and has_names(theirs) and (is_new := found >= len(theirs)).any():
        raise ValueError(
            f"{place} holds {mine[int(codes[is_new][0])]!r}, but the model's classes are "
            f"{listed(theirs)}. To make room for one that training lacks, give y a category type."
        )
    return found


def is_yes_or_no(names: Any) -> bool:
    """Whether these are the classes no and yes, which any learner may read as 0 and 1."""
    return has_names(names) and [TRUTH.get(str(name).lower(), name) for name in names] == [0, 1]


def are_named_classes(names: Any) -> bool:
    """Whether a target is declared to have classes other than no and yes."""
    return has_names(names) and not is_yes_or_no(names)


def read_targets(given: Any, name: str, targets: Names = None, known: Declared = ()) -> Typed:
    """`read`, but a column of categories or of text becomes one of classes.

    `known` has the classes that the targets are known to have. Where some are texts such as "1"
    and "3+", a column's 1 is that class, and no code.
    """
    if isinstance(given, TracedTargets):
        return Typed(read(given.values, name), given.kinds)
    if isinstance(given, Targets):
        if given.ndim == 2 and (order := positions(given.names, targets, name)) is not None:
            given = given[:, order]
        return Typed(read(np.asarray(given), name), given.kinds)
    frame, are_spelled = Frame.of(given, name), list(map(_spell_numbers, known))
    if frame is None or (frame.plain_numbers is not None and not any(are_spelled)):
        return _of_array(given, name, are_spelled) or Typed(read(given, name, targets), ())
    order = None if frame.is_series else positions(frame.labels, targets, name)
    order = order or list(range(len(frame.labels)))
    columns = _as_texts([frame.column(k) for k in order], are_spelled)
    found = of_columns(columns, [frame.categories(k) for k in order])
    if frame.is_series:
        return found._replace(data=Data(found.data.values[:, 0], frame.rows, frame=frame))
    labels = tuple(frame.labels[k] for k in order)
    return found._replace(data=Data(found.data.values, frame.rows, labels, frame=frame))


def _spell_numbers(names: Any) -> bool:
    """Whether some of these classes are texts that look like numbers."""
    is_of_text = has_names(names) and not are_numbers(names)
    return is_of_text and any(number_in(text_of(name)) is not None for name in names)


def _as_texts(columns: list[Column], are_spelled: list[bool]) -> list[Column]:
    each = zip(columns, itertools.chain(are_spelled, itertools.repeat(False)), strict=False)
    return [
        one.as_objects()._replace(is_category=True) if is_spelled else one
        for one, is_spelled in each
    ]


def meanings(*each: tuple[Any, ...]) -> Callable[[Any], Any]:
    """How to compare these lists' classes. A trip through a file turns "01" into 1."""

    def loosely(name: Any) -> Any:
        return text_of(name) if (number := number_in(text_of(name))) is None else number

    return (
        loosely if all(len(set(map(loosely, names))) == len(names) for names in each) else text_of
    )


def _of_array(given: Any, name: str, are_spelled: list[bool]) -> Typed | None:
    """An array or a list that holds text; None for any other."""
    if isinstance(given, list | tuple) and any(isinstance(a, str) for a in jax.tree.leaves(given)):
        given = np.array(given, object)
    if type(given) is not np.ndarray or given.dtype.kind not in "OUST":
        return None
    if given.ndim not in (1, 2) or not given.size:
        return None
    each = enumerate(given.reshape(len(given), -1).T)
    columns = [Column.of(name, cells, place_in(f"{name}: column {k}")) for k, cells in each]
    found = of_columns(_as_texts(columns, are_spelled), [None] * len(columns))
    return found._replace(data=Data(found.data.values.reshape(given.shape)))


def of_columns(
    columns: list[Column], categories: list[Any], spelling: Spelling | None = None
) -> Typed:
    """Some columns as targets. `categories` has the classes that each one's type lists, or None."""
    kinds: list[Any] = []
    values, is_of_text = [], False
    for column, stated in zip(columns, categories, strict=True):
        names = plain_names(stated) if stated else categories_of(column)
        if (answers := _answers(column, names)) or names is None:
            values.append(numbers_of(column, spelling))
            kinds.append(answers)
            continue
        # These are labels, in whatever order they are listed.
        if sorted(map(text_of, names)) == ["0", "1"]:
            names = (0, 1)
        column, is_of_text = column.as_objects(), is_of_text or not stated
        number_of = dict(zip(map(text_of, names), stand_ins(names), strict=True))
        each = np.array([number_of.get(text_of(cell), np.nan) for cell in column.cells])
        values.append(each[column.codes])
        kinds.append(names)
    return Typed(Data(np.stack(values, 1)), tuple(kinds) if any(kinds) else (), is_of_text)


def _answers(column: Column, names: Any) -> tuple[str, str] | None:
    """A column's own words for no and yes, if it has just those."""
    cells = column.cells if names is None and column.codes is not None else names or ()
    words = {TRUTH.get(cell.strip().lower()): cell for cell in cells if isinstance(cell, str)}
    if names is not None and None in words:
        return None
    return (words[0], words[1]) if 0 in words and 1 in words else None


def kinds_of(codes: Any, declared: Declared) -> Kinds:
    """Each target's kind: as declared, or else as its values (n, L) show."""
    if is_traced(codes) and not all(declared):
        raise ValueError(
            "The kinds of a traced y cannot be seen. State them, as in "
            "Targets(y, ['number', 'count', 3])."
        )

    def kind_of(column: int, kind: Any) -> Any:
        if kind is not None:
            return max(len(kind), 2) if has_names(kind) else kind
        values = codes[~np.isnan(codes[:, column]), column]
        if not len(values) or (values % 1).any() or values.min() < 0:
            return "number"
        return 2 if values.max() <= 1 else "count" if np.median(values) < USUAL_COUNT else "number"

    return tuple(kind_of(*item) for item in enumerate(declared))


def indicator_names(targets: Names, kinds: Declared) -> list[Any]:
    """The names of the columns of `marginals`, such as "colour=red"."""
    names: list[Any] = []
    for target, text, classes in zip(targets or (), as_text(targets or ()), kinds, strict=True):
        if are_named_classes(classes):
            names += [
                f"{text}={name}" for name in (classes if classes[2:] else (*classes, "other")[1:2])
            ]
        else:
            names.append(target)
    return names
