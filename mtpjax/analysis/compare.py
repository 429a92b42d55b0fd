"""Learners × data sets, on the same folds."""

import itertools
import os
import time
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mtpjax.analysis.baselines import is_estimator, seeded, validate_estimator
from mtpjax.analysis.comparison import Cell, Comparison, names_of
from mtpjax.analysis.direction import is_higher_better
from mtpjax.analysis.fingerprint import fingerprint, holds_users_code
from mtpjax.analysis.results_file import ResultsFile
from mtpjax.analysis.tables import one_line
from mtpjax.core.hooks import traits
from mtpjax.core.names import listed
from mtpjax.core.protocols import Key, check_learner
from mtpjax.folds.settings import check_setting
from mtpjax.folds.splitters import as_splitter
from mtpjax.held_out.scoring import Metric
from mtpjax.inputs.checks import as_key
from mtpjax.runtime.options import shows_progress
from mtpjax.select.validation import cross_validate, metrics_by_name

# A data set with all the other arguments of its cross-validation, but the learner.
Task = dict[str, Any]
_OF_A_DATASET = ("x", "y", "weight", "t", "folds", "setting", "key")


def compare(
    learners: Mapping[Any, Any],
    datasets: Mapping[Any, Any],
    metric: Metric | Mapping[str, Metric] | list[Metric],
    folds: Any = 10,
    *,
    key: Key = None,
    setting: str = "row",
    results: str | os.PathLike[str] | None = None,
    higher_is_better: bool | Mapping[str, bool] | None = None,
    predictions: bool = False,
) -> Comparison:
    """Cross-validate every learner on every data set, then rank the learners and test them.

    Each cell is `cross_validate` with the same folds and key. One that fails is recorded, and the
    others go on.

    Args:
        learners: A dictionary from names to learners or scikit-learn estimators.
        datasets: A dictionary from names to `(x, y)`, to a `Dataset`, or to a dictionary that has
            "x" and "y", and may have the set's own "weight", "t", "folds", "setting" and "key".
        metric: A function that gives one number, as in `cross_validate`. With a list or a
            dictionary of them, the result is about the first, and `by(name)` turns to another.
        folds: A count, an array of fold numbers, "loo" or a splitter from `mtpjax.folds`.
        key: It shuffles the folds, and is needed by a random learner. It also fills each
            `random_state` that an estimator leaves open.
        setting: What is new at test time: a "cell", a "row", a "target" or "both".
        results: A file that keeps each cell as it finishes. A later call takes a cell from it if
            the learner, data, folds, metrics, key and the code behind them are all unchanged.
        higher_is_better: The direction of the metric, or of some by name. By default a built-in
            metric knows it, and your own shows it by its score for a perfect prediction.
        predictions: Whether to keep the out-of-fold predictions, in `result.cells`. The file does
            not hold them, so every cell then runs.

    Returns:
        A `Comparison`, with (sets, learners) `scores` and `seconds`, (learners,) mean `ranks`, and
        the tests. It prints as a table, and has `to_frame`, `to_markdown` and `to_latex`.

    Example:
        >>> learners = {"weak": mtp.Ridge(1), "strong": mtp.Ridge(1000)}
        >>> datasets = {"all": (x, y), "half": (x[:30], y[:30])}
        >>> result = mtp.compare(learners, datasets, mtp.metrics.mse, folds=3, key=key)
        >>> result.scores.shape, result.ranks.tolist()
        ((2, 2), [1.0, 2.0])
    """
    metrics = _named(metrics_by_name(metric), "metric")
    shared = {"metrics": metrics, "folds": folds, "setting": setting, "key": key}
    tasks = {name: _task(name, data, shared) for name, data in _named(datasets, "datasets").items()}
    learners = _named(learners, "learners")
    for name, learner in learners.items():
        _check_entry(name, learner, all(task["key"] is not None for task in tasks.values()))
    is_higher = _directions(metrics, next(iter(tasks.values()))["y"], higher_is_better)

    jobs = {
        (dataset, name): seeded(learner, task["key"]) if is_estimator(learner) else learner
        for (dataset, task), (name, learner) in itertools.product(tasks.items(), learners.items())
    }
    file = None if results is None else ResultsFile(results)
    marks = _fingerprints(jobs, tasks) if file else {}
    cells = {}
    if file and not predictions:
        cells = {place: cell for place, mark in marks.items() if (cell := file.finished(mark))}
    waiting = [place for place in jobs if place not in cells]
    to_keep = [(jobs[place], metrics) for place in waiting if place in marks]
    if holds_users_code(to_keep):
        # A compiled program keeps the values that a function's global variables once had. Its
        # result must not be stored under those that they have now.
        jax.clear_caches()

    from tqdm import tqdm  # which importing the package does not wait for

    options: Any = {"unit": "cell", "leave": False, "disable": not shows_progress()}
    with tqdm(waiting, total=len(jobs), initial=len(cells), **options) as bar:
        for dataset, name in bar:
            bar.set_description(one_line(f"{name} on {dataset}"))
            cell = cells[dataset, name] = _run(jobs[dataset, name], tasks[dataset], predictions)
            if file and (dataset, name) in marks:
                file.add(marks[dataset, name], dataset, name, cell)
            if cell.error and not bar.disable:
                bar.write(one_line(f"{name} failed on {dataset}: {cell.error}"), bar.fp)
    return Comparison({place: cells[place] for place in jobs}, is_higher)


def _run(learner: Any, task: Task, keeps_predictions: bool) -> Cell:
    start = time.perf_counter()
    try:
        if is_estimator(learner):
            scores, outputs = validate_estimator(learner, **task)
        else:
            scores, outputs = cross_validate(learner, **task)[:2]
        scores = {name: np.array(found, float) for name, found in scores.items()}
    except Exception as error:
        return Cell({}, time.perf_counter() - start, f"{type(error).__name__}: {error}")
    for name, found in scores.items():
        if found.ndim != 1:  # it would fail every cell
            raise ValueError(f"metric: {name} must give one number; got shape {found.shape[1:]}.")
    return Cell(scores, time.perf_counter() - start, None, outputs if keeps_predictions else None)


def _named(given: Any, argument: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{argument} must be a dictionary by name; got {type(given).__name__}.")
    return dict(zip(names_of(given, argument), given.values(), strict=True))


def _task(name: str, data: Any, shared: Task) -> Task:
    """The arguments of a data set's cross-validation, checked as far as they can be at once."""
    if isinstance(data, tuple | list) and len(data) == 2:
        data = {"x": data[0], "y": data[1]}
    elif not isinstance(data, Mapping) and not hasattr(data, "columns"):
        data = {part: getattr(data, part) for part in _OF_A_DATASET[:4] if hasattr(data, part)}
    if not (isinstance(data, Mapping) and {"x", "y"} <= set(data) <= set(_OF_A_DATASET)):
        raise TypeError(
            f"datasets[{name!r}] must be (x, y), a Dataset, or a dictionary that has 'x' and 'y', "
            f"and nothing but {list(_OF_A_DATASET)}."
        )
    task: Task = {"weight": None, "t": None} | shared | dict(data)
    check_setting(task["setting"])
    return task | {"folds": as_splitter(task["folds"]), "key": as_key(task["key"])}


def _check_entry(name: str, learner: Any, has_keys: bool) -> None:
    if not is_estimator(learner):
        check_learner(learner, f"learners[{name!r}]")
        if traits(learner).random and not has_keys:
            raise ValueError(f"learners[{name!r}] is random: pass key=jax.random.key(0).")


def _directions(metrics: Mapping[str, Metric], y: Any, said: Any) -> dict[str, bool]:
    """For each metric, whether higher is better."""
    said = said if isinstance(said, Mapping) else dict.fromkeys(metrics, said)
    if unknown := set(said) - set(metrics):
        raise ValueError(f"higher_is_better: {listed(unknown)} is not among {listed(metrics)}.")
    return {name: is_higher_better(one, y, said.get(name)) for name, one in metrics.items()}


def _fingerprints(
    jobs: dict[tuple[str, str], Any], tasks: dict[str, Task]
) -> dict[tuple[str, str], str]:
    """That of each cell which has one. They are all taken before any fit can change a variable."""

    def mark(item: Any, name: str) -> str | None:
        try:
            return fingerprint(item)
        except Exception as error:
            why = f"since a change in it could not be seen ({error!r})"
            warnings.warn(f"The cells of {name} will not be kept in results, {why}.", stacklevel=4)
            return None

    settings = jax.config.jax_enable_x64, jax.config.jax_threefry_partitionable
    code = fingerprint((cross_validate, jax, np, settings))
    of_tasks = {name: mark(task, f"the set {name!r} or its metric") for name, task in tasks.items()}
    marks = {
        (dataset, name): (code, of_tasks[dataset], mark(learner, repr(name)))
        for (dataset, name), learner in jobs.items()
    }
    return {place: fingerprint(parts) for place, parts in marks.items() if None not in parts}
