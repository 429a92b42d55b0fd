"""The record that every reader returns, and what the readers share."""

import dataclasses
import numbers
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mtpjax.hierarchy import Hierarchy

Targets = int | str | Sequence[str]
FilePath = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """What every reader returns: float64 features and targets, with NaN where a value is missing.

    Args:
        x: (n, p) features.
        y: (n, L) targets.
        feature_names: The names of the p columns of x.
        target_names: The names of the L columns of y.
        hierarchy: The hierarchy over the columns of y, where the file declares one.

    Example:
        >>> mtp.data.Dataset(x, y, tuple("abcd"), tuple("uvw"))
        Dataset(60 rows, 4 features, 3 targets)
    """

    x: np.ndarray
    y: np.ndarray
    feature_names: tuple[str, ...]
    target_names: tuple[str, ...]
    hierarchy: Hierarchy | None = None  # over the columns of y, where the file declares one

    def __repr__(self) -> str:
        return f"Dataset({len(self.x)} rows, {self.x.shape[1]} features, {self.y.shape[1]} targets)"


def read_text(path: FilePath, encoding: str) -> str:
    """The file's text, with every kind of line end as a newline."""
    try:
        return Path(path).read_text(encoding=encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8, or name its encoding, "
            "such as encoding='cp1252' or 'utf-16'."
        ) from None


def folded(name: Any) -> str:
    """A name without regard to case and spacing."""
    return " ".join(str(name).split()).casefold()


def column_indices(wanted: Targets, names: Sequence[str], argument: str = "targets") -> list[int]:
    """The columns that `wanted` means: those it names, or so many of the last."""
    if isinstance(wanted, numbers.Integral):
        if not 0 < int(wanted) < len(names):
            raise ValueError(f"{argument}={wanted} must be from 1 to {len(names) - 1}.")
        return list(range(len(names) - int(wanted), len(names)))
    indices = []
    for name in [wanted] if isinstance(wanted, str) else wanted:  # type: ignore[union-attr]
        exact = [i for i, found in enumerate(names) if found == name]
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
