import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.multioutput import RegressorChain

import mtpjax as mtp

ORDER = (1, 2, 0)  # not its own inverse
RBF = mtp.kernels.RBF(0.3)
KERNEL_RIDGE = mtp.KernelRidge(RBF, 0.2, False), KernelRidge(0.2, kernel="rbf", gamma=0.3)


@pytest.mark.parametrize(
    ("base", "peer"),
    [(mtp.Ridge(5), Ridge(5)), KERNEL_RIDGE, (mtp.SVR(RBF), svm.SVR(gamma=0.3, tol=1e-7))],
)
def test_chains_match_sklearn(problem, rng, base, peer):
    x, y, x_new = problem
    weight = rng.uniform(0.2, 2, len(x))
    expected = RegressorChain(peer, order=ORDER).fit(x, y, sample_weight=weight).predict(x_new)
    model = mtp.fit(mtp.Chain(base, ORDER), x, y, weight=weight)
    assert_allclose(mtp.predict(model, x_new), expected, atol=5e-4)


def by_hand(peer, x, y, x_new, inputs):
    y_hat = np.zeros((len(x_new), 3))
    for target in ORDER:
        truth, known = y[:, target], ~np.isnan(y[:, target])
        passed = np.zeros(len(x))
        for test in (np.arange(len(x)) % 5 == fold for fold in range(5)):
            passed[test] = peer.fit(x[known & ~test], truth[known & ~test]).predict(x[test])
        peer.fit(x[known], truth[known])
        if inputs != "cv":
            passed = np.where(known & (inputs == "true"), truth, peer.predict(x))
        y_hat[:, target] = peer.predict(x_new)
        x, x_new = np.c_[x, passed], np.c_[x_new, y_hat[:, target]]
    return y_hat


@pytest.mark.parametrize(
    ("pair", "inputs"),
    [
        *((KERNEL_RIDGE, kind) for kind in ("predicted", "cv")),
        ((mtp.Ridge(), Ridge()), "true"),  # other links draw true values; see test_holes.py
    ],
)
def test_inputs_with_holes(problem, pair, inputs):
    x, y, x_new = problem
    y[::4, 1] = y[::7, 2] = np.nan
    model = mtp.fit(mtp.Chain(pair[0], ORDER, inputs), x, y)
    assert_allclose(mtp.predict(model, x_new), by_hand(pair[1], x, y, x_new, inputs), atol=1e-4)


def test_the_ridge_shortcut_gives_the_links_of_sklearn(problem):
    x, y, _ = problem
    coef = mtp.fit(mtp.Chain(mtp.Ridge(5), ORDER), x, y).links.coef[..., 0]
    for place, link in enumerate(RegressorChain(Ridge(5), order=ORDER).fit(x, y).estimators_):
        expected = np.zeros(7)
        expected[[0, 1, 2, 3, *(4 + target for target in ORDER[:place])]] = link.coef_
        assert_allclose(coef[place], expected, atol=1e-5)


def test_an_order_can_be_traced_and_a_bad_one_gives_nan(problem):
    x, y, x_new = problem

    def run(order):
        return mtp.predict(mtp.fit(mtp.Chain(KERNEL_RIDGE[0], order), x, y), x_new)

    good, bad = jax.vmap(run)(np.array([ORDER, (0, 0, 1)]))
    assert_allclose(good, by_hand(KERNEL_RIDGE[1], x, y, x_new, "true"), atol=1e-4)
    assert np.isnan(bad).all()
    with pytest.raises(ValueError, match="3 targets"):
        run((1, 0))


def test_random_orders_are_uniform_and_members_are_their_chains(problem, key):
    x, y, x_new = (a[:24] for a in problem)
    model = mtp.fit(mtp.Ensemble(mtp.Chain(KERNEL_RIDGE[0], "random"), 600), x, y, key=key)
    orders, members = np.asarray(model.members.order), mtp.predict_members(model, x_new)
    assert_allclose(np.unique(orders, axis=0, return_counts=True)[1], [100] * 6, atol=30)
    expected = RegressorChain(KERNEL_RIDGE[1], order=orders[7]).fit(x, y).predict(x_new)
    assert_allclose(members[7], expected, atol=1e-4)
    assert_allclose(mtp.predict(model, x_new), members.mean(0), atol=1e-5)


def test_one_target_is_the_base_learner(problem):
    x, y, x_new = problem
    found, expected = (
        mtp.predict(mtp.fit(learner, x, y[:, 0]), x_new)
        for learner in (mtp.Chain(mtp.KernelRidge()), mtp.KernelRidge())
    )
    assert found.shape == (30,)
    assert_allclose(found, expected, atol=1e-6)
