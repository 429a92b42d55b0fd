"""The text of an ARFF file: its attributes, and the cells of its rows."""

import array
import contextlib
import operator
import re
import string
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array

from mtpjax.core.names import listed
from mtpjax.inputs.sparse import MOST_DENSE_CELLS
from mtpjax.inputs.spelling import number_in

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_FIELD = re.compile(rf"((?:\s*\d+\s)?\s*(?:{_QUOTED})\s*|[^,]*)(?:,|$)")
_TOKEN = re.compile(rf"{_QUOTED}|[^\s,]+")
_UP_TO_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*")
_ROW_WEIGHT = re.compile(r"(.+?)[\s,]*\{\s*([^\s{}]+)\s*\}")
_BARE_ENTRY = r" *+[0-9]++ ++[\w.+-]++ *+"
_BARE_SPARSE_ROW = re.compile(rf"\{{{_BARE_ENTRY}(?:,{_BARE_ENTRY})*+\}}")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_KINDS = {"real": "numeric", "integer": "numeric"}

# The indices of the attributes that a row gives, or None for all of them, and their values.
Row = tuple[list[int] | None, list[float]]


class Attribute(NamedTuple):
    """One declared column."""

    name: str
    kind: str  # numeric, nominal, string, date, or Clus's key and hierarchical
    values: tuple[str, ...] = ()  # the nominal values, a date's pattern, or a hierarchy's entries

    @property
    def is_plain(self) -> bool:
        """Whether a cell means the number that is kept for it, so that one left out means 0."""
        is_binary = self.kind == "nominal" and self.values in (("0", "1"), ("0",))
        return is_binary or self.kind == "numeric"


class Arff(NamedTuple):
    """A file's header and cells."""

    relation: str
    attributes: list[Attribute]
    numbers: np.ndarray | csc_array  # (n, attributes) numbers, and the indices of nominal values
    texts: dict[int, np.ndarray]  # the cells of the other attributes, None if missing
    lines: list[int]  # the number of each row's line
    weight: np.ndarray | None

    def cells(self, k: int) -> np.ndarray:
        """(n,) the cells of attribute k."""
        if k in self.texts:
            return self.texts[k]
        if isinstance(self.numbers, np.ndarray):
            return self.numbers[:, k]
        stored, cells = slice(*self.numbers.indptr[k : k + 2]), np.zeros(len(self.lines))
        cells[self.numbers.indices[stored]] = self.numbers.data[stored]
        return cells


def parsed(text: list[str], sparse: bool | None) -> Arff:
    """Split a file's lines into its parts. With `sparse=None`, the numbers are as most rows are."""
    lines = _lines(text)
    relation, attributes = _header(lines)
    numbered = list(lines)
    if not numbered:
        raise ValueError("there are no rows after @data.")
    if sparse is None:
        sparse = 2 * sum(line.startswith("{") for _, line in numbered) > len(numbered)
    check_size(len(numbered), attributes, sparse)
    rows, weights = zip(*map(_with_weight, numbered), strict=True)
    line_numbers = [number for number, _ in numbered]
    reader = _RowReader(attributes, len(rows), _first_index(rows, attributes))
    stacked = _sparse_table if sparse else _dense_table
    numbers = stacked(reader.read(rows, line_numbers), (len(rows), len(attributes)))
    weight = np.array(weights) if any(weight != 1 for weight in weights) else None
    return Arff(relation, attributes, numbers, reader.texts, line_numbers, weight)


def check_size(rows: int, attributes: Sequence[Attribute], sparse: bool = False) -> None:
    """Refuse attributes that would fill too many cells."""
    if sparse:  # A nominal value that is left out still has its indicator set.
        attributes = [attribute for attribute in attributes if not attribute.is_plain]
    width = sum(
        1 if sparse and attribute.kind == "nominal" else max(len(attribute.values) - 1, 1)
        for attribute in attributes
    )
    if rows * width > MOST_DENSE_CELLS:
        raise ValueError(
            f"{rows:,} rows of {len(attributes):,} attributes are past the limit of "
            f"{MOST_DENSE_CELLS:,} dense cells. Select attributes or rows first."
        )


def _dense_table(rows: Iterator[Row], shape: tuple[int, int]) -> np.ndarray:
    table = np.zeros(shape)
    for cells, (indices, values) in zip(table, rows, strict=True):
        cells[slice(None) if indices is None else indices] = values
    return table


def _sparse_table(rows: Iterator[Row], shape: tuple[int, int]) -> csc_array:
    stored, columns, ends = array.array("d"), array.array("i"), array.array("i", [0])
    for indices, values in rows:
        # Of an index that comes twice, the last value holds.
        cells = dict(enumerate(values) if indices is None else zip(indices, values, strict=True))
        columns.fromlist([k for k, value in cells.items() if value])
        stored.fromlist([value for value in cells.values() if value])
        ends.append(len(stored))
    return csr_array((np.asarray(stored), np.asarray(columns), np.asarray(ends)), shape).tocsc()


def _lines(text: list[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text, 1):
        if "%" in line and (before_comment := _UP_TO_COMMENT.match(line)):
            line = before_comment[0]
        if line := line.strip():
            yield number, line


def _unquoted(text: str) -> str:
    def unescaped(found: re.Match[str]) -> str:
        return chr(int(found[2], 16)) if found[2] else _ESCAPES.get(found[1], found[1])

    text = text.strip()
    quoted = len(text) > 1 and text[0] in "'\"" and text[-1] == text[0]
    return re.sub(r"\\(u([0-9a-fA-F]{4})|.)", unescaped, text[1:-1]) if quoted else text


def _fields(text: str) -> list[str]:
    """The parts between commas, or else between tabs."""
    if "'" not in text and '"' not in text:
        return text.split("," if "," in text else "\t")
    return _FIELD.findall(text)[: None if text.endswith(",") else -1]


def _header(lines: Iterator[tuple[int, str]]) -> tuple[str, list[Attribute]]:
    attributes: list[Attribute] = []
    relation, number = "", 0
    for number, line in lines:
        if line.lower() == "@data" and attributes:
            return relation, attributes
        if line.lower().startswith("@relation"):
            relation = line
        elif declared := _ATTRIBUTE.fullmatch(line):
            attributes.append(_attribute(_unquoted(declared[1]), declared[2], number))
        else:
            raise ValueError(f"line {number} is not an @relation or @attribute: {line[:60]!r}.")
    raise ValueError(f"the file ends at line {number} without an @data section.")


def _attribute(name: str, declared: str, number: int) -> Attribute:
    if declared.startswith("{") and declared.endswith("}"):
        fields = _fields(declared[1:-1])
        fields = fields if len(fields) > 1 else _TOKEN.findall(declared[1:-1])
        return Attribute(name, "nominal", tuple(dict.fromkeys(map(_unquoted, fields))))
    rest = declared.lstrip(string.ascii_letters)
    kind = declared.removesuffix(rest)
    kind = _KINDS.get(kind.lower(), kind.lower())
    if kind in ("numeric", "string", "key"):
        return Attribute(name, kind)
    if kind == "date":
        return Attribute(name, kind, (_unquoted(rest),))
    if kind == "hierarchical" and rest.strip():
        return Attribute(name, kind, tuple(map(_unquoted, _fields(rest.strip()))))
    raise ValueError(
        f"line {number}: {name!r} has the type {declared[:30]!r}, but only numeric, nominal, "
        "string, date, key and hierarchical attributes can be read."
    )


def _with_weight(numbered: tuple[int, str]) -> tuple[str, float]:
    """A row without the weight that may end it, as in "1,0,{3}", and that weight."""
    number, line = numbered
    found = line.endswith("}") and "{" in line[1:] and _ROW_WEIGHT.fullmatch(line)
    if not found:
        return line, 1.0
    weight = number_in(found[2])
    if weight is None or not 0 <= weight < np.inf:
        raise ValueError(
            f"line {number}: the row's weight {found[2]!r} is not a number of at least 0."
        )
    return found[1], weight


def _sparse_entries(row: str) -> list[list[str]]:
    """The [index, value] pairs of a sparse row."""
    entries = [field.split(None, 1) for field in _fields(row[1:-1]) if field.strip()]
    if len(entries) == 1 and len(tokens := _TOKEN.findall(row[1:-1])) > 3:  # Weka needs no commas
        return [tokens[k : k + 2] for k in range(0, len(tokens), 2)]
    return entries


def _first_index(rows: tuple[str, ...], attributes: list[Attribute]) -> int:
    """The number of the first attribute in sparse rows: 0 for Weka, and 1 for Clus.

    The indices that occur settle it, or else the attributes that only Clus has.
    """
    sparse = [row for row in rows if row.startswith("{")]
    if not sparse or any(re.match(r"\{\s*0\s", row) for row in sparse):
        return 0
    may_settle_it = re.compile(rf"[{{,\s]0*(?:0|{len(attributes)})\s").search
    entries = (entry for row in filter(may_settle_it, sparse) for entry in _sparse_entries(row))
    used = {int(entry[0]) for entry in entries if len(entry) == 2 and entry[0].isdigit()}
    if 0 in used or len(attributes) in used:
        return int(0 not in used)
    kinds = [attribute.kind for attribute in attributes]
    # Counting from 1, labels in the last attribute would have shown its index.
    return int(kinds[-1] != "hierarchical" and ("hierarchical" in kinds or "key" in kinds))


def _bare(attribute: Attribute, index: dict[str, int]) -> dict[str, int]:
    """The index of the nominal values that mean the same without quotes."""
    is_nominal = attribute.kind == "nominal"
    return {word: k for word, k in index.items() if is_nominal and word.isalnum()}


class _RowReader:
    """Reads the rows' cells. What a sparse row leaves out is 0, or the first nominal value."""

    def __init__(self, attributes: list[Attribute], rows: int, first_index: int) -> None:
        self.attributes, self.first_index = attributes, first_index
        self.indices = [{value: k for k, value in enumerate(a.values)} for a in attributes]
        self.texts = {
            k: np.full(rows, "", object)
            for k, attribute in enumerate(attributes)
            if attribute.kind not in ("numeric", "nominal")
        }
        # Most rows hold only bare numbers and words, which these read several times as fast.
        self.plain_readers = [
            float if attribute.kind == "numeric" else _bare(attribute, index).__getitem__
            for attribute, index in zip(attributes, self.indices, strict=True)
        ]

    def read(self, rows: Sequence[str], line_numbers: Sequence[int]) -> Iterator[Row]:
        for row, (text, number) in enumerate(zip(rows, line_numbers, strict=True)):
            try:
                yield self._sparse(row, text) if text.startswith("{") else self._dense(row, text)
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None

    def _dense(self, row: int, text: str) -> Row:
        count, fields = len(self.attributes), _fields(text)
        # Weka also takes spaces between the values.
        if len(fields) != count and len(tokens := _TOKEN.findall(text)) == count:
            fields = tokens
        if len(fields) != count:
            raise ValueError(f"expected {count} values, found {len(fields)}.")
        try:
            return None, list(map(operator.call, self.plain_readers, fields))
        except (KeyError, ValueError):
            return None, [self._cell(row, k, field) for k, field in enumerate(fields)]

    def _sparse(self, row: int, text: str) -> Row:
        if _BARE_SPARSE_ROW.fullmatch(text):
            tokens = text[1:-1].replace(",", " ").split()
            indices = [int(index) - self.first_index for index in tokens[::2]]
            with contextlib.suppress(LookupError, ValueError):
                readers = map(self.plain_readers.__getitem__, indices)
                return indices, list(map(operator.call, readers, tokens[1::2]))
        if not text.endswith("}"):
            raise ValueError("a sparse row lacks its closing brace.")
        count, indices, values = len(self.attributes), [], []
        for entry in _sparse_entries(text):
            k = int(entry[0]) - self.first_index if entry[0].isdigit() else count
            if len(entry) != 2 or k >= count:
                raise ValueError(f"{' '.join(entry)!r} is not an attribute's index and a value.")
            indices.append(k)
            values.append(self._cell(row, k, entry[1]))
        return indices, values

    def _cell(self, row: int, k: int, field: str) -> float:
        """A field as a number, or as the index of its nominal value. Text is put aside."""
        attribute, field = self.attributes[k], field.strip()
        if k in self.texts:
            self.texts[k][row] = None if field == "?" else _unquoted(field)
            return 0
        if field == "?":  # in quotes it is a value like any other
            return np.nan
        text = _unquoted(field) if field[:1] in "'\"" else field
        try:
            return self.indices[k][text] if attribute.kind == "nominal" else float(text)
        except (KeyError, ValueError):
            if text == "?":
                return np.nan
        expected = f"one of {listed(attribute.values)}" if attribute.values else "a number"
        raise ValueError(f"{attribute.name!r} is {text!r}, which is not {expected} or '?'.")
