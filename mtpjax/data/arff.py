"""ARFF files as Weka, Mulan, MEKA and Clus write them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from mtpjax.data.dataset import Dataset, FilePath, Targets, column_indices, read_text
from mtpjax.hierarchy import Hierarchy
from mtpjax.inputs.arrays import MOST_DENSE_CELLS

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_FIELD = re.compile(rf"((?:\s*\d+\s)?\s*(?:{_QUOTED})\s*|[^,]*)(?:,|$)")
_UP_TO_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*")


class _Attribute(NamedTuple):
    name: str
    values: dict[str, int]  # the index of each nominal value; empty for a number
    hierarchy: Hierarchy | None = None  # then `values` grows, by each set of labels that is read


def read_arff(
    path: FilePath, targets: Targets | None = None, *, encoding: str = "utf-8-sig"
) -> Dataset:
    """Read an ARFF file, dense or sparse.

    A nominal feature becomes one indicator a value, or a single column if its values are 0 and 1. A
    nominal target keeps its values if they are numbers, and else counts them from 0. In a Clus
    file, the targets are the nodes of the `hierarchical` attribute, without the root; each row's
    labels imply their ancestors.

    Args:
        path: The file.
        targets: A list of names, or a count of the last columns. Without it, the targets are those
            of a Mulan XML file beside the data, or else of MEKA's `-C n` in the relation's name.
        encoding: The encoding of the text.

    Returns:
        A `Dataset`. That of a Clus file has its `hierarchy`.

    Example:
        >>> lines = ["@attribute hue {red,blue}", "@attribute mass real", "@data", "blue,2.5"]
        >>> _ = (folder / "toys.arff").write_text("\\n".join(lines))
        >>> toys = mtp.data.read_arff(folder / "toys.arff", targets=1)
        >>> toys.feature_names, toys.y.tolist()
        (('hue=red', 'hue=blue'), [[2.5]])
    """
    lines = _lines(read_text(path, encoding))
    try:
        relation, attributes = _header(lines)
        table = _table(list(lines), attributes)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    names = [attribute.name for attribute in attributes]
    nested = [i for i, attribute in enumerate(attributes) if attribute.hierarchy is not None]
    if nested:
        chosen = nested[-1:] if targets is None else column_indices(targets, names)
        if chosen != nested:
            raise ValueError(f"{path}: a hierarchical attribute must be the only target.")
    elif targets is None:
        chosen = _declared_targets(Path(path), relation, names)
    else:
        chosen = column_indices(targets, names)
    others = sorted(set(range(len(names))) - set(chosen))
    if not chosen or not others:
        raise ValueError(f"{path}: there must be at least one target and one feature.")
    features = [pair for i in others for pair in _features(attributes[i], table[:, i])]
    x, feature_names = np.stack([pair[1] for pair in features], 1), tuple(n for n, _ in features)
    if (hierarchy := attributes[chosen[0]].hierarchy) is not None:
        y = _nodes(attributes[chosen[0]], hierarchy, table[:, chosen[0]])
        return Dataset(x, y, feature_names, hierarchy.names, hierarchy)
    y = np.stack([_target(attributes[i], table[:, i]) for i in chosen], 1)
    return Dataset(x, y, feature_names, tuple(names[i] for i in chosen))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        if "%" in line and (before_comment := _UP_TO_COMMENT.match(line)):
            line = before_comment[0]
        if line := line.strip():
            yield number, line


def _unquoted(text: str) -> str:
    text = text.strip()
    quoted = len(text) > 1 and text[0] in "'\"" and text[-1] == text[0]
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if quoted else text


def _fields(text: str) -> list[str]:
    if "'" not in text and '"' not in text:
        return text.split("," if "," in text else "\t")
    return _FIELD.findall(text)[: None if text.endswith(",") else -1]


def _header(lines: Iterator[tuple[int, str]]) -> tuple[str, list[_Attribute]]:
    attributes: list[_Attribute] = []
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


def _attribute(name: str, kind: str, number: int) -> _Attribute:
    if kind.startswith("{") and kind.endswith("}"):
        values = dict.fromkeys(_unquoted(field) for field in _fields(kind[1:-1]))
        return _Attribute(name, {text: index for index, text in enumerate(values)})
    if re.match(r"(numeric|real|integer)\b", kind, re.IGNORECASE):
        return _Attribute(name, {})
    if declared := re.fullmatch(r"hierarchical\s+(.+)", kind, re.IGNORECASE):
        return _Attribute(name, {}, _hierarchy([_unquoted(f) for f in _fields(declared[1])]))
    raise ValueError(
        f"line {number}: {name!r} has the type {kind[:30]!r}, but only numeric, nominal and "
        "hierarchical attributes can be read."
    )


def _hierarchy(entries: list[str]) -> Hierarchy:
    """Clus lists a tree's paths, or a DAG's parent/child edges, which start from "root"."""
    edges = [entry.split("/") for entry in entries]
    if any(len(edge) != 2 for edge in edges) or all(edge[0] != "root" for edge in edges):
        return Hierarchy.from_paths(entries)
    names = dict.fromkeys(label for edge in edges for label in edge if label != "root")
    return Hierarchy.from_edges([edge for edge in edges if edge[0] != "root"], list(names))


def _labels(text: str) -> list[str]:
    return [label.strip() for label in text.split("@") if label.strip() not in ("", "root")]


def _nodes(attribute: _Attribute, hierarchy: Hierarchy, column: np.ndarray) -> np.ndarray:
    """(n, L) the labels of each row with their ancestors; NaN for a row whose labels are '?'."""
    index = {name: i for i, name in enumerate(hierarchy.names)}
    sets = np.zeros((len(attribute.values) + 2, len(hierarchy)))
    for text, place in attribute.values.items():
        for label in _labels(text):
            sets[place, [index[label], *hierarchy.ancestors[index[label]]]] = 1
    sets[-1] = np.nan
    return sets[np.nan_to_num(column, nan=-1).astype(int)]


def _table(lines: list[tuple[int, str]], attributes: list[_Attribute]) -> np.ndarray:
    """One column an attribute; a nominal value is its index, which a sparse row leaves at 0."""
    if not lines:
        raise ValueError("there are no rows after @data.")
    if (
        len(lines) * sum(len(a.hierarchy or ()) + max(len(a.values) - 1, 1) for a in attributes)
        > MOST_DENSE_CELLS
    ):
        raise ValueError(
            f"{len(lines):,} rows of {len(attributes):,} attributes are past the limit of "
            f"{MOST_DENSE_CELLS:,} dense cells. Select attributes or rows first."
        )
    table = np.zeros((len(lines), len(attributes)))
    for row, (number, line) in zip(table, lines, strict=True):
        try:
            _read_row(line, attributes, row)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    return table


def _read_row(line: str, attributes: list[_Attribute], row: np.ndarray) -> None:
    if not line.startswith("{"):
        fields = _fields(line)
        if len(fields) != len(attributes):
            raise ValueError(f"expected {len(attributes)} values, found {len(fields)}.")
        row[:] = list(map(_cell, fields, attributes))
        return
    if not line.endswith("}"):
        raise ValueError("a sparse row lacks its closing brace.")
    for field in _fields(line[1:-1]) if line[1:-1].strip() else []:
        entry = field.split(None, 1)
        if len(entry) != 2 or not entry[0].isdigit() or int(entry[0]) >= len(attributes):
            raise ValueError(f"{field!r} is not an index below {len(attributes)} and a value.")
        row[int(entry[0])] = _cell(entry[1], attributes[int(entry[0])])


def _cell(field: str, attribute: _Attribute) -> float:
    if attribute.hierarchy is not None and (text := _unquoted(field)) != "?":
        if unknown := [label for label in _labels(text) if label not in attribute.hierarchy.names]:
            raise ValueError(f"{unknown[0]!r} is not a label in the hierarchy of the header.")
        # 0 stays the empty set, which is what a sparse row means by leaving the column out.
        return attribute.values.setdefault(text, len(attribute.values) + 1)
    try:
        return attribute.values[field] if attribute.values else float(field)
    except (KeyError, ValueError):
        text = _unquoted(field)
    if text in attribute.values or field.strip() == "?":
        return attribute.values.get(text, np.nan)
    if not attribute.values and _is_number(text):
        return float(text)
    expected = f"one of {list(attribute.values)[:10]}" if attribute.values else "a number"
    raise ValueError(f"{attribute.name!r} is {text!r}, which is not {expected} or '?'.")


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) is not None


def _target(attribute: _Attribute, column: np.ndarray) -> np.ndarray:
    if not attribute.values or not all(map(_is_number, attribute.values)):
        return column
    values = np.array([*map(float, attribute.values), np.nan])
    return values[np.nan_to_num(column, nan=-1).astype(int)]


def _features(attribute: _Attribute, column: np.ndarray) -> list[tuple[str, np.ndarray]]:
    if set(attribute.values) <= {"0", "1"}:
        return [(attribute.name, _target(attribute, column))]
    return [
        (f"{attribute.name}={text}", np.where(np.isnan(column), np.nan, column == index))
        for text, index in attribute.values.items()
    ]


def _declared_targets(path: Path, relation: str, names: list[str]) -> list[int]:
    stem = re.sub(r"[-_.](train|test|valid)$", "", path.stem, flags=re.IGNORECASE)
    for xml in (path.with_suffix(".xml"), path.with_name(f"{stem}.xml")):
        if xml.exists():
            try:
                labels = ElementTree.parse(xml).iterfind(".//{*}label")
            except ElementTree.ParseError as error:
                raise ValueError(f"{xml} is not valid XML: {error}.") from None
            return sorted(
                column_indices([label.get("name", "") for label in labels], names, str(xml))
            )
    if (meka := re.search(r"[\s:]-C\s+(-?\d+)", relation)) and abs(int(meka[1])) < len(names):
        columns = list(range(len(names)))
        return columns[: int(meka[1])] if int(meka[1]) > 0 else columns[int(meka[1]) :]
    raise ValueError(
        f"{path} does not say which columns are targets. Pass targets=, as names or as a count of "
        f"the last columns, which are: {', '.join(names[-8:])}."
    )
