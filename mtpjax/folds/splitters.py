"""Ways to split the items of one axis into folds.

A splitter divides only the items that the mask `live` selects, so the same splitter can split a
fold's training rows again.
"""

import dataclasses
import math
import numbers
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.names import Labelled, labels_of, unlabelled
from mtpjax.core.protocols import Key
from mtpjax.core.values import count, is_traced, is_value, value
from mtpjax.inputs.arrays import as_array
from mtpjax.inputs.spelling import text_of
from mtpjax.numerics.hashing import mix, seed_of
from mtpjax.numerics.segments import running_count


class Splitter(Protocol):
    """A way to divide items into k folds."""

    def split(self, live: Array, y: Any, key: Key) -> tuple[Array, Array]:
        """(k, n) train and test masks for the items that are `live` (n,), whose targets are y."""


def _masks(fold: Array, k: int) -> tuple[Array, Array]:
    """(k, n) train and test masks, from each item's fold number."""
    test = fold == jnp.arange(k)[:, None]
    return ~test, test


def _round_robin(live: Array, k: int, key: Key) -> Array:
    """Fold numbers: the i-th live item goes to fold i mod k, after a shuffle if there is a key."""
    if k > len(live):
        raise ValueError(f"folds: {len(live)} items cannot fill {k} folds. Use fewer, or 'loo'.")
    rank = running_count(live) - 1
    if key is not None:
        order = jnp.lexsort((mix(seed_of(key), rank), ~live))
        rank = jnp.zeros_like(rank).at[order].set(jnp.arange(len(live), dtype=rank.dtype))
    return jnp.where(live, rank % k, -1)


@value
class KFold:
    """Folds of equal size. Item i goes to fold i mod k, after a shuffle if there is a key.

    Args:
        k: The number of folds.

    Example:
        >>> train, test = mtp.folds.KFold(2).split(jnp.ones(4, bool), y[:4], None)
        >>> test.astype(int).tolist()
        [[1, 0, 1, 0], [0, 1, 0, 1]]
    """

    k: int = count(10, least=2)

    def split(self, live: Array, y: Array, key: Key) -> tuple[Array, Array]:
        return _masks(_round_robin(live, self.k, key), self.k)


@value
class LeaveOneOut:
    """One fold for each item, for at most 30,000 items. `folds="loo"` means the same.

    Example:
        >>> train, test = mtp.folds.LeaveOneOut().split(jnp.ones(3, bool), y[:3], None)
        >>> train.astype(int).tolist()
        [[0, 1, 1], [1, 0, 1], [1, 1, 0]]
    """

    def split(self, live: Array, y: Array, key: Key) -> tuple[Array, Array]:
        if len(live) > 30_000:
            raise ValueError(f"folds='loo' would refit {len(live):,} times. Use leave_one_out.")
        return _masks(jnp.arange(len(live)), len(live))


@value
class Assigned:
    """Folds given by number. An array passed as `folds` becomes one of these.

    Args:
        fold: (n,) each item's fold, from 0 to k − 1. An item numbered −1 is never tested.
        k: The number of folds.
        largest: The number of items in the largest fold, if it is known.

    Example:
        >>> folds = mtp.folds.Assigned(jnp.array([1, 1, 0, -1]), k=2)
        >>> train, test = folds.split(jnp.ones(4, bool), y[:4], None)
        >>> test.astype(int).tolist()
        [[0, 0, 1, 0], [1, 1, 0, 0]]
    """

    fold: Any
    k: int = count(least=1)
    largest: int | None = count(None)

    def split(self, live: Array, y: Array, key: Key) -> tuple[Array, Array]:
        fold = unlabelled(self.fold)
        if fold.size != len(live):
            raise ValueError(f"folds has {fold.size} numbers, but there are {len(live)} items.")
        return _masks(fold.ravel(), self.k)


def _with_index(values: Any, given: Any) -> Any:
    """The values with the index of `given`, if it has one, for a verb to check against the data."""
    labels = labels_of(given)
    return values if labels is None else Labelled(values, labels, of_items=True)


def _codes(given: Any, name: str, are_times: bool = False) -> tuple[Any, int]:
    """Each label's rank among the distinct labels, and how many of those there are."""
    labels = np.asarray(unlabelled(given))
    if labels.ndim != 1 or not all(isinstance(a, str) or text_of(a) for a in set(labels.tolist())):
        raise ValueError(f"{name} must be one label for each item, with none missing.")
    if are_times and any(isinstance(a, str) for a in labels.tolist()):  # not in alphabetical order
        labels = as_array(labels, name)
    distinct, codes = np.unique(labels, return_inverse=True)
    return _with_index(codes.astype(np.int32), given), len(distinct)


def _sizes(codes: Array, live: Array, name: str) -> Array:
    """The number of live items that have each code."""
    if len(codes) != len(live):
        raise ValueError(f"folds has {len(codes)} {name}, but there are {len(live)} items.")
    return jnp.zeros(len(live), jnp.int32).at[codes].add(live.astype(jnp.int32))


@value
class Grouped:
    """Folds that keep each group whole, such as all the rows of one patient.

    The largest groups go first, each to the fold with the fewest items so far.

    Args:
        groups: (n,) each item's group, as a number or a string.
        k: The number of folds.

    Example:
        >>> folds = mtp.folds.Grouped(["ann", "bo", "ann", "cy"], k=2)
        >>> train, test = folds.split(jnp.ones(4, bool), y[:4], None)
        >>> test.astype(int).tolist()
        [[1, 0, 1, 0], [0, 1, 0, 1]]
    """

    groups: Any
    k: int = count(5, least=2)

    def __post_init__(self) -> None:
        if not is_traced(self.groups):
            codes, distinct = _codes(self.groups, "Grouped: groups")
            if distinct < self.k:
                raise ValueError(f"Grouped: {distinct} groups cannot fill {self.k} folds.")
            object.__setattr__(self, "groups", codes)

    def split(self, live: Array, y: Array, key: Key) -> tuple[Array, Array]:
        groups = unlabelled(self.groups)
        sizes = _sizes(groups, live, "groups")
        order = jnp.lexsort((mix(seed_of(key), jnp.arange(len(sizes))), -sizes))

        def place(loads: Array, size: Array) -> tuple[Array, Array]:
            return loads.at[loads.argmin()].add(size), loads.argmin()

        _, placed = lax.scan(place, jnp.zeros(self.k, jnp.int32), sizes[order])
        fold_of_group = jnp.zeros_like(placed).at[order].set(placed)
        return _masks(fold_of_group[groups], self.k)


@value
class Forward:
    """Forward validation: test on successive spans of time, each after training on its past.

    The first span is only ever trained on.

    Args:
        k: The number of spans that are tested.
        gap: The number of steps left out between the training items and the span.
        times: (n,) each item's time; equal times are one step. By default, time is the order of the
            items.
        window: The most steps that a fold trains on: the latest before the gap. By default it
            trains on all its past. It limits the folds only, so the final fit of `Tuned` or
            `Calibrated` still uses all the rows that it is given.

    Example:
        >>> train, test = mtp.folds.Forward(2, gap=1).split(jnp.ones(6, bool), y[:6], None)
        >>> train.astype(int).tolist()
        [[1, 0, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0]]
        >>> test.astype(int).tolist()
        [[0, 0, 1, 1, 0, 0], [0, 0, 0, 0, 1, 1]]
        >>> train, _ = mtp.folds.Forward(2, window=2).split(jnp.ones(6, bool), y[:6], None)
        >>> train.astype(int).tolist()
        [[1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0]]
    """

    k: int = count(5)
    gap: int = count(0, least=0)
    times: Any = None
    window: int | None = count(None)

    def __post_init__(self) -> None:
        if self.times is not None and not is_traced(self.times):
            codes, distinct = _codes(self.times, "Forward: times", are_times=True)
            self._check_steps(distinct, "different times")
            object.__setattr__(self, "times", codes)

    def _check_steps(self, steps: int, name: str) -> None:
        span = steps // (self.k + 1)
        if span == 0 or steps - self.k * span <= self.gap:
            raise ValueError(
                f"folds: {steps} {name} are too few for Forward(k={self.k}, gap={self.gap}), "
                "which would leave a fold empty. Lower k or gap."
            )

    def split(self, live: Array, y: Array, key: Key) -> tuple[Array, Array]:
        times = jnp.arange(len(live)) if self.times is None else unlabelled(self.times)
        self._check_steps(len(live), "items")
        live_steps = running_count(_sizes(times, live, "times") > 0)
        step = live_steps[times] - 1
        # Inside an early outer fold, few steps are live. The last ones are then tested one by one.
        span = jnp.maximum(live_steps[-1] // (self.k + 1), 1)
        start = live_steps[-1] - span * jnp.arange(self.k, 0, -1)[:, None]
        train = live & (step < start - self.gap)
        if self.window is not None:
            train &= step >= start - self.gap - self.window
        test = live & (step >= start) & (step < start + span)
        return train, test


@value
class Stratified:
    """Equal folds that share out each binary label evenly, rare labels first.

    Each row goes to the fold that has least of its rarest label, much as in the iterative
    stratification of Sechidis, Tsoumakas and Vlahavas (ECML 2011).

    Args:
        k: The number of folds.

    Example:
        >>> rare = jnp.array([[1.0], [0.0], [1.0], [0.0]])
        >>> train, test = mtp.folds.Stratified(2).split(jnp.ones(4, bool), rare, None)
        >>> [rare[fold].sum().item() for fold in test]
        [1.0, 1.0]
    """

    k: int = count(10, least=2)

    def split(self, live: Array, y: Array, key: Key) -> tuple[Array, Array]:
        _round_robin(live, self.k, None)  # refuses too many folds
        on = jnp.asarray((y > 0) & live[:, None], float)
        rarity = on / jnp.maximum(on.sum(0), 1)
        tie_breakers = mix(seed_of(key), jnp.arange(len(live)))
        order = jnp.lexsort((tie_breakers, rarity.argmax(1), -rarity.max(1), ~live))
        capacity = (live.sum() + jnp.arange(self.k)) // self.k

        def place(state: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], Array]:
            label_counts, capacity = state  # (k, L) and (k,)
            # A fold's cost is mainly its count of the row's rarest label, then its share of all
            # the row's labels. Ties go to the emptiest fold.
            mean_share = (label_counts * rarity[row]).sum(1) / jnp.maximum(on[row].sum(), 1)
            rarest_count = label_counts[:, rarity[row].argmax()] * on[row].max()
            has_room = capacity > 0
            cost = rarest_count + mean_share / 2 - 1e-6 * capacity
            fold = jnp.where(has_room, cost, jnp.inf).argmin()
            return (label_counts.at[fold].add(on[row]), capacity.at[fold].add(-1)), fold

        _, placed = lax.scan(place, (jnp.zeros((self.k, y.shape[1])), capacity), order)
        fold = jnp.zeros_like(placed).at[order].set(placed)
        return _masks(jnp.where(live, fold, -1), self.k)


@value
class Blocks:
    """Separate folds for the rows and for the targets, which setting="both" crosses into blocks.

    Args:
        rows: The folds of the rows: anything that `folds` may be, such as `Grouped(families)`.
        targets: The folds of the targets, likewise.

    Example:
        >>> mtp.folds.Blocks(rows=3, targets="loo")
        Blocks(rows=KFold(k=3), targets=LeaveOneOut())
    """

    rows: Any
    targets: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", as_splitter(self.rows))
        object.__setattr__(self, "targets", as_splitter(self.targets))

    def split(self, live: Array, y: Array, key: Key) -> tuple[Array, Array]:
        raise ValueError("folds: Blocks splits rows and targets, so setting cannot be 'cell'.")


def is_partition(splitter: Splitter) -> bool:
    """Whether each fold trains on all that it does not test."""
    return isinstance(splitter, KFold | Assigned | Grouped | Stratified)


def most_tested(splitter: Splitter, items: int) -> int:
    """A bound on the number of items that one fold tests."""
    if isinstance(splitter, KFold | Stratified):
        return math.ceil(items / splitter.k)
    if isinstance(splitter, Assigned):
        return splitter.largest or items
    return 1 if isinstance(splitter, LeaveOneOut) else items


def of_axes(splitter: Splitter) -> tuple[Splitter, Splitter]:
    """The splitter of the rows and that of the targets."""
    if isinstance(splitter, Blocks):
        return splitter.rows, splitter.targets
    return splitter, splitter


def inner_splitter(outer: Splitter, k: int | None) -> Any:
    """Folds of the outer kind for a fold's own training data, `k` of them if it is given.

    None means that the items are exchangeable, so that any plain folds will do.
    """
    if isinstance(outer, Blocks):
        rows, targets = (inner_splitter(side, k) or k or 5 for side in (outer.rows, outer.targets))
        return Blocks(rows, targets)
    if isinstance(outer, KFold | LeaveOneOut) or (isinstance(outer, Assigned) and outer.k < 3):
        return k and KFold(k)
    if isinstance(outer, Assigned):  # its numbers may stand for groups, so they stay whole
        return outer if k is None else Grouped(outer.fold.ravel() + 1, min(k, outer.k - 1))
    if k and isinstance(outer, Grouped | Forward | Stratified):
        return dataclasses.replace(outer, k=k)
    return outer


def as_splitter(folds: Any) -> Splitter:
    """The splitter that a count, "loo" or an array of fold numbers stands for."""
    if is_value(folds) and hasattr(folds, "split"):
        return folds
    if isinstance(folds, str) and folds == "loo":
        return LeaveOneOut()
    if isinstance(folds, numbers.Integral):
        if int(folds) < 2:
            raise ValueError(f"folds must be at least 2; got {folds}.")
        return KFold(int(folds))
    if is_traced(folds):
        raise ValueError("folds: traced numbers need their count, as in folds.Assigned(fold, k).")
    given = np.asarray(folds)
    if given.dtype.kind not in "iuf" or not given.ndim or (given % 1 != 0).any():
        raise ValueError(
            "folds must be a count, 'loo', an array of fold numbers or a splitter from "
            f"mtpjax.folds; got {folds!r}."
        )
    used, sizes = np.unique(given[given >= 0], return_counts=True)
    if not len(used) or sizes.max() == given.size:
        raise ValueError("folds must leave something to train on and something to test.")
    fold = np.where(given >= 0, np.searchsorted(used, given), -1).astype(np.int32)
    return Assigned(_with_index(jnp.asarray(fold), folds), len(used), int(sizes.max()))
