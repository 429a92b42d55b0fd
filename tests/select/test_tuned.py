import dataclasses
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import f1_score, r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import mtpjax as mtp

ALPHAS = [0.01, 0.3, 10, 300]
FIVE = PredefinedSplit(np.arange(120) % 5)


@pytest.mark.wide
def test_the_one_factorisation_search_matches_refits_with_an_intercept_and_holes(problem):
    x, y, _ = problem
    y[::7, 0] = np.nan
    base, folds = mtp.KernelRidge(mtp.kernels.RBF(0.2)), np.arange(120) // 17
    scores = mtp.fit(mtp.Tuned(base, {"alpha": ALPHAS}, folds=folds), x, y + 9).scores
    for alpha, found in zip(ALPHAS, scores, strict=True):
        y_hat = mtp.cross_predict(mtp.KernelRidge(base.kernel, alpha), x, y, folds=folds)
        assert_allclose(found, mtp.metrics.mse(y, y_hat), rtol=1e-3)


@pytest.mark.wide
def test_pairwise_learners_are_tuned_for_their_setting(problem, rng):
    x, y, _ = problem
    t, options = rng.normal(size=(3, 2)), {"setting": "cell"}
    model = mtp.fit(mtp.Tuned(mtp.KroneckerRidge(), {"alpha": [1, 30]}, **options), x, y, t=t)
    expected = mtp.leave_one_out(mtp.KroneckerRidge(alpha=30), x, y, t=t, **options)
    assert_allclose(model.scores[1], mtp.metrics.mse(y, expected), rtol=1e-4)
    assert mtp.predict(model, x, t=t[:2]).shape == (120, 2)


def test_picks_what_real_refits_pick(problem):
    def metric(y, y_hat):  # a score, though nothing says so
        return mtp.metrics.r2(y, y_hat)

    x, y, x_new = problem
    gammas, base = [0.03, 0.3, 3], mtp.KernelRidge(intercept=False)
    model = mtp.fit(
        mtp.Tuned(base, {"base.kernel.gamma": gammas, "alpha": ALPHAS}, metric, 5), x, y
    )
    peers = [KernelRidge(a, kernel="rbf", gamma=g) for g, a in itertools.product(gammas, ALPHAS)]
    scores = [r2_score(y, cross_val_predict(peer, x, y, cv=FIVE)) for peer in peers]
    assert_allclose(model.scores.ravel(), scores, atol=1e-3)
    best = peers[np.argmax(scores)]
    assert_allclose(list(model.chosen.values()), [best.gamma, best.alpha], rtol=1e-6)
    assert_allclose(mtp.predict(model, x_new), best.fit(x, y).predict(x_new), atol=1e-4)


def test_static_and_nested_settings_with_weights(problem, rng):
    x, y, x_new = problem
    y, weight = y + 1, rng.uniform(0.5, 2, 120)
    grid = {"base.alpha": ALPHAS, "base.intercept": [False, True]}
    model = mtp.fit(mtp.Tuned(mtp.Independent(mtp.Ridge()), grid), x, y, weight=weight)
    peers = [Ridge(a, fit_intercept=i) for a, i in itertools.product(*grid.values())]
    held = [cross_val_predict(p, x, y, cv=FIVE, params={"sample_weight": weight}) for p in peers]
    scores = [np.average(((y - y_hat) ** 2).mean(1), weights=weight) for y_hat in held]
    assert_allclose(model.scores.ravel(), scores, rtol=1e-4)
    assert model.chosen["base.intercept"] is True
    expected = peers[np.argmin(scores)].fit(x, y, weight).predict(x_new)
    assert_allclose(mtp.predict(model, x_new), expected, atol=1e-5)


@pytest.mark.parametrize("alphas", [ALPHAS, [1, 100]], ids=["more than targets", "fewer"])
def test_leave_one_out_for_each_target_matches_ridge_cv(problem, rng, alphas):
    x, y, x_new = problem
    y[:, 0], y[:, 1] = x[:, 0] + 0.1 * y[:, 0], rng.normal(size=120)
    model = mtp.fit(mtp.Tuned(mtp.Ridge(), {"alpha": alphas}, per_target=True), x, y)
    peer = RidgeCV(alphas, alpha_per_target=True).fit(x, y)
    assert len(set(peer.alpha_)) > 1
    assert_allclose(model.chosen["alpha"], peer.alpha_, rtol=1e-6)
    assert_allclose(mtp.predict(model, x_new), peer.predict(x_new), atol=1e-5)


def test_failed_candidates_are_skipped(problem):
    x, y, _ = problem
    base = mtp.KernelRidge(mtp.kernels.RBF(1e-3))
    model = mtp.fit(mtp.Tuned(base, {"alpha": [1e-9, 1]}), x, y)
    assert np.isnan(model.scores[0]) and model.chosen["alpha"] == 1
    with pytest.raises(mtp.FitError, match="every candidate"):
        mtp.fit(mtp.Tuned(base, {"alpha": [1e-9, 1e-10]}), x, y)


def test_inner_folds_follow_the_outer_groups(rng):
    groups = np.arange(120) // 4  # near copies, which leave-one-out would learn by heart
    x, y = (rng.normal(size=(30, k))[groups] + 0.01 * rng.normal(size=(120, k)) for k in (4, 3))
    learner = mtp.Standardized(mtp.Tuned(mtp.KernelRidge(), {"alpha": [0.01, 100]}))
    assert mtp.fit(learner, x, y).base.chosen["alpha"] < 1
    result = mtp.cross_validate(
        learner, x, y, metrics={}, folds=mtp.folds.Grouped(groups, 3), models=True
    )
    assert (result.models.base.chosen["alpha"] == 100).all()


def test_descent_finds_the_optimum_between_grid_points(problem):
    x, y, _ = problem
    dense = RidgeCV(np.geomspace(0.1, 100, 300)).fit(x, y)
    model = mtp.fit(mtp.Tuned(mtp.Ridge(), {"alpha": [0.5, 1e4]}, optimizer=mtp.Train()), x, y)
    assert model.chosen["alpha"] == pytest.approx(dense.alpha_, rel=0.1)


@pytest.mark.parametrize(
    ("grid", "message"),
    [({"alhpa": [1]}, "It has: alpha"), ({"alpha": [-1]}, "at least 0"), ({"alpha": 1}, "list")],
)
def test_a_bad_grid_is_refused(grid, message):
    with pytest.raises(ValueError, match=message):
        mtp.Tuned(mtp.Ridge(), grid)


def test_stacking_matches_the_method_by_hand(problem):
    x, y, x_new = problem
    peer = KernelRidge(0.3, kernel="rbf", gamma=0.2)
    held, first = cross_val_predict(peer, x, y, cv=FIVE), peer.fit(x, y).predict(x_new)
    expected = peer.fit(np.c_[x, held], y).predict(np.c_[x_new, first])
    learner = mtp.Stacked(mtp.KernelRidge(mtp.kernels.RBF(0.2), 0.3, False), folds=5)
    assert_allclose(mtp.predict(mtp.fit(learner, x, y), x_new), expected, atol=1e-4)


def test_a_blend_is_the_best_convex_one(problem):
    x, y, _ = problem
    y, gammas = y[:, 0], (0.02, 0.5, 5)
    held = np.array(
        [
            cross_val_predict(KernelRidge(kernel="rbf", gamma=g, alpha=0.02), x, y, cv=FIVE)
            for g in gammas
        ]
    )
    sums_to_one = {"type": "eq", "fun": lambda shares: shares.sum() - 1}
    best = minimize(
        lambda s: ((s @ held - y) ** 2).sum(),
        np.ones(3) / 3,
        bounds=[(0, 1)] * 3,
        constraints=sums_to_one,
        tol=1e-10,
    )
    bases = [mtp.KernelRidge(mtp.kernels.RBF(g), 0.02, False) for g in gammas]
    assert_allclose(mtp.fit(mtp.Stacked(bases, folds=5), x, y).shares[:, 0], best.x, atol=2e-3)


def test_thresholds_give_the_best_held_out_f1(problem):
    x, y, _ = problem
    y = y > 0.7
    peer = LogisticRegression(tol=1e-9)
    held = np.stack(
        [cross_val_predict(peer, x, c, cv=FIVE, method="predict_proba")[:, 1] for c in y.T], 1
    )
    cuts = mtp.fit(mtp.Thresholded(mtp.Logistic(), "macro"), x, y).thresholds
    for label, p, cut in zip(y.T, held.T, np.asarray(cuts), strict=True):
        assert f1_score(label, p >= cut) == pytest.approx(max(f1_score(label, p >= c) for c in p))


@pytest.mark.wide
def test_auto_learns_from_thirty_rows_and_finds_nothing_in_noise(rng, key):
    x = rng.normal(size=(530, 4))
    y = np.c_[np.sin(x[:, 0]) + x[:, 1], 1e3 * x[:, 2]]
    x[rng.random(x.shape) < 0.02] = np.nan
    ratios = []
    for y_train in [y[:30], *(rng.permutation(y[:30]) for _ in range(8))]:
        y_hat = mtp.predict(mtp.fit(mtp.auto(), x[:30], y_train, key=jax.random.key(1)), x[30:])
        ratios.append(mtp.metrics.arrmse(y[30:], y_hat, y_train.mean(0)))
    assert ratios[0] < 0.35 and 0.97 < np.mean(ratios[1:]) < 1.15


def test_auto_takes_every_form_of_folds():
    assert mtp.auto(np.arange(12) % 3).base.folds.k == 3
    with pytest.raises(ValueError, match="at least 2"):
        mtp.auto(0)


@mtp.value
class FailsOnAllRows:
    """A ridge whose fit fails below alpha = 5, but only when no row is held out."""

    alpha: float = 1.0

    def fit(self, x, y, weight, key):
        model = mtp.Ridge(self.alpha).fit(x, y, weight, key).base
        passed = (self.alpha >= 5) | (weight == 0).any()
        return dataclasses.replace(model, info=mtp.Info({"Too many rows.": passed}))


@pytest.mark.parametrize("per_target", [False, pytest.param(True, marks=pytest.mark.wide)])
def test_a_candidate_whose_final_fit_fails_is_skipped(problem, per_target):
    x, y, x_new = problem

    def fitted(alphas, y=y):
        learner = mtp.Tuned(FailsOnAllRows(), {"alpha": alphas}, folds=3, per_target=per_target)
        return mtp.fit(learner, x, y)

    plain = mtp.fit(mtp.Ridge(2000.0), x, y)
    model = fitted([1.0, 2.0, 2000.0])
    assert np.isnan(model.scores[:2]).all()
    assert_allclose(mtp.predict(model, x_new), mtp.predict(plain, x_new), atol=1e-5)
    with pytest.raises(mtp.FitError, match="Too many rows"):
        fitted([1.0, 2.0, 3.0])
    if per_target:
        slope = jax.grad(lambda y: mtp.predict(fitted([1.0, 2.0, 2000.0], y), x_new).sum())
        exact = jax.grad(lambda y: mtp.predict(mtp.fit(mtp.Ridge(2000.0), x, y), x_new).sum())
        assert_allclose(slope(y), exact(y), atol=1e-5)
