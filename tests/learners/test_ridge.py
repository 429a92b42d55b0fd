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


@pytest.mark.parametrize(
    "learner",
    [
        mtp.Ridge(0.5, False),
        mtp.Chain(mtp.Ridge(0.5, False)),
        mtp.GraphRidge(np.zeros((1, 1)), 0, 0.5, False),
    ],
    ids=["alone", "chain", "graph"],
)
def test_the_gradient_of_a_very_wide_fit_is_that_of_the_dual_formula(rng, learner):
    x, y, x_new = rng.normal(size=(8, 1100)) / 30, rng.normal(size=8), rng.normal(size=(1, 1100))

    def ours(x, weight):
        return mtp.predict(mtp.fit(learner, x, y, weight=weight), x_new)[0]

    def dual(x, weight):
        system = weight[:, None] * (x @ x.T) + 0.5 * np.eye(8)
        return (x_new @ x.T @ jax.numpy.linalg.solve(system, weight * y))[0]

    found, expected = (
        jax.jit(jax.grad(f, (0, 1)))(x, np.arange(8.0) % 3 + 1) for f in (ours, dual)
    )
    for part in (0, 1):
        assert_allclose(found[part], expected[part], atol=1e-4)


def test_no_penalty_on_collinear_columns_is_least_squares(problem):
    x, y, x_new = problem
    x, x_new = (np.c_[a[:, :2], a[:, :1], np.ones(len(a))] for a in (x, x_new))
    expected = x_new @ np.linalg.lstsq(x, y)[0]
    assert_allclose(mtp.predict(mtp.fit(mtp.Ridge(0), x, y), x_new), expected, atol=1e-3)


@pytest.mark.parametrize("name", ["scales", "offset", "collinear"])
def test_many_rows_in_blocks_are_right_in_float32(rng, name):
    plain = rng.normal(size=(20_011, 40))
    y = plain @ rng.normal(size=(40, 2)) + rng.normal(size=(len(plain), 2)) + 1000
    x, weight = HARD[name](plain), rng.integers(3, size=len(y))
    expected = Ridge(solver="svd").fit(x, y, weight).predict(x)
    found = mtp.predict(mtp.fit(mtp.Ridge(), x, y, weight=weight), x)
    assert_allclose(found, expected, atol=1e-3 * y.std(0).min())


@pytest.mark.parametrize(
    "learner",
    [
        mtp.Ridge(),
        mtp.Chain(mtp.Ridge()),
        mtp.GraphRidge(np.zeros((2, 2))),
        mtp.ReducedRank(2, alpha=1),
        mtp.Linear(penalty=mtp.penalties.L2(1)),
    ],
    ids=lambda learner: type(learner).__name__,
)
@pytest.mark.parametrize("name", ["offset", "scales", "nearly collinear", "collinear"])
def test_a_wide_fit_with_a_repeated_row_is_right_in_float32(rng, learner, name):
    plain, weight = rng.normal(size=(60, 200)), rng.integers(3, size=40)
    y, plain[1], weight[:2] = plain[:40, :2] + 1000, plain[0], 1
    x = HARD[name](plain)
    # The oracle gets the repeated row once, since even float64 would fit its rounding.
    merged = np.r_[y[:2].mean(0, keepdims=True), y[2:]], np.r_[2, weight[2:]]
    expected = Ridge(solver="svd").fit(x[1:40], *merged).predict(x[40:])
    found = mtp.predict(mtp.fit(learner, x[:40], y, weight=weight), x[40:])
    columns = 1 if isinstance(learner, mtp.Chain) else 2
    assert_allclose(found[:, :columns], expected[:, :columns], atol=1e-3)


def test_too_few_rows_with_weight_under_huge_features_are_refused(problem):
    x, y, _ = problem
    with pytest.raises(mtp.FitError, match="x64"):
        mtp.fit(mtp.Ridge(), x * [1, 1e4, 1e7, 1e8], y, weight=np.arange(len(x)) < 3)


def test_a_gradient_does_not_store_a_fit_for_each_target():
    def total(alpha, x, y):
        return mtp.fit(mtp.Ridge(alpha), x, y).coef.sum()

    x, y = (np.zeros((500, width), np.float32) for width in (4000, 100))
    program = jax.jit(jax.grad(total)).lower(1.0, x, y).compile()
    assert program.memory_analysis().temp_size_in_bytes < 50 * x.nbytes


@pytest.mark.parametrize(
    "learner",
    [
        mtp.Ridge(0.0),
        mtp.Ridge(1e-8),
        mtp.ReducedRank(2),
        mtp.Chain(mtp.Ridge(0.0)),
        mtp.GraphRidge(np.eye(2)[::-1], 0.0, alpha=0.0),
    ],
    ids=repr,
)
@pytest.mark.parametrize("case", ["one-hot", "one-hot in many rows", "few rows with weight"])
def test_dependent_columns_get_the_shortest_solution(learner, case, rng):
    rows = 12_000 if "many" in case else 30
    x, weight = rng.normal(size=(rows, 26)), np.ones(rows)
    if "one-hot" in case:
        x[:, :3], x[:, 8:] = np.eye(3)[rng.integers(3, size=rows)], 0
    else:
        weight[::4] = 0
    y, x_new = x[:, :2] + 0.3 * rng.normal(size=(rows, 2)), rng.normal(size=(20, 26))
    kept, y_kept = x[weight > 0], y[weight > 0]
    coef = np.linalg.lstsq(kept - kept.mean(0), y_kept - y_kept.mean(0), rcond=1e-10)[0]
    expected = (x_new - kept.mean(0)) @ coef + y_kept.mean(0)
    assert_allclose(mtp.predict(mtp.fit(learner, x, y, weight=weight), x_new), expected, atol=1e-3)


@pytest.mark.wide
def test_a_large_fit_with_many_weightless_rows_matches_a_dense_solve(rng):
    x = rng.normal(size=(5000, 130)) + 3
    y = x[:, :2] + rng.normal(size=(5000, 2))
    weight = rng.random(5000) * (rng.random(5000) < 0.4)
    ones = np.c_[x, np.ones(5000)]

    def dense(weight):
        system = (weight * ones.T) @ ones + np.diag([1.0] * 130 + [0])
        return np.linalg.solve(system, (weight * ones.T) @ y)[:-1]

    def coef(weight):
        return mtp.fit(mtp.Ridge(), x, y, weight=weight).coef

    np.testing.assert_allclose(coef(weight), dense(weight), atol=1e-4)
    step = 1e-4 * weight * rng.normal(size=5000)
    slope = jax.jit(jax.grad(lambda weight: coef(weight).sum()))(weight)
    np.testing.assert_allclose(
        slope @ step, (dense(weight + step) - dense(weight)).sum(), rtol=1e-2
    )
