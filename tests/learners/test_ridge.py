import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import mtpjax as mtp

HARD = {
    "scales": lambda x: x * np.geomspace(1e-4, 1e6, x.shape[1]),
    "offset": lambda x: x + 1e6,
    "collinear": lambda x: np.c_[x[:, :-2], x[:, :1], x[:, :1] + x[:, 1:2]] * 1e3,
    "collinear and huge": lambda x: np.c_[x[:, :-1], x[:, :1]] * 1e7,
    "nearly collinear": lambda x: 1e3 * (x[:, :1] + 1e-3 * x),
    "constant": lambda x: np.c_[x[:, :-1], np.full(len(x), 7.7)],
}


@pytest.mark.parametrize("intercept", [True, False])
def test_matches_sklearn_with_holes_and_weights(problem, rng, intercept):
    x, y, x_new = problem
    weight = rng.uniform(0, 2, y.shape) * (rng.random(y.shape) > 0.2)
    model = mtp.fit(mtp.Ridge(3, intercept), x, np.where(weight > 0, y, np.nan), weight=weight)
    for j in range(3):
        peer = Ridge(3, fit_intercept=intercept).fit(x, y[:, j], weight[:, j])
        assert_allclose(mtp.predict(model, x_new)[:, j], peer.predict(x_new), atol=1e-5)
        assert_allclose(model.coef[:, j], peer.coef_, atol=1e-5)
        assert_allclose(model.intercept[j], peer.intercept_, atol=1e-5)


@pytest.mark.parametrize("learner", [mtp.Ridge(), mtp.Chain(mtp.Ridge())], ids=["alone", "chain"])
@pytest.mark.parametrize("name", HARD)
def test_is_right_in_float32(rng, learner, name):
    plain = rng.normal(size=(400, 8))
    y = plain @ rng.normal(size=(8, 2)) + rng.normal(size=(400, 2)) + 1000
    x = HARD[name](plain)
    expected = Ridge(solver="svd").fit(x[:300], y[:300]).predict(x[300:])
    found = mtp.predict(mtp.fit(learner, x[:300], y[:300]), x[300:])
    assert_allclose(found, expected, atol=1e-3 * y.std(0).min())


@pytest.mark.parametrize(("features", "targets"), [(60, 50), (3000, 1)])
def test_more_features_or_targets_than_rows(rng, features, targets):
    x, y = rng.normal(size=(40, features)) * 10, rng.normal(size=(40, targets))
    expected = Ridge(solver="svd").fit(x[:20], y[:20]).predict(x[20:]).reshape(20, -1)
    found = mtp.predict(mtp.fit(mtp.Chain(mtp.Ridge()), x[:20], y[:20]), x[20:])
    assert_allclose(found, expected, atol=1e-3)


def test_the_gradient_of_a_very_wide_fit_is_that_of_the_dual_formula(rng):
    x, y, x_new = rng.normal(size=(8, 1100)) / 30, rng.normal(size=8), rng.normal(size=(1, 1100))

    def ours(x):
        return mtp.predict(mtp.fit(mtp.Ridge(0.5, False), x, y), x_new)[0]

    def dual(x):
        return (x_new @ x.T @ jax.numpy.linalg.solve(x @ x.T + 0.5 * np.eye(8), y))[0]

    assert_allclose(jax.jit(jax.grad(ours))(x), jax.jit(jax.grad(dual))(x), atol=1e-4)


def test_no_penalty_on_collinear_columns_is_least_squares(problem):
    x, y, x_new = problem
    x, x_new = (np.c_[a[:, :2], a[:, :1], np.ones(len(a))] for a in (x, x_new))
    expected = x_new @ np.linalg.lstsq(x, y)[0]
    assert_allclose(mtp.predict(mtp.fit(mtp.Ridge(0), x, y), x_new), expected, atol=1e-3)
