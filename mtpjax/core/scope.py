"""What a metric may know of the targets while it scores a fold, whose arrays carry no labels."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from mtpjax.core.kinds import Kinds
from mtpjax.core.names import Names

_targets: ContextVar[tuple[Names, Kinds | None]] = ContextVar("targets", default=(None, None))


@contextlib.contextmanager
def targets_in_scope(names: Names, kinds: Kinds | None = None) -> Iterator[None]:
    """A block in which metrics take an array's columns to have these names and kinds."""
    token = _targets.set((names, kinds))
    try:
        yield
    finally:
        _targets.reset(token)


def names_in_scope(count: int) -> Names:
    """The names from `targets_in_scope`, if there are `count` of them."""
    names = _targets.get()[0]
    return names if names is not None and len(names) == count else None


def kinds_in_scope(count: int) -> Kinds | None:
    """The kinds from `targets_in_scope`, if there are `count` of them."""
    kinds = _targets.get()[1]
    return kinds if kinds is not None and len(kinds) == count else None
