"""With cells missing at random, a model's joint distribution is the one that made the data."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mtpjax as mtp

pytestmark = pytest.mark.wide
COVARIANCE = np.array([[1, 0.8, -0.6], [0.8, 1, -0.5], [-0.6, -0.5, 1]])


@pytest.mark.parametrize(
    "learner",
    [
        mtp.Ridge(),
        mtp.Chain(mtp.Ridge()),
        mtp.Chain(mtp.KernelRidge()),
        mtp.Forest(30, leaf_size=30),
    ],
    ids=["ridge", "linear chain", "chain", "forest"],
)
def test_regressors_keep_the_covariance(rng, key, learner):
    x, y = rng.normal(size=(1000, 1)), rng.multivariate_normal(np.zeros(3), COVARIANCE, 1000)
    model = mtp.fit(learner, x, np.where(rng.random(y.shape) < 0.35, np.nan, y + 5), key=key)
    draws = np.reshape(mtp.sample(model, x[:64], 200, key=key), (-1, 3))
    assert_allclose(draws.mean(0), y.mean(0) + 5, atol=0.1)
    assert_allclose(np.cov(draws.T), np.cov(y.T), atol=0.15)


@pytest.mark.parametrize("count", [3, 4], ids=["exact", "stochastic"])
def test_a_classifier_chain_keeps_the_joint(rng, count):
    """Each label copies the one before it, and goes missing more often where the last one is on."""
    sets = np.array(list(itertools.product([0.0, 1.0], repeat=count)))
    joint = np.where(sets[:, 0], 0.3, 0.7) * np.where(np.diff(sets), 0.15, 0.85).prod(1)
    y = rng.choice(sets, 4000, p=joint)
    y[:, :-1][rng.random((4000, count - 1)) < 0.2 + 0.4 * y[:, -1:]] = np.nan
    model = mtp.fit(mtp.ClassifierChain(mtp.Logistic()), rng.normal(size=(4000, 1)), y)
    assert_allclose(np.exp(mtp.log_prob(model, np.zeros((len(sets), 1)), sets)), joint, atol=0.025)
