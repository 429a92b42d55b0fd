"""Naming the settings inside a nested value by path, such as "base.kernel.gamma"."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from mtpjax.core.values import is_value


def _members(item: Any) -> dict[str, Any]:
    if is_value(item):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    if isinstance(item, tuple) and any(map(is_value, item)):
        return {str(index): part for index, part in enumerate(item)}
    return item if isinstance(item, dict) else {}


def settings(item: Any) -> Iterator[tuple[str, Any]]:
    """Every path in `item`, with what it holds."""
    for name, member in _members(item).items():
        yield name, member
        yield from ((f"{name}.{path}", inner) for path, inner in settings(member))


def _first_step(path: str, members: dict[str, Any]) -> tuple[str, str]:
    """The member that a path enters, and the rest. A grid's keys have dots of their own."""
    name, _, rest = (path, "", "") if path in members else path.partition(".")
    return name, rest


def is_static(item: Any, path: str) -> bool:
    """Whether the path passes through a static field."""
    name, rest = _first_step(path, _members(item))
    if is_value(item) and item.__dataclass_fields__[name].metadata.get("static"):
        return True
    return bool(rest) and is_static(_members(item)[name], rest)


def replaced(item: Any, changes: dict[str, Any]) -> Any:
    """Change some settings of a nested value. Each class checks its new settings as usual.

    Args:
        item: A learner or any other value.
        changes: The new settings by path, such as "base.kernel.gamma". In a tuple of values, a step
            of the path is a position.

    Returns:
        A copy of `item` with the changes.

    Example:
        >>> mtp.replaced(mtp.Chain(mtp.Ridge()), {"base.alpha": 3.0}).base.alpha
        3.0
    """
    members, new = _members(item), {}
    steps = {path: _first_step(path, members) for path in changes}
    for name in dict.fromkeys(name for name, _ in steps.values()):
        if name not in members:
            raise ValueError(
                f"{type(item).__name__} has no setting {name!r}. It has: {', '.join(members)}."
            )
        inner = {rest: changes[path] for path, (at, rest) in steps.items() if at == name and rest}
        new[name] = replaced(changes.get(name, members[name]), inner)
    if not new:
        return item
    if is_value(item):
        return dataclasses.replace(item, **new)
    return members | new if isinstance(item, dict) else tuple((members | new).values())
