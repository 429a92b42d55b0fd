"""What the research scripts share: the public data, the compilation cache, tables and figures."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from tqdm import tqdm

import mtpjax as mtp

RESULTS = Path("results")


def cache_compilations() -> None:
    """Keep compiled programs on disk, so that a second run starts warm."""
    jax.config.update("jax_compilation_cache_dir", str(RESULTS / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def in_threads(function: Callable[[Any], Any], jobs: Iterable[Any], label: str = "") -> list[Any]:
    """Run independent jobs on all cores; JAX releases the interpreter while it works."""
    jobs = list(jobs)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(tqdm(pool.map(function, jobs), label, len(jobs), leave=False, disable=None))


def standardized_ucf(y: Any, y_hat: Any, y_train: Any, delta: float = 1.0) -> Any:
    """UCF in units of the training fold's standard deviations."""
    spread = np.nanstd(y_train, axis=0)
    return mtp.metrics.ucf(y, y_hat, delta, np.where(spread > 0, spread, 1))


def show(table: pd.DataFrame, digits: int = 3) -> None:
    """Print a table."""
    print(table.to_string(float_format=f"{{:.{digits}f}}".format, na_rep=""), flush=True)


def save_figure(figure: Any, path: Path | str) -> None:
    """Write a figure, and say where."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)
    print(f"Figure saved to {path}")
