import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

import mtpjax as mtp
from mtpjax import kernels


def refit(matrix, y, weight, alpha, intercept=True):
    """Every row's prediction by a dense solve on the rows of positive weight."""
    live = weight > 0
    ones = np.ones((live.sum(), 1)) * intercept
    system = matrix[live][:, live] + np.diag(alpha / weight[live])
    system = np.block([[system, ones], [ones.T, np.array([[1.0 - intercept]])]])
    solved = np.linalg.solve(system, np.r_[y[live], 0])
    return matrix[:, live] @ solved[:-1] + solved[-1]


def refits(matrix, y, weight, *options):
    rows = np.arange(len(y))
    return [refit(matrix, y, weight * (rows != i), *options)[i] for i in rows]


@pytest.mark.parametrize(
    ("features", "learner"),
    [
        (4, mtp.Ridge(0.5)),
        (4, mtp.Ridge(0.5, intercept=False)),
        (300, mtp.Ridge(1e-3)),
        (4, mtp.KernelRidge(kernels.RBF(0.3), 0.1)),
    ],
)
def test_matches_refits_with_weights_and_holes(rng, features, learner):
    x = rng.normal(size=(30, features)) + 5
    y = np.sin(x[:, :2]) + 100 * learner.intercept
    weight = rng.uniform(0.2, 3, y.shape) * (rng.random(y.shape) > 0.2)
    matrix = x @ x.T if isinstance(learner, mtp.Ridge) else rbf_kernel(x, x, 0.3)
    found = mtp.leave_one_out(learner, x, np.where(weight > 0, y, np.nan), weight=weight)
    for j in range(2):
        expected = refits(matrix, y[:, j], weight[:, j], learner.alpha, learner.intercept)
        assert_allclose(found[:, j], expected, atol=2e-4)


def test_a_path_on_badly_scaled_and_collinear_columns_matches_fits(rng):
    plain = rng.normal(size=(200, 40))
    y, train = plain @ rng.normal(size=(40, 2)), rng.random((200, 1)) > 0.2
    alphas, path = np.array([1e-2, 1, 1e3]), jax.jit(mtp.Ridge().held_out_path, static_argnums=5)
    for x in plain * np.geomspace(1e-4, 1e6, 40), np.c_[plain[:, 1:], plain[:, 1]] * 100:
        found, info = path(x, y, np.ones((200, 1)), alphas, train, "row")
        assert info.converged.all() and info.converged.shape == (3,)
        for alpha, y_hat in zip(alphas, found, strict=True):
            expected = mtp.predict(mtp.fit(mtp.Ridge(alpha), x, y, weight=train), x)
            assert_allclose(y_hat, expected, atol=1e-3 * y.std())


def test_kernel_ridge_drops_the_negative_directions_of_a_similarity(rng):
    x, y = rng.normal(size=(40, 3)), rng.normal(size=30)
    similarity = rbf_kernel(x, x[:30]) + 0.1 * rng.normal(size=(40, 30))
    s, u = np.linalg.eigh((similarity[:30] + similarity[:30].T) / 2)
    learner = mtp.KernelRidge(kernels.Precomputed(), -s[3], intercept=False)  # a pole, if kept
    u, s = u[:, s > 0], s[s > 0]
    found = mtp.predict(mtp.fit(learner, similarity[:30], y), similarity[30:])
    assert_allclose(found, similarity[30:] @ u @ (u.T @ y / (s + learner.alpha)), atol=1e-4)
    expected = refits(u * s @ u.T, y, np.ones(30), learner.alpha, False)
    assert_allclose(mtp.leave_one_out(learner, similarity[:30], y), expected, atol=1e-4)


def test_what_has_no_closed_form_or_no_digits_is_refused(problem):
    x, y, _ = problem
    with pytest.raises(TypeError, match="cross_predict"):
        mtp.leave_one_out(mtp.Standardized(mtp.Ridge()), x, y)
    with pytest.raises(TypeError, match="pairwise"):
        mtp.leave_one_out(mtp.Ridge(), x, y, setting="target")
    with pytest.raises(mtp.FitError, match="x64"):
        mtp.leave_one_out(mtp.KernelRidge(kernels.RBF(0.01), 1e-7), x, y)
