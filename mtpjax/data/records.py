"""The rows of delimited text: where its header is, and its cells as pandas reads them."""

import contextlib
import csv
import io
import itertools
import numbers
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from mtpjax.data.dataset import FilePath, Targets, folded, read_lines, unpacked
from mtpjax.extras import require
from mtpjax.inputs.spelling import MISSING, looks_numeric

_MISSING = sorted({case(mark) for mark in MISSING for case in (str.lower, str.upper)} | {"NaN"})
_OPENING = 50  # the header is looked for in so many lines


class Records:
    """The table in a file, below any title."""

    def __init__(
        self, path: FilePath, encoding: str, targets: Targets, separator: str | None
    ) -> None:
        self.path, self.encoding = Path(path).absolute(), encoding
        lines = read_lines(path, encoding, _OPENING)
        self.separator, first = _header(lines, targets, separator)
        (length, names), *below = _rows(lines[first:], self.separator)
        self.first_rows = [row for _, row in below]
        self.above = lines[: first + length]  # the title and the header
        self.names = [" ".join(name.split("\n")).strip() for name in names]
        self.has_spaces = f"{self.separator} " in "".join(lines[first:])  # skipping them is slower
        line = len(self.above)
        if repeated := [name for name, times in Counter(self.names).items() if name and times > 1]:
            raise ValueError(f"the header on line {line} repeats the names {repeated}.")
        is_numeric = all(not name or looks_numeric(name) for name in self.names)
        if is_numeric and isinstance(targets, numbers.Integral):
            raise ValueError(f"line {line} holds numbers, but the table needs a header of names.")

    def frame(self, decimal: str) -> Any:
        """The cells, with a row for each record. A column that pandas cannot read stays text."""
        records_above = len(list(csv.reader(self.above, delimiter=self.separator)))
        # pandas reads a regular file quickly. For any other, the slow reading names the cause.
        with contextlib.suppress(ValueError, EOFError):
            found = self._read(self.path, decimal, skiprows=records_above, encoding=self.encoding)
            if found.shape[1] == len(self.names) and not self._may_have_short_rows(found):
                return found
        tidy = io.StringIO()
        csv.writer(tidy, delimiter=self.separator).writerows(self._evened())
        if not tidy.tell():
            raise ValueError("there are no rows below the header.")
        return self._read(io.StringIO(tidy.getvalue()), decimal)

    def line_of(self, row: int) -> int:
        """The line on which a row of `frame` ends. Only a message needs it, so it may be slow."""
        return next(itertools.islice(self._records(), row, None))[0]

    def _read(self, source: Any, decimal: str, **options: Any) -> Any:
        pandas = require("pandas", "data")
        # A column of numbers and text is mended or refused later.
        with warnings.catch_warnings(action="ignore", category=pandas.errors.DtypeWarning):
            return pandas.read_csv(
                source,
                sep=self.separator,
                decimal=decimal,
                header=None,
                na_values=_MISSING,
                keep_default_na=False,
                skipinitialspace=self.has_spaces,
                **options,
            )

    def _may_have_short_rows(self, frame: Any) -> bool:
        """Whether pandas may have filled a row up with missing values, as it does silently."""
        if not frame.iloc[:, -1].hasnans:
            return False
        above = io.BytesIO("".join(self.above).encode())
        with unpacked(self.path, "rb") as file:
            found = _outside_quotes(file, self.separator) - _outside_quotes(above, self.separator)
        return found != frame.size - len(frame)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each record below the header, with its last line. As in pandas, a blank line is none."""
        lines = read_lines(self.path, self.encoding)[len(self.above) :]
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        for row in reader:
            if len(row) > 1 or "".join(row).strip():
                yield len(self.above) + reader.line_num, row

    def _evened(self) -> Iterator[list[str]]:
        """The rows at the header's width, where only empty margins make them differ."""
        width = len(self.names)
        named = max(k for k, name in enumerate(self.names) if name) + 1
        for line, row in self._records():
            if "".join(row[width:]).strip() or (len(row) < named and "".join(row).strip()):
                raise ValueError(f"line {line} has {len(row)} values, but the header has {width}.")
            yield (row + [""] * width)[:width]


def _outside_quotes(file: IO[bytes], separator: str) -> int:
    """How often the separator occurs between cells."""
    total, quotes = 0, 0
    while block := file.read(2**19):
        pieces = block.split(b'"')
        outside = np.frombuffer(b"".join(pieces[quotes % 2 :: 2]), np.uint8)
        total += int(np.count_nonzero(outside == ord(separator)))
        quotes += len(pieces) - 1
    return total


def _rows(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not empty, with the number of its last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader if "".join(row).strip())


def _header(opening: list[str], targets: Targets, separator: str | None) -> tuple[str, int]:
    """The separator, and the index of the header: the first line that names the targets.

    If none does, it is the first that is as wide as the rows below it. A title is narrower.
    """
    named = [targets] if isinstance(targets, str) else targets
    wanted = set(map(folded, named)) if isinstance(named, Iterable) else set()
    first_wide = None
    for index, line in enumerate(opening):
        if not (mark := separator or _separator(line)) or not line.strip(f" \n{mark}"):
            continue
        header, *below = (row for _, row in itertools.islice(_rows(opening[index:], mark), 20))
        if wanted and len(header) > 1 and wanted <= set(map(folded, header)):
            return mark, index
        if first_wide is None and _is_as_wide(header, below):
            first_wide = mark, index
            if not wanted:
                break
    if first_wide is None:
        raise ValueError("no table with a header and rows was found. Is separator= needed?")
    return first_wide


def _separator(line: str) -> str | None:
    sniffer = csv.Sniffer()
    sniffer.preferred = list("\t;,|")  # a name may have a comma in it, but seldom a tab
    try:
        return sniffer.sniff(line[:2000].strip("\n"), "\t;,|").delimiter
    except csv.Error:
        return None


def _is_as_wide(header: list[str], rows: list[list[str]]) -> bool:
    """Whether a record fills the columns that the rows use, but for that of an index."""
    width = Counter(map(len, rows or [header])).most_common(1)[0][0]
    used = sum(any(row[k].strip() for row in rows if len(row) == width) for k in range(width))
    return width > 1 and sum(bool(cell.strip()) for cell in header) >= max(used - 1, 2)
