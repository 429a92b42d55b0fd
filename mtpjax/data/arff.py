"""ARFF files as Weka, Mulan, MEKA and Clus write them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from scipy.sparse import csc_array, csr_array, hstack

from mtpjax.data.arff_syntax import Arff, check_size, parsed
from mtpjax.data.dataset import (
    Dataset,
    FilePath,
    Targets,
    chosen_columns,
    column_indices,
    encoded_features,
    read_lines,
    reading,
    report_features,
)
from mtpjax.data.sparse_columns import sparse_encoded
from mtpjax.extras import require
from mtpjax.hierarchy import Hierarchy
from mtpjax.inputs.classes import marked
from mtpjax.inputs.column import Column
from mtpjax.inputs.column_types import is_identifier, numbers_of
from mtpjax.inputs.spelling import TRUTH, number_in

# The letters of Java's date patterns, longest first, as those of `strptime`.
_DATE_LETTERS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "EEEE": "%A", "E+": "%a"}
_DATE_LETTERS |= {"M+": "%m", "d+": "%d", "D+": "%j", "H+": "%H", "h+": "%I", "m+": "%M"}
_DATE_LETTERS |= {"s+": "%S", "S+": "%f", "a+": "%p", "[XZ]+": "%z", "z+": "%Z", "y": "%Y"}
_SHORT_TRUTH = ({"t", "f"}, {"y", "n"})


def read_arff(
    path: FilePath,
    targets: Targets | None = None,
    *,
    drop: Sequence[str] = (),
    encoding: str = "utf-8-sig",
    sparse: bool | None = None,
) -> Dataset:
    """Read an ARFF file, dense or sparse.

    A nominal feature becomes one indicator a value, or a single column if its values are 0 and 1. A
    nominal target keeps its values if they are numbers, is 1 for yes or true, and else counts its
    values from 0. Unless it is a 0 or 1, it has classes, and y is then `Targets`.
    Strings are read as in `read_table`, and dates become seconds. A key is left out,
    and so, with a warning, is an attribute of IDs. In a Clus file, the targets are the nodes of the
    `hierarchical` attribute, without the root; each row's labels imply their ancestors.

    Args:
        path: The file. It may be packed, as .gz, .bz2, .xz or .zip.
        targets: A list of names, or a count of the last columns. Without it, the targets are those
            of a Mulan XML file beside the data, or else of MEKA's `-C n` in the relation's name.
        drop: The names of attributes to leave out.
        encoding: The encoding of the text.
        sparse: Whether x is a SciPy `csr_array`, which takes time and memory only for the values
            that are not 0. By default it is one if most of the file's rows are sparse. The numbers
            are the same either way, and y is always dense.

    Returns:
        A `Dataset`. It has the `hierarchy` of a Clus file or of nested labels in the XML, and the
        rows' `weight` if any is not 1.

    Example:
        >>> lines = ["@attribute hue {red,blue}", "@attribute mass real", "@data", "blue,2.5"]
        >>> _ = (folder / "toys.arff").write_text("\\n".join(lines))
        >>> toys = mtp.data.read_arff(folder / "toys.arff", targets=1)
        >>> toys.feature_names, toys.y.tolist()
        (('hue=red', 'hue=blue'), [[2.5]])
        >>> mtp.data.read_arff(folder / "toys.arff", targets=1, sparse=True).x.nnz
        1
    """
    if sparse not in (None, True, False):
        raise ValueError(f"sparse must be True, False or None; got {sparse!r}.")
    with reading(path):
        file = parsed(read_lines(path, encoding), sparse)
        names = [attribute.name for attribute in file.attributes]
        kinds = [attribute.kind for attribute in file.attributes]
        dropped = {names[k] for k in column_indices(drop, names, "drop")}
        dropped |= {name for name, kind in zip(names, kinds, strict=True) if kind == "key"}
        nested = [
            k for k, kind in enumerate(kinds) if kind == "hierarchical" and names[k] not in dropped
        ]
        hierarchy = None
        if targets is None:
            targets, hierarchy = (
                ([names[nested[-1]]], None) if nested else _declared_targets(Path(path), file)
            )
            targets = [name for name in targets if name not in dropped]
        features, chosen = chosen_columns(names, targets, sorted(dropped))
        if nested and chosen != nested:
            raise ValueError("a hierarchical attribute must be the only target.")
        check_size(len(file.lines), [file.attributes[k] for k in chosen])
        if isinstance(file.numbers, np.ndarray):
            x, feature_names = encoded_features([_feature(file, k) for k in features], path)
        else:
            x, feature_names = _sparse_features(file, features, path)
        if nested:
            hierarchy = _hierarchy(file.attributes[nested[0]].values)
            y, target_names = _nodes(_column(file, nested[0]), hierarchy), hierarchy.names
        else:
            y = np.stack([_target(file, k) for k in chosen], 1)
            if any(classes := tuple(_classes(file.attributes[k]) for k in chosen)):
                y = marked(y, classes)
            target_names = tuple(names[k] for k in chosen)
            hierarchy = hierarchy and hierarchy.for_targets(target_names)
    return Dataset(x, y, feature_names, target_names, hierarchy, weight=file.weight)


def _sparse_features(
    file: Arff, features: list[int], path: FilePath
) -> tuple[csr_array, tuple[str, ...]]:
    """What `encoded_features` gives, with at most one column dense at a time."""
    numbers = csc_array(file.numbers)
    has_zeros = np.diff(numbers.indptr) < len(file.lines) - 1  # with two, it cannot hold IDs
    as_stored = [k for k in features if file.attributes[k].is_plain and has_zeros[k]]
    blocks = [numbers[:, as_stored]]
    names, sources = [file.attributes[k].name for k in as_stored], list(as_stored)
    identifiers = []
    for k in sorted(set(features) - set(as_stored)):
        if is_identifier(column := _feature(file, k)):
            identifiers.append(column.name)
            continue
        block, block_names = sparse_encoded(column)
        blocks.append(block)
        names += block_names
        sources += [k] * len(block_names)
    report_features(len(names), identifiers, path)
    order = np.argsort(sources, kind="stable")
    return hstack(blocks, "csc")[:, order].tocsr(), tuple(names[j] for j in order)


def _column(file: Arff, k: int) -> Column:
    """An attribute's cells as they were parsed, but for dates, which are read here."""
    name, kind, values = file.attributes[k]

    def place(row: int | None) -> str:
        return (
            f"attribute {name!r}" if row is None else f"line {file.lines[row]}, attribute {name!r}"
        )

    column = Column(name, file.cells(k), place)
    return _dates(column, values[0]) if kind == "date" else Column.of(*column[:3])


def _dates(column: Column, java_pattern: str) -> Column:
    def translated(part: re.Match[str]) -> str:
        if part[0].startswith("'"):
            return part[0].strip("'")
        return next(
            code for letters, code in _DATE_LETTERS.items() if re.fullmatch(letters, part[0])
        )

    pattern = re.sub("|".join(["'[^']*'", *_DATE_LETTERS]), translated, java_pattern) or "ISO8601"
    pandas, texts = require("pandas", "data"), column.cells
    dates = pandas.to_datetime(texts, format=pattern, utc=True, errors="coerce")
    if (bad := dates.isna() & texts.astype(bool)).any():
        row = int(bad.argmax())
        raise ValueError(
            f"{column.place(row)}: {texts[row]!r} is not a date like {java_pattern or pattern}."
        )
    return column._replace(cells=dates.tz_localize(None).to_numpy())


def _feature(file: Arff, k: int) -> Column:
    column, (_, kind, values) = _column(file, k), file.attributes[k]
    if kind != "nominal":
        return column
    if set(values) <= {"0", "1"}:
        return column._replace(cells=_target(file, k))
    codes = np.nan_to_num(column.cells, nan=len(values)).astype(int)
    return column._replace(cells=np.array([*values, None], object), codes=codes, levels=values)


def _target(file: Arff, k: int) -> np.ndarray:
    column, (_, kind, values) = _column(file, k), file.attributes[k]
    if kind != "nominal":
        return numbers_of(column)
    if (meanings := _meanings(values)) is None:
        return column.cells
    return np.array([*meanings, np.nan])[np.nan_to_num(column.cells, nan=-1).astype(int)]


def _meanings(values: Sequence[str]) -> list[Any] | None:
    """The numbers that nominal values stand for, if they all do."""
    words = [value.lower() for value in values]
    if set(words) in _SHORT_TRUTH:
        return [float(word in "ty") for word in words]
    meanings = [TRUTH.get(word, number_in(word)) for word in words]
    return None if None in meanings else meanings


def _classes(attribute: Any) -> tuple[Any, ...] | None:
    """The classes of a nominal target, unless it is a label of 0 or 1."""
    _, kind, values = attribute
    if kind != "nominal":
        return None
    if (meanings := _meanings(values)) is None:
        return tuple(values)
    numbers = tuple(dict.fromkeys(int(one) if one % 1 == 0 else one for one in meanings))
    return None if set(numbers) <= {0, 1} else numbers


def _hierarchy(entries: Sequence[str]) -> Hierarchy:
    """Clus lists a tree's paths, or a DAG's parent/child edges, which start from "root"."""
    edges = [entry.split("/") for entry in entries]
    if any(len(edge) != 2 for edge in edges) or all(edge[0] != "root" for edge in edges):
        return Hierarchy.from_paths(entries)
    names = dict.fromkeys(label for edge in edges for label in edge if label != "root")
    return Hierarchy.from_edges([edge for edge in edges if edge[0] != "root"], list(names))


def _nodes(column: Column, hierarchy: Hierarchy) -> np.ndarray:
    """(n, L) the labels of each row with their ancestors; NaN for a row whose labels are '?'."""
    index = {name: k for k, name in enumerate(hierarchy.names)}
    y = np.zeros((len(texts := column.by_row()), len(hierarchy)))
    for row, text in enumerate(texts):
        if text is None:
            y[row] = np.nan
        for label in {label.strip() for label in (text or "").split("@")} - {"", "root"}:
            if label not in index:
                raise ValueError(f"{column.place(row)}: {label!r} is not a label in its hierarchy.")
            y[row, [index[label], *hierarchy.ancestors[index[label]]]] = 1
    return y


def _declared_targets(path: Path, file: Arff) -> tuple[list[str], Hierarchy | None]:
    """The targets that Mulan's XML or MEKA's -C names, and the hierarchy of a nested XML."""
    names = [attribute.name for attribute in file.attributes]
    stem = Path(re.sub(r"\.(gz|bz2|xz|zip)$", "", path.name, flags=re.IGNORECASE)).stem
    for base in (stem, re.sub(r"[-_.](train|test|valid)$", "", stem, flags=re.IGNORECASE)):
        if (xml := path.with_name(f"{base}.xml")).exists():
            return _labels_in(xml, names)
    if (meka := re.search(r"[\s:]-C\s+(-?\d+)", file.relation)) and abs(int(meka[1])) < len(names):
        return names[: int(meka[1])] if int(meka[1]) > 0 else names[int(meka[1]) :], None
    raise ValueError(
        "it does not say which columns are targets. Pass targets=, as names or as a count of the "
        f"last columns, which are: {', '.join(names[-8:])}."
    )


def _labels_in(xml: Path, names: list[str]) -> tuple[list[str], Hierarchy | None]:
    try:
        labels = ElementTree.parse(xml).findall(".//{*}label")
    except ElementTree.ParseError as error:
        raise ValueError(f"{xml} is not valid XML: {error}.") from None
    columns = column_indices([label.get("name", "") for label in labels], names, str(xml))
    name_of = {label: names[k] for label, k in zip(labels, columns, strict=True)}
    edges = [
        (name_of[label], name_of[inner]) for label in labels for inner in label.findall("{*}label")
    ]
    targets = [names[k] for k in sorted(columns)]
    return targets, Hierarchy.from_edges(edges, targets) if edges else None
