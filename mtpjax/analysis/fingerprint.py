"""A digest of what a computation depends on, which is the same in every process.

`repr` abbreviates arrays, and pickle saves a function or a class by its name alone, so neither
would notice every change. Here data counts by its values. The user's functions and classes count by
their code and by all that it refers to, and an installed library by its source files.
"""

import copyreg
import dis
import functools
import hashlib
import site
import sys
import sysconfig
import time
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mtpjax.inputs.frames import Frame
from mtpjax.runtime.devices import on_host

_IMPORTED_AT = time.time()
_PLAIN = {type(None), bool, int, float, complex, str, bytes}
# These only remember what the function inside them gave.
_CACHES = ("PjitFunction", "_lru_cache_wrapper")
_WRITTEN_IN_C = 1 << 8  # the flag of a type that Python code can neither make nor change
_CODE_FIELDS = "code consts names varnames exceptiontable argcount kwonlyargcount flags"


def fingerprint(item: Any) -> str:
    """The digest. It raises if a part of the item, such as an open file, has no lasting value."""
    return _walk(item)[0]


def holds_users_code(item: Any) -> bool:
    """Whether it leads to a function or a class that is not from an installed library."""
    code = (part for part in _walk(item)[1] if isinstance(part, type | types.FunctionType))
    return not all(_library(part.__module__) for part in code)


def _walk(item: Any) -> tuple[str, list[Any]]:
    """The digest, and the objects that were met on the way."""
    digest = hashlib.sha256()
    # Each object is kept, or else a later one could take its id.
    seen: dict[int, tuple[int, Any]] = {}

    def add(part: Any) -> None:
        if isinstance(part, memoryview):
            digest.update(b"%d:" % part.nbytes)
            digest.update(part)
        elif type(part) in _PLAIN:
            digest.update(f"{part!a},".encode())
        elif id(part) in seen:  # it may hold itself
            digest.update(b"#%d," % seen[id(part)][0])
        else:
            if not isinstance(part, tuple | np.ndarray | np.generic | np.dtype | jax.Array):
                seen[id(part)] = len(seen), part
            digest.update(b"(")
            for inner in _parts(part):
                add(inner)
            digest.update(b")")

    add(item)
    return digest.hexdigest(), [part for _, part in seen.values()]


def _parts(item: Any) -> list[Any]:
    """The kind of the item, and then the things that it is made of."""
    kind = type(item)
    if kind in (tuple, list):
        return [kind.__name__, *item]
    if kind in (dict, types.MappingProxyType):
        return ["dict", *item.items()]
    if isinstance(item, set | frozenset):  # whose order changes from one process to the next
        return [kind, *sorted(map(fingerprint, item))]
    if isinstance(item, types.ModuleType):
        library = _library(item.__name__)
        return ["module", item.__name__, library] if library else ["module", _members(item)]
    if isinstance(item, types.FunctionType):
        return _of_function(item)
    if isinstance(item, types.CodeType):  # without its file and lines, so that it may move
        return ["code", *(getattr(item, f"co_{field}") for field in _CODE_FIELDS.split())]
    if isinstance(item, type):
        return _of_class(item)
    return _of_data(item) or _of_object(item)


def _of_data(item: Any) -> list[Any] | None:
    """The parts of an array or a frame, whatever its layout in memory."""
    if isinstance(item, jax.Array):
        is_key = jax.dtypes.issubdtype(item.dtype, jax.dtypes.prng_key)
        return ["jax", str(item.dtype), on_host(jax.random.key_data(item) if is_key else item)]
    if type(item) in (np.ndarray, np.memmap):
        if item.dtype.hasobject:
            cells = item.ravel().tolist()
            return ["array", item.shape, ascii(cells) if {*map(type, cells)} <= _PLAIN else cells]
        memory = np.ascontiguousarray(item).ravel().view(np.uint8).data
        return ["array", str(item.dtype), item.shape, memory]
    if type(item).__module__.startswith("scipy.sparse.") and hasattr(item, "tocsr"):
        matrix = item.tocsr(copy=True)
        matrix.sum_duplicates()  # which also sorts, as a fit may do in place
        return [type(item), matrix.shape, matrix.indptr, matrix.indices, matrix.data]
    if (frame := Frame.of(item, "The frame")) is not None:
        if frame.rows is None:  # a lazy frame was read just now, since its files may have changed
            columns = [(frame.column(k), frame.categories(k)) for k in range(len(frame.names))]
            cells = [(column.by_row(), column.is_category, listed) for column, listed in columns]
            return [type(item), frame.names, cells]
        if hasattr(item, "iloc"):
            table = item.to_frame() if frame.is_series else item
            cells = [
                (label, _type_of(column), column.to_numpy()) for label, column in table.items()
            ]
            return [type(item), frame.rows.to_numpy(), cells]
    return None


def _type_of(series: Any) -> Any:
    """That of a pandas column, with a category's values in their order."""
    dtype = series.dtype
    return (dtype.categories.to_numpy(), dtype.ordered) if dtype == "category" else dtype.name


def _of_object(item: Any) -> list[Any]:
    """The parts of any other object: what pickle would rebuild it from."""
    kind = type(item)
    if name := _name_in_library(item):
        return name
    if kind.__name__ in _CACHES or kind in (staticmethod, classmethod):
        return [kind, item.__wrapped__]
    if kind is types.MethodType:
        return [kind, item.__func__, item.__self__]
    if kind is property:
        return [kind, item.fget]
    reducer = copyreg.dispatch_table.get(kind)
    recipe: Any = reducer(item) if reducer else item.__reduce_ex__(4)
    if isinstance(recipe, str) and (library := _library(kind.__module__)) and not callable(item):
        return [kind, recipe, library]  # a constant, such as pandas' NA
    if isinstance(recipe, str):
        raise TypeError(f"{item!r} is known only by its name")
    recipe = [list(part) if isinstance(part, Iterator) else part for part in recipe]
    # A user's class may leave out of its pickle something that matters.
    return [kind, *recipe, None if _library(kind.__module__) else getattr(item, "__dict__", None)]


def _of_class(cls: type) -> list[Any]:
    """A class that a library made on request, as from one of the user's, counts by its code."""
    if cls.__flags__ & _WRITTEN_IN_C and (library := _library(cls.__module__)):
        return ["class", cls.__module__, cls.__qualname__, library]
    return _name_in_library(cls) or ["class", cls.__qualname__, cls.__bases__, _members(cls)]


def _of_function(function: types.FunctionType) -> list[Any]:
    if name := _name_in_library(function):
        return name
    captured = [_contents(cell) for cell in function.__closure__ or ()]
    parts = [function.__code__, function.__defaults__, function.__kwdefaults__, captured]
    if library := _library(function.__globals__.get("__name__")):
        return ["function", *parts, library]
    referred = list(_referred_to(function.__code__, function.__globals__))
    return ["function", *parts, referred, _members(function)]


def _contents(cell: types.CellType) -> list[Any]:
    return [] if cell == types.CellType() else [cell.cell_contents]


def _referred_to(code: types.CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    """The global variables that the code reads, and the modules that it imports."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for k, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in namespace:
            yield namespace[step.argval]
        elif step.opname == "IMPORT_NAME":
            level, names = steps[k - 2].argval, steps[k - 1].argval
            yield __import__(step.argval, namespace, None, names, level)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _referred_to(constant, namespace)


def _members(owner: Any) -> dict[str, Any]:
    """What a user's module, class or function holds, without Python's own records about it."""

    def counts(name: str, member: Any) -> bool:
        if name.startswith(("__annotate", "_abc_")):
            return False
        if name.startswith("__") and name.endswith("__"):
            return callable(member) or isinstance(member, classmethod | property)
        return not isinstance(member, types.MemberDescriptorType)

    return {name: member for name, member in vars(owner).items() if counts(name, member)}


def _name_in_library(item: Any) -> list[Any] | None:
    """The parts of something that a library offers by name, such as `numpy.mean`."""
    module, name = getattr(item, "__module__", None), getattr(item, "__name__", None)
    if isinstance(name, str) and getattr(sys.modules.get(module or ""), name, None) is item:
        return ["name", module, name, library] if (library := _library(module)) else None
    return None


def _library(module: str | None) -> str | None:
    """The digest of the installed library that has this module, or None if it is the user's."""
    package = sys.modules.get((module or "").partition(".")[0])
    if package is None or package.__name__ == "__main__":
        return None
    places = getattr(package, "__path__", None) or [getattr(package, "__file__", None)]
    return _digest_of_library(package.__name__, tuple(filter(None, places)))


@functools.cache
def _digest_of_library(name: str, places: tuple[str, ...]) -> str | None:
    def lies_in(*folders: str) -> bool:
        return any(Path(place).is_relative_to(folder) for place in places for folder in folders)

    if name != "mtpjax" and not lies_in(*site.getsitepackages(), site.getusersitepackages()):
        is_standard = not places or lies_in(*map(sysconfig.get_path, ("stdlib", "platstdlib")))
        return sys.version if is_standard and name in sys.stdlib_module_names else None
    digest = hashlib.sha256()
    for place in map(Path, places):
        for file in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
            digest.update(file.read_bytes())
            if _IMPORTED_AT < file.stat().st_mtime < time.time():
                digest.update(b"%f" % _IMPORTED_AT)  # this process may be running the older code
    return digest.hexdigest()
