"""Settings with an entry for each feature, target or edge, and learning them by gradient."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF as PeerRBF
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import laplacian_kernel

import mtpjax as mtp
from mtpjax.kernels import RBF, Laplacian
from mtpjax.penalties import L2, Graph


def test_a_width_for_each_feature_matches_scikit_learn(rng):
    x, gamma = rng.normal(size=(30, 12)), rng.exponential(0.1, 12)
    assert_allclose(RBF(gamma)(x, x), PeerRBF((2 * gamma) ** -0.5)(x), atol=1e-5)
    assert_allclose(Laplacian(gamma)(x, x), laplacian_kernel(x * gamma, gamma=1), atol=1e-5)
    with pytest.raises(ValueError, match="there are 11 features"):
        RBF(gamma)(x[:, 1:], x[:, 1:])


def test_widths_are_matched_to_features_by_name(rng):
    x = pd.DataFrame({"a": rng.normal(size=40), "kind": rng.choice(["u", "v"], 40)})
    y = rng.normal(size=(40, 2))
    by_name = mtp.fit(mtp.KernelRidge(RBF({"kind": 0.1, "a": 2.0})), x, y)
    assert_allclose(by_name.kernel.gamma, [2, 0.1, 0.1])
    with pytest.raises(ValueError, match="not the features' names"):
        mtp.fit(mtp.KernelRidge(RBF({"sort": 0.1, "a": 2.0})), x, y)


@pytest.mark.wide
@pytest.mark.parametrize("learner", [mtp.Ridge, mtp.KernelRidge])
def test_an_alpha_for_each_target_equals_separate_fits(learner, problem):
    x, y, x_new = problem
    alphas = np.geomspace(0.1, 300, y.shape[1])

    def answers(alpha):
        model = mtp.fit(learner(alpha=alpha), x, y)
        left_out = mtp.cross_predict(learner(alpha=alpha), x, y, folds="loo")
        return np.vstack([*mtp.interval(model, x_new), left_out])

    expected = np.stack([answers(alpha)[:, k] for k, alpha in enumerate(alphas)], 1)
    assert_allclose(answers(alphas), expected, atol=1e-3)
    if learner is mtp.Ridge:
        assert_allclose(
            mtp.fit(learner(alphas), x, y).coef.T, Ridge(alphas).fit(x, y).coef_, atol=1e-4
        )
    with pytest.raises(ValueError, match="takes one number"):
        mtp.fit(mtp.Chain(learner(alpha=alphas)), x, y)


@pytest.mark.wide
def test_learned_widths_find_the_relevant_features(rng):
    x = rng.normal(size=(900, 20))
    y = np.c_[np.sin(2 * x[:, 3]) + x[:, 11], x[:, 3] * x[:, 11]] + 0.1 * rng.normal(size=(900, 2))

    def fitted(gammas, **options):
        grid = {"alpha": [0.001, 0.01, 0.1, 1], "kernel.gamma": gammas}
        model = mtp.fit(mtp.Tuned(mtp.KernelRidge(), grid, **options), x[:300], y[:300])
        return model, mtp.metrics.mse(y[300:], mtp.predict(model, x[300:]))

    model, error = fitted([np.full(20, 0.05)], optimizer=mtp.Train())
    assert set(np.argsort(model.chosen["kernel.gamma"])[-2:].tolist()) == {3, 11}
    assert error < fitted(np.geomspace(1e-3, 1, 10))[1] / 2
    assert "kernel.gamma" in repr(model)


@pytest.mark.wide
def test_alphas_and_edges_are_learned(rng):
    x = rng.normal(size=(60, 15))
    y = x @ np.repeat(rng.normal(size=(15, 2)), 2, 1) + 2 * rng.normal(size=(60, 4))
    learner = mtp.Tuned(
        mtp.GraphRidge(np.eye(4)), {"graph": [np.ones((4, 4))]}, optimizer=mtp.Train()
    )
    found = mtp.fit(learner, x, y).chosen["graph"]
    assert min(found[0, 1], found[2, 3]) > 5 * found[:2, 2:].max()
    y = pd.DataFrame({"signal": x.sum(1), "noise": rng.normal(size=60)})
    learner = mtp.Tuned(mtp.Ridge(), {"alpha": [{"noise": 2, "signal": 1}]}, optimizer=mtp.Train())
    signal, noise = mtp.fit(learner, x, y).chosen["alpha"]
    assert noise > 100 * signal


@pytest.mark.parametrize(
    "learner",
    [
        mtp.GraphRidge,
        pytest.param(lambda w: mtp.Linear(penalty=(Graph(w), L2())), marks=pytest.mark.wide),
        pytest.param(
            lambda w: mtp.Linear(penalty=(Graph(w), L2()), rank=2), marks=pytest.mark.wide
        ),
    ],
)
def test_the_gradient_to_present_and_absent_edges(learner, rng):
    x = rng.normal(size=(80, 6))
    y = x @ rng.normal(size=(6, 4)) + rng.normal(size=(80, 4))

    @jax.jit
    def held_out(graph):
        return mtp.metrics.mse(y[30:], mtp.predict(mtp.fit(learner(graph), x[:30], y[:30]), x[30:]))

    with jax.enable_x64(True):
        graph, step = np.zeros((4, 4)), 1e-4 * rng.random((4, 4))
        graph[0, 1] = 3
        expected = held_out(graph + step) - held_out(graph)
        assert_allclose((jax.grad(held_out)(graph) * step).sum(), expected, rtol=2e-3)
