"""Predictive distributions, conditioning, and the recipe that decodes them for UCF."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeRegressor

import mtpjax as mtp

NAN = np.nan


def test_a_trees_distribution_is_its_deepest_node_of_60_rows(problem):
    x, y, x_new = problem
    cloud = mtp.distribution(mtp.fit(mtp.Tree(leaf_size=9), x, y), x_new)
    peer = DecisionTreeRegressor(min_samples_leaf=9).fit(x, y)
    holds, paths = (peer.decision_path(rows).toarray() > 0 for rows in (x, x_new))
    for median, path in zip(cloud.quantile(0.5), paths, strict=True):
        node = np.flatnonzero(path & (holds.sum(0) >= 60))[-1]
        assert_allclose(median, np.quantile(y[holds[:, node]], 0.5, 0, method="inverted_cdf"), 1e-6)


def test_for_labels_a_forests_distribution_has_its_prediction_as_mean(problem, key, rng):
    x, y, x_new = problem
    model = mtp.fit(mtp.Forest(20, leaf_size=3), x, y > 0, weight=rng.uniform(0.1, 1, 120), key=key)
    assert_allclose(mtp.distribution(model, x_new).mean(), mtp.predict(model, x_new), atol=1e-5)


def test_a_ridge_chain_samples_and_conditions_like_the_gaussian(rng):
    x = rng.normal(size=(500, 1))
    y = 3 * x + rng.multivariate_normal([100, 0], [[4, 1.6], [1.6, 1]], 500)
    model = mtp.fit(mtp.Standardized(mtp.Chain(mtp.Ridge(1e-3)), targets=True), x, y)
    slope, level = np.polyfit(x[:, 0], y, 1)
    covariance, at = np.cov((y - x * slope).T), np.zeros((3, 1))
    assert_allclose(np.cov(mtp.distribution(model, at).points[0].T), covariance, rtol=0.1)
    given = level + np.array([[2, NAN], [NAN, 1], [NAN, NAN]])
    found = mtp.predict(model, at, given=given) - level
    assert_allclose(found[0], [2, 2 * covariance[0, 1] / covariance[0, 0]], atol=1e-3)
    assert_allclose(found[1], [covariance[0, 1] / covariance[1, 1], 1], atol=0.15)
    assert_allclose(found[2], 0, atol=1e-3)


@pytest.mark.parametrize(
    "learner",
    [mtp.Chain(mtp.Forest(5, leaf_size=30)), mtp.Forest(20, leaf_size=30), mtp.modal(1.0)],
    ids=["chain", "forest", "modal"],
)
@pytest.mark.wide
def test_two_modes_are_found_and_a_known_target_picks_one(key, learner):
    data = mtp.data.multimodal(key, family=1, feature="A", rows=400)
    model, at = mtp.fit(learner, data.x, data.y, key=key), np.full((2, 1), 0.5)
    modes = mtp.distribution(model, at).modes(2, 1.0)
    assert_allclose(modes.points[0], [[1, 1], [-1, -1]], atol=0.3)
    assert_allclose(modes.masses[0], [0.75, 0.25], atol=0.15)
    assert_allclose(mtp.predict(model, at, given=[[-1, NAN], [NAN, -1]]), -1, atol=0.15)


def test_a_model_that_cannot_condition_says_so(problem, key):
    x, y, _ = problem
    apart = mtp.Independent(mtp.Ridge())
    for learner in apart, mtp.Ensemble(apart, 2, bootstrap=True):
        with pytest.raises(TypeError, match="cannot condition"):
            mtp.predict(mtp.fit(learner, x, y, key=key), x, given=y)


@pytest.mark.wide
def test_modal_smooths_noise_much_and_signal_little(key, rng):
    def ucf_and_size(x, y):
        model = mtp.fit(mtp.modal(1.0), x[:400], y[:400], key=key)
        y_hat = mtp.predict(model, x[400:])
        return mtp.metrics.ucf(y[400:], y_hat, 1.0, y[:400].std(0)), model.base.leaf_size

    regrets = []
    for seed in range(5):
        data = mtp.data.multimodal(jax.random.key(seed), family=3, feature="E", rows=1400)
        best = mtp.metrics.ucf(data.y[400:], np.ones((1000, 2)), 1.0, data.y[:400].std(0))
        regrets.append(ucf_and_size(data.x, data.y)[0] - best)
    assert np.mean(regrets) < 0.04
    ucf, size = ucf_and_size(data.x, np.c_[np.sin(9 * data.x), np.cos(7 * data.x)])
    assert ucf < 0.05 and size < 3


@pytest.mark.wide
def test_a_mode_among_100_000_rows_needs_no_square_array(key):
    def run(x, y, x_new):
        model = mtp.fit(mtp.Forest(), x, y, key=key)
        return mtp.predict(model, x_new, decoder=mtp.decode.Mode(1.0))

    shapes = (np.zeros(s, np.float32) for s in [(100_000, 4), (100_000, 2), (10_000, 4)])
    assert jax.jit(run).lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 2**30
