"""How eager calls run: on how many cores, with a progress bar or not, and padded or not."""

import contextlib
import contextvars
import numbers
import os
import sys
from collections.abc import Iterator
from typing import Any

_chosen: contextvars.ContextVar[dict[str, Any]] = contextvars.ContextVar("options")


@contextlib.contextmanager
def options(
    *, cores: int | None = None, progress: bool | None = None, padding: bool | None = None
) -> Iterator[None]:
    """Set how the calls inside a `with` block run. Results change by rounding at most.

    Args:
        cores: The most trees, members, folds or grid points that run at once. By default it is
            `OMP_NUM_THREADS`, which joblib sets in its workers, or else the number of cores.
        progress: Whether a call that lasts over two seconds shows a bar. By default it does on a
            terminal and in Jupyter, unless `TQDM_DISABLE` is set.
        padding: Whether small cross-validations are padded to shapes that share a compiled program,
            as they are by default. Turn it off to run one shape hundreds of times.

    Example:
        >>> with mtp.options(cores=1, progress=False):
        ...     model = mtp.fit(mtp.Forest(10), x, y, key=key)
    """
    if cores is not None and not (isinstance(cores, numbers.Integral) and cores >= 1):
        raise ValueError(f"cores must be a whole number, at least 1; got {cores!r}.")
    given = {"cores": cores, "progress": progress, "padding": padding}
    token = _chosen.set(
        _chosen.get({}) | {name: to for name, to in given.items() if to is not None}
    )
    try:
        yield
    finally:
        _chosen.reset(token)


def pads() -> bool:
    """Whether the call at hand may be padded."""
    return _chosen.get({}).get("padding", True)


def machine_cores() -> int:
    """The cores that this process may run on."""
    return os.process_cpu_count() or 1


def allowed_cores() -> int:
    """The cores that the call at hand may use."""
    said = os.environ.get("OMP_NUM_THREADS", "")
    limit = _chosen.get({}).get("cores") or (int(said) if said.isdigit() else 0)
    return min(limit or machine_cores(), machine_cores())


def shows_progress() -> bool:
    """Whether the call at hand may draw a bar."""
    if (said := _chosen.get({}).get("progress")) is not None:
        return said
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return is_watched and not os.environ.get("TQDM_DISABLE")
