"""Timing two ways of doing a job side by side."""

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

OURS = "mtpjax"


class Job(NamedTuple):
    interface: str
    run: Callable[[], Any]
    error: Callable[[Any], float]  # of the result


class Timed(NamedTuple):
    cold: float  # seconds of the first call, compilation included
    warm: float  # the median of the later calls
    result: Any


def once(job: Callable[[], Any], clock: str = "perf_counter") -> tuple[float, Any]:
    """The seconds that one call takes, and its result."""
    start = getattr(time, clock)()
    result = jax.block_until_ready(job())
    return getattr(time, clock)() - start, result


def timed(job: Callable[[], Any], seconds: float = 2.0, compiles: bool = True) -> Timed:
    """Call a job once cold, then for about `seconds`. A long one that never compiles runs once."""
    time.sleep(0.1)  # threads spin for a while after their last job
    cold, result = once(job)
    warm = [once(job)[0] if compiles or cold < 4 else cold]
    while sum(warm) < seconds and len(warm) < 500:
        warm.append(once(job)[0])
    return Timed(cold, float(np.median(warm)), result)


@contextlib.contextmanager
def peak_memory() -> Iterator[list[float]]:
    """A list that gets the megabytes by which this process grew at its peak."""

    def read(field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3

    Path("/proc/self/clear_refs").write_text("5")
    before, found = read("VmRSS"), []
    yield found
    found.append(read("VmHWM") - before)


def regression_data(
    rows: int, features: int, targets: int, seed: int = 1, correlated: bool = False
) -> tuple[Any, ...]:
    """Noisy nonlinear data with correlated targets: x, y, and as many new rows of each."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2 * rows, features))
    x[:, 1:] += 0.6 * x[:, :-1] * correlated
    hidden = x @ rng.normal(size=(features, 4)) / features**0.5
    y = (np.sin(hidden) + hidden) @ rng.normal(size=(4, targets)) / 2
    y += 0.3 * rng.normal(size=y.shape)
    return x[:rows], y[:rows], x[rows:], y[rows:]
