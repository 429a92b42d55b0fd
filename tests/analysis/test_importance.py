import functools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error

import mtpjax as mtp

MSE = mtp.metrics.mse


def test_against_sklearn_with_the_same_shuffle(problem, key, monkeypatch):
    x, y, _ = problem
    model, order = mtp.fit(mtp.Ridge(), x, y), np.random.default_rng([0, 0]).permutation(120)

    class SameShuffle(np.random.RandomState):
        def shuffle(self, rows):
            rows[:] = order.argsort()

    monkeypatch.setattr(
        "sklearn.inspection._permutation_importance.check_random_state", SameShuffle
    )
    for metric, scoring in (MSE, "neg_mean_squared_error"), (mtp.metrics.r2, "r2"):
        found = mtp.importance(model, x, y, metric, key=key, repeats=1)
        for j, target in enumerate(y.T):
            fitted = Ridge().fit(x, target)
            expected = permutation_importance(fitted, x, target, scoring=scoring, n_repeats=1)
            assert_allclose(found[:, j], expected.importances_mean, atol=1e-5)


@pytest.fixture
def table(rng):
    x = pd.DataFrame({"$rain^$": rng.normal(size=200), "soil": rng.choice(list("abc"), 200)})
    x["noise"] = rng.normal(size=200)
    y = pd.DataFrame({"_yield": 2 * x["$rain^$"], "$^$": x["soil"].map({"a": 0, "b": 1, "c": 5})})
    return x, y, mtp.fit(mtp.Ridge(1e-3), x, y)


@pytest.mark.wide
def test_a_category_is_one_feature_and_names_are_kept(table, key):
    x, y, model = table
    found = mtp.importance(model, x.iloc[:, ::-1], y.iloc[:, ::-1], MSE, key=key, repeats=100)
    frame = found.to_frame()
    assert list(frame.index) == list(x) and list(frame) == list(y)
    # A perfect prediction from a random row's feature errs by twice the target's variance.
    assert_allclose(frame, np.r_[np.diag(2 * y.var(ddof=0)), [[0, 0]]], 0.03, 1e-3)

    encoded = pd.get_dummies(x, prefix_sep="=", dtype=float).iloc[:, [0, 2, 3, 4, 1]]
    model = mtp.fit(mtp.Ridge(1e-3), encoded.to_numpy(), y)
    for form in np.asarray, scipy.sparse.csr_array, scipy.sparse.coo_matrix:
        options = {"key": key, "repeats": 100, "names": list(encoded)}
        again = mtp.importance(model, form(encoded.to_numpy()), y, MSE, **options)
        pd.testing.assert_frame_equal(again.to_frame(), frame, atol=1e-3)

    ax = mtp.plot.importance(found, most=2, ax=Figure().subplots())
    assert_allclose([bar.get_width() for bar in ax.containers[0]], found[[1, 0], 0])
    assert ax.get_yticklabels()[0].get_text() == "soil" and len(ax.get_legend().texts) == 2
    ax.figure.draw_without_rendering()


@pytest.mark.wide
def test_metrics_of_every_kind(problem, key):
    x, y, _ = problem
    of = functools.partial(mtp.importance, key=key, repeats=2)
    model = mtp.fit(mtp.Ridge(), x, y)
    each = of(model, x, y, MSE)
    assert_allclose(of(model, x, y, MSE, per_target=False), each.mean(1), atol=1e-6)
    assert_allclose(of(model, x, y, lambda y, p: -np.square(y - p).mean(0)), each, atol=1e-5)
    assert of(model, x, y, mean_absolute_error).shape == of(model, x, y, mtp.metrics.ucf).shape
    assert np.corrcoef(of(model, x, y, mtp.metrics.crps).ravel(), each.ravel())[0, 1] > 0.9
    assert_allclose(of(mtp.fit(mtp.Ridge(), x, y[:, 0]), x, y[:, 0], MSE), each[:, :1], atol=1e-5)
    weight = np.arange(120) < 80
    assert_allclose(of(model, x, y, MSE, weight=weight), of(model, x[:80], y[:80], MSE), atol=1e-6)

    def own(y, scores):
        return mtp.metrics.auc(y, scores, per_target=True)

    model = mtp.fit(mtp.Logistic(), x, y > 0)
    expected = of(model, x, y > 0, own)
    assert_allclose(of(model, x, y > 0, mtp.metrics.auc), expected)
    assert_allclose(of(model, x, y > 0, lambda y, y_hat: own(y, y_hat)), expected)
    with pytest.raises(ValueError, match=r"y must have shape \(120, 3\)"):
        of(model, x, y[:, :2], MSE)


@pytest.mark.wide
def test_dependence_against_pandas(rng):
    y = pd.DataFrame(rng.normal(size=(200, 3)) @ rng.normal(size=(3, 4)), None, ["$^$", *"bcd"])
    y_hat = (y + rng.normal(size=y.shape)).to_numpy(copy=True)
    y = y.mask(rng.random(y.shape) < 0.2)
    y_hat[:20] = np.nan  # as forward folds leave them
    ax = mtp.plot.dependence(y + 1e9, y_hat + 1e9, ax=Figure().subplots())
    found = ax.images[0].get_array().filled(0)
    assert_allclose(found, np.triu(y[20:].corr(), 1) + np.tril((y - y_hat).corr(), -1), atol=1e-6)
    bold = [text.get_position() for text in ax.texts if text.get_weight() == "bold"]
    assert bold and all(column > row for column, row in bold)
    ax.figure.draw_without_rendering()
