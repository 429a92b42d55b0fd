"""A grid of hyper-parameters: numbers that can be mapped over, and settings that cannot."""

import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.names import ByName, Labelled, as_tuples, labels_of
from mtpjax.core.paths import is_static, replaced, settings
from mtpjax.core.values import is_traced, static, value
from mtpjax.inputs.frames import Frame


@value
class Candidates:
    """The candidates: every variant (a choice of the static settings) with every point."""

    paths: tuple[str, ...] = static()  # as the user wrote them, in their order
    inner: tuple[str, ...] = static()  # the same, from the base learner
    options: tuple[tuple[Any, ...] | None, ...] = static()  # None where the values are numbers
    numbers: dict[str, Array] = None  # type: ignore[assignment]

    @classmethod
    def of(cls, base: Any, grid: Mapping[str, Any], are_learned: bool = False) -> "Candidates":
        """Check a user's grid. Arrays count as numbers too if they `are_learned` by gradient."""
        if not isinstance(grid, Mapping) or not grid:
            raise TypeError(
                f"grid must map paths to lists, as in {{'alpha': [1, 10]}}; got {grid!r}."
            )
        arrays: dict[str, Any] = {}
        known, inner, options = dict(settings(base)), [], []
        for path, values in grid.items():
            # A path may start at the Tuned itself, and so with its field `base`.
            inner.append(path if path in known else path.removeprefix("base."))
            if inner[-1] not in known:
                raise ValueError(f"grid: the learner has no {path!r}. It has: {', '.join(known)}.")
            if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
                raise ValueError(f"grid: {path!r} needs a list of values; got {values!r}.")
            if not is_traced(values):
                values = values.tolist() if hasattr(values, "tolist") else list(values)
                values = [_checked(base, inner[-1], candidate) for candidate in values]
            if is_traced(values):
                arrays[inner[-1]] = jnp.asarray(values, float)
            elif not is_static(base, inner[-1]) and all(
                isinstance(v, numbers.Real) for v in values
            ):
                arrays[inner[-1]] = np.array(values, float)
            elif are_learned and not is_static(base, inner[-1]) and all(map(_is_array, values)):
                arrays[inner[-1]] = _stacked(values, path)
            options.append(None if inner[-1] in arrays else as_tuples(values))
        return cls(tuple(grid), tuple(inner), tuple(options), arrays)

    @property
    def axes(self) -> dict[str, list[Any]]:
        """The values of each path, in the user's order. Arrays go by their position."""

        def listed_numbers(values: np.ndarray) -> list[Any]:
            return values.tolist() if values.ndim == 1 else list(range(len(values)))

        return {
            path: listed_numbers(np.asarray(self.numbers[inner])) if options is None else [*options]
            for path, inner, options in zip(self.paths, self.inner, self.options, strict=True)
        }

    def _axes(self, numeric: bool) -> dict[str, Any]:
        return {
            path: self.numbers[path] if numeric else options
            for path, options in zip(self.inner, self.options, strict=True)
            if (options is None) == numeric
        }

    @property
    def variants(self) -> list[dict[str, Any]]:
        """Every combination of the static settings."""
        axes = self._axes(numeric=False)
        return [
            dict(zip(axes, chosen, strict=True)) for chosen in itertools.product(*axes.values())
        ]

    @property
    def size(self) -> int:
        """The number of points."""
        return math.prod(map(len, self.numbers.values()))

    def points(self, paths: Iterable[str] | None = None) -> dict[str, Array]:
        """Every combination of the numbers at `paths`, or of all, in the order of sorted paths."""
        paths = sorted(self.numbers if paths is None else paths)
        mesh = np.meshgrid(*(range(len(self.numbers[path])) for path in paths), indexing="ij")
        each = zip(paths, mesh, strict=True)
        return {path: jnp.asarray(self.numbers[path])[axis.ravel()] for path, axis in each}

    def joined(self, values: Array, inner: Iterable[str]) -> Array:
        """(points of the other paths, points of the `inner` paths, ...) as (points, ...)."""
        paths = sorted(set(self.numbers) - set(inner)) + sorted(inner)
        rest = values.shape[2:]
        values = values.reshape(*(len(self.numbers[path]) for path in paths), *rest)
        places = [sorted(paths).index(path) for path in paths]
        return jnp.moveaxis(values, range(len(paths)), places).reshape(self.size, *rest)

    def table(self, scores: Array) -> Array:
        """(variants, points, ...) with one axis for each path, in the user's order."""
        axes = self._axes(numeric=False) | dict(sorted(self.numbers.items()))
        scores = scores.reshape(*map(len, axes.values()), *scores.shape[2:])
        return jnp.moveaxis(scores, range(len(axes)), [self.inner.index(path) for path in axes])


def _checked(base: Any, path: str, candidate: Any) -> Any:
    """A value that is in range. A frame or a series comes back as the setting that it becomes."""
    learner = replaced(base, {path: candidate})
    stored = (
        dict(settings(learner))[path]
        if Frame.of(candidate, path) or type(candidate) is dict
        else None
    )
    return stored if isinstance(stored, ByName) else candidate


def _is_array(candidate: Any) -> bool:
    is_list = isinstance(candidate, list | tuple | np.ndarray | Array | Labelled)
    return is_list and np.size(candidate) > 0 and np.asarray(candidate).dtype.kind in "fiu"


def _stacked(candidates: list[Any], path: str) -> Any:
    """The arrays along a new leading axis, with the labels that they share."""
    if len({(np.shape(one), labels_of(one)) for one in candidates}) > 1:
        raise ValueError(f"grid: the arrays for {path!r} must share their shape and their labels.")
    first, stack = candidates[0], np.array(candidates, float)
    return type(first)(stack, first.names, first.of_items) if isinstance(first, Labelled) else stack
