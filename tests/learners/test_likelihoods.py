"""Likelihoods against SciPy and scikit-learn, alone and through the verbs."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import PoissonRegressor, QuantileRegressor

import mtpjax as mtp
from mtpjax.distributions.parametric import Parametric
from mtpjax.losses import Gaussian, Likelihood, Mixture, Poisson, Quantiles
from mtpjax.penalties import L2


def of_outputs(loss, outputs, targets):
    return Parametric(jax.vmap(loss.law)(jnp.asarray(outputs)), jnp.ones((len(outputs), targets)))


def moments(output):
    """The mean and the covariance that three targets' outputs stand for."""
    slopes = np.eye(3)
    slopes[np.triu_indices(3, 1)] = output[6:]
    factor = np.linalg.inv(slopes) * (1e-3 + np.exp(output[3:6]))
    return output[:3], factor @ factor.T


def test_a_mixture_marginalises_and_conditions_as_scipy_does(rng):
    output = 0.6 * rng.normal(size=(2, 10))
    shares, parts = np.exp(output[:, 0]) / np.exp(output[:, 0]).sum(), map(moments, output[:, 1:])
    parts, y = list(parts), rng.normal(size=3)

    def each(at):
        return shares * [
            stats.multivariate_normal(m[at], c[at][:, at]).pdf(y[at]) for m, c in parts
        ]

    found = of_outputs(Mixture(2, "full"), np.tile(output.ravel(), (3, 1)), 3)
    seen = np.array([[1, 1, 1], [1, 0, 1], [0, 1, 0]], bool)
    expected = np.log([each(at).sum() for at in seen])
    assert_allclose(found.log_prob(np.where(seen, y, np.nan)), expected, atol=1e-4)

    given, posterior = found.given([np.nan, y[1], np.nan]), each([1]) / each([1]).sum()
    means = np.array([m + c[1] / c[1, 1] * (y[1] - m[1]) for m, c in parts])
    deviations = np.sqrt([c[0, 0] - c[0, 1] ** 2 / c[1, 1] for _, c in parts])
    assert_allclose(given.mean()[0], posterior @ means, atol=1e-4)
    assert_allclose(given.log_prob(y)[0], expected[0] - expected[2], atol=1e-4)
    end = given.quantile(0.8)[0, 0]
    assert_allclose(posterior @ stats.norm.cdf(end, means[:, 0], deviations), 0.8, atol=1e-5)


def test_the_gradient_of_a_mixtures_quantile(rng):
    def end(output):
        return of_outputs(Mixture(2), output[None], 1).quantile(0.7).sum()

    with jax.enable_x64(True):
        output, step = rng.normal(size=(2, 6))
        expected = (end(output + 1e-5 * step) - end(output - 1e-5 * step)) / 2e-5
        assert_allclose(jax.grad(end)(output) @ step, expected, rtol=1e-4)


def test_counts_match_scipy_at_any_rate():
    rates, levels = np.array([0.01, 0.7, 6, 24, 26, 400, 3e5]), [0.02, 0.3, 0.5, 0.95]
    found = of_outputs(Poisson(), np.log(rates)[:, None], 1)
    assert_array_equal(found.quantile(levels)[..., 0], stats.poisson.ppf(np.c_[levels], rates))
    y = np.floor(rates + np.sqrt(rates))
    assert_allclose(found.log_prob(y), stats.poisson.logpmf(y, rates), atol=2e-3)


def test_poisson_regression_matches_scikit_learn(rng):
    x = rng.normal(size=(300, 3))
    y = rng.poisson(np.exp(x @ rng.normal(size=(3, 3)) / 3 + [0, 7, -99])).astype(float)
    y[::3, 0] = np.nan
    found = mtp.predict(mtp.fit(mtp.Linear(Poisson(), L2(2.0)), x, y), x)
    for target in 0, 1:
        rows = ~np.isnan(y[:, target])
        peer = PoissonRegressor(alpha=4 / rows.sum(), solver="newton-cholesky", tol=1e-10)
        assert_allclose(found[:, target], peer.fit(x[rows], y[rows, target]).predict(x), rtol=1e-3)
    assert found[:, 2].max() < 1e-6
    with pytest.raises(mtp.FitError, match="counts of at least 0"):
        mtp.fit(mtp.Linear(Poisson(), L2(2.0)), x, y - 1)


def test_quantiles_match_scikit_learn_and_never_cross(rng):
    x, levels = rng.uniform(0, 2, (600, 2)), (0.1, 0.5, 0.9)
    y = 1e3 * (x[:, 1] + (0.2 + x[:, 0]) * rng.exponential(size=600))
    model = mtp.fit(mtp.Linear(Quantiles(levels)), x, y)
    for level, found in zip(levels, mtp.distribution(model, x).quantile(levels), strict=True):
        expected = QuantileRegressor(quantile=level, alpha=0).fit(x, y).predict(x)
        assert np.abs(found[:, 0] - expected).mean() < 0.01 * y.std()
    assert (np.diff(mtp.distribution(model, x - 9).quantile(levels), axis=0) >= 0).all()
    with pytest.raises(mtp.Unsupported, match="Calibrated"):
        mtp.region(model, x)


@pytest.mark.wide
def test_holes_are_integrated_out_in_any_units(rng):
    """The second target is missing where the first is high, which biases any model of it alone."""
    x, covariance = rng.normal(size=(4000, 2)), np.array([[1, 0.8], [0.8, 1]])
    noise, unit = rng.multivariate_normal([0, 0], covariance, 4000), np.array([1e-6, 1e6])
    y = (x + noise + 100) * unit
    seen = pd.DataFrame(np.where([False, True] & (noise[:, :1] > 0), np.nan, y), columns=["a", "b"])
    model = mtp.fit(mtp.Linear(Gaussian("full")), x, seen)
    assert_allclose(mtp.distribution(model, x).deviation().mean(0) / unit, 1, atol=0.05)
    best = stats.multivariate_normal([0, 0], covariance).logpdf(noise).mean()
    assert_allclose(mtp.log_prob(model, x, y).mean(), best, atol=0.02)
    found = mtp.region(model, x[:1500])
    assert abs(found.contains(y[:1500]).mean() - 0.9) < 0.025
    assert_allclose(found.volume().mean(), np.pi * 0.6 * stats.chi2.ppf(0.9, 2), rtol=0.08)


@mtp.value
class Student(Likelihood):
    """Two targets that share a heavy-tailed cause."""

    def outputs(self, targets):
        return targets + 1

    def __call__(self, y, output, measured):
        squares = jnp.where(measured, (y - output[1:]) ** 2, 0).sum() * jnp.exp(-2 * output[0])
        d, gammaln = measured.sum(), jax.scipy.special.gammaln
        constant = gammaln(2.0) - gammaln(2 + d / 2) + d * (jnp.log(4 * jnp.pi) / 2 + output[0])
        return constant + (2 + d / 2) * jnp.log1p(squares / 4)

    def sample(self, output, key):
        first, second = jax.random.split(key)
        size = jnp.exp(output[0]) / jnp.sqrt(jax.random.chisquare(first, 4) / 4)
        return output[1:] + size * jax.random.normal(second, output[1:].shape)


@pytest.mark.wide
def test_a_users_likelihood_answers_every_verb(rng, key, tmp_path):
    x, truth = rng.normal(size=(3000, 2)), stats.multivariate_t([0, 0], np.eye(2), 4)
    noise = truth.rvs(3000, random_state=rng)
    y = x + noise
    mtp.save(tmp_path / "model.npz", mtp.fit(mtp.Linear(Student()), x, y))
    model = mtp.load(tmp_path / "model.npz", classes=[Student])
    assert_allclose(mtp.log_prob(model, x, y).mean(), truth.logpdf(noise).mean(), atol=0.01)
    assert abs(mtp.region(model, x).contains(y).mean() - 0.9) < 0.025
    assert np.abs(mtp.predict(model, x[:50], decoder=mtp.decode.Mode(2.0)) - x[:50]).mean() < 0.25
    low, high = mtp.interval(model, np.zeros((1, 2)), given=[[3.0, np.nan]])
    assert_allclose((high - low)[0, 1], 2 * stats.t.ppf(0.95, 5) * (13 / 5) ** 0.5, rtol=0.15)


@pytest.mark.wide
@pytest.mark.parametrize(
    "learner",
    [
        mtp.MLP((32,), Mixture(2)),
        mtp.Standardized(mtp.Ensemble(mtp.MLP((16,), Mixture(2)), 2), targets=True),
        mtp.Chain(mtp.Linear(Mixture(2))),
        mtp.Calibrated(mtp.Linear(Mixture(2)), 3),
    ],
)
def test_mixtures_find_modes_and_condition_in_any_nesting(learner, rng, key):
    x, is_heavier = rng.normal(size=(2400, 2)), rng.random((2400, 1)) < 0.65
    y = x + 4 * is_heavier + 0.1 * rng.normal(size=(2400, 2))
    model, x, y = mtp.fit(learner, x[:2000], y[:2000], key=key), x[2000:], y[2000:]
    mode = mtp.predict(model, x, decoder=mtp.decode.Mode(1.0))
    assert mtp.metrics.ucf(y, mode) < 1.02 - is_heavier[2000:].mean()
    assert mtp.metrics.mse(y, mtp.predict(model, x, given=y * [1, np.nan])) < 0.05
    assert abs(mtp.metrics.coverage(y, mtp.interval(model, x)) - 0.9) < 0.05


def test_a_likelihood_is_refused_where_it_has_no_meaning(problem):
    x, y, _ = problem
    with pytest.raises(ValueError, match="product of its links"):
        mtp.EndToEnd(mtp.Chain(mtp.Linear()), Gaussian())
    with pytest.raises(TypeError, match="log_prob"):
        mtp.losses.mean_loss(Gaussian(), y, y)
    with pytest.raises(ValueError, match="between 0 and 1"):
        Quantiles((5, 95))
    with pytest.raises(NotImplementedError, match="outputs"):
        mtp.fit(mtp.Linear(mtp.value(type("Bare", (Likelihood,), {}))()), x, y)


@mtp.value
class SharedFactor(Likelihood):
    def outputs(self, targets):
        return targets + 2

    def __call__(self, y, output, measured):
        covariance = jnp.exp(2 * output[-1]) * jnp.eye(len(y)) + jnp.exp(2 * output[-2])
        covariance = jnp.where(
            measured & measured[:, None], covariance, jnp.eye(len(y)) / 2 / np.pi
        )
        return -jax.scipy.stats.multivariate_normal.logpdf(
            (y - output[:-2]) * measured, 0 * y, covariance
        )

    def sample(self, output, key):
        z = jax.random.normal(key, (len(output) - 1,))
        return output[:-2] + jnp.exp(output[-1]) * z[1:] + jnp.exp(output[-2]) * z[0]


@pytest.mark.wide
def test_a_users_quantiles_hold_far_into_the_tails(rng):
    x = rng.normal(size=(600, 2))
    y = x + rng.normal(size=(600, 1)) + 0.1 * rng.normal(size=(600, 2))
    model = mtp.fit(mtp.Linear(SharedFactor()), x, y)
    assert abs(mtp.metrics.coverage(y, mtp.interval(model, x)) - 0.9) < 0.03
    low, high = mtp.interval(model, np.zeros((1, 2)), given=[[5.0, np.nan]])
    grid = np.linspace(3, 7, 400)  # the model's own density along the unknown target
    density = np.exp(mtp.log_prob(model, np.zeros((400, 2)), np.c_[5 + 0 * grid, grid]))
    expected = np.interp([0.05, 0.95], density.cumsum() / density.sum(), grid)
    assert_allclose([low[0, 1], high[0, 1]], expected, atol=0.04)


@mtp.value
class LogNormal(Likelihood):
    standardized = False

    def outputs(self, targets):
        return 2 * targets

    def __call__(self, y, output, measured):
        center, log_scale = output.reshape(2, -1)
        return jnp.log(y) - jax.scipy.stats.norm.logpdf(jnp.log(y), center, jnp.exp(log_scale))

    def mean(self, output):
        return jnp.exp(output.reshape(2, -1)[0])


@pytest.mark.wide
def test_a_likelihood_of_raw_targets_takes_holes_and_any_unit(rng):
    x = rng.normal(size=(500, 2))
    y = np.where(rng.random((500, 2)) < 0.2, np.nan, np.exp(x + 0.1 * rng.normal(size=(500, 2))))
    for unit in 1e-9, 1e9:
        found = mtp.predict(mtp.fit(mtp.Linear(LogNormal()), x, y * unit), x)
        assert_allclose(found / unit, np.exp(x), rtol=0.06)


@pytest.mark.wide
def test_wrappers_keep_a_likelihoods_intervals(rng):
    x = rng.normal(size=(3400, 2))
    z = 0.5 * np.exp(0.4 * x[:, :1]) * rng.normal(size=x.shape)
    new = (np.arange(3400) >= 400) & (x[:, 0] > 1)
    for learner, y in [
        (mtp.Stacked(mtp.Ridge(), mtp.Linear(Gaussian())), x + z),
        (mtp.Transformed(mtp.Linear(Gaussian()), "log"), np.exp(z)),
    ]:
        found = mtp.interval(mtp.fit(learner, x[:400], y[:400]), x[new])
        assert abs(mtp.metrics.coverage(y[new], found) - 0.9) < 0.05
