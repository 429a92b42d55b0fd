"""Delimited text as people and spreadsheets save it."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from mtpjax.data.dataset import (
    Dataset,
    FilePath,
    Targets,
    chosen_columns,
    encoded_features,
    reading,
)
from mtpjax.data.records import Records
from mtpjax.extras import require
from mtpjax.inputs.classes import marked
from mtpjax.inputs.column import Column
from mtpjax.inputs.column_types import MOST_CATEGORIES
from mtpjax.inputs.dates import ORDERS
from mtpjax.inputs.frames import Frame
from mtpjax.inputs.spelling import MISSING, Spelling, decimal_mark, text_of
from mtpjax.inputs.targets import are_named_classes, of_columns

_UNNAMED = re.compile(r"|Unnamed: \d+")
_SUMMARY = re.compile(r"((grand )?totals?|sum|all):?", re.IGNORECASE)


def read_table(
    path: FilePath,
    targets: Targets | None = None,
    *,
    drop: Sequence[str] = (),
    decimal: str | None = None,
    dates: str | None = None,
    separator: str | None = None,
    encoding: str = "utf-8-sig",
) -> Dataset:
    """Read a table with a header, separated by commas, semicolons, tabs or bars.

    Categories become indicators, and dates seconds. An unnamed index column is left out, and so,
    with a warning, is a column of IDs.

    Args:
        path: The file. It may be packed, as .gz, .bz2, .xz or .zip.
        targets: A list of names, or a count of the last columns. Leave it out for a file of new
            rows to predict, whose y then has no columns.
        drop: The names of columns to leave out.
        decimal: "." or ",", for the rare file that does not show which it uses.
        dates: "dmy", "mdy" or "ymd", for dates that can be read in more than one order.
        separator: The character between the cells, if it is none of those four.
        encoding: The encoding of the text.

    Returns:
        A `Dataset`, with NaN for the missing values.

    Example:
        >>> _ = (folder / "crop.csv").write_text("rain;mass\\n0,5;1,5\\n0,7;n/a\\n")
        >>> mtp.data.read_table(folder / "crop.csv", ["mass"]).y.tolist()
        [[1.5], [nan]]
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ','; got {decimal!r}.")
    if dates not in (None, *ORDERS):
        raise ValueError(f"dates must be one of {list(ORDERS)}; got {dates!r}.")
    with reading(path):
        table = Records(path, encoding, [] if targets is None else targets, separator)
        named = [k for k, name in enumerate(table.names) if not _UNNAMED.fullmatch(name)]
        features, chosen = chosen_columns([table.names[k] for k in named], targets, drop)
        first_cells = (
            row[named[k]]
            for row in table.first_rows
            for k in features + chosen
            if named[k] < len(row)
        )
        mark = (
            decimal or decimal_mark(cell.strip() for cell in first_cells if "," in cell)[0] or "."
        )
        columns = _named_columns(table, mark)
        if decimal is None:
            used = [columns[k] for k in features + chosen]
            decimal = "," if mark == "," else _decimal_mark(used, table.separator)
            columns = _named_columns(table, ",") if decimal == "," != mark else columns
        spelling = Spelling(decimal, dates)
        x, feature_names = encoded_features([columns[k] for k in features], path, spelling)
        y = _targets([columns[k] for k in chosen], spelling) if chosen else np.empty((len(x), 0))
    return Dataset(x, y, feature_names, tuple(columns[k].name for k in chosen))


def _targets(columns: list[Column], spelling: Spelling) -> np.ndarray:
    typed = of_columns(columns, [None] * len(columns), spelling)
    has_classes = any(map(are_named_classes, typed.kinds))
    return marked(typed.data.values, typed.kinds) if has_classes else typed.data.values


def _named_columns(table: Records, decimal: str) -> list[Column]:
    """The columns, without empty rows and margins, or the index that pandas and R write."""
    frame = table.frame(decimal)
    columns = _columns(frame)
    is_empty = np.ones(len(frame), bool)
    for column in columns:
        if not (is_empty := is_empty & _is_missing(column)).any():
            break
    else:
        if is_empty.all():
            raise ValueError("there are no rows below the header.")
        columns = _columns(frame := frame[~is_empty])
    _refuse_other_rows(columns, table, frame.index)
    named: list[Column] = []
    for k, (name, column) in enumerate(zip(table.names, columns, strict=True)):
        if not _UNNAMED.fullmatch(name):
            place = functools.partial(_place, table, frame.index, name)
            named.append(column._replace(name=name, place=place))
        elif not _is_missing(column).all() and (named or not _is_index(frame[k])):
            raise ValueError(f"column {k + 1} has values but no name in the header.")
    return named


def _columns(frame: Any) -> list[Column]:
    """The frame's columns. pandas knows a mark for a missing value only as it is spelt exactly."""
    found, columns = Frame.of(frame, "The table"), []
    assert found is not None
    for k, (_, series) in enumerate(frame.items()):
        if series.dtype.kind in "fiub":
            columns.append(Column("", series.to_numpy(), str))
            continue
        column = found.column(k)
        if len(column.cells) <= 10 * MOST_CATEGORIES:  # among more, the marks are found later
            column.cells[[text_of(cell).lower() in MISSING for cell in column.cells]] = None
        columns.append(column)
    return columns


def _is_missing(column: Column) -> np.ndarray:
    return require("pandas", "data").isna(column.cells)[
        ... if column.codes is None else column.codes
    ]


def _place(table: Records, rows: Any, name: str, row: int | None) -> str:
    return (
        f"column {name!r}" if row is None else f"line {table.line_of(rows[row])}, column {name!r}"
    )


def _is_index(series: Any) -> bool:
    return series.is_unique or (series.dtype.kind in "iuf" and (series % 1 == 0).all())


def _refuse_other_rows(columns: list[Column], table: Records, rows: Any) -> None:
    """Refuse a repeated header, or a last row of totals."""
    if all(
        column.codes is not None for column, name in zip(columns, table.names, strict=True) if name
    ):
        is_header = np.all(
            [
                np.array([text_of(cell) == text_of(name) for cell in column.cells])[column.codes]
                for column, name in zip(columns, table.names, strict=True)
                if name
            ],
            0,
        )
        if is_header.any():
            raise ValueError(f"line {table.line_of(rows[is_header.argmax()])} repeats the header.")
    cells, codes = columns[0].cells, columns[0].codes
    if (
        codes is not None
        and _SUMMARY.fullmatch(last := text_of(cells[codes[-1]]))
        and codes[-1] not in codes[:-1]
    ):
        raise ValueError(
            f"line {table.line_of(rows[-1])} is a summary ({last!r}), not a row. Remove it."
        )


def _decimal_mark(columns: list[Column], separator: str) -> str | None:
    """The mark that the file's numbers show, or None if they leave it open, as 1,234 alone does."""
    texts = [column.cells for column in columns if column.codes is not None]
    sample = (cell for cells in texts for cell in cells[:: len(cells) // 256 + 1])
    mark, doubtful = decimal_mark(map(text_of, sample))
    if mark is not None:
        return mark
    floats = (column.cells for column in columns if column.cells.dtype.kind == "f")
    if any((cells[np.isfinite(cells)] % 1).any() for cells in floats):
        return "."
    return "," if doubtful and separator == ";" else None
