import signal
import sqlite3
import subprocess
import sys
import threading

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, kernel_ridge, linear_model, metrics, model_selection, multiclass

import mtpjax as mtp
from mtpjax.analysis import compare as compare_module

MSE = mtp.metrics.mse
RIDGES = {"ours": mtp.Ridge(), "theirs": linear_model.Ridge()}


def test_cells_failures_and_resuming(problem, key, tmp_path):
    x, y, _ = problem
    learners = RIDGES | {"one target only": linear_model.HuberRegressor()}
    options = {"folds": 4, "key": key, "results": tmp_path / "new/results.db"}
    first = mtp.compare(learners, {"a": (x, y), "b": (x, 2 * y)}, MSE, **options)
    expected = mtp.cross_validate(mtp.Ridge(), x, y, metrics=MSE, folds=4, key=key).scores["mse"]
    assert_allclose(first.cells["a", "theirs"].scores["mse"], expected, 1e-5)
    assert_allclose(first.scores[:, :2], expected.mean() * np.array([[1, 1], [4, 4]]), 1e-5)
    assert list(first.failures) == [("a", "one target only"), ("b", "one target only")]

    again = mtp.compare(learners, {"a": (x.copy(), y), "b": (x, 3 * y)}, MSE, **options)
    assert (again.seconds == first.seconds).tolist() == [[True, True, False], [False] * 3]
    assert_allclose(again.scores["ours"], expected.mean() * np.array([1, 9]), 1e-5)


def test_mistakes_are_refused_before_any_fit(problem, tmp_path, monkeypatch):
    monkeypatch.setattr(compare_module, "_run", None)
    sets, mine = {"a": problem[:2]}, tmp_path / "scores.csv"
    mine.write_text("my,own\n1,2\n")
    for message, learners, datasets, options in [
        ("dictionary by name", [mtp.Ridge()], sets, {}),
        ("got the class Ridge", {"r": mtp.Ridge}, sets, {}),
        ("all different", {1: mtp.Ridge(), "1": mtp.Ridge()}, sets, {}),
        ("'f'] is random", {"f": mtp.Forest()}, sets, {}),
        (r"must be \(x, y\)", RIDGES, {"a": problem}, {}),
        ("at least 2", RIDGES, sets, {"folds": 1}),
        ("cannot use .*scores.csv", RIDGES, sets, {"results": mine}),
        ("whether higher is better", RIDGES, sets, {"metric": lambda y, y_hat: 0.0}),
    ]:
        with pytest.raises((TypeError, ValueError, OSError), match=message):
            mtp.compare(learners, datasets, **{"metric": MSE} | options)
    assert mine.read_text() == "my,own\n1,2\n"


@pytest.mark.wide
def test_each_change_runs_its_cells_again(problem, key, tmp_path):
    x, y, _ = problem
    call = {"learners": RIDGES, "datasets": {"a": (x, y)}, "metric": MSE, "folds": 4, "key": key}
    first = mtp.compare(**call, results=tmp_path / "r.db")
    for change in [
        {"learners": {"ours": mtp.Ridge(50), "theirs": linear_model.Ridge(50)}},
        {"datasets": {"a": {"x": x, "y": y, "weight": 1 + np.arange(120) % 2}}},
        {"metric": {"mse": lambda y, y_hat: np.abs(y - y_hat).mean()}},
        {"metric": {"mse": lambda y, y_hat: np.abs(y - y_hat).max()}},
        {"folds": np.arange(120) // 30},
        {"key": jax.random.key(1)},
    ]:
        resumed = mtp.compare(**call | change, results=tmp_path / "r.db")
        assert_array_equal(resumed.scores, mtp.compare(**call | change).scores)
        assert (resumed.scores != first.scores).all()

    lock = threading.Lock()
    call["metric"] = lambda y, y_hat: MSE(y, y_hat) + lock.locked()
    with pytest.warns(UserWarning, match="will not be kept"):
        before = mtp.compare(**call, results=tmp_path / "r.db")
        with lock:
            assert_allclose(
                mtp.compare(**call, results=tmp_path / "r.db").scores, before.scores + 1
            )


@pytest.mark.wide
def test_a_variable_that_changed_after_compilation(problem, tmp_path):
    level = [0.0]

    @mtp.value
    class Constant:
        def fit(self, x, y, weight, key):
            return mtp.Ridge().fit(x, 0 * y + level[0], weight, key)

    (x, y, _), learners = problem, {"c": Constant()}
    for level[0] in 0.0, 5.0:
        result = mtp.compare(learners, {"a": (x, y)}, MSE, 3, results=tmp_path / "r.db")
        assert_allclose(result.scores, np.square(y - level[0]).mean(), 1e-5)


SCRIPT = """
import os, signal, sys
import jax, numpy as np, mtpjax as mtp
from sklearn.ensemble import RandomForestRegressor

class Logged(RandomForestRegressor):
    def fit(self, x, y):
        with open("fits", "a") as file:
            file.write(".")
        if os.path.getsize("fits") == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().fit(x, y)

rng = np.random.default_rng(0)
sets = {name: (rng.normal(size=(40, 3)), rng.normal(size=(40, 2))) for name in "abcd"}
learners = {"ridge": mtp.Ridge(), "forest": Logged(3), "strong": mtp.Ridge(99)}
metric = lambda y, y_hat: np.abs(y - y_hat).mean()
result = mtp.compare(learners, sets, metric, 3, key=jax.random.key(0), results=sys.argv[1])
print(result.to_latex(".17g"), result.friedman, result.wilcoxon)
"""
# It dies with a part of its changes in the file itself, as a kill during a commit leaves it.
HALF_WRITTEN = """
import os, signal, sqlite3
database = sqlite3.connect("killed.db")
database.execute("PRAGMA cache_size = 1")
database.execute("UPDATE mtpjax_cells SET scores = zeroblob(1000000)")
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.wide
def test_killed_halfway_and_resumed_it_gives_the_same_table(tmp_path):
    def run(program, *arguments):
        command = [sys.executable, "-c", program, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert run(SCRIPT, "killed.db", "8").returncode == -signal.SIGKILL
    with sqlite3.connect(tmp_path / "killed.db") as database:
        assert database.execute("SELECT count(*) FROM mtpjax_cells").fetchone() == (7,)
    database.close()
    assert run(HALF_WRITTEN).returncode == -signal.SIGKILL
    assert (tmp_path / "killed.db").stat().st_size > 1000000
    resumed = run(SCRIPT, "killed.db", "0")
    assert (tmp_path / "fits").stat().st_size == 8 + 6, resumed.stderr
    whole = run(SCRIPT, "whole.db", "0")
    assert "toprule" in whole.stdout and resumed.stdout == whole.stdout


@pytest.mark.wide
@pytest.mark.parametrize(
    "folds",
    [
        5,
        np.arange(120) % 4 - 1,
        mtp.folds.Grouped(np.arange(120) // 7, 3),
        mtp.folds.Forward(3, window=20),
        mtp.folds.Stratified(3),
    ],
    ids=["count", "numbers", "grouped", "forward", "stratified"],
)
def test_a_baseline_has_the_same_folds_weights_and_metrics(problem, key, folds):
    x, y, _ = problem
    y[::11] = np.nan
    weight = np.arange(120) % 5
    sets = {
        "frames": {"x": pd.DataFrame(x), "y": pd.DataFrame(y), "weight": weight},
        "one target": (jax.numpy.asarray(x), y[:, 0].tolist()),
    }
    result = mtp.compare(RIDGES, sets, [mtp.metrics.arrmse, MSE], folds, key=key, predictions=True)
    for name in sets:
        ours, theirs = (result.cells[name, learner] for learner in RIDGES)
        assert_allclose(theirs.predictions, ours.predictions, atol=1e-4)
        for metric in "arrmse", "mse":
            assert_allclose(theirs.scores[metric], ours.scores[metric], 1e-4)
    assert result.by("mse").scores[0, 0] == result.cells["frames", "ours"].scores["mse"].mean()


@pytest.mark.wide
def test_baselines_against_sklearns_own_cross_validation(problem):
    x, y, _ = problem
    folds, labels = np.arange(120) % 3, (y > 0).astype(int)
    cv, logistic = model_selection.PredefinedSplit(folds), linear_model.LogisticRegression()

    def auc(y, y_hat):
        return mtp.metrics.auc(y, y_hat, "macro")

    for estimator, features, targets, metric, scoring in [
        (ensemble.RandomForestClassifier(5, random_state=1), x, labels, auc, "roc_auc"),
        (multiclass.OneVsRestClassifier(logistic), x, labels[:, :2], auc, "roc_auc"),
        (logistic, x, labels[:, 0], metrics.roc_auc_score, "roc_auc"),
        (linear_model.RidgeClassifier(), x, labels, auc, "roc_auc"),
        (logistic, scipy.sparse.coo_array(x), labels[:, 0], metrics.f1_score, "f1"),
        (kernel_ridge.KernelRidge(kernel="precomputed"), x @ x.T, y, metrics.r2_score, "r2"),
    ]:
        result = mtp.compare({"e": estimator}, {"d": (features, targets)}, {"m": metric}, folds)
        expected = model_selection.cross_val_score(
            estimator, features, targets, cv=cv, scoring=scoring
        )
        assert result.higher_is_better and not result.failures
        assert_allclose(result.cells["d", "e"].scores["m"], expected, 1e-5)


@pytest.mark.wide
def test_progress_and_what_a_baseline_cannot_do(problem, capsys):
    with mtp.options(progress=True):
        result = mtp.compare(RIDGES, {"a": problem[:2]}, mtp.metrics.crps, 3)
    assert "no distribution" in result.failures["a", "theirs"] and result.scores[0, 0] > 0
    shown = capsys.readouterr().err
    assert "ours on a" in shown and "theirs failed on a" in shown
