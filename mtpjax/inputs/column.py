"""One column of a frame, an array or a file, before its type is decided."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Where a row lies, or for None the whole column, in the words of a message.
Place = Callable[[int | None], str]


class Column(NamedTuple):
    """Numbers, dates or durations by row; or else objects, of which each is kept once."""

    name: str
    cells: np.ndarray
    place: Place
    codes: np.ndarray | None = None  # for objects, (n,) the index of each row's in `cells`
    is_category: bool = False  # it was declared one
    levels: tuple[str, ...] | None = None  # the declared values, if all are to have an indicator

    @classmethod
    def of(cls, name: str, cells: np.ndarray, place: Place) -> "Column":
        """The column that has these cells in its rows."""
        column = cls(name, cells, place)
        return column.as_objects() if cells.dtype.kind in "OUST" else column

    def as_objects(self) -> "Column":
        """The column as its different Python objects, with their `codes`."""
        if self.codes is not None:
            return self
        cells = self.cells.astype("M8[us]") if self.cells.dtype.kind == "M" else self.cells
        index: dict[Any, int] = {}
        try:
            codes = [index.setdefault(cell, len(index)) for cell in cells.tolist()]
        except TypeError as error:
            raise ValueError(
                f"{self.place(None)} must hold one value in each cell, not a list or a record "
                f"({error}). Give each value a column of its own."
            ) from None
        return self._replace(cells=np.fromiter(index, object), codes=np.array(codes, int))

    def by_row(self) -> np.ndarray:
        """(n,) the cell of each row."""
        return self.cells if self.codes is None else self.cells[self.codes]


def place_in(argument: str) -> Place:
    """The `place` of a column that messages call `argument`."""
    return lambda row: argument if row is None else f"{argument}, data row {row + 1}"
