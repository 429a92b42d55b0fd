import dataclasses
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

import mtpjax as mtp
from mtpjax.core.cells import Sides
from mtpjax.folds.settings import SETTINGS
from mtpjax.kernels import RBF, Constant, Linear, Precomputed
from mtpjax.numerics.kronecker import separated

N, L = 7, 5


def matrix(kernel, a):
    return a @ a.T if isinstance(kernel, Linear) else rbf_kernel(a, a, kernel.gamma)


def smoother(kernel, weight, alpha, intercept):
    """The map from targets to every item's prediction, by one dense solve."""
    live = weight > 0
    ones = np.ones((live.sum(), 1)) * intercept
    system = kernel[live][:, live] + np.diag(alpha / weight[live])
    system = np.block([[system, ones], [ones.T, np.array([[1.0 - intercept]])]])
    found = np.zeros(kernel.shape)
    found[:, live] = (np.c_[kernel[:, live], np.ones(len(live))] @ np.linalg.inv(system))[:, :-1]
    return found


def dense(learner, x, t, y, u, v, uneven=1.0):
    """Every cell's prediction under the weights u vᵀ ∘ uneven, from the full Kronecker system."""
    uneven, intercept = (uneven * np.ones(y.shape)).ravel(), learner.intercept
    k, g = matrix(learner.x_kernel, x), matrix(learner.t_kernel or learner.x_kernel, t)
    if isinstance(learner, mtp.KroneckerRidge):
        hat = smoother(np.kron(k, g), np.kron(u, v) * uneven, learner.alpha, intercept)
        return (hat @ y.ravel()).reshape(y.shape)
    alphas = learner.x_alpha, learner.t_alpha or learner.x_alpha
    hat = np.kron(smoother(k, u, alphas[0], intercept), smoother(g, v, alphas[1], intercept))
    filled = np.linalg.solve(np.eye(y.size) - (1 - uneven)[:, None] * hat, uneven * y.ravel())
    return (hat @ filled).reshape(y.shape)


def refits(learner, x, t, y, u, v, setting):
    found = np.zeros(y.shape)
    for i, j in itertools.product(*map(range, y.shape)):
        rows, targets, uneven = np.ones(len(u)), np.ones(len(v)), np.ones(y.shape)
        rows[i], targets[j], uneven[i, j] = (
            setting in ("cell", "target"),
            setting in ("cell", "row"),
            0,
        )
        if learner.symmetric:
            rows = targets = rows * targets
            uneven *= uneven.T
        found[i, j] = dense(learner, x, t, y, u * rows, v * targets, uneven)[i, j]
    return found


@pytest.fixture
def data(rng):
    u, v = rng.uniform(0.3, 2, N), rng.uniform(0.3, 1, L)
    x, t = rng.normal(size=(N, 2)) + 1, rng.normal(size=(L, 2))
    return x, t, rng.normal(size=(N, L)) + 30, u, v / v.max()


@pytest.mark.parametrize(
    "learner",
    [
        mtp.KroneckerRidge(RBF(0.4), RBF(0.3), 0.2),
        mtp.KroneckerRidge(Linear(), RBF(0.3), 0.2),
        mtp.TwoStepRidge(RBF(0.4), Linear(), 0.2, 0.5),
    ],
)
def test_fits_match_a_dense_solve_on_old_and_new_rows_and_targets(data, rng, learner):
    x, t, y, u, v = data
    u[-2:], v[np.argsort(v)[0]] = 0, 0
    rows, targets = u > 0, v > 0
    holes = np.ones(y.shape)
    holes[[0, 1, 3], np.argsort(v)[[1, 2, 1]]] = 0, 0.3, 0
    for uneven in np.ones(y.shape), holes:
        weight, expected = np.outer(u, v) * uneven, dense(learner, x, t, y, u, v, uneven)
        block = np.ix_(rows, targets)
        model = mtp.fit(learner, x[rows], y[block], t=t[targets], weight=weight[block])
        assert_allclose(mtp.predict(model, x, t=t), expected, atol=2e-4)
        assert_allclose(mtp.predict(model, x), expected[:, targets], atol=2e-4)
    pairs = np.array([6, 0, 3]), np.array([4, 4, 1])
    assert_allclose(mtp.predict(model, x, t=t, pairs=pairs), expected[pairs], atol=2e-4)


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        (mtp.KroneckerRidge(RBF(0.4), RBF(0.3), 1e-3), SETTINGS[:2]),
        (mtp.KroneckerRidge(Linear(), RBF(0.3), 0.2), SETTINGS),
        (mtp.TwoStepRidge(RBF(0.4), Linear(), 0.2, 0.5), SETTINGS),
    ],
)
def test_leave_one_out_matches_refits(data, learner, settings):
    x, t, y, u, v = data
    for setting in settings:
        found = mtp.leave_one_out(learner, x, y, t=t, weight=np.outer(u, v), setting=setting)
        assert_allclose(found, refits(learner, x, t, y, u, v, setting), atol=1e-3, err_msg=setting)


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        (mtp.KroneckerRidge(RBF(0.4), alpha=0.2, symmetric=True), ["cell"]),
        (mtp.TwoStepRidge(RBF(0.4), x_alpha=0.2, symmetric=True), ["cell", "row", "both"]),
    ],
)
def test_networks_hold_out_mirrors_and_whole_objects(data, rng, learner, settings):
    x, _, _, u, _ = data
    y = rng.normal(size=(N, N))
    y += y.T
    upper = np.where(np.tri(N, k=-1), np.nan, y)
    for setting in settings:
        found = mtp.leave_one_out(learner, x, upper, weight=u, setting=setting)
        assert_allclose(found, refits(learner, x, x, y, u, u, setting), atol=1e-3, err_msg=setting)
    with pytest.raises(mtp.FitError, match="transpose"):
        mtp.leave_one_out(learner, x, np.triu(y), weight=u, setting="cell")


def test_folds_of_a_network_keep_a_cell_with_its_mirror(data, rng):
    x, y, ones = data[0], rng.normal(size=(N, N)), np.ones(N)
    learner, y = mtp.KroneckerRidge(RBF(0.4), symmetric=True), y + y.T
    folds = rng.integers(3, size=(N, N))
    found = mtp.cross_predict(learner, x, y, folds=folds, setting="cell")
    folds = np.triu(folds) + np.triu(folds, 1).T
    expected = sum((folds == k) * dense(learner, x, x, y, ones, ones, folds != k) for k in range(3))
    assert_allclose(found, expected, atol=1e-4)


def test_cross_predict_on_precomputed_kernels_has_no_leak_in_both(data):
    x, t, y, _, _ = data
    learner = mtp.KroneckerRidge(RBF(0.4), RBF(0.3), 0.2, intercept=False)
    k, g = matrix(learner.x_kernel, x), matrix(learner.t_kernel, t)
    precomputed = mtp.KroneckerRidge(Precomputed(), alpha=0.2, intercept=False)
    found = mtp.cross_predict(precomputed, k, y, t=g, folds="loo", setting="both")
    assert_allclose(found, refits(learner, x, t, y, np.ones(N), np.ones(L), "both"), atol=1e-3)


def test_cells_of_a_grid_too_large_to_build(rng):
    x, t = rng.normal(size=(40_000, 3)), rng.normal(size=(30_000, 2))
    rows, targets = rng.integers(40_000, size=300), rng.integers(30_000, size=300)
    rows[0], targets[0] = rows[1], targets[1]
    values, weight = rng.normal(size=300), rng.uniform(0, 2, 300)
    cells = mtp.Cells(rows, targets, values)
    model = mtp.fit(mtp.KroneckerRidge(Linear(), alpha=3), x, cells, t=t, weight=weight)
    kernel = x[rows] @ x[rows].T * (t[targets] @ t[targets].T)
    expected = smoother(kernel, weight, 3, True) @ values
    assert_allclose(mtp.predict(model, x, pairs=(rows, targets)), expected, atol=1e-4)


def test_a_sum_of_kronecker_kernels_matches_a_dense_solve(data, rng):
    x, t, y, _, _ = data
    weight = rng.uniform(0.5, 2, y.shape) * (rng.random(y.shape) > 0.3)
    k, g = rbf_kernel(x, x, 0.4), rbf_kernel(t, t, 0.3)
    learner = mtp.KroneckerSum([(Precomputed(), RBF(0.3)), (Constant(2), Linear())], 0.2)
    kernel = np.kron(k, g) + np.kron(np.full((N, N), 2), t @ t.T)
    expected = smoother(kernel, weight.ravel(), 0.2, True) @ y.ravel()
    found = mtp.predict(mtp.fit(learner, k, y, t=t, weight=weight), k, t=t)
    assert_allclose(found.ravel(), expected, atol=2e-4)


@pytest.mark.parametrize(("x64", "tolerance"), [(False, 2e-5), (True, 1e-9)])
def test_the_separated_gain_has_a_small_relative_error(x64, tolerance):
    s, r = np.r_[0, np.geomspace(1e-9, 1e3, 50)], np.r_[0, np.geomspace(1e-12, 1e2, 50)]
    with jax.enable_x64(x64):
        product = jax.jit(lambda a, s, r: (fg := separated(a, s.max(), r.max()))[0](s) @ fg[1](r).T)
        for alpha in np.geomspace(1e-7, 1e9, 9):
            expected = alpha / (np.outer(s, r) + alpha)
            assert_allclose(product(alpha, s[:, None], r[:, None]), expected, rtol=tolerance)


@pytest.mark.parametrize("job", ["cell", "row", "holes"])
def test_gradients_match_finite_differences_at_repeated_eigenvalues(data, rng, job):
    x, t, y, _, _ = data
    turn, probe = rng.normal(size=(N, N)), rng.normal(size=y.shape)
    k = 0.5 * np.eye(N) + x @ x.T
    holes = np.where(rng.random(y.shape) < 0.2, np.nan, y)

    def loss(point):
        learner = mtp.KroneckerRidge(Precomputed(), RBF(point[0]), point[1])
        moved = k + point[2] * turn
        if job != "holes":
            return (probe * mtp.leave_one_out(learner, moved, y, t=t, setting=job)).sum()
        return (probe * mtp.predict(mtp.fit(learner, moved, holes, t=t), k)).sum()

    with jax.enable_x64():
        function, point = jax.jit(jax.value_and_grad(loss)), np.array([0.3, 0.2, 0.0])
        steps = [function(point + step)[0] - function(point - step)[0] for step in 1e-5 * np.eye(3)]
        assert_allclose(function(point)[1], np.array(steps) / 2e-5, rtol=1e-4)


def test_mistakes_get_clear_errors(data):
    x, t, y, _, _ = data
    learner = mtp.KroneckerRidge()
    precomputed = dataclasses.replace(learner, t_kernel=Precomputed())
    for call, message in (
        (lambda: mtp.fit(learner, x, y), "needs t"),
        (lambda: mtp.fit(learner, x, y, t=t[1:]), "t has 4 rows"),
        (lambda: mtp.fit(precomputed, x, y, t=t), "t has shape .* square"),
        (lambda: mtp.fit(mtp.Ridge(), x, y, t=t), "does not use"),
        (lambda: mtp.fit(mtp.Standardized(learner), x, y, t=t), "changes x"),
        (lambda: mtp.fit(mtp.Chain(learner), x, y, t=t), "changes x"),
        (lambda: mtp.fit(mtp.Independent(learner), x, y, t=t), "Independent"),
        (lambda: mtp.fit(mtp.KroneckerRidge(symmetric=True), x, y), "square"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_a_path_with_a_training_mask_matches_dense_solves(data, rng):
    x, t, y, _, _ = data
    learner, train = mtp.KroneckerRidge(RBF(0.4), RBF(0.3)), rng.random(y.shape) > 0.3
    path = jax.jit(learner.held_out_path, static_argnums=5)
    found, info = path(Sides(x, t), y, np.ones((N, 1)), np.array([0.01, 3]), train, "cell")
    assert info.converged.tolist() == [True, True]
    for alpha, y_hat in zip((0.01, 3), found, strict=True):
        refitted = dataclasses.replace(learner, alpha=alpha)
        assert_allclose(y_hat, dense(refitted, x, t, y, np.ones(N), np.ones(L), train), atol=1e-3)


def test_any_model_predicts_at_pairs(problem):
    x, y, x_new = problem
    model, pairs = mtp.fit(mtp.Ridge(), x, y), ([29, 0, 7], [2, 2, 0])
    expected = np.asarray(mtp.predict(model, x_new))[pairs]
    assert_allclose(mtp.predict(model, x_new, pairs=pairs), expected, atol=1e-6)
    with pytest.raises(ValueError, match="pairs: targets"):
        mtp.predict(model, x_new, pairs=([0], [3]))
