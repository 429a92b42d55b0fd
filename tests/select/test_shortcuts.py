"""A shortcut is as accurate as the refits, or gives way to them."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import mtpjax as mtp
from mtpjax.kernels import RBF, Linear
from mtpjax.learners.pairwise import two_step

ALPHAS = [1e-4, 1e-3, 1e-2, 1.0]


@pytest.fixture
def kernel_problem(rng):
    x = rng.normal(size=(60, 4))
    y = np.sin(x[:, :3]) + 0.5 * rng.normal(size=(60, 3))
    return x, y, np.exp(-0.2 * np.square(x[:, None] - x).sum(-1))


def refits(matrix, y, alpha, folds):
    found = np.zeros_like(y)
    for test in np.unique(folds)[:, None] == folds:
        system = matrix[~test][:, ~test] + alpha * np.eye((~test).sum())
        found[test] = matrix[test][:, ~test] @ np.linalg.solve(system, y[~test])
    return found


def test_leave_one_out_at_a_tiny_alpha(kernel_problem):
    x, y, matrix = kernel_problem
    found = mtp.leave_one_out(mtp.KernelRidge(RBF(0.2), 1e-4, intercept=False), x, y)
    assert_allclose(found, refits(matrix, y, 1e-4, np.arange(60)), atol=1e-3 * y.std())


@pytest.mark.parametrize("count", [60, 12, pytest.param(2, marks=pytest.mark.wide)])
def test_a_path_scores_every_alpha_that_a_single_fit_can(kernel_problem, count):
    x, y, matrix = kernel_problem
    base, folds = mtp.KernelRidge(RBF(0.2), intercept=False), np.arange(60) % count
    learner = mtp.Tuned(
        base, {"alpha": ALPHAS}, folds=folds if count < 60 else None, per_target=True
    )
    expected = [np.square(refits(matrix, y, alpha, folds) - y).mean(0) for alpha in ALPHAS]
    assert_allclose(mtp.fit(learner, x, y).scores, expected, rtol=1e-3)


@pytest.mark.wide
def test_two_step_ridge_is_tuned_from_one_factorisation(problem, rng, monkeypatch):
    x, y, _ = problem
    t, grid = rng.normal(size=(3, 2)), {"x_alpha": [0.1, 1, 10], "t_alpha": [0.01, 1]}
    paths, path = [], two_step.TwoStepRidge.held_out_path
    monkeypatch.setattr(
        two_step.TwoStepRidge, "held_out_path", lambda *a: paths.append(a[4].shape) or path(*a)
    )
    scores = mtp.fit(mtp.Tuned(mtp.TwoStepRidge(), grid), x, y, t=t).scores
    assert paths == [(6, 2)]
    for i, j in np.ndindex(3, 2):
        learner = mtp.TwoStepRidge(x_alpha=grid["x_alpha"][i], t_alpha=grid["t_alpha"][j])
        assert_allclose(
            scores[i, j], mtp.metrics.mse(y, mtp.leave_one_out(learner, x, y, t=t)), rtol=1e-4
        )


@pytest.mark.parametrize("setting", ["cell", "both"])
@pytest.mark.wide
def test_a_search_on_cells_has_the_scores_of_their_grid(rng, key, setting):
    x, t = rng.normal(size=(40, 3)), rng.normal(size=(20, 2))
    y = x[:, :2] @ t.T + rng.normal(size=(40, 20))
    y[rng.random(y.shape) < 0.6] = np.nan
    rows, targets = rng.permutation(np.argwhere(~np.isnan(y))).T
    twice = mtp.Cells(*(np.tile(a, 2) for a in (rows, targets, y[rows, targets])))
    learner = mtp.Tuned(mtp.KroneckerRidge(Linear()), {"alpha": [1, 100]}, folds=2, setting=setting)
    found = mtp.fit(learner, x, twice, t=t, weight=np.full(2 * len(rows), 0.5), key=key)
    assert_allclose(found.scores, mtp.fit(learner, x, y, t=t, key=key).scores, rtol=1e-3)


def test_wrappers_never_form_the_grid_of_cells(rng, key):
    x, t = rng.normal(size=(2, 20_000, 2))
    rows, targets = rng.integers(20_000, size=(2, 3000))
    cells = mtp.Cells(rows, targets, x[rows, 0] * t[targets, 1], 20_000)
    search = mtp.Tuned(mtp.KroneckerRidge(Linear()), {"alpha": [0.1, 1e4]}, setting="cell")
    linear = mtp.Standardized(mtp.Projected(mtp.Linear(), mtp.RandomFourier(size=2)), targets=True)

    def lowered(learner, **options):
        learner = mtp.Ensemble(learner, 2, bootstrap=True)
        return jax.jit(lambda x: mtp.fit(learner, x, cells, key=key, **options)).lower(x).as_text()

    assert "20000x20000" not in lowered(search, t=t) + lowered(linear)


@pytest.mark.parametrize("features", [8, 58], ids=["rare categories", "nearly square"])
def test_rows_that_nearly_fit_themselves_are_left_out_exactly(rng, features):
    x = np.c_[rng.normal(size=(60, features - 5)), 100 * np.eye(60, 5)]
    y = x[:, :2] + rng.normal(size=(60, 2))
    peer = Ridge(1e-3, solver="svd")
    expected = cross_val_predict(peer, x, y, cv=LeaveOneOut())
    assert_allclose(mtp.leave_one_out(mtp.Ridge(1e-3), x, y), expected, atol=1e-3 * y.std())


@pytest.mark.wide
def test_rows_that_are_refitted_keep_their_gradient(rng):
    x, y = np.c_[rng.normal(size=(30, 2)), 1e3 * np.eye(30, 2)], rng.normal(size=(30, 2))
    with jax.enable_x64():
        total = jax.jit(lambda alpha: mtp.leave_one_out(mtp.Ridge(alpha), x, y)[:2].sum())
        assert_allclose(jax.grad(total)(1.0), (total(1.001) - total(0.999)) / 0.002, rtol=1e-4)


@pytest.mark.wide
@pytest.mark.parametrize("setting", ["cell", "row"])
@pytest.mark.parametrize("kind", [mtp.KroneckerRidge, mtp.TwoStepRidge])
def test_a_pairwise_closed_form_is_accurate_or_fails(rng, kind, setting):
    x, t = rng.normal(size=(60, 4)), rng.normal(size=(30, 4))
    y = np.sin(x @ t.T / 2) + 0.5 * rng.normal(size=(60, 30))

    def along_alphas():
        def at(alpha):
            return mtp.leave_one_out(
                kind(RBF(0.2), None, alpha), x + 0, y + 0, t=t + 0, setting=setting
            )

        return np.asarray(jax.vmap(at)(np.geomspace(1e-7, 1e-2, 6)))

    with jax.enable_x64():
        expected = along_alphas()
    errors = np.sqrt(np.square(along_alphas() - expected).mean((1, 2))) / y.std()
    assert not (errors > 1e-3).any() and np.isfinite(errors[-1])
