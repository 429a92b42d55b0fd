"""The file readers beside pandas and SciPy. The error is the largest in any number."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io.arff
from timing import OURS, Job

import mtpjax as mtp

CASES = {"read_table": ["pandas"], "read_arff": ["SciPy"]}
SHAPES = {"small": (500, 20), "large": (50_000, 60)}


def sides(name: str, size: str) -> list[str]:
    return [OURS, *CASES[name]]


def described(name: str, size: str) -> str:
    return "{:,} × {:,}".format(*SHAPES[size])


def jobs(name: str, size: str, side: str) -> Iterator[Job]:
    """A file of numbers, a few of them missing, after one column of categories."""
    rng = np.random.default_rng(11)
    numbers = rng.normal(size=SHAPES[size]).round(5)
    numbers[rng.random(numbers.shape) < 0.002] = np.nan
    frame = pd.DataFrame(numbers).add_prefix("v")
    frame.insert(0, "site", rng.choice(["north", "south", "east"], len(frame)))
    text = frame.to_csv(index=False)
    if name == "read_arff":
        header = ["@relation r", "@attribute site {north,south,east}"]
        header += [f"@attribute {column} numeric" for column in frame.columns[1:]]
        text = "\n".join([*header, "@data", frame.to_csv(index=False, header=False, na_rep="?")])

    def read(path: Path) -> tuple[Any, Any]:
        if side == OURS:
            data = getattr(mtp.data, name)(path, 4)
            return data.x, data.y
        table = (
            pd.read_csv(path) if side == "pandas" else pd.DataFrame(scipy.io.arff.loadarff(path)[0])
        )
        return pd.get_dummies(table.iloc[:, :-4]).to_numpy(float), table.iloc[:, -4:].to_numpy()

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "data")).write_text(text)
        yield Job("read", lambda: read(path), lambda xy: np.nanmax(np.abs(xy[1] - numbers[:, -4:])))
