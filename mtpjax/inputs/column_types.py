"""Deciding whether a column holds numbers or categories, and converting it.

Frames, series, arrays of objects and files all come through here.
"""

import decimal
import numbers
import re
from collections import Counter
from typing import Any

import numpy as np

from mtpjax.core.names import listed
from mtpjax.inputs.column import Column
from mtpjax.inputs.dates import Unreadable, is_date, iso_dates, read_dates, seconds, seconds_of
from mtpjax.inputs.spelling import (
    MISSING,
    MISSING_NUMBER,
    TRUTH,
    Spelling,
    decimal_mark,
    looks_numeric,
    number_in,
    text_of,
)

# Text with more values than this is a name or a code, which no learner can use.
MOST_CATEGORIES = 100
_SAMPLE = 256  # so many different cells show what most of a column is
_NAME_OF_AN_ID = re.compile(r"(?i:(.*[-_ .])?id)|.*[a-z]I[Dd]")


def _texts(column: Column, most: int | None = None) -> tuple[Counter[str], set[str]]:
    """How often each text occurs, but for the empty one; and the texts of cells that are values.

    With `most`, only about so many of the different cells are looked at.
    """
    assert column.codes is not None
    step = 1 if most is None else len(column.cells) // most + 1
    cells, times = column.cells[::step], np.bincount(column.codes, None, len(column.cells))[::step]
    counts: Counter[str] = Counter()
    of_values = set()
    for cell, count in zip(cells, times.tolist(), strict=True):
        if text := text_of(cell):
            counts[text] += count
            if not isinstance(cell, str) and _value_of(cell) is not None:
                of_values.add(text)
    return counts, of_values


def _value_of(cell: Any) -> float | None:
    """The number that an object other than text stands for."""
    is_real = isinstance(cell, numbers.Real | decimal.Decimal | np.bool_)
    return float(cell) if is_real and not isinstance(cell, np.timedelta64) else seconds_of(cell)


def _holds_numbers(column: Column) -> bool:
    """Whether most of a column is numbers or dates, so that its other cells are mistakes."""
    counts, of_values = _texts(column, _SAMPLE)
    present = [text for text in counts if text.lower() not in MISSING]
    if all(text.lower() in TRUTH for text in present):
        return True
    known = [text for text in present if text.lower() not in MISSING_NUMBER]
    numeric = [text for text in known if text in of_values or is_date(text) or looks_numeric(text)]
    lead = 2 * sum(counts[text] for text in numeric) - sum(counts[text] for text in known)
    wins_a_tie = not known or any(not text.isdigit() for text in numeric)
    return lead > 0 or (lead == 0 and wins_a_tie) or 2 * len(numeric) > len(known)


def _all_differ(column: Column) -> bool:
    """Whether there are more than a few different cells, and hardly any comes twice."""
    assert column.codes is not None
    times = np.bincount(column.codes)
    if text_of(column.cells[times.argmax()]) == "":  # empty cells repeat, but do not count
        times[times.argmax()] = 0
    return bool(np.count_nonzero(times) > max(10, 0.9 * times.sum()))


def holds_different_words(column: Column) -> bool:
    """Whether every row has a text of its own, which is no number or date."""
    is_distinct = column.codes is not None and len(column.cells) == len(column.codes)
    return is_distinct and not _holds_numbers(column)


def is_identifier(column: Column) -> bool:
    """Whether a column only names its rows: its texts all differ, or its heading says "id"."""
    cells = column.cells if column.codes is None else column.codes
    if _NAME_OF_AN_ID.fullmatch(column.name) and len(np.unique(cells)) == len(cells) > 1:
        return cells.dtype.kind != "f" or column.name.lower() == "id" or not (cells % 1).any()
    return column.codes is not None and _all_differ(column) and not _holds_numbers(column)


def categories_of(column: Column) -> tuple[str, ...] | None:
    """The values of a column of categories, or None for one of numbers, truth values or dates."""
    if column.levels is not None or column.codes is None:
        return column.levels
    if column.is_category:
        return tuple(sorted(_texts(column)[0])) or None
    if _holds_numbers(column):
        return None
    counts, _ = _texts(column)
    if len(counts) > MOST_CATEGORIES or _all_differ(column):
        raise ValueError(
            f"{column.place(None)} has {len(counts)} different texts in {counts.total()} rows, "
            f"such as {min(counts)!r}, so it looks like an ID or free text. Leave it out, "
            "convert it, or give it a category type."
        )
    # "east" and "EAST" are one site, but "AA" and "Aa" are two genotypes. Only the user knows.
    spellings = Counter(map(_loosely, counts))
    if alike := sorted((t for t in sorted(counts) if spellings[_loosely(t)] > 1), key=_loosely):
        raise ValueError(
            f"{column.place(None)} has the values {listed(alike)}, which differ only in letter "
            "case, spacing or punctuation. Spell each category one way; or, if they do "
            "differ, give the column a category type in a data frame."
        )
    return tuple(sorted(counts))


def _loosely(text: str) -> str:
    return " ".join(text.split()).casefold().strip('"').removesuffix(".")


def indicators(column: Column, categories: tuple[str, ...]) -> np.ndarray:
    """(n, categories) one-hot rows: all NaN for a missing value, and all zero for an unseen one."""
    column = column.as_objects()
    texts = list(map(text_of, column.cells))
    exact = {text_of(category): k for k, category in enumerate(categories)}
    found = [exact.get(text) for text in texts]
    if any(text and k is None for text, k in zip(texts, found, strict=True)):
        # A trip through a file turns "01" into 1, and True into "TRUE".
        loose = {_meaning(category): k for category, k in exact.items()}
        if len(loose) == len(exact):
            found = [exact.get(text, loose.get(_meaning(text))) for text in texts]
    if any(texts) and all(k is None for k in found):
        raise ValueError(
            f"{column.place(None)} has none of the categories that the model was fitted on, "
            f"{listed(categories)}; it holds {listed(filter(None, texts))}. Spell them as in "
            "training, or leave the cells empty."
        )
    rows = np.array([-1 if k is None else k for k in found], int)[:, None] == range(len(categories))
    return np.where(np.array(texts, object)[:, None] == "", np.nan, rows)[column.codes]


def _meaning(text: str) -> str | float:
    number = TRUTH.get(text.lower()) if text.lower() in ("true", "false") else number_in(text)
    return _loosely(text) if number is None else number


def numbers_of(column: Column, spelling: Spelling | None = None) -> np.ndarray:
    """(n,) a column as floats, with NaN where missing. Dates and durations are in seconds."""
    kind = column.cells.dtype.kind
    if kind == "c":
        raise ValueError(f"{column.place(None)} must hold real numbers, but it is complex.")
    cells, codes = column.cells, column.codes
    if codes is None:
        return seconds(cells) if kind in "mM" else np.asarray(cells, np.float64)
    if (dates := iso_dates(cells)) is not None:
        return dates[codes]
    texts, values = list(map(text_of, cells)), np.full(len(cells), np.nan)
    unread = []
    for k, (cell, text) in enumerate(zip(cells, texts, strict=True)):
        if text.lower() not in MISSING_NUMBER:
            if isinstance(cell, str) or (value := _value_of(cell)) is None:
                unread.append(k)
            else:
                values[k] = value
    try:
        values[unread] = _read([texts[k] for k in unread], spelling or Spelling())
    except Unreadable as error:
        k = unread[error.index]
        advice = "Correct it, leave it empty or drop the column; a category needs a category type"
        raise ValueError(
            f"{column.place(int((codes == k).argmax()))}: {texts[k]!r} {error.reason}."
            + ("" if ". " in error.reason else f" {advice}.")
        ) from None
    return values[codes]


def _read(texts: list[str], spelling: Spelling) -> Any:
    """The numbers that one column's different texts spell."""
    if all(text.lower() in TRUTH or text in ("0", "1") for text in texts):
        return [TRUTH.get(text.lower(), text == "1") for text in texts]
    sample = texts[:: len(texts) // _SAMPLE + 1]
    if 2 * sum(map(is_date, sample)) > len(sample):
        return read_dates(texts, spelling.dates)
    mark, doubtful = (spelling.decimal, None) if spelling.decimal else decimal_mark(texts)
    if doubtful:
        reason = "may have a decimal comma or thousands. Give read_table decimal=',' or '.'"
        raise Unreadable(texts.index(doubtful), reason)
    found = [number_in(text, mark or ".") for text in texts]
    if None in found:
        raise Unreadable(found.index(None), "is not a number")
    return found
