"""Numbers, counts, labels and classes in one y, against the model that generated them."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mtpjax as mtp
from mtpjax.distributions.families import Count

KEY = jax.random.key(0)
BY_TARGET = mtp.losses.ByTarget()


def generated(n, seed):
    """x, y as a frame, and each row's true log-likelihood."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 5))
    shares = special.softmax(x[:, :3] * [1.5, -1, 0.5], 1)
    soil = (shares.cumsum(1) < rng.random((n, 1))).sum(1)
    center = 500 + 100 * x[:, 3] + np.array([0, 150, -200])[soil]
    mass = rng.normal(center, 60)
    rate = np.exp(0.8 + 0.4 * x[:, 4] + (mass - 500) / 400)
    pests = rng.poisson(rate)
    chance = special.expit(0.6 * pests - 1.5 - 1.5 * (soil == 1) + x[:, 0])
    sold = rng.random(n) < chance
    log_likelihood = (
        np.log(shares[np.arange(n), soil])
        + stats.norm.logpdf(mass, center, 60)
        + stats.poisson.logpmf(pests, rate)
        + stats.bernoulli.logpmf(sold, chance)
    )
    soil, sold = np.array(["clay", "loam", "sand"])[soil], np.where(sold, "yes", "no")
    return (
        x,
        pd.DataFrame({"soil": soil, "mass": mass, "pests": pests, "sold": sold}),
        log_likelihood,
    )


X, Y, _ = generated(1500, 0)
X_NEW, Y_NEW, TRUE = generated(1000, 1)


@functools.cache
def chain():
    return mtp.fit(mtp.Chain(mtp.Linear(BY_TARGET)), X, Y)


@pytest.mark.wide
def test_the_chain_is_nearly_as_likely_as_the_true_model():
    assert chain().layout.kinds == (3, "number", "count", 2)
    assert mtp.log_prob(chain(), X_NEW, Y_NEW).mean() == pytest.approx(TRUE.mean(), rel=0.01)


@pytest.mark.wide
def test_any_target_is_predicted_given_the_others():
    x, y = X_NEW[:256], Y_NEW[:256]
    soils = ["clay", "loam", "sand"]
    joint = np.stack([mtp.log_prob(chain(), x, y.assign(soil=soil)) for soil in soils], 1)
    found = mtp.marginals(chain(), x, given=y.assign(soil=None))[:, :3]
    assert np.abs(found - special.softmax(joint, 1)).mean() < 0.01
    alone = mtp.metrics.mixed_error(y, mtp.predict(chain(), x), per_target=True)
    for name in y:
        given = mtp.predict(chain(), x, given=y.assign(**{name: None}))
        errors = mtp.metrics.mixed_error(y, given, per_target=True)
        assert errors[name] < alone[name]
        assert errors.drop(name).max() < 1e-5


@pytest.mark.wide
def test_holes_do_not_bias_the_chain():
    y = Y.mask(np.random.default_rng(2).random(Y.shape) < 0.3)
    model = mtp.fit(mtp.Chain(mtp.Linear(BY_TARGET)), X, y)
    assert mtp.log_prob(model, X_NEW, Y_NEW).mean() == pytest.approx(TRUE.mean(), rel=0.02)


def one_layer(key, features, outputs):
    return 0.1 * jax.random.normal(key, (features, outputs))


@pytest.mark.wide
@pytest.mark.parametrize(
    "learner",
    [
        mtp.Linear(BY_TARGET),
        mtp.MLP(loss=BY_TARGET),
        mtp.Network(
            one_layer,
            jax.numpy.vectorize(lambda w, x: x @ w, signature="(p,m),(p)->(m)"),
            BY_TARGET,
        ),
        mtp.Boosted(BY_TARGET),
        mtp.auto(),
    ],
    ids=["Linear", "MLP", "Network", "Boosted", "auto"],
)
def test_each_kind_is_predicted_and_its_intervals_hold(learner):
    model = mtp.fit(learner, X, Y, key=KEY)
    errors = mtp.metrics.mixed_error(Y_NEW, mtp.predict(model, X_NEW), per_target=True)
    best = mtp.metrics.mixed_error(Y_NEW, mtp.predict(chain(), X_NEW), per_target=True)
    assert (errors < best + 0.06).all()
    low, high = (end[:, 1:3] for end in mtp.interval(model, X_NEW))
    truth = Y_NEW[["mass", "pests"]].to_numpy()
    assert (((low <= truth) & (truth <= high)).mean(0) > 0.86).all()


@pytest.mark.parametrize("mean, r", [(0.3, 1000), (6, 0.5), (40, 20), (300, 5), (900, 1000)])
def test_counts_follow_scipys_negative_binomial(mean, r):
    law, parameters = stats.nbinom(r, r / (r + mean)), np.log(np.float32([mean, r]))
    shares = np.float32([0.05, 0.3, 0.5, 0.8, 0.95])
    counts = law.ppf(shares)
    np.testing.assert_allclose(jax.jit(Count.quantile)(parameters, shares), counts, rtol=0.01)
    np.testing.assert_allclose(
        jax.jit(Count.log_prob)(parameters, counts), law.logpmf(counts), atol=2e-3
    )
