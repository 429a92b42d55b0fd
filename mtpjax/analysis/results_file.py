"""The file in which `compare` keeps its cells. SQLite stores each whole or not at all."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mtpjax.analysis.comparison import Cell

_TABLE = """CREATE TABLE IF NOT EXISTS mtpjax_cells (
    fingerprint TEXT PRIMARY KEY, dataset TEXT, learner TEXT, scores TEXT, seconds REAL, error TEXT
)"""


class ResultsFile:
    """Cells by their fingerprints. A file that cannot be used is refused at once."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._transaction() as database:
            database.execute(_TABLE)

    def finished(self, fingerprint: str) -> Cell | None:
        """The cell, unless it is absent or failed. What failed may be mended, so it runs again."""
        query = "SELECT scores, seconds FROM mtpjax_cells WHERE fingerprint = ? AND error IS NULL"
        with self._transaction() as database:
            row = database.execute(query, [fingerprint]).fetchone()
        if row is None:
            return None
        return Cell({name: np.array(folds) for name, folds in json.loads(row[0]).items()}, row[1])

    def add(self, fingerprint: str, dataset: str, learner: str, cell: Cell) -> None:
        """Store a cell. The names are there for those who read the file."""
        scores = json.dumps({name: folds.tolist() for name, folds in cell.scores.items()})
        row = fingerprint, dataset, learner, scores, cell.seconds, cell.error
        with self._transaction() as database:
            database.execute("INSERT OR REPLACE INTO mtpjax_cells VALUES (?, ?, ?, ?, ?, ?)", row)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                yield database
        except sqlite3.DatabaseError as error:
            raise OSError(
                f"results: cannot use {self.path} ({error}). Name a new file, or one that "
                "compare wrote."
            ) from error
