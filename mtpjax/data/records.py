"""Finding the table in delimited text: its separator, its header, and its cells."""

import csv
import io
import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from mtpjax.data.dataset import Targets, folded
from mtpjax.extras import require


class Records(NamedTuple):
    separator: str
    names: list[str]
    lines: np.ndarray  # the number of each row's line in the file
    columns: list[Any]  # Arrow arrays of text, null where empty


def records(text: str, targets: Targets) -> Records:
    """The cells below the header."""
    opening = "\n".join(text[: 2**22].split("\n", 200)[:200])
    marks = {mark: _rows(opening, mark) for mark in "\t;,|" if mark in opening}
    found = [(_header_line(rows, targets), mark) for mark, rows in marks.items()]
    (agreement, line), separator = max(found, key=lambda pair: pair[0][0], default=((0, 0), ""))
    if not agreement:
        raise ValueError("no table with a header and rows was found.")
    names = [name.strip() for name in marks[separator][line]]
    if all(re.fullmatch(r"[-+.,\deE]*\d|", name) for name in names) and isinstance(targets, int):
        raise ValueError(f"line {line} holds numbers, but the table needs a header of names.")
    if repeated := [name for name, times in Counter(names).items() if name and times > 1]:
        raise ValueError(f"the header on line {line} repeats the names {repeated}.")
    if columns := _regular_columns(text, line, separator, names):
        return Records(separator, names, line + 1 + np.arange(len(columns[0])), columns)
    rows = _evened({k: row for k, row in _rows(text, separator).items() if k > line}, names)
    arrow = require("pyarrow", "data")
    each = ([cell or None for cell in column] for column in zip(*rows.values(), strict=True))
    return Records(separator, names, np.array(list(rows)), [arrow.array(c, "string") for c in each])


def _rows(text: str, separator: str) -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    return {reader.line_num: row for row in reader if "".join(row).strip()}  # noqa: B035


def _regular_columns(text: str, header: int, separator: str, names: list[str]) -> list[Any] | None:
    """The columns, read quickly, if every line below the header is one row of the right width."""
    arrow, reader = require("pyarrow", "data"), require("pyarrow.csv", "data")
    if '"' in text and ' "' in text:  # Arrow would take those quotes for text
        return None
    data, places = text.encode(), [str(k) for k in range(len(names))]
    try:
        columns = reader.read_csv(
            arrow.py_buffer(data),
            reader.ReadOptions(skip_rows=header, column_names=places),
            reader.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            reader.ConvertOptions(
                column_types=dict.fromkeys(places, arrow.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        ).columns
    except arrow.ArrowInvalid:
        return None
    lines = np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n")) + 1 - header
    repeats_header = columns[0].index(names[0]).as_py() >= 0
    return columns if 0 < lines == len(columns[0]) and not repeats_header else None


def _evened(rows: dict[int, list[str]], names: list[str]) -> dict[int, list[str]]:
    """The rows at the header's width, where only empty margins make them differ."""
    named = len("\0".join(names).rstrip("\0").split("\0"))
    for number, row in rows.items():
        if len(row) < named or any(row[len(names) :]):
            raise ValueError(
                f"line {number} has {len(row)} values, but the header has {len(names)}."
            )
        if row[0].strip() == names[0] and [cell.strip() for cell in row] == names:
            raise ValueError(f"line {number} repeats the header.")
        row[:] = (row + [""] * len(names))[: len(names)]
    if not rows:
        raise ValueError("there are no rows below the header.")
    return rows


def _header_line(rows: dict[int, list[str]], targets: Targets) -> tuple[float, int]:
    """How well these records form a table, and the line of its header."""
    widths = Counter(len(row) for row in rows.values())
    if not widths:
        return 0, 0
    if not isinstance(targets, int | np.integer):
        wanted = set(map(folded, [targets] if isinstance(targets, str) else targets))
        for line, row in rows.items():
            if len(row) > 1 and wanted <= set(map(folded, row)):
                return 2, line
    width = widths.most_common(1)[0][0]
    # A title fills one or two cells; a header fills all but those of an index or a margin.
    used = sum(
        any(row[j].strip() for row in rows.values() if len(row) == width) for j in range(width)
    )
    for line, row in rows.items():
        if sum(bool(cell.strip()) for cell in row) >= max(used - 1, 2):
            return widths[width] / len(rows) * (width > 1), line
    return 0, 0
