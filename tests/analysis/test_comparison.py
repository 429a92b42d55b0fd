"""The statistics and the tables of a comparison, on scores that are given."""

import csv
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import mtpjax as mtp
from mtpjax.analysis.comparison import Cell
from mtpjax.analysis.significance import alike_runs, holm

ERRORS = pd.DataFrame(
    {
        "a": [11, 25, 31, 47, 52, 60, 78, 81, 95, 14, 22, 39],
        "b": [13, 25, 38, 44, 61, 65, 79, 92, 99, 20, 30, 49],
        "c": [12, 29, 36, 59, 50, 73, 85, 96, 98, 23, 28, 55],
        "d": [30, 45, 52, 69, 75, 84, 90, 99, 97, 41, 50, 68],
    }
)
NAMES = ["$x^$ & 50%_#{", "=1+1", "[a](b) | *c* `d`", "<b>\\ ~ --", "α\nλ", '@a;"-2']


def test_the_statistics_are_scipys():
    result = mtp.Comparison.of(ERRORS, higher_is_better=False)
    assert_allclose(result.ranks, ERRORS.rank(axis=1).mean())
    assert_allclose(ERRORS.T.assign(rank=result.ranks)["rank"], result.ranks)
    assert_allclose(result.friedman, stats.friedmanchisquare(*ERRORS.T.to_numpy()))
    pairs = list(zip(*np.triu_indices(4, 1), strict=True))
    raw = [stats.wilcoxon(ERRORS.iloc[:, i], ERRORS.iloc[:, j]).pvalue for i, j in pairs]
    for (i, j), p in zip(pairs, raw, strict=True):  # Holm's p-value, from its definition
        expected = max(q * sum(other >= q for other in raw) for q in raw if q <= p)
        assert result.wilcoxon[i, j] == result.wilcoxon[j, i] == pytest.approx(min(expected, 1))
    flipped = mtp.Comparison.of(ERRORS, higher_is_better=True)
    assert_allclose(flipped.ranks, 5 - result.ranks)
    assert_allclose(holm(np.array([0.01, 0.04, 0.03, 0.005])), [0.03, 0.06, 0.06, 0.02])


def test_ties_and_failures():
    table = [[1, 1 + 1e-7, 2, np.nan], [3, 3, 1, np.nan], [np.nan, 5, 6, np.nan]]
    result = mtp.Comparison.of(table, higher_is_better=False)
    assert_allclose(result.ranks, [2, 2, 2, np.nan])
    assert result.wilcoxon[0, 1] == 1 and len(result.failures) == 4
    assert "mean rank on 2 of 3" in result.to_latex() and "0 failed on 2" in repr(result)
    assert_allclose(result.only(learners=["2", "1"]).ranks, [5 / 3, 4 / 3])
    assert mtp.Comparison.of(np.ones((3, 3)), higher_is_better=True).friedman.pvalue == 1
    assert "failed" in repr(mtp.Comparison.of([[np.nan]], higher_is_better=True))


def test_a_fold_is_left_out_only_if_no_learner_can_score_it():
    folds = {"a": [1, np.nan, 3], "b": [0, np.nan, np.nan]}
    cells = {("set", name): Cell({"m": np.array(each)}, 1.0) for name, each in folds.items()}
    result = mtp.Comparison(cells, {"m": False})
    assert_allclose(result.scores, [[2, np.nan]])
    assert list(result.failures) == [("set", "b")] and "folds [1]" in repr(result)


@pytest.fixture
def awkward(rng):
    table = pd.DataFrame(rng.normal(size=(6, 6)), NAMES, NAMES)
    return mtp.Comparison.of(table, higher_is_better=True, metric="-$^$_")


def test_names_stay_text(awkward, tmp_path):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(awkward.to_markdown())
    cells = [token.children for token in tokens if token.type == "inline"]
    for parts, name in zip([*cells[1:7], *cells[7:49:7]], 2 * NAMES, strict=True):
        assert [(part.type, part.content) for part in parts] == [("text", name.replace("\n", " "))]

    awkward.to_csv(tmp_path / "t.csv")
    with open(tmp_path / "t.csv", encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'-$^$_", NAMES[0], "'=1+1", *NAMES[2:5], "'" + NAMES[5]]
    assert [row[0] for row in rows] == header[1:]
    assert np.array_equal(np.array([row[1:] for row in rows], float), awkward.to_frame())
    assert list(awkward.to_frame()) == NAMES
    assert r"\$x\textasciicircum{}\$ \& 50\%\_\#\{" in awkward.to_latex()


@pytest.mark.wide
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_latex_compiles(awkward, tmp_path):
    tables = awkward.to_latex(), awkward.to_latex(".1%", deviations=True)
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text("\n\n".join([start, *tables, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "t.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-1000:]


@pytest.mark.wide
def test_the_diagram_joins_those_that_do_not_differ(awkward):
    ax, result = Figure().subplots(), mtp.Comparison.of(ERRORS, higher_is_better=False)
    mtp.plot.critical_difference(result, ax=ax)
    assert np.argwhere(np.triu(np.asarray(result.wilcoxon) >= 0.05)).tolist() == [[1, 2]]
    assert [line.get_xdata().tolist() for line in ax.lines[4:]] == [result.ranks[1:3].tolist()]
    mtp.plot.critical_difference(awkward, ax=ax).figure.draw_without_rendering()


def test_runs_against_brute_force(rng):
    for _ in range(50):
        p = rng.random((6, 6)) * 0.25
        p = np.minimum(p, p.T) + np.eye(6)
        runs = [(i, j) for j in range(6) for i in range(j) if p[i : j + 1, i : j + 1].min() >= 0.05]
        longest = [
            r for r in runs if not any(s != r and s[0] <= r[0] and s[1] >= r[1] for s in runs)
        ]
        assert alike_runs(p, 0.05) == sorted(longest)
