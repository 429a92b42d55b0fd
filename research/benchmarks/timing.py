"""Timing two ways of doing a job side by side."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np


class Timed(NamedTuple):
    cold: float  # seconds of the first call, compilation included
    warm: float  # the median of the later calls
    result: Any


def once(job: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(job())
    return time.perf_counter() - start, result


def timed(job: Callable[[], Any], seconds: float = 2.0) -> Timed:
    """Call a job once cold, then for about `seconds` and at least once more."""
    time.sleep(0.3)  # the other side's threads spin for a while after their last job
    cold, result = once(job)
    warm = [once(job)[0]]
    while sum(warm) < seconds and len(warm) < 200:
        warm.append(once(job)[0])
    return Timed(cold, float(np.median(warm)), result)


def regression_data(rows: int, features: int, targets: int, seed: int = 1) -> tuple[Any, ...]:
    """Noisy nonlinear data with correlated targets: x, y, and as many new rows of each."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2 * rows, features))
    hidden = x @ rng.normal(size=(features, 4)) / features**0.5
    y = (np.sin(hidden) + hidden) @ rng.normal(size=(4, targets)) / 2
    y += 0.3 * rng.normal(size=y.shape)
    return x[:rows], y[:rows], x[rows:], y[rows:]
