"""Both sides of each row in the manual's tables for people who come from other libraries."""

import re
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn import compose, ensemble, impute, linear_model, model_selection, multioutput, svm
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtpjax as mtp

pytestmark = pytest.mark.wide

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/choosing.md").read_text(encoding="utf-8")
TABLE = PAGE.split("| scikit-learn | mtpjax |")[1].split("\n\n")[0]
ROWS = [re.findall("`(.*?)`", line)[:2] for line in TABLE.splitlines()[2:]]
SETTINGS = {"a": 0.3, "c": 2.0, "g": 0.2, "s": 1.5, "n": 200, "d": 4, "m": 1, "f": 2}
SETTINGS |= {"np": np, "rows": np.arange(120), "grid": {"alpha": [0.01, 0.3, 10]}}
THEIRS = {
    name: getattr(module, name)
    for module in (compose, ensemble, impute, linear_model, model_selection, multioutput, svm)
    for name in module.__all__
    if name[0].isupper() and name in TABLE
} | {
    "GaussianProcessRegressor": GaussianProcessRegressor,
    "KernelRidge": KernelRidge,
    "RBF": kernels.RBF,
    "StandardScaler": StandardScaler,
    "make_pipeline": make_pipeline,
    "est": KernelRidge(alpha=0.3, kernel="rbf", gamma=0.2),
}
OURS = vars(mtp) | {
    "RBF": mtp.kernels.RBF,
    "learner": mtp.KernelRidge(mtp.kernels.RBF(0.2), 0.3, intercept=False),
}
RANDOM = [row for row in ROWS if row[1].startswith("Forest")]
EQUAL = [row for row in ROWS if not row[1].startswith(("Forest", "Transformed"))]


def both_sides(row, x, y, weight=None, **settings):
    """The fitted estimator and model, from the table's own words."""
    estimator = clone(eval(row[0], THEIRS | SETTINGS | settings))
    learner = eval(row[1], OURS | SETTINGS | settings)
    if row in RANDOM:
        estimator.set_params(random_state=0)
    estimator.fit(x, y, **({} if weight is None else {"sample_weight": weight}))
    key = jax.random.key(0) if row in RANDOM else None
    return estimator, mtp.fit(learner, x, y, weight=weight, key=key)


def row_of(start):
    (row,) = [row for row in ROWS if row[0].startswith(start)]
    return row


def distance(a, b):
    return np.sqrt(np.mean(np.square(a - b)))


@pytest.mark.parametrize("row", EQUAL, ids=lambda row: row[1])
def test_predictions_agree(row, problem):
    x, y, x_new = problem
    x = x - x.mean(0)  # as SVR's row asks
    if row[1].startswith("Standardized"):  # only holes tell the order of the steps
        x[::3, 0] = x_new[::4, 1] = np.nan
    estimator, model = both_sides(row, x, y)
    np.testing.assert_allclose(mtp.predict(model, x_new), estimator.predict(x_new), atol=2e-3)


def test_weights_and_coefficients(problem, rng):
    x, y, _ = problem
    estimator, model = both_sides(row_of("Ridge"), x, y, rng.exponential(size=len(x)))
    np.testing.assert_allclose(model.coef, estimator.coef_.T, atol=1e-4)


@pytest.mark.parametrize("row", RANDOM, ids=lambda row: row[1])
def test_forests_differ_as_two_seeds_do(row, problem):
    x, y, x_new = problem
    estimator, model = both_sides(row, x, y)
    theirs = estimator.predict(x_new)
    again = clone(estimator).set_params(random_state=1).fit(x, y).predict(x_new)
    assert distance(mtp.predict(model, x_new), theirs) < 1.5 * distance(again, theirs)


def test_leaves_can_be_smaller(problem):
    x, y, _ = problem
    estimator, model = both_sides(row_of("RandomForest"), x, y, m=10, d=None)
    ours = [len(np.unique(tree)) for tree in np.asarray(mtp.predict_members(model, x))[..., 0].T]
    assert np.mean(ours) > 1.2 * np.mean([tree.get_n_leaves() for tree in estimator.estimators_])


def test_transformed_predicts_the_mean(problem):
    x, logs, x_new = problem
    estimator, model = both_sides(row_of("TransformedTarget"), x, np.exp(logs))
    folds = model_selection.LeaveOneOut()
    residuals = logs - model_selection.cross_val_predict(THEIRS["est"], x, logs, cv=folds)
    smeared = estimator.predict(x_new) * np.exp(residuals).mean(0)
    np.testing.assert_allclose(mtp.predict(model, x_new), smeared, rtol=2e-3)


def test_the_deviation_is_that_of_the_process_with_its_noise(problem):
    x, y, x_new = problem
    estimator, model = both_sides(row_of("GaussianProcess"), x, y)
    with_noise = np.sqrt(estimator.predict(x_new, return_std=True)[1] ** 2 + SETTINGS["a"])
    size = np.asarray(mtp.distribution(model, x_new).deviation()) / with_noise
    np.testing.assert_allclose(size / size[0], 1, rtol=2e-3)


def test_tuned_scores_the_pooled_predictions(problem):
    x, y, _ = problem
    estimator, model = both_sides(row_of("GridSearchCV"), x, y)
    # The folds are of one size, so the mean of their squared errors is the pooled one.
    np.testing.assert_allclose(model.scores, -estimator.cv_results_["mean_test_score"], rtol=1e-3)


def test_rlscore_gives_the_same_on_davis(public, monkeypatch):
    """The script holds the figures of RLScore's tutorial, which stand in for running it."""
    monkeypatch.syspath_prepend(ROOT / "research")
    rows = list(runpy.run_path(str(ROOT / "research/pairwise.py"))["davis"]())
    assert {row[2] for row in rows} == {"cell", "row", "target", "both"}
    for *case, ours, published in rows:
        assert ours == pytest.approx(published, abs=1e-4), case
