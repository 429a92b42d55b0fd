"""The record that every reader returns, and what the readers share."""

import contextlib
import csv
import dataclasses
import gzip
import itertools
import lzma
import numbers
import os
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mtpjax.extras import require
from mtpjax.hierarchy import Hierarchy
from mtpjax.inputs.column import Column
from mtpjax.inputs.column_types import is_identifier
from mtpjax.inputs.columns import Columns
from mtpjax.inputs.encoded import Encoded
from mtpjax.inputs.spelling import Spelling

Targets = int | str | Sequence[str]
FilePath = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """What every reader returns: float64 features and targets, with NaN where a value is missing.

    Args:
        x: (n, p) features. Those of a sparse file are a SciPy `csr_array`.
        y: (n, L) targets.
        feature_names: The names of the p columns of x.
        target_names: The names of the L columns of y.
        hierarchy: The hierarchy over the columns of y, where the file declares one.
        weight: (n,) the rows' weights, where the file gives any. Pass them to `fit`.

    Example:
        >>> mtp.data.Dataset(x, y, tuple("abcd"), tuple("uvw"))
        Dataset(60 rows, 4 features, 3 targets)
    """

    x: np.ndarray | csr_array
    y: np.ndarray
    feature_names: tuple[str, ...]
    target_names: tuple[str, ...]
    hierarchy: Hierarchy | None = None
    weight: np.ndarray | None = dataclasses.field(default=None, kw_only=True)

    def __repr__(self) -> str:
        rows, features = self.x.shape
        return f"Dataset({rows} rows, {features} features, {self.y.shape[1]} targets)"


@contextlib.contextmanager
def unpacked(path: FilePath, mode: str, encoding: str | None = None) -> Iterator[Any]:
    """The open file, decompressed if its name ends in .gz, .bz2, .xz or .zip."""
    get_handle = require("pandas.io.common", "data").get_handle
    options = {"encoding": encoding, "compression": "infer", "is_text": mode == "r"}
    try:
        with get_handle(Path(path).absolute(), mode, **options) as file:
            yield file.handle
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"the file is damaged, or not packed as its name says: {error}.") from None


def read_lines(path: FilePath, encoding: str, most: int | None = None) -> list[str]:
    """The file's lines, or its first few, with every kind of line end as a newline."""
    with unpacked(path, "r", encoding) as file:
        file.reconfigure(newline=None)
        try:
            return list(itertools.islice(file, most))
        except UnicodeError as error:
            raise ValueError(
                f"it is not {encoding} text ({error}). Save it as UTF-8, or name its encoding, "
                "such as encoding='cp1252' or 'utf-16'."
            ) from None


@contextlib.contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """A block whose errors name the file."""
    try:
        yield
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def encoded_features(
    columns: Sequence[Column], path: FilePath, spelling: Spelling | None = None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """(n, p) features and their names, as a frame of these columns would give, but for its IDs."""
    is_id = list(map(is_identifier, columns))
    identifiers = [column.name for column in itertools.compress(columns, is_id)]
    columns = [column for column, left_out in zip(columns, is_id, strict=True) if not left_out]
    report_features(len(columns), identifiers, path)
    encoding = Columns.of(columns)
    return Encoded(encoding.encode(columns, spelling), encoding), encoding.encoded_names


def report_features(kept: int, identifiers: list[str], path: FilePath) -> None:
    """Warn of the columns of IDs that were left out, and refuse a file with no other feature."""
    if identifiers:
        warnings.warn(f"{path}: left out {identifiers}, which only name the rows.", stacklevel=4)
    if not kept:
        raise ValueError("there must be at least one target and one feature.")


def folded(name: Any) -> str:
    """A name without regard to case and spacing."""
    return " ".join(str(name).split()).casefold()


def column_indices(wanted: Targets, names: Sequence[str], argument: str = "targets") -> list[int]:
    """The columns that `wanted` means: those it names, or so many of the last."""
    if isinstance(wanted, numbers.Integral):
        if not 0 < int(wanted) < len(names):
            raise ValueError(f"{argument}={wanted} must be from 1 to {len(names) - 1}.")
        return list(range(len(names) - int(wanted), len(names)))
    places: dict[str, list[int]] = {}
    for i, found in enumerate(names):
        places.setdefault(found, []).append(i)
    indices = []
    for name in [wanted] if isinstance(wanted, str) else wanted:  # type: ignore[union-attr]
        exact = places.get(name) if isinstance(name, str) else None
        matches = exact or [i for i, found in enumerate(names) if folded(found) == folded(name)]
        if len(matches) != 1:
            shown = ", ".join(names if len(names) <= 20 else [*names[:8], "...", *names[-12:]])
            raise ValueError(
                f"{argument}: {len(matches) or 'no'} columns are named {name!r}. Found: {shown}."
            )
        indices += matches
    if len(set(indices)) < len(indices):
        raise ValueError(f"{argument} names a column twice: {wanted}.")
    return indices


def chosen_columns(
    names: Sequence[str], targets: Targets | None, drop: Sequence[str]
) -> tuple[list[int], list[int]]:
    """The columns of the features and those of the targets, without the ones to `drop`."""
    dropped = set(column_indices(drop, names, "drop"))
    kept = [k for k in range(len(names)) if k not in dropped]
    if targets is None:
        return kept, []
    chosen = [kept[k] for k in column_indices(targets, [names[k] for k in kept])]
    if not chosen:
        raise ValueError("there must be at least one target and one feature.")
    return sorted(set(kept) - set(chosen)), chosen
