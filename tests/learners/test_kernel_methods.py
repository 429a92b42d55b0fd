import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import pairwise

import mtpjax as mtp
from mtpjax import kernels


def fitted(learner, x, y, x_new, **options):
    return mtp.predict(mtp.fit(learner, x, y, **options), x_new)


def dense_kernel_ridge(matrix, new, y, weight, alpha):
    n = len(y)
    system = np.block([[matrix + np.diag(alpha / weight), np.ones((n, 1))], [np.ones(n), 0]])
    return np.c_[new, np.ones(len(new))] @ np.linalg.solve(system, np.r_[y, 0])


@pytest.mark.parametrize(
    ("kernel", "oracle"),
    [
        (kernels.RBF(0.1), lambda a, b: pairwise.rbf_kernel(a, b, 0.1)),
        (kernels.RBF(), lambda a, b: pairwise.rbf_kernel(a, b, 1 / b.var(0).sum())),
        (kernels.Laplacian(0.1), lambda a, b: pairwise.laplacian_kernel(a, b, 0.1)),
        (kernels.Polynomial(2, 0.3, 2), lambda a, b: pairwise.polynomial_kernel(a, b, 2, 0.3, 2)),
        (kernels.Tanimoto(), lambda a, b: 1 - cdist(a, b, "jaccard")),
        (kernels.Identity(), lambda a, b: cdist(a, b) == 0),
        (2 * kernels.Linear() * kernels.Linear() + 1, lambda a, b: 2 * (a @ b.T) ** 2 + 1),
    ],
)
def test_kernels(rng, kernel, oracle):
    b = (rng.random((9, 11)) > 0.5).astype(float)
    assert_allclose(kernel(b[:4], b), oracle(b[:4], b), atol=1e-5)


def test_a_narrow_rbf_on_spread_out_points_keeps_its_digits(rng):
    a = (rng.normal(size=(20, 12)) * 1000).astype(np.float32)
    b = a + rng.normal(size=a.shape).astype(np.float32) / 4
    assert_allclose(kernels.RBF(1)(a, b), np.exp(-cdist(a, b, "sqeuclidean")), atol=1e-5)


def test_kernel_ridge_matches_sklearn(problem, rng):
    x, y, x_new = problem
    weight = rng.uniform(0, 2, len(x))
    expected = KernelRidge(0.1, kernel="rbf", gamma=0.3).fit(x, y, weight).predict(x_new)
    learner = mtp.KernelRidge(kernels.RBF(0.3), 0.1, intercept=False)
    assert_allclose(fitted(learner, x, y, x_new, weight=weight), expected, atol=1e-4)
    learner = mtp.KernelRidge(kernels.Precomputed(), 0.1, intercept=False)
    matrix, new = pairwise.rbf_kernel(x, x, 0.3), pairwise.rbf_kernel(x_new, x, 0.3)
    assert_allclose(fitted(learner, matrix, y, new, weight=weight), expected, atol=1e-4)
    with pytest.raises(ValueError, match="square"):
        mtp.fit(learner, x, y)


def test_the_intercept_takes_an_offset_and_the_kernel_ignores_one(problem, rng):
    x, y, x_new = problem
    weight, y = rng.uniform(0.5, 2, y.shape), y + 1000
    gamma = 1 / np.cov(x.T, aweights=weight.max(1), bias=True).trace()
    matrix, new = pairwise.rbf_kernel(x, x, gamma), pairwise.rbf_kernel(x_new, x, gamma)
    x, x_new = (np.c_[a + 500, np.full(len(a), 3.0)] for a in (x, x_new))
    found = fitted(mtp.KernelRidge(alpha=0.1), x, y, x_new, weight=weight)
    for j in range(3):
        expected = dense_kernel_ridge(matrix, new, y[:, j], weight[:, j], 0.1)
        assert_allclose(found[:, j], expected, atol=5e-4)


@pytest.mark.parametrize("gamma", [0.02, 0.5, 10])
def test_a_small_alpha_is_right_or_names_x64(rng, gamma):
    x = rng.normal(size=(600, 2))
    y = np.sin(x[:, 0]) + 0.3 * rng.normal(size=600)
    matrix, outcomes = pairwise.rbf_kernel(x, x[:500], gamma), set()
    for alpha in np.geomspace(1e-7, 1e-1, 13):
        expected = dense_kernel_ridge(matrix[:500], matrix[500:], y[:500], np.ones(500), alpha)
        try:
            found = fitted(mtp.KernelRidge(kernels.RBF(gamma), alpha), x[:500], y[:500], x[500:])
        except mtp.FitError as error:
            assert "x64" in str(error)
            assert alpha < 1e-2
            outcomes.add("refused")
        else:
            assert np.sqrt(np.mean((found - expected) ** 2)) < 1e-3 * y.std()
            outcomes.add("right")
    assert outcomes == {"refused", "right"}


@pytest.mark.parametrize(
    ("c", "epsilon", "scale"), [(1, 0.1, 1), (30, 0, 1), (0.001, 0.1, 1), (1, 9, 1), (1, 0.1, 1e4)]
)
def test_svr_matches_sklearn(problem, rng, c, epsilon, scale):
    x, y, x_new = problem
    weight, y = rng.uniform(0.1, 2, y.shape), (y + 50) * scale
    found = fitted(mtp.SVR(kernels.RBF(0.3), c, epsilon), x, y, x_new, weight=weight)
    for j in range(3):
        peer = svm.SVR(gamma=0.3, C=c, epsilon=epsilon, tol=1e-7).fit(
            x, y[:, j], weight[:, j].copy()
        )
        assert_allclose(found[:, j], peer.predict(x_new), atol=1e-3 * y[:, j].std())


@pytest.mark.parametrize("outlier", [1e3, -1e7])
def test_outliers_cost_an_svr_no_accuracy(rng, outlier):
    x = rng.normal(size=(128, 3))
    y = np.c_[np.sin(x[:, 0]) + 0.2 * rng.normal(size=128), np.maximum(x[:, 1] - 1, 0)]
    y[:3] = outlier
    found = fitted(mtp.SVR(kernels.RBF(0.5)), x, y, x)
    expected = [svm.SVR(gamma=0.5, tol=1e-7).fit(x, column).predict(x) for column in y.T]
    assert_allclose(found.T, expected, atol=1e-3)


def test_a_linear_svr_gets_the_many_steps_of_a_large_c(rng):
    x = rng.normal(size=(128, 3))
    y = np.sin(x[:, 0]) + x[:, 1] + 0.2 * rng.normal(size=128)
    expected = svm.SVR(kernel="linear", C=100.0, tol=1e-5).fit(x, y).predict(x)
    assert_allclose(fitted(mtp.SVR(kernels.Linear(), 100.0), x, y, x), expected, atol=3e-3)


def test_linear_svr_far_from_zero_and_on_a_constant_target(problem):
    x, y, x_new = problem
    y[:, 1] = 4
    found = fitted(mtp.SVR(kernels.Linear()), x + 200, y, x_new + 200)
    expected = svm.SVR(kernel="linear", tol=1e-7).fit(x, y[:, 0]).predict(x_new)
    assert_allclose(found[:, 0], expected, atol=1e-3)
    assert_allclose(found[:, 1], 4)


def test_too_many_rows_are_refused_at_once():
    with pytest.raises(ValueError, match="stop at 30,000"):
        mtp.fit(mtp.SVR(), np.zeros((200_000, 1)), np.zeros(200_000))


@pytest.mark.wide
def test_svr_does_not_drift_over_the_many_steps_of_a_large_c(rng):
    x = rng.normal(size=(2000, 5))
    y = np.sin(2 * x[:, 0]) + 0.3 * rng.normal(size=2000)
    found = mtp.predict(mtp.fit(mtp.SVR(kernels.RBF(0.2), c=100.0), x, y), x)
    expected = svm.SVR(gamma=0.2, C=100.0, tol=1e-5).fit(x, y).predict(x)
    assert np.sqrt(np.mean(np.square(found - expected))) < 1e-3 * y.std()
