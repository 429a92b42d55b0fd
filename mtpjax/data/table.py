"""Delimited text as people and spreadsheets save it."""

import contextlib
import csv
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mtpjax.data.dataset import Dataset, FilePath, Targets, column_indices, read_text
from mtpjax.data.records import Records, records
from mtpjax.extras import require
from mtpjax.inputs.columns import Columns, is_identifier

_MISSING = {"", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null"}
# These are missing among numbers, but real values among words.
_MISSING_NUMBER = {"none", "missing", "nil"}
_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_SUMMARY = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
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

    Categories become indicators, and ISO dates seconds. An unnamed index column is left out, and
    so, with a warning, is a column of IDs.

    Args:
        path: The file.
        targets: A list of names, or a count of the last columns.
        drop: The names of columns to leave out.
        decimal: "." or ",", for the rare file that does not show which it uses.
        encoding: The encoding of the text.

    Returns:
        A `Dataset`, with NaN for the missing values.

    Example:
        >>> _ = (folder / "crop.csv").write_text("rain;mass\\n0,5;1,5\\n0,7;n/a\\n")
        >>> mtp.data.read_table(folder / "crop.csv", ["mass"]).y.tolist()
        [[1.5], [nan]]
    """
    pandas = require("pandas", "data")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ','; got {decimal!r}.")
    try:
        table = records(read_text(path, encoding), targets)
        cells = _named_columns(table)
        for name in [list(cells)[k] for k in column_indices(drop, list(cells), "drop")]:
            del cells[name]
        chosen = [list(cells)[k] for k in column_indices(targets, list(cells))]
        x: dict[str, Any] = {name: column.numbers(".") for name, column in cells.items()}
        decimal = decimal or _decimal_mark(cells, [n for n in x if x[n] is None], table.separator)
        for name, column in cells.items():
            x[name] = column.numbers(",") if decimal == "," else x[name]
            x[name] = _converted(column, decimal, name in chosen) if x[name] is None else x[name]
        y = [x.pop(name) for name in chosen]
        if identifiers := [name for name in x if is_identifier(name, x[name])]:
            warnings.warn(
                f"{path}: left out {identifiers}, which only name the rows.", stacklevel=2
            )
        features: list[tuple[str, np.ndarray]] = []
        for name in (name for name in x if name not in identifiers):
            if x[name].dtype == float:
                features.append((name, x[name]))
            else:
                encoder = Columns.of(frame := pandas.DataFrame({name: x[name]}), "x")
                features += zip(encoder.encoded_names, encoder.encode(frame, "x").T, strict=True)
        if not chosen or not features:
            raise ValueError("there must be at least one target and one feature.")
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {str(error).removeprefix(f'{path} ')}") from None
    names, columns = zip(*features, strict=True)
    return Dataset(np.array(columns).T, np.array(y).T, names, tuple(chosen))


class _Column(NamedTuple):
    name: str
    lines: np.ndarray
    cells: Any  # an Arrow array of text

    def trimmed(self) -> Any:
        return require("pyarrow.compute", "data").utf8_trim_whitespace(self.cells).fill_null("")

    def is_missing(self) -> Any:
        arrow, compute = require("pyarrow", "data"), require("pyarrow.compute", "data")
        return compute.is_in(compute.utf8_lower(self.trimmed()), arrow.array(_MISSING))

    def numbers(self, decimal: str) -> np.ndarray | None:
        """The column, if it holds nothing but plain numbers and marks for a missing one."""
        compute = require("pyarrow.compute", "data")
        for is_tidy in (True, False):
            cells = (
                self.cells if is_tidy else compute.if_else(self.is_missing(), None, self.trimmed())
            )
            if decimal == ",":  # a point is then a mistake, or groups the thousands
                cells = compute.replace_substring(
                    compute.replace_substring(cells, ".", "!"), ",", "."
                )
            with contextlib.suppress(ValueError):
                cells[:32].cast("float64")  # Arrow is slow to give up on a whole column of words
                return np.asarray(cells.cast("float64"))
        return None

    def distinct(self) -> tuple[Any, np.ndarray]:
        """A series of the different texts, by their first lines, and each row's place in it."""
        cells = self.trimmed()
        texts = cells.unique()
        place = np.asarray(require("pyarrow.compute", "data").index_in(cells, texts))
        first = np.flatnonzero(np.diff(np.maximum.accumulate(place), prepend=-1))
        series = require("pandas", "data").Series
        return series(texts.to_pylist(), self.lines[first], object, self.name), place


def _named_columns(table: Records) -> dict[str, _Column]:
    """Leave out empty rows and margins, and the index that pandas and R write."""
    columns = [_Column(n, table.lines, c) for n, c in zip(table.names, table.columns, strict=True)]
    is_empty = np.ones(len(table.lines), bool)
    for column in columns:
        if not (is_empty := is_empty & np.asarray(column.is_missing())).any():
            break
    else:
        if is_empty.all():
            raise ValueError("there are no rows below the header.")
        columns = [_Column(c.name, c.lines[~is_empty], c.cells.filter(~is_empty)) for c in columns]
    named = {}
    for position, column in enumerate(columns):
        if not re.fullmatch(r"|Unnamed: \d+", column.name):
            named[column.name] = column
        elif ((texts := column.distinct()[0]) != "").any() and (
            named or not (len(texts) == len(column.lines) or texts.str.isdigit().all())
        ):
            raise ValueError(f"column {position + 1} has values but no name in the header.")
    first = columns[0].trimmed()
    if (
        _SUMMARY.fullmatch(last := first[-1].as_py())
        and first.index(last).as_py() == len(first) - 1
    ):
        raise ValueError(
            f"line {columns[0].lines[-1]} is a summary ({last!r}), not a row. Remove it."
        )
    return named


def _decimal_mark(columns: dict[str, _Column], unread: list[str], separator: str) -> str:
    """The mark that the file's numbers show; 1,234 alone could be either."""

    def occurs(pattern: str, column: _Column) -> bool:
        compute = require("pyarrow.compute", "data")
        return bool(compute.any(compute.match_substring_regex(column.cells, pattern)).as_py())

    doubtful = None
    for cells in (columns[name].distinct()[0] for name in unread if occurs(",", columns[name])):
        commas = cells[cells.str.fullmatch(f"{_COMMA_NUMBER}|{_GROUPED % (r'[.]', ',')}")]
        commas = commas[commas.str.contains(",")]
        if not commas.str.fullmatch(_GROUPED % (",", "[.]")).all():
            return ","
        if len(commas):
            doubtful = f"line {commas.index[0]}, column {cells.name!r}: {commas.iloc[0]!r}"
    if doubtful is None or any(occurs(r"\d\.\d", column) for column in columns.values()):
        return "."
    if separator == ";":
        return ","
    raise ValueError(f"{doubtful} may have a decimal comma or thousands. Pass decimal=',' or '.'.")


def _converted(column: _Column, decimal: str, is_target: bool) -> np.ndarray:
    """A column of text as numbers, as dates, or as text with None where it is missing."""
    cells, place = column.distinct()
    times = require("pandas", "data").Series(np.bincount(place), cells.index)
    return _meanings(cells, times, decimal, is_target).to_numpy()[place]


def _meanings(cells: Any, times: Any, decimal: str, is_target: bool) -> Any:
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

    def lead(flags: Any) -> Any:
        """How many more rows have the flag than not."""
        return 2 * times[flags.index[flags]].sum() - times[flags.index].sum()

    numeric = is_number | looks_numeric
    if is_target or lead(numeric) >= 0 or 2 * numeric.sum() > len(known):
        refuse(~is_number, "a number")
        return text.astype(float).reindex(cells.index)
    if lead(is_date | known.str.fullmatch(_OTHER_DATE)) > 0:
        dates = pandas.to_datetime(
            known.where(is_date), format="ISO8601", utc=True, errors="coerce"
        )
        refuse(dates.isna(), "a date written as YYYY-MM-DD")
        return dates.dt.tz_localize(None).reindex(cells.index)
    return cells.mask(missing, None)
