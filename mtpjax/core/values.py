"""Frozen pytree values: the one kind of object that learners, models, kernels and losses are."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any, dataclass_transform

import jax
import numpy as np

from mtpjax.core.names import Labelled, labels_of, unlabelled

_REQUIRED: Any = dataclasses.MISSING


@dataclasses.dataclass(frozen=True)
class _Range:
    """The values that a numeric field may take."""

    low: float
    high: float
    open_below: bool

    def holds(self, number: Any) -> Any:
        above = number > self.low if self.open_below else number >= self.low
        return above & (number <= self.high) & (abs(number) < math.inf)

    def __str__(self) -> str:
        text = "a finite number"
        if self.low > -math.inf:
            text += f" {'above' if self.open_below else 'at least'} {self.low:g}"
        if self.high < math.inf:
            text += f" and at most {self.high:g}"
        return text


def static(default: Any = _REQUIRED) -> Any:
    """Declare a field of a `value` that sets a shape or a branch.

    It must be hashable, and a new setting compiles again.

    Args:
        default: The field's default. Without one, the field is required.

    Returns:
        A dataclass field that is not a leaf of the pytree.

    Example:
        >>> @mtp.value
        ... class Repeated:
        ...     times: int = mtp.static(2)
        >>> jax.tree.leaves(Repeated(3))
        []
    """
    return dataclasses.field(default=default, metadata={"static": True})


def count(default: Any = _REQUIRED, *, least: int = 1) -> Any:
    """A static whole number. It may be None where that is its default."""
    return dataclasses.field(default=default, metadata={"static": True, "least": least})


def choice(*options: str) -> Any:
    """A static field that is one of `options`, by default the first."""
    return dataclasses.field(default=options[0], metadata={"static": True, "options": options})


def number(
    default: Any = _REQUIRED,
    *,
    above: float | None = None,
    least: float = -math.inf,
    most: float = math.inf,
    each: bool = False,
) -> Any:
    """Declare a numeric field of a `value`, which must be finite and within a range.

    Args:
        default: The field's default. Without one, the field is required.
        above: A lower bound that is itself refused. It takes the place of `least`.
        least: The smallest number allowed.
        most: The largest number allowed.
        each: Whether it may also be an array, such as one number for each target. A series or a
            dictionary is then matched to the targets by name.

    Returns:
        A dataclass field that is a leaf of the pytree, so a new number does not compile again.

    Example:
        >>> @mtp.value
        ... class Shrunk:
        ...     strength: float = mtp.number(0.5, above=0)
        >>> Shrunk(0)
        Traceback (most recent call last):
        ValueError: Shrunk: strength must be a finite number above 0; got 0.
    """
    bounds = _Range(least if above is None else above, most, above is not None)
    return dataclasses.field(default=default, metadata={"range": bounds, "each": each})


@dataclass_transform(frozen_default=True)
def value[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a pytree whose leaves are its non-static fields.

    Args:
        cls: A class with annotated fields, which `static` and `number` may declare. Its own
            `__post_init__` runs after their checks.

    Returns:
        The same class. Its instances compare by value, and pass through `jit`, `vmap` and `grad`.

    Example:
        >>> @mtp.value
        ... class Shrunk:
        ...     strength: float = 0.5
        ...     passes: int = mtp.static(2)
        >>> jax.tree.leaves(Shrunk(1))
        [1.0]
    """
    own_checks = getattr(cls, "__post_init__", lambda self: None)

    def post_init(self: Any) -> None:
        for field in fields:
            object.__setattr__(self, field.name, _checked(cls, field, getattr(self, field.name)))
        own_checks(self)

    extras = {
        "__post_init__": post_init,
        "__repr__": cls.__dict__.get("__repr__", describe),
        "__eq__": cls.__dict__.get("__eq__", _equal),
    }
    for name, method in extras.items():
        setattr(cls, name, method)
    cls = dataclasses.dataclass(frozen=True, repr=False)(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    static_names = tuple(field.name for field in fields if field.metadata.get("static"))
    leaf_names = tuple(field.name for field in fields if field.name not in static_names)

    def flatten(self: Any) -> tuple[list[Any], tuple[Any, ...]]:
        # The types tell 1 from 1.0 and True, which are equal but need not mean the same.
        settings = tuple(getattr(self, name) for name in static_names)
        types = tuple(map(type, settings))
        return [getattr(self, name) for name in leaf_names], (settings, types)

    def flatten_with_keys(self: Any) -> tuple[list[Any], tuple[Any, ...]]:
        children, aux_data = flatten(self)
        keys = map(jax.tree_util.GetAttrKey, leaf_names)
        return list(zip(keys, children, strict=True)), aux_data

    def unflatten(aux_data: tuple[Any, ...], children: Any) -> Any:
        settings, _ = aux_data
        # JAX rebuilds values around placeholders, which would fail the checks of `__init__`.
        self = object.__new__(cls)
        self.__dict__.update(zip(static_names + leaf_names, (*settings, *children), strict=True))
        return self

    # Not `register_dataclass`: with it, classes that have the same fields share compiled code.
    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def _equal(value: Any, other: Any) -> bool:
    """Equality by value, also of arrays. JAX compares the values in a static field with it."""
    if type(value) is not type(other):
        return False
    structure: Any = jax.tree.structure(value)
    return structure == jax.tree.structure(other) and all(
        a is b or (not is_traced((a, b)) and np.array_equal(a, b))
        for a, b in zip(jax.tree.leaves(value), jax.tree.leaves(other), strict=True)
    )


def _checked(cls: type, field: dataclasses.Field[Any], given: Any) -> Any:
    """What a field stores for `given`, which must meet the field's declaration."""
    rule, name = field.metadata, f"{cls.__name__}: {field.name}"
    if given is None and field.default is None:
        return None
    if "least" in rule:
        if not isinstance(given, numbers.Integral) or int(given) < rule["least"]:
            raise ValueError(
                f"{name} must be a whole number, at least {rule['least']}; got {given!r}."
            )
        return int(given)
    if "options" in rule and given not in rule["options"]:
        raise ValueError(f"{name} must be one of {rule['options']}; got {given!r}.")
    if rule.get("static"):
        return tuple(given) if isinstance(given, list) else given
    if "range" in rule and not is_traced(given):
        array, labels = np.asarray(unlabelled(given)), labels_of(given)
        if array.dtype.kind not in "fiu" or not np.all(rule["range"].holds(array)):
            raise ValueError(f"{name} must be {rule['range']}; got {given!r}.")
        given = array.astype(float) if array.ndim else float(array)
        return given if labels is None or array.ndim != 1 else Labelled(given, labels)
    # 1 and 1.0 would compile apart. A field annotated `Any` keeps its integer, such as a count.
    return float(given) if isinstance(given, numbers.Real) and field.type is not Any else given


def own_arrays(item: Any) -> None:
    """Copy the NumPy arrays of a value that is being built, which the caller may refill."""
    for name, held in vars(item).items():
        if isinstance(held, np.ndarray):
            object.__setattr__(item, name, held.copy())


def is_traced(tree: Any) -> bool:
    """Whether any leaf is a tracer of a JAX transformation, so that its value is unknown."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_value(item: Any) -> bool:
    """Whether `item` is an instance of a dataclass, as every value is."""
    return dataclasses.is_dataclass(item) and not isinstance(item, type)


def children(item: Any) -> list[Any]:
    """The values held directly by `item`, also inside tuples and dictionaries."""
    leaves = jax.tree.leaves(item, is_leaf=lambda part: part is not item and is_value(part))
    return [leaf for leaf in leaves if leaf is not item and is_value(leaf)]


def parts(item: Any) -> Iterator[Any]:
    """`item` and every value nested in it."""
    yield item
    for child in children(item):
        yield from parts(child)


def ranges_hold(item: Any) -> Any:
    """Whether every `number` field in `item` is in its range, for values known only when run."""
    holds: Any = True
    for part in filter(is_value, parts(item)):
        for field in dataclasses.fields(part):
            given = getattr(part, field.name)
            if "range" in field.metadata and given is not None:
                if np.ndim(given) and not field.metadata["each"]:
                    raise ValueError(
                        f"{type(part).__name__}: {field.name} must be one number; got shape "
                        f"{np.shape(given)}. Use jax.vmap to try several."
                    )
                holds &= jax.numpy.all(field.metadata["range"].holds(given))
    return holds


def map_values(function: Callable[[Any], Any], kind: type | tuple[type, ...], tree: Any) -> Any:
    """`tree` with `function` applied to each outermost part of type `kind`."""
    return jax.tree.map(
        lambda part: function(part) if isinstance(part, kind) else part,
        tree,
        is_leaf=lambda part: isinstance(part, kind),
    )


def describe(item: Any) -> str:
    """A value as a short tree: defaults are left out, and arrays show their shapes."""
    if is_value(item) and type(item).__repr__ is describe:
        return describe_fields(item)
    if isinstance(item, tuple) and hasattr(item, "_fields"):
        return f"{type(item).__name__}(...)"
    if isinstance(item, tuple) and len(item) > 12:
        return f"({len(item)} items)"
    if isinstance(item, tuple) and any(map(is_value, item)):
        return _as_call("", [describe(part) for part in item])
    if hasattr(item, "shape") and hasattr(item, "dtype"):
        if item.shape == () and not is_traced(item) and np.issubdtype(item.dtype, np.number):
            number = item.item()
            return repr(round(number, 6) if abs(number) > 1e-3 else float(f"{number:.3g}"))
        return f"{item.dtype}{list(item.shape)}"
    return getattr(item, "__name__", None) or repr(item)


def describe_fields(item: Any, name: str | None = None, without: tuple[str, ...] = ()) -> str:
    """A value as the call that builds it, under its class's name or another."""
    fields = [field for field in dataclasses.fields(item) if field.name not in without]
    shown = {field: describe(getattr(item, field.name)) for field in fields}
    entries = [f"{f.name}={text}" for f, text in shown.items() if text != describe(f.default)]
    return _as_call(name or type(item).__name__, entries)


def _as_call(name: str, entries: list[str]) -> str:
    line = f"{name}({', '.join(entries)})"
    if len(line) <= 80 and "\n" not in line:
        return line
    body = "".join(f"\n{entry}," for entry in entries).replace("\n", "\n  ")
    return f"{name}({body}\n)"
