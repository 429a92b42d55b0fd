import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import huber
from sklearn.linear_model import QuantileRegressor, Ridge

import mtpjax as mtp
from mtpjax.losses import Correntropy, Huber, SoftUCF
from mtpjax.penalties import L2


def planes(seed, kind, rows=1500, gap=4.0):
    """Two noisy planes, mixed 65/35."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    first = x @ rng.normal(size=(3, 2))
    second = first + gap if kind == "parallel" else gap * x @ rng.normal(size=(3, 2)) + gap / 2
    y = np.where(rng.random((rows, 1)) < 0.65, first, second) + 0.08 * rng.normal(size=(rows, 2))
    best = float(mtp.metrics.ucf(y[500:], first[500:]))
    return x * [1e3, 1, 1e-3] + 50, y + 100, best


def ucf_on_planes(learner, *arguments, **options):
    x, y, best = planes(*arguments, **options)
    model = mtp.fit(learner, x[:500], y[:500], key=jax.random.key(0))
    return mtp.metrics.ucf(y[500:], mtp.predict(model, x[500:])) - best


@pytest.mark.parametrize("loss", [SoftUCF(1.0), Correntropy(0.5)])
def test_linear_lands_on_the_heavier_plane(loss):
    assert ucf_on_planes(mtp.Ridge(), 0, "parallel") > 0.6
    for seed, kind, gap in np.ndindex(3, 2, 2):
        kind, gap = ("parallel", "crossing")[kind], (4.0, 500.0)[gap]
        assert ucf_on_planes(mtp.Linear(loss), seed, kind, gap=gap) < 0.01, (seed, kind, gap)


@pytest.mark.parametrize(
    ("learner", "slack"),
    [
        (mtp.MLP((16,), SoftUCF(1.0)), 0.04),
        (mtp.EndToEnd(mtp.Chain(mtp.Linear(), (1, 0)), SoftUCF(1.0)), 0.01),
        (mtp.Ensemble(mtp.EndToEnd(mtp.Chain(mtp.MLP(16), "random"), SoftUCF(1.0)), 2), 0.05),
    ],
)
@pytest.mark.wide
def test_networks_and_whole_chains_do_too(learner, slack):
    assert ucf_on_planes(learner, 0, "parallel") < slack


@pytest.mark.parametrize(
    "optimizer",
    [
        None,
        mtp.Train(optax.lbfgs, steps=20),
        mtp.Train(optax.sgd, optax.linear_schedule(0.1, 0.01, 200), 200),
        optax.adam(optax.cosine_decay_schedule(0.05, 600)),
    ],
)
def test_every_kind_of_optimizer_reaches_ridge(problem, optimizer):
    x, y, x_new = problem
    x, x_new = (a * [1e4, 1, 1e-3, 1] + 300 for a in (x, x_new))
    model = mtp.fit(mtp.Linear(penalty=L2(5.0), optimizer=optimizer), x, y)
    expected = Ridge(5, solver="svd").fit(x, y).predict(x_new)
    assert_allclose(mtp.predict(model, x_new), expected, atol=5e-4)
    assert model.info.history[-1] < 0.9 * model.info.history[0]


def test_minibatches_need_a_key_and_patience_stops_early(problem, key):
    x, y, x_new = problem
    learner = mtp.Linear(optimizer=mtp.Train(optax.adam, 0.005, 5000, batch_size=30, patience=20))
    with pytest.raises(ValueError, match="key"):
        mtp.fit(learner, x, y)
    model = mtp.fit(learner, x, y, key=key)
    assert 80 <= model.info.iterations < 3000
    assert mtp.metrics.mse(Ridge(0).fit(x, y).predict(x_new), mtp.predict(model, x_new)) < 3e-3


def test_huber_on_large_targets_matches_scipy(problem):
    x, y, _ = problem
    y, design = y * [1, 30, 1000], np.c_[x, np.ones(len(x))]
    y_hat = np.asarray(mtp.predict(mtp.fit(mtp.Linear(Huber()), x, y), x))
    for truth, found in zip(y.T, y_hat.T, strict=True):
        start = np.linalg.lstsq(design, found)[0]
        best = minimize(lambda c, truth=truth: huber(1, truth - design @ c).sum(), start).fun
        assert huber(1, truth - found).sum() <= best * (1 + 1e-4)


def pinball(y, y_hat, q):
    return jnp.maximum(q * (y - y_hat), (q - 1) * (y - y_hat)).sum()


def test_a_users_function_is_swept_without_compiling(problem, compilations):
    x, y, _ = problem
    y = y[:, 0] * 500 + 1e4
    for q in (0.2, 0.5, 0.9):
        compilations.clear()
        y_hat = mtp.predict(mtp.fit(mtp.Linear(functools.partial(pinball, q=q)), x, y), x)
        assert q == 0.2 or compilations == []
        peer = QuantileRegressor(quantile=q, alpha=0).fit(x, y).predict(x)
        assert pinball(y, y_hat, q) < pinball(y, peer, q) * 1.001


def test_the_default_network_learns_unscaled_data(rng, key):
    x = rng.normal(size=(800, 3))
    y = np.c_[np.sin(2 * x[:, 0]) * 1e4, x[:, 1] * x[:, 2] * 1e-3 + 5e-2]
    x = x * [1e5, 1, 1e-4] + [0, 1e3, 0]
    model = mtp.fit(mtp.MLP(), x[:500], y[:500], key=key)
    assert mtp.metrics.r2(y[500:], mtp.predict(model, x[500:])) > 0.96


def test_what_cannot_be_right_is_refused(problem, rng):
    x, y, _ = problem
    with pytest.raises(mtp.FitError, match="learning_rate"):
        mtp.fit(mtp.Linear(optimizer=mtp.Train(optax.sgd, 100.0)), x, y)
    with pytest.raises(mtp.FitError, match="row weights only"):
        mtp.fit(mtp.Linear(SoftUCF()), x, y, weight=rng.random(y.shape))
    with pytest.raises(NotImplementedError, match="no gradient"):
        jax.grad(lambda delta: mtp.fit(mtp.Linear(SoftUCF(delta)), x, y).coef.sum())(1.0)
    with pytest.raises(TypeError, match="trained by gradient"):
        mtp.EndToEnd(mtp.Chain(mtp.Forest()))


def test_targets_far_from_zero_do_not_keep_a_convex_fit_from_converging(problem):
    x, y, x_new = problem
    near, far = (mtp.fit(mtp.Linear(mtp.losses.Huber()), x, y + level) for level in (0, 5000))
    np.testing.assert_allclose(mtp.predict(far, x_new) - 5000, mtp.predict(near, x_new), atol=1e-3)
