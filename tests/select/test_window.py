"""A sliding window, through everything that takes folds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score

import mtpjax as mtp

pytestmark = pytest.mark.wide
OURS, THEIRS = mtp.folds.Forward(3, gap=2, window=20), TimeSeriesSplit(3, gap=2, max_train_size=20)
SCORING = "neg_mean_squared_error"


def held_out_errors(estimator, x, y):
    each = [y[b] - estimator.fit(x[a], y[a]).predict(x[b]) for a, b in THEIRS.split(x)]
    return np.concatenate(each)


def test_cross_validation(problem):
    x, y, _ = problem
    found = mtp.cross_validate(mtp.Ridge(), x, y, metrics=mtp.metrics.mse, folds=OURS)
    expected = -cross_val_score(Ridge(), x, y, cv=THEIRS, scoring=SCORING)
    assert_allclose(found.scores["mse"], expected, 1e-4)


@pytest.mark.parametrize("count", [2, 12], ids=["refits", "path"])
@pytest.mark.parametrize(
    ("learner", "estimator"),
    [
        (mtp.Ridge(), Ridge()),
        (
            mtp.KernelRidge(mtp.kernels.RBF(0.2), intercept=False),
            KernelRidge(kernel="rbf", gamma=0.2),
        ),
    ],
)
def test_tuning(problem, learner, estimator, count):
    (x, y, _), grid = problem, {"alpha": np.geomspace(0.1, 100, count)}
    model = mtp.fit(mtp.Tuned(learner, grid, folds=OURS), x, y)
    search = GridSearchCV(estimator, grid, cv=THEIRS, scoring=SCORING).fit(x, y)
    assert_allclose(model.scores, -search.cv_results_["mean_test_score"], 1e-3)


def test_a_search_inside_a_fold_sees_only_its_window(problem):
    (x, y, _), grid = problem, {"alpha": np.geomspace(0.1, 100, 12)}
    found = mtp.cross_predict(mtp.Tuned(mtp.Ridge(), grid), x, y, folds=OURS)
    search = GridSearchCV(Ridge(), grid, cv=THEIRS, scoring=SCORING)
    assert_allclose((y - found)[30:], held_out_errors(search, x, y), atol=1e-3)


def test_calibration_takes_its_errors_from_the_windows(problem):
    x, y, new = problem
    y[:8] += 100  # before the first window
    model = mtp.fit(mtp.Calibrated(mtp.Linear(), OURS), x, y)
    low, high = mtp.interval(model, new, 0.8)
    errors = held_out_errors(LinearRegression(), x, y)
    assert_allclose((high - low)[0], np.ptp(np.quantile(errors, [0.1, 0.9], 0), 0), 0.2)


def test_boosting_stops_by_the_windows(problem, key):
    x, y, _ = problem
    changed = y.copy()
    changed[:8] = y[:8][::-1]  # before the first window; the targets' spread stays

    def history(folds, y):
        return np.asarray(mtp.fit(mtp.Boosted(folds=folds), x, y, key=key).info.history[:10])

    assert_allclose(history(OURS, y), history(OURS, changed), 1e-4)
    whole_past = mtp.folds.Forward(3, gap=2, window=120)
    assert not np.allclose(history(whole_past, y), history(whole_past, changed), 1e-4)
