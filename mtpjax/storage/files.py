"""Saving and loading models, without pickle.

A file is a NumPy .npz archive: the arrays, and a JSON description that names the classes.
Loading only looks names up among the library's own classes and those that the caller passes.
"""

import contextlib
import dataclasses
import json
import math
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mtpjax.core.values import is_traced, is_value
from mtpjax.runtime.devices import on_host
from mtpjax.runtime.memory import host_memory
from mtpjax.runtime.precision import USE_X64, float_dtype
from mtpjax.storage.migrations import FORMAT, upgraded
from mtpjax.storage.registry import BUILT_IN, saved_name
from mtpjax.verbs.model import Model

_DAMAGE = (
    ValueError,
    KeyError,
    TypeError,
    EOFError,
    OSError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)
FilePath = str | os.PathLike[str]


def _fields(cls: type) -> list[str]:
    return list(getattr(cls, "_fields", None) or [field.name for field in dataclasses.fields(cls)])


def _is_static_field(cls: Any, name: str) -> bool:
    return dataclasses.is_dataclass(cls) and "static" in cls.__dataclass_fields__[name].metadata


def _described(item: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(item, jax.Array | np.ndarray | np.generic):
        is_key = jax.dtypes.issubdtype(item.dtype, jax.dtypes.prng_key)
        stored: Any = item
        name = f"array{len(arrays)}"
        arrays[name] = on_host(jax.random.key_data(stored) if is_key else stored)
        return {"key" if is_key else "array": name}
    if item is None or isinstance(item, bool | int | float | str):
        return item
    if is_value(item) or (isinstance(item, tuple) and hasattr(item, "_fields")):
        fields = {name: _described(getattr(item, name), arrays) for name in _fields(type(item))}
        return {"class": saved_name(type(item)), "fields": fields}
    if isinstance(item, dict):
        return {"dict": [_described(pair, arrays) for pair in item.items()]}
    if isinstance(item, tuple | list):
        return {type(item).__name__: [_described(part, arrays) for part in item]}
    if callable(item) and getattr(item, "__name__", "").isidentifier():
        return {"function": saved_name(item)}
    raise TypeError(
        f"The model holds {item!r}, which cannot be saved. Use a named function or a value."
    )


def save(path: FilePath, model: Model) -> None:
    """Write a model to a file. One that is there is replaced only once the new one is whole.

    The new file has the permissions of the one that it replaces.

    Args:
        path: The file, by convention ending in .npz.
        model: The result of `fit`.

    Example:
        >>> mtp.save(folder / "model.npz", mtp.fit(mtp.Ridge(), x, y))
    """
    if not isinstance(model, Model) or is_traced(model):
        raise TypeError("save(path, model) needs the result of mtpjax.fit, outside any transform.")
    arrays: dict[str, Any] = {}
    description = json.dumps({"format": FORMAT, "model": _described(model, arrays)})
    target = Path(path).resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saving-") as folder:
        with open(Path(folder, "model"), "wb") as file:
            np.savez(file, description=np.frombuffer(description.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            _copy_permissions(target, Path(file.name))
        os.replace(file.name, target)


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    if os.name == "posix":  # the same mode under another group would admit other people
        for owner in (-1, status.st_gid), (status.st_uid, -1):
            with contextlib.suppress(PermissionError):
                os.chown(new, *owner)
    shutil.copymode(old, new)


class _Refused(Exception):
    """A sound file that cannot be opened as things stand."""


def _check_size(archive: zipfile.ZipFile) -> None:
    """Refuse arrays that memory cannot hold, from their headers. A file may claim any size."""
    total = 0
    for member in archive.infolist():
        with archive.open(member) as stream:
            is_first_version = np.lib.format.read_magic(stream) == (1, 0)
            read_header = (
                np.lib.format.read_array_header_1_0
                if is_first_version
                else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read_header(stream)
        total += abs(math.prod(shape)) * dtype.itemsize
    if total > host_memory():
        raise _Refused(
            f"its arrays take {total / 2**30:,.1f} GiB, and this machine has "
            f"{host_memory() / 2**30:,.1f} GiB of memory."
        )


def _names_in(entry: Any) -> Iterator[str]:
    """The names of all the classes and functions that an entry describes."""
    match entry:
        case {"class": str(name), "fields": fields}:
            yield name
            yield from _names_in(list(fields.values()))
        case {"function": str(name)}:
            yield name
        case dict():
            yield from _names_in(list(entry.values()))
        case list():
            for part in entry:
                yield from _names_in(part)


def _check_known(entry: Any, known: dict[str, Any]) -> None:
    if absent := dict.fromkeys(name for name in _names_in(entry) if name not in known):
        mine = ", ".join(name.removeprefix("user.") for name in absent)
        raise _Refused(f"it needs {mine}. If that is yours, pass classes=[{mine}].")


def _rebuilt(entry: Any, arrays: Any, known: dict[str, Any], is_static: bool = False) -> Any:
    """The item that an entry describes. `is_static` says that it lies in a static field."""

    def rebuilt(part: Any) -> Any:
        return _rebuilt(part, arrays, known, is_static)

    match entry:
        case {"array": name}:
            array = arrays.pop(name)  # each is used once, so that no file can multiply its size
            if is_static:  # a setting in a grid, which was never cast
                return array
            if array.dtype.kind == "f" and array.dtype.itemsize > float_dtype().itemsize:
                raise _Refused(f"it was fitted in float64. To open it whole, {USE_X64} (x64).")
            return jax.device_put(array.astype(float_dtype()) if array.dtype.kind == "f" else array)
        case {"key": name}:
            return jax.random.wrap_key_data(arrays.pop(name))
        case {"class": name, "fields": described}:
            cls = known[name]
            if set(described) != set(_fields(cls)):
                raise _Refused(f"its {name} has the fields {list(described)}, not {_fields(cls)}.")
            fields = {
                field: _rebuilt(part, arrays, known, is_static or _is_static_field(cls, field))
                for field, part in described.items()
            }
            if issubclass(cls, tuple):
                return cls(**fields)
            item = object.__new__(cls)  # as JAX rebuilds it: a stack of values passes no check
            item.__dict__.update(fields)
            return item
        case {"dict": pairs}:
            return dict(rebuilt(pair) for pair in pairs)
        case {"tuple": parts}:
            return tuple(rebuilt(part) for part in parts)
        case {"list": parts}:
            return [rebuilt(part) for part in parts]
        case {"function": name}:
            return known[name]
        case dict() | list():
            raise ValueError("an entry of unknown kind")
    return entry


def load(path: FilePath, classes: Iterable[Any] = ()) -> Model:
    """Read a model that `save` wrote, in this release or an earlier one. It runs no code.

    Args:
        path: The file.
        classes: Your own classes and functions that the model holds.

    Returns:
        The `Model`.

    Example:
        >>> mtp.save(folder / "model.npz", mtp.fit(mtp.Ridge(), x, y))
        >>> mtp.load(folder / "model.npz").coef.shape
        (4, 3)
    """
    known = BUILT_IN | {saved_name(item): item for item in classes}
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                _check_size(zipfile.ZipFile(file))
                description = json.loads(archive["description"].tobytes())
                if description["format"] > FORMAT:
                    raise _Refused(
                        f"it has format {description['format']}, and this release reads up to "
                        f"{FORMAT}. Upgrade mtpjax."
                    )
                arrays = dict(archive)
            entry = upgraded(description["model"], description["format"])
            _check_known(entry, known)
            model = _rebuilt(entry, arrays, known)
            if not isinstance(model, Model):
                raise ValueError("it holds no model")
        except _Refused as reason:
            raise ValueError(f"Cannot load {path}: {reason}") from None
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged, or is not a model saved by mtpjax.") from error
    return dataclasses.replace(model, is_float64=float_dtype() == np.float64)
