"""How many cores an eager call may use, and whether it shows its progress."""

import contextlib
import contextvars
import numbers
import os
import sys
from collections.abc import Iterator

_cores: contextvars.ContextVar[int | None] = contextvars.ContextVar("cores", default=None)
_progress: contextvars.ContextVar[bool | None] = contextvars.ContextVar("progress", default=None)


@contextlib.contextmanager
def options(*, cores: int | None = None, progress: bool | None = None) -> Iterator[None]:
    """Set how the calls inside a `with` block run on a CPU. Their results stay the same.

    Args:
        cores: The most trees, members, folds or grid points that run at once. By default it is
            `OMP_NUM_THREADS`, which joblib sets in its workers, or else the number of cores.
        progress: Whether a call that lasts over two seconds shows a bar. By default it does on a
            terminal and in Jupyter, unless `TQDM_DISABLE` is set.

    Example:
        >>> with mtp.options(cores=1, progress=False):
        ...     model = mtp.fit(mtp.Forest(10), x, y, key=key)
    """
    if cores is not None and not (isinstance(cores, numbers.Integral) and cores >= 1):
        raise ValueError(f"cores must be a whole number, at least 1; got {cores!r}.")
    with contextlib.ExitStack() as stack:
        if cores is not None:
            stack.enter_context(_cores.set(int(cores)))
        if progress is not None:
            stack.enter_context(_progress.set(progress))
        yield


def machine_cores() -> int:
    """The cores that this process may run on."""
    return os.process_cpu_count() or 1


def allowed_cores() -> int:
    """The cores that the call at hand may use."""
    said = os.environ.get("OMP_NUM_THREADS", "")
    limit = _cores.get() or (int(said) if said.isdigit() else 0)
    return min(limit or machine_cores(), machine_cores())


def shows_progress() -> bool:
    """Whether the call at hand may draw a bar."""
    if (said := _progress.get()) is not None:
        return said
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return is_watched and not os.environ.get("TQDM_DISABLE")
