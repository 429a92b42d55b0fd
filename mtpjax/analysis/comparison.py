"""The result of `compare`."""

import os
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mtpjax.analysis import significance, tables
from mtpjax.analysis.tables import Entry, Table, one_line
from mtpjax.core.named_array import NamedArray
from mtpjax.core.names import as_text, listed
from mtpjax.inputs.arrays import read

ALPHA = 0.05  # the level of significance that the printed notes speak of


class Cell(NamedTuple):
    """One learner's cross-validation on one data set."""

    scores: dict[str, np.ndarray]  # for each metric's name, (folds,); empty if it failed
    seconds: float
    error: str | None = None
    predictions: Any = None  # out of fold, if they were asked for


class Comparison:
    """Scores of learners on data sets, with their ranks and tests. It prints as a table.

    The arrays below print with their names, and each has `to_frame()`. Ranks and tests leave out a
    learner that failed on every set, and then each set on which another failed.

    Attributes:
        scores: (sets, learners) the mean over the folds, and NaN where a cell failed.
        deviations: (sets, learners) the standard deviation over the folds.
        seconds: (sets, learners) the time for all the folds, compilation included.
        ranks: (learners,) the mean rank over the sets, where 1 is the best.
        friedman: The `statistic` and `pvalue` of Friedman's test of the ranks.
        wilcoxon: (learners, learners) p-values of Wilcoxon's signed-rank test over the sets, with
            Holm's correction for all the pairs.
        failures: The message of each cell that failed, by (set, learner).
        cells: By (set, learner), its `scores` for each metric and fold, and its `predictions`.
        metric: The name of the metric that all this is about. `by` chooses another.

    Example:
        >>> table = [[0.5, 0.4], [0.7, 0.6], [0.1, 0.3]]
        >>> result = mtp.Comparison.of(table, higher_is_better=False)
        >>> result.ranks.round(2).tolist()
        [1.67, 1.33]
    """

    def __init__(self, cells: Mapping[tuple[str, str], Cell], is_higher: dict[str, bool]) -> None:
        self.cells, self._is_higher = dict(cells), is_higher
        self.metric, self.higher_is_better = next(iter(is_higher.items()))
        self.datasets, self.learners = (tuple(dict.fromkeys(n)) for n in zip(*cells, strict=True))
        self.failures = {place: cell.error for place, cell in cells.items() if cell.error}
        self._notes: list[str] = []

        folds = [self._fold_scores(dataset) for dataset in self.datasets]
        axes = ("data set", self.datasets), ("learner", self.learners)
        with np.errstate(invalid="ignore"):  # a score may be infinite
            self.scores = NamedArray([scores.mean(1) for scores in folds], axes)
            self.deviations = NamedArray([scores.std(1) for scores in folds], axes)
        seconds = [
            [cells[row, column].seconds for column in self.learners] for row in self.datasets
        ]
        self.seconds = NamedArray(seconds, axes)
        self._rank()

    @classmethod
    def of(cls, scores: Any, *, higher_is_better: bool, metric: str = "score") -> "Comparison":
        """Rank and test (sets, learners) scores from elsewhere, such as a paper's, in a frame."""
        found = read(scores, "scores")
        if found.values.ndim != 2 or not found.values.size:
            raise ValueError(f"scores must have shape (sets, learners); got {found.values.shape}.")
        rows = names_of(range(len(found.values)) if found.rows is None else found.rows, "scores")
        columns = names_of(found.labels or range(found.values.shape[1]), "scores")
        cells = {
            (rows[i], columns[j]): Cell({metric: np.array([score], float)}, np.nan)
            for (i, j), score in np.ndenumerate(found.values)
        }
        return cls(cells, {metric: higher_is_better})

    def by(self, metric: str) -> "Comparison":
        """The same comparison by another of its metrics."""
        _check_among([metric], list(self._is_higher), "metric")
        return Comparison(self.cells, {metric: self._is_higher[metric]} | self._is_higher)

    def only(self, *, learners: Any = None, datasets: Any = None) -> "Comparison":
        """The comparison of some of the learners, or on some of the sets, in the order given."""
        rows = _check_among(datasets, self.datasets, "datasets")
        columns = _check_among(learners, self.learners, "learners")
        cells = {(row, column): self.cells[row, column] for row in rows for column in columns}
        return Comparison(cells, self._is_higher)

    def to_frame(self) -> Any:
        """The `scores` as a pandas frame."""
        return self.scores.to_frame()

    def to_markdown(self, number_format: str = "#.4g", *, deviations: bool = False) -> str:
        """The scores and mean ranks as Markdown, with the best of each row in bold.

        `number_format` is as in `format`, such as ".3f". `deviations` adds ± that of the folds.
        """
        return tables.as_markdown(self._table(number_format, deviations))

    def to_latex(self, number_format: str = "#.4g", *, deviations: bool = False) -> str:
        """The table of `to_markdown` as a LaTeX `tabular`, which needs the package booktabs."""
        return tables.as_latex(self._table(number_format, deviations))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the `scores` for a spreadsheet, in which no name will run as a formula."""
        scores = np.where(np.isnan(self.scores), None, self.scores).tolist()  # type: ignore[call-overload]
        rows = [[name, *row] for name, row in zip(self.datasets, scores, strict=True)]
        tables.write_csv(path, [[self.metric, *self.learners], *rows])

    def __repr__(self) -> str:
        table, seconds = self._table("#.4g", len(self.datasets) == 1), self.seconds.sum(0)
        if not np.isnan(self.wilcoxon).all():
            against_best = self.wilcoxon[np.nanargmin(self.ranks)]
            table.summary.append(("p against best", _entries(against_best, ".2g")))
        if not np.isnan(seconds).all():
            table.summary.append(("seconds", _entries(seconds, ".1f")))
        notes = [f"{'Higher' if self.higher_is_better else 'Lower'} is better; * marks the best."]
        notes += self._notes
        for (dataset, learner), why in self.failures.items():
            notes.append(f"{learner} failed on {dataset}: {textwrap.shorten(why, 300)}")
        return "\n".join([tables.as_plain_text(table), "", *map(one_line, notes)])

    def _fold_scores(self, dataset: str) -> np.ndarray:
        """(learners, folds), without a fold that no learner can score, such as one of one class.

        Any other NaN is the learner's own failure, and dropping it would flatter that learner.
        """
        each = [self.cells[dataset, name].scores.get(self.metric, np.nan) for name in self.learners]
        scores = np.stack(np.broadcast_arrays(*map(np.atleast_1d, each)))
        is_scored = ~np.isnan(scores).all(0)
        if is_scored.any() and not is_scored.all():
            unscored = listed(np.flatnonzero(~is_scored).tolist())
            self._notes.append(f"On {dataset}, no learner has a score in the folds {unscored}.")
            scores = scores[:, is_scored]
        for name, row in zip(self.learners, scores, strict=True):
            if np.isnan(row).any():
                self.failures.setdefault((dataset, name), f"its {self.metric} is NaN.")
        return scores

    def _rank(self) -> None:
        scores, count = np.asarray(self.scores), len(self.learners)
        self._losses = significance.with_ties(-scores if self.higher_is_better else scores)
        is_ranked = ~np.isnan(scores).all(0)
        losses = self._losses[:, is_ranked]
        losses = losses[~np.isnan(losses).any(1)]
        ranks, pvalues = np.full(count, np.nan), np.full((count, count), np.nan)
        if losses.size:
            ranks[is_ranked] = significance.mean_ranks(losses)
            pvalues[np.ix_(is_ranked, is_ranked)] = significance.wilcoxon(losses)
        axis = "learner", self.learners
        self.ranks, self.wilcoxon = NamedArray(ranks, [axis]), NamedArray(pvalues, [axis, axis])
        self.friedman = significance.friedman(losses)

        sets, learners = losses.shape
        self._ranked_sets = sets
        if not np.isnan(self.friedman.pvalue):
            self._notes.append("Friedman's test: χ² = {:.4g}, p = {:.2g}.".format(*self.friedman))
        if sets > 1 and learners > 1:
            self._notes.append("p against the best mean rank is Wilcoxon's, corrected by Holm.")
            if sets < (needed := significance.fewest_sets(learners, ALPHA)):
                self._notes.append(
                    f"With {learners} learners it takes {needed} sets to reach p < {ALPHA}."
                )

    def _table(self, number_format: str, deviations: bool) -> Table:
        def entry(i: int, j: int) -> Entry:
            if np.isnan(self.scores[i, j]):
                return Entry("failed")
            text = format(self.scores[i, j], number_format).removesuffix(".")
            if deviations:
                text += " ± " + format(self.deviations[i, j], number_format).removesuffix(".")
            return Entry(text, self._losses[i, j] == np.nanmin(self._losses[i]))

        columns = range(len(self.learners))
        body = [(name, [entry(i, j) for j in columns]) for i, name in enumerate(self.datasets)]
        title = "mean rank"
        if self._ranked_sets < len(self.datasets):
            title += f" on {self._ranked_sets} of {len(self.datasets)}"
        best = float(np.fmin.reduce(self.ranks))
        return Table(
            [self.metric, *self.learners], body, [(title, _entries(self.ranks, ".2f", best))]
        )


def _entries(numbers: Any, number_format: str, best: float = np.nan) -> list[Entry]:
    return [Entry("" if np.isnan(n) else format(n, number_format), n == best) for n in numbers]


def names_of(labels: Iterable[Any], argument: str) -> tuple[str, ...]:
    """The labels as text, which must tell them apart."""
    names = as_text(labels)
    if not names or len(set(names)) < len(names):
        raise ValueError(f"{argument} needs one name or more, all different; got {listed(names)}.")
    return names


def _check_among(given: Any, names: Sequence[str], argument: str) -> Sequence[str]:
    """One name or several, which must be among the `names`. None is all of them."""
    if given is None:
        return names
    chosen = names_of([given] if isinstance(given, str) else given, argument)
    if unknown := [name for name in chosen if name not in names]:
        raise ValueError(f"{argument}: {listed(unknown)} is not among {listed(names)}.")
    return chosen
