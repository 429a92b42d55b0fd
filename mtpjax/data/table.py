"""Delimited text as people and spreadsheets save it."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mtpjax.core.columns import Columns, is_identifier
from mtpjax.data.dataset import Dataset, FilePath, Targets, column_indices, folded, read_text
from mtpjax.extras import require

_MISSING = {"", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null"}
# These are missing among numbers, but real values among words.
_MISSING_NUMBER = {"none", "missing", "nil"}
_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_COMMA_NUMBER = r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?"
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:%s\d{3})+(?:%s\d+)?"
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d.*)?"
_OTHER_DATE = r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}(?:[ T].*)?|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}"


def read_table(
    path: FilePath,
    targets: Targets,
    *,
    drop: Sequence[str] = (),
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Dataset:
    """Read a table with a header, separated by commas, semicolons, tabs or bars.

    `targets` is a list of names, or a count of the last columns. `drop` names columns to leave
    out. `decimal` is "." or ",", for the rare file that does not show which it uses.
    Categories become indicators, and ISO dates seconds. An unnamed index column is left out, and
    so, with a warning, is a column of IDs.
    """
    pandas = require("pandas", "data")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ','; got {decimal!r}.")
    try:
        separator, names, rows = _cells(read_text(path, encoding), targets)
        frame = pandas.DataFrame(list(rows.values()), index=list(rows), dtype=object)
        frame = frame.set_axis(names, axis=1).apply(lambda column: column.str.strip())
        frame = _without_unnamed(frame[~frame.isin(_MISSING).all(axis=1)])
        frame = frame.drop(columns=frame.columns[column_indices(drop, list(frame), "drop")])
        chosen = list(frame.columns[column_indices(targets, list(frame))])
        plain = {name: _plain_numbers(frame[name]) for name in frame}
        texts = {name: frame[name] for name in frame if plain[name] is None}
        decimal = decimal or _decimal_mark(texts, frame, separator)
        columns = {
            name: _converted(frame[name], decimal, name in chosen)
            if plain[name] is None or decimal == ","
            else plain[name]
            for name in frame
        }
        x, y = pandas.DataFrame(columns).drop(columns=chosen), pandas.DataFrame(columns)[chosen]
        if identifiers := [name for name in x if is_identifier(name, x[name])]:
            warnings.warn(
                f"{path}: left out {identifiers}, which only name the rows.", stacklevel=2
            )
        x = x.drop(columns=identifiers)
        if not chosen or not len(x.columns):
            raise ValueError("there must be at least one target and one feature.")
        encoder = Columns.of(x, "x")
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {str(error).removeprefix(f'{path} ')}") from None
    return Dataset(encoder.encode(x, "x"), y.to_numpy(float), encoder.encoded_names, tuple(chosen))


def _cells(text: str, targets: Targets) -> tuple[str, list[str], dict[int, list[str]]]:
    """The separator, the header, and the rows below it by line number."""

    def records(separator: str, text: str) -> dict[int, list[str]]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        return {reader.line_num: row for row in reader if "".join(row).strip()}  # noqa: B035

    opening = "\n".join(text.split("\n", 200)[:200])
    found = [(_header_line(records(mark, opening), targets), mark) for mark in "\t;,|"]
    (agreement, line), separator = max(found, key=lambda pair: pair[0][0])
    if not agreement:
        raise ValueError("no table with a header and rows was found.")
    rows = {number: row for number, row in records(separator, text).items() if number >= line}
    names = [name.strip() for name in rows.pop(line)]
    if all(re.fullmatch(r"[-+.,\deE]*\d|", name) for name in names) and isinstance(targets, int):
        raise ValueError(f"line {line} holds numbers, but the table needs a header of names.")
    if repeated := [name for name, times in Counter(names).items() if name and times > 1]:
        raise ValueError(f"the header on line {line} repeats the names {repeated}.")
    for number, row in rows.items():
        if len(row) < len("\0".join(names).rstrip("\0").split("\0")) or any(row[len(names) :]):
            raise ValueError(
                f"line {number} has {len(row)} values, but the header has {len(names)}."
            )
        if [cell.strip() for cell in row] == names:
            raise ValueError(f"line {number} repeats the header.")
        row[:] = (row + [""] * len(names))[: len(names)]
    if not rows:
        raise ValueError("there are no rows below the header.")
    return separator, names, rows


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


def _without_unnamed(frame: Any) -> Any:
    """Leave out empty margins and the index that pandas and R write."""
    keep = []
    for position, name in enumerate(frame.columns):
        cells = frame.iloc[:, position]
        keep.append(not re.fullmatch(r"|Unnamed: \d+", name))
        if keep[-1] or (cells == "").all():
            continue
        if any(keep) or not (cells.is_unique or cells.str.isdigit().all()):
            raise ValueError(f"column {position + 1} has values but no name in the header.")
    return frame.loc[:, keep]


def _plain_numbers(cells: Any) -> Any:
    try:
        return cells.replace("", "nan").astype(float)
    except ValueError:
        return None


def _decimal_mark(texts: dict[str, Any], frame: Any, separator: str) -> str:
    """The mark that the file's numbers show; 1,234 alone could be either."""
    doubtful = None
    for cells in texts.values():
        commas = cells[cells.str.fullmatch(f"{_COMMA_NUMBER}|{_GROUPED % (r'[.]', ',')}")]
        commas = commas[commas.str.contains(",")]
        if not commas.str.fullmatch(_GROUPED % (",", "[.]")).all():
            return ","
        if len(commas):
            doubtful = f"line {commas.index[0]}, column {cells.name!r}: {commas.iloc[0]!r}"
    if doubtful is None or any(frame[name].str.contains(r"\d\.\d").any() for name in frame):
        return "."
    if separator == ";":
        return ","
    raise ValueError(f"{doubtful} may have a decimal comma or thousands. Pass decimal=',' or '.'.")


def _converted(cells: Any, decimal: str, is_target: bool) -> Any:
    """A column of text as numbers, as dates, or as text with None where it is missing."""
    pandas = require("pandas", "data")
    lowered = cells.str.lower()
    missing = lowered.isin(_MISSING)
    known = cells[~missing & ~lowered.isin(_MISSING_NUMBER)]
    if len(known) and known.str.lower().isin(_TRUTH).all() and len(known) == (~missing).sum():
        return lowered.map(_TRUTH).astype(float)
    group = "[.]" if decimal == "," else ","
    text = known.str.replace("−", "-")
    grouped = text.str.fullmatch(_GROUPED % (f"(?:{group}|[ \u00a0\u202f'])", re.escape(decimal)))
    text = text.mask(grouped, text.str.replace(f"{group}|[ \u00a0\u202f']", "", regex=True))
    if decimal == ",":  # a point that is left is a mistake, not a second decimal mark
        text = text.str.replace(".", "!").str.replace(",", ".")
    is_number = pandas.to_numeric(text, errors="coerce").notna()
    is_date = known.str.fullmatch(_ISO_DATE)
    # Amounts with a unit or a sign, such as 5% or $12, are numbers in need of repair.
    looks_numeric = known.str.fullmatch(r"[-+(]?[$€£]?\s?[-+]?[\d.,]*\d\s?[%$€£)]?")

    def refuse(wrong: Any, expected: str) -> None:
        if wrong.any():
            line = wrong.idxmax()
            raise ValueError(
                f"line {line}, column {cells.name!r}: {cells[line]!r} is not {expected}. Correct "
                "it, leave it empty, or drop the column."
            )

    numeric = is_number | looks_numeric
    if (
        is_target
        or 2 * numeric.sum() >= len(known)
        or 2 * known[numeric].nunique() > known.nunique()
    ):
        refuse(~is_number, "a number")
        return text.astype(float).reindex(cells.index)
    if (is_date | known.str.fullmatch(_OTHER_DATE)).mean() > 0.5:
        dates = pandas.to_datetime(
            known.where(is_date), format="ISO8601", utc=True, errors="coerce"
        )
        refuse(dates.isna(), "a date written as YYYY-MM-DD")
        return dates.dt.tz_localize(None).reindex(cells.index)
    return cells.mask(missing, None)
