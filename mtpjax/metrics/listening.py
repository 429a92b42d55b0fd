"""Finding out which kinds of built-in metric a user's own metric calls.

`lambda y, y_hat: auc(y, y_hat, "macro")` needs scores just as `auc` does, and only calling it
shows that.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_announced: ContextVar[set[str] | None] = ContextVar("metric kinds", default=None)


def announce(kind: str) -> None:
    """Say that a metric of "labels", of a "ranking" or of real "values" is being computed."""
    if (kinds := _announced.get()) is not None:
        kinds.add(kind)


@contextlib.contextmanager
def listening() -> Iterator[set[str]]:
    """A set that collects the kinds announced inside the block."""
    kinds: set[str] = set()
    token = _announced.set(kinds)
    try:
        yield kinds
    finally:
        _announced.reset(token)
