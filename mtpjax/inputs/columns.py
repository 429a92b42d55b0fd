"""What a model remembers about the columns of its training frame."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from mtpjax.core.names import listed
from mtpjax.inputs.column import Column
from mtpjax.inputs.column_types import categories_of, indicators, numbers_of
from mtpjax.inputs.frames import Frame
from mtpjax.inputs.spelling import Spelling


@dataclasses.dataclass(frozen=True)
class Columns:
    """How the training frame was encoded, so that later frames are encoded alike.

    A number stays one column, and a date becomes seconds since 1970. A category becomes one
    indicator a value: all NaN where it is missing, and all zero where it was not seen before.
    """

    names: tuple[str, ...]
    categories: tuple[tuple[str, ...] | None, ...]

    @classmethod
    def of(cls, columns: Sequence[Column]) -> "Columns":
        """Learn the encoding of some columns."""
        return cls(tuple(column.name for column in columns), tuple(map(categories_of, columns)))

    @classmethod
    def numeric(cls, names: Sequence[str]) -> "Columns":
        """The encoding of columns that must all hold numbers."""
        return cls(tuple(names), (None,) * len(names))

    @property
    def encoded_names(self) -> tuple[str, ...]:
        """One name for each column that `encode` makes."""
        return tuple(
            name if values is None else f"{name}={category}"
            for name, values in zip(self.names, self.categories, strict=True)
            for category in values or [""]
        )

    def encode(self, columns: Sequence[Column], spelling: Spelling | None = None) -> np.ndarray:
        """The columns, which are in the order of `names`, as float64."""
        blocks = [
            numbers_of(column, spelling)[None] if values is None else indicators(column, values).T
            for column, values in zip(columns, self.categories, strict=True)
        ]
        return np.concatenate(blocks).T

    def encode_frame(self, frame: Frame, argument: str) -> np.ndarray:
        """The frame as numbers. Its columns are matched by name, and others are ignored."""
        place = {name: k for k, name in enumerate(frame.names)}
        if absent := [name for name in self.names if name not in place]:
            raise ValueError(
                f"{argument} lacks the columns {listed(absent)} that the model was fitted on."
            )
        order = [place[name] for name in self.names]
        if not order:
            return np.empty((frame.length, 0))
        if not any(self.categories) and (whole := frame.plain_numbers) is not None:
            return whole if self.names == frame.names else whole[:, order]
        return self.encode([frame.column(k) for k in order])
