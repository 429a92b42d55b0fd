"""The named columns of a data frame, and how they become numbers."""

import dataclasses
import datetime
import numbers
import unicodedata
from collections import Counter
from typing import Any

import numpy as np

# Text with more values than this is a name or a code, which no learner can use.
MOST_CATEGORIES = 100


def is_frame(table: Any) -> bool:
    """Whether `table` has named columns, as pandas and Polars frames do."""
    return hasattr(table, "columns")


@dataclasses.dataclass(frozen=True)
class Columns:
    """How the training frame was encoded, so that later frames are encoded alike.

    A number stays one column, and a date becomes seconds since 1970. A category becomes one
    indicator a value: all NaN where it is missing, and all zero where it was not seen before.
    """

    names: tuple[str, ...]
    categories: tuple[tuple[str, ...] | None, ...]

    @classmethod
    def of(cls, frame: Any, argument: str) -> "Columns":
        """Learn the encoding of a frame."""
        found = {name: _categories(frame[label], f"{argument}: column {name!r}")
                 for name, label in _labels(frame, argument).items()}  # fmt: skip
        return cls(tuple(found), tuple(found.values()))

    @property
    def encoded_names(self) -> tuple[str, ...]:
        """One name for each column that `encode` makes."""
        return tuple(
            name if values is None else f"{name}={category}"
            for name, values in zip(self.names, self.categories, strict=True)
            for category in values or [""]
        )

    def encode(self, frame: Any, argument: str) -> np.ndarray:
        """The frame as float64. Columns are matched by name; others are ignored."""
        labels = _labels(frame, argument)
        if absent := [name for name in self.names if name not in labels]:
            raise ValueError(f"{argument} lacks the columns {absent} that the model was fitted on.")
        blocks = [np.empty((len(frame), 0))]
        for name, categories in zip(self.names, self.categories, strict=True):
            series = frame[labels[name]]
            if categories is None:
                blocks.append(_numbers(series, f"{argument}: column {name!r}")[:, None])
            else:
                cells = series.to_list()
                place = {cell: k for k, cell in enumerate(dict.fromkeys(cells))}
                text = np.array([_text(cell) for cell in place], object)[:, None]
                distinct = np.where(text == "", np.nan, text == np.array(categories, object))
                blocks.append(distinct[np.fromiter(map(place.__getitem__, cells), int)])
        return np.hstack(blocks)


def is_identifier(name: str, series: np.ndarray) -> bool:
    """Whether a column only names its rows: all-different text, or numbers headed "id"."""
    if series.dtype.kind in "fiubmM":
        return name.lower() == "id" and len(set(series.tolist())) == len(series)
    return _all_distinct(_counted(series.tolist()))


def _counted(cells: list[Any]) -> Counter[Any]:
    """How often each value occurs, but for the missing ones."""
    return Counter({cell: n for cell, n in Counter(cells).items() if _text(cell)})


def _all_distinct(cells: Counter[Any]) -> bool:
    return len(cells) > max(10, 0.9 * cells.total())


def _labels(frame: Any, argument: str) -> dict[str, Any]:
    labels = {str(label): label for label in frame.columns}
    if len(labels) < len(frame.columns):
        raise ValueError(f"{argument} has two columns of the same name; rename one.")
    return labels


def _is_missing(cell: Any) -> bool:
    return cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "<NA>", "NaT"))


def _text(cell: Any) -> str:
    if _is_missing(cell):
        return ""
    whole = isinstance(cell, float) and cell.is_integer()
    return unicodedata.normalize("NFKC", str(int(cell) if whole else cell)).strip()


def _as_number(cell: Any) -> float | None:
    if _text(cell) == "":
        return np.nan
    if isinstance(cell, datetime.datetime):
        return cell.replace(tzinfo=cell.tzinfo or datetime.UTC).timestamp()
    if isinstance(cell, datetime.date):
        return (cell - datetime.date(1970, 1, 1)).total_seconds()
    try:
        return float(cell if isinstance(cell, numbers.Real | np.bool_) else str(cell))
    except ValueError:
        return None


def _numbers(series: Any, where: str) -> np.ndarray:
    array = np.asarray(series)
    if array.dtype.kind in "fiub":
        return array.astype(np.float64)
    if array.dtype.kind in "mM":
        origin = np.datetime64("1970-01-01") if array.dtype.kind == "M" else np.timedelta64(0, "s")
        return (array - origin) / np.timedelta64(1, "s")
    converted = [_as_number(cell) for cell in series.to_list()]
    if None in converted:
        row = converted.index(None)
        raise ValueError(
            f"{where} holds numbers, but data row {row + 1} has {array[row]!r}. Correct it or "
            "leave it empty; or, if the column is a category, give it that type."
        )
    return np.array(converted, np.float64)


def _categories(series: Any, where: str) -> tuple[str, ...] | None:
    """The values of a category column, or None for a column of numbers or dates."""
    declared = str(series.dtype).lower().startswith(("categor", "enum"))
    if not declared and np.asarray(series).dtype.kind in "fiubmM":
        return None
    cells = _counted(series.to_list())
    values = tuple(sorted({_text(cell) for cell in cells}))
    if not cells:
        return None
    if not declared:
        numeric = [cell for cell in cells if _as_number(cell) is not None]
        is_mostly = 2 * sum(cells[cell] for cell in numeric) > cells.total()
        if is_mostly or 2 * len(set(map(_text, numeric))) > len(values):
            return None
        if len(values) > MOST_CATEGORIES or _all_distinct(cells):
            raise ValueError(
                f"{where} has {len(values)} different texts in {cells.total()} rows, such as "
                f"{values[0]!r}, so it looks like an ID, a date or free text. Leave it out, "
                "convert it, or give it a category type."
            )
    return values
