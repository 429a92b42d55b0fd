"""Finding out which kinds of built-in metric a user's own metric calls.

`lambda y, y_hat: auc(y, y_hat, "macro")` needs scores just as `auc` does, and only calling it
shows that.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_heard: ContextVar[set[str] | None] = ContextVar("metric kinds", default=None)


def announce(kind: str) -> None:
    """Say that a metric of "labels", of a "ranking" or of real "values" is being computed."""
    if (heard := _heard.get()) is not None:
        heard.add(kind)


@contextlib.contextmanager
def listening() -> Iterator[set[str]]:
    """A set that collects the kinds announced inside the block."""
    heard: set[str] = set()
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)
