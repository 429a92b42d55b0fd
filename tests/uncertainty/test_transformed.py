"""`Transformed`, against Duan's smearing by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import mtpjax as mtp

LOG_RIDGE = mtp.Transformed(mtp.Ridge(), "log")


def test_its_mean_is_smeared_by_held_out_residuals(problem):
    x, z, x_new = problem
    residuals = z - cross_val_predict(Ridge(), x, z, cv=LeaveOneOut())
    expected = np.exp(Ridge().fit(x, z).predict(x_new)) * np.exp(residuals).mean(0)
    assert_allclose(mtp.predict(mtp.fit(LOG_RIDGE, x, np.exp(z)), x_new), expected, rtol=1e-4)
    with pytest.raises(mtp.FitError, match="log1p"):
        mtp.fit(LOG_RIDGE, x, z)


@pytest.mark.wide
def test_with_holes_it_has_the_lognormals_mean_and_quantiles(rng):
    x = rng.normal(size=(4000, 2))
    y = np.exp(x / 2 + rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 4000))
    y[rng.random(y.shape) < 0.3] = np.nan
    model, at = mtp.fit(LOG_RIDGE, x, y), np.array([[0.0, 0], [1, -1]])
    assert_allclose(mtp.predict(model, at), np.exp(at / 2 + 0.5), rtol=0.08)
    assert_allclose(np.log(mtp.interval(model, at)), [at / 2 - 1.645, at / 2 + 1.645], atol=0.12)
    found = mtp.predict(model, at, given=np.exp(at / 2 + [1, np.nan]))[:, 1]
    assert_allclose(found, np.exp(at[:, 1] / 2 + 0.8 + 0.36 / 2), rtol=0.08)
    assert mtp.predict(model, at[:0]).shape == mtp.interval(model, at[:0])[0].shape == (0, 2)


@pytest.mark.wide
def test_it_takes_cells_and_a_pairwise_learner(rng):
    x, t = rng.normal(size=(600, 2)), rng.normal(size=(3, 2)) / 2
    y = np.exp(x @ t.T + 0.7 * rng.normal(size=(600, 3)))
    rows, targets = np.nonzero(rng.random(y.shape) < 0.8)
    learner = mtp.Transformed(mtp.KroneckerRidge(mtp.kernels.Linear()), "log")
    model = mtp.fit(learner, x, mtp.Cells(rows, targets, y[rows, targets]), t=t)
    products, logs = np.einsum("ia,jb->ijab", x, t).reshape(600, 3, 4), np.log(y)
    dense = Ridge().fit(products[rows, targets], logs[rows, targets])
    fitted = dense.predict(products.reshape(-1, 4)).reshape(600, 3)
    smearing = np.bincount(targets, np.exp(logs - fitted)[rows, targets]) / np.bincount(targets)
    assert_allclose(mtp.predict(model, x[:8]), np.exp(fitted[:8]) * smearing, rtol=0.03)


@pytest.mark.parametrize("transform", ["sqrt", np.log, (np.log,), None])
def test_a_bad_transform_is_refused(transform):
    with pytest.raises(ValueError, match="pair of functions"):
        mtp.Transformed(mtp.Ridge(), transform)
