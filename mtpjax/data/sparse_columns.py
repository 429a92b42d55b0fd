"""One column of a file as sparse features."""

import numpy as np
from scipy.sparse import csc_array, csr_array, vstack

from mtpjax.inputs.column import Column
from mtpjax.inputs.column_types import indicators
from mtpjax.inputs.columns import Columns

_FEW = 64  # so many dense indicators are formed at a time


def sparse_encoded(column: Column) -> tuple[csc_array, tuple[str, ...]]:
    """The features that `Columns` makes of a column, and their names."""
    encoding = Columns.of([column])
    (categories,) = encoding.categories
    if categories is None or len(categories) <= _FEW:
        return csc_array(encoding.encode([column])), encoding.encoded_names
    # Each different cell is encoded once, and the rows look theirs up.
    batches = np.array_split(column.cells, len(column.cells) // _FEW)
    parts = (Column.of(column.name, cells, column.place) for cells in batches)
    by_cell = vstack([csr_array(indicators(part, categories)) for part in parts], "csr")
    return by_cell[column.codes].tocsc(), encoding.encoded_names
