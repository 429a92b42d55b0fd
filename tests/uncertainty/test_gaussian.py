"""Closed-form distributions, against dense Gaussian processes."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, norm
from scipy.stats import t as student
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel

import mtpjax as mtp
from mtpjax.kernels import RBF, Linear

ALPHA = 0.5


def posterior(kernel, y, weight, new, intercept=True):
    """The mean at the items `new`, and the latent variance over the noise, by one dense solve."""
    old = np.flatnonzero(weight)
    system, readings = kernel[old][:, old] + np.diag(ALPHA / weight[old]), kernel[old][:, new]
    if intercept:  # whose prior is flat
        system = np.pad(system, (0, 1), constant_values=1)
        system[-1, -1], readings = 0, np.r_[readings, np.ones((1, len(new)))]
    solved = np.linalg.solve(system, readings)
    return y[old] @ solved[: len(old)], (kernel[new, new] - (readings * solved).sum(0)) / ALPHA


def dense_variance(kernel, y, weight):
    """One target's variance at the kernel's items after the training rows, sized by refits."""
    n, typical, squares = len(y), np.average(weight, weights=weight), np.zeros(len(y))
    for i in np.flatnonzero(weight):
        mean, q = posterior(kernel, y, weight * (np.arange(n) != i), [i])
        squares[i] = ((y[i] - mean) ** 2 / (1 + typical * q)).item()
    _, q = posterior(kernel, y, weight, np.arange(n, len(kernel)))
    cells = weight.sum() ** 2 / (weight @ weight)
    widening = student.ppf(0.95, cells - 1) / norm.ppf(0.95)
    return np.average(squares, weights=weight) * (1 + typical * q) * widening**2


def wide(*case):
    return pytest.param(*case, marks=pytest.mark.wide)


@pytest.mark.parametrize(
    ("learner", "features", "holes"),
    [
        (mtp.Ridge(ALPHA), 4, 0),
        wide(mtp.Ridge(ALPHA), 150, 0.3),
        wide(mtp.KernelRidge(RBF(0.3), ALPHA), 4, 0.3),
    ],
)
def test_variances_are_a_gaussian_processs(problem, rng, learner, features, holes):
    x, y, x_new = problem
    every = np.c_[np.r_[x, x_new], rng.normal(size=(150, features - 4))]
    weight = rng.uniform(0.3, 3, (120, 1)) * (rng.random(y.shape) >= holes)
    kernel = (
        linear_kernel(every) if isinstance(learner, mtp.Ridge) else rbf_kernel(every, gamma=0.3)
    )
    expected = np.transpose(
        [dense_variance(kernel, *one) for one in zip(y.T, weight.T, strict=True)]
    )
    model = mtp.fit(learner, every[:120], y, weight=weight)
    assert_allclose(mtp.distribution(model, every[120:]).variance(), expected, rtol=1e-3)


def test_conditioning_and_density_follow_the_covariance(problem, rng):
    x, y, x_new = problem
    model = mtp.fit(mtp.Ridge(ALPHA), x, y + rng.normal(size=(120, 1)))
    given = np.where(rng.random((30, 3)) < 0.5, rng.normal(size=(30, 3)), np.nan)

    @jax.jit
    def answers(found, given):
        known = found.given(given)
        return found.mean(), found.covariance(), known.mean(), known.covariance()

    found = mtp.distribution(model, x_new)
    densities = jax.jit(type(found).log_prob)(found, given)
    rows = *jax.device_get((*answers(found, given), densities)), given
    for mean, covariance, mean_given, covariance_given, density, known in zip(*rows, strict=True):
        assert covariance[0, 1] > 0.5 * covariance[0, 0]
        has = ~np.isnan(known)
        slopes = np.linalg.solve(covariance[has][:, has], covariance[has])
        assert_allclose(mean_given, mean + (known - mean)[has] @ slopes, atol=1e-4)
        widening = (121 + has.sum()) / (121 - has.sum())  # as the slopes were estimated
        expected = widening * (covariance - covariance[:, has] @ slopes)
        assert_allclose(covariance_given, expected, atol=1e-4)
        if has.any():
            expected = multivariate_normal.logpdf(known[has], mean[has], covariance[has][:, has])
            assert_allclose(density, expected, atol=1e-3)


@pytest.mark.wide
def test_a_ridge_that_keeps_few_of_its_rows_knows_them_all(rng):
    x = rng.normal(size=(3000, 4)) * [1, 5, 0.1, 1] + 3
    y, x_new = x[:, :1] + 2 * rng.normal(size=(3000, 1)), 30 * rng.normal(size=(30, 4))
    old, new = np.c_[x, np.ones(3000)], np.c_[x_new, np.ones(30)]
    q = (new @ np.linalg.inv(old.T @ old + np.diag([ALPHA] * 4 + [0])) * new).sum(1)
    noise = mtp.distribution(mtp.fit(mtp.Ridge(ALPHA), x, y), x_new).variance()[:, 0] / (1 + q)
    assert_allclose(noise, noise[0], rtol=1e-3)
    assert_allclose(noise[0], 4, rtol=0.15)


@pytest.mark.wide
@pytest.mark.parametrize("intercept", [False, True])
def test_kronecker_variances_are_a_gaussian_processs(rng, intercept):
    x, t, y = rng.normal(size=(32, 3)), rng.normal(size=(8, 2)), rng.normal(size=(32, 8))
    row, target = np.indices(y.shape).reshape(2, -1)
    is_old, cells = (row < 24) & (target < 5), np.arange(y.size)
    kernel = np.kron(rbf_kernel(x, gamma=0.3), t @ t.T if intercept else rbf_kernel(t, gamma=0.5))
    factor = 1 + posterior(kernel, y.ravel(), 1.0 * is_old, cells, intercept)[1].reshape(y.shape)
    learner = mtp.KroneckerRidge(RBF(0.3), Linear() if intercept else RBF(0.5), ALPHA, intercept)
    model = mtp.fit(learner, x[:24], y[:24, :5], t=t[:5])

    if intercept:
        pairs = np.array([0, 7, 3, 3]), np.array([2, 0, 1, 2])
        noise = mtp.distribution(model, x[24:], t=t[5:]).variance() / factor[24:, 5:]
        assert_allclose(noise, noise[0, 0], rtol=1e-3)
        low, high = mtp.interval(model, x[24:], t=t[5:], pairs=pairs)
        expected = noise[0, 0] * factor[24:, 5:][pairs]
        assert_allclose(np.square((high - low) / 2 / 1.644854), expected, rtol=1e-3)
        return
    squares = []
    for i in range(24):
        tested = cells[is_old & (row == i)]
        mean, q = posterior(kernel, y.ravel(), 1.0 * (is_old & (row != i)), tested, False)
        squares.append((y[i, :5] - mean) ** 2 / (1 + q))
    expected = np.mean(squares, 0) * factor[24:, :5]
    assert_allclose(mtp.distribution(model, x[24:]).variance(), expected, rtol=1e-3)
