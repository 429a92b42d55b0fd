"""Trees on histograms against scikit-learn, and boosting under each kind of loss."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingClassifier
from sklearn.tree import DecisionTreeRegressor

import mtpjax as mtp
from mtpjax import losses
from mtpjax.learners.boosting.bins import Bins
from mtpjax.losses.totals import best_offset

PLAIN = {"rows": 1.0, "features": 1.0, "caution": 0.0, "alpha": 0.0, "leaf_size": 1}


@pytest.fixture
def few_values(rng):
    """Features with fewer values than bins, so that histograms lose nothing."""
    x = rng.integers(0, 20, (400, 3)).astype(float)
    return x, np.sin(x @ rng.normal(size=(3, 3)) / 8) + 0.2 * rng.normal(size=(400, 3))


def test_plain_boosting_matches_scikit_learn(few_values, rng, key):
    (x, y), weight = few_values, rng.uniform(0.5, 2, 400)
    model = mtp.fit(mtp.Boosted(rounds=25, depth=3, **PLAIN), x, y[:, 0], weight=weight, key=key)
    peer = GradientBoostingRegressor(n_estimators=25).fit(x, y[:, 0], weight)
    assert_allclose(mtp.predict(model, x), peer.predict(x), atol=1e-4)
    assert_allclose(
        model.info.history[-1], np.average((peer.predict(x) - y[:, 0]) ** 2, 0, weight), 1e-3
    )


def test_a_binned_tree_matches_scikit_learn_with_missing_features(few_values, rng):
    x, y = few_values
    x = np.where((y[:, :1] > 0.3) & (rng.random(x.shape) < 0.4), np.nan, x)
    model = mtp.fit(mtp.Forest(1, 4, 5, bootstrap=False, bins=32), x, y)
    peer = DecisionTreeRegressor(max_depth=4, min_samples_leaf=5).fit(x, y)
    assert_allclose(mtp.predict(model, x), peer.predict(x), atol=1e-5)


def test_rare_values_get_bins_of_their_own(rng):
    x = np.c_[np.arange(1000) == 5, np.arange(1000) != 5, rng.normal(size=1000), np.ones(1000)]
    bins = jax.jit(Bins.of, static_argnums=2)(x.astype("float32"), np.ones((1000, 1)), 32)
    assert [len(set(codes.tolist())) for codes in bins.codes] == [2, 2, 31, 1]
    assert_array_equal(bins.varies, [True, True, True, False])


@pytest.mark.parametrize(("count", "stride"), [(250, 4), (242, 8)])
def test_thinned_bins_code_by_their_edges_and_keep_few_values_apart(count, stride, rng):
    x = np.c_[rng.normal(size=900), np.arange(900) == 5, np.arange(900) % 30].astype("float32")
    x[::7, 0] = np.nan
    bins = jax.jit(Bins.of, static_argnums=2)(x, np.ones((900, 1)), count)
    for first in jnp.arange(stride):
        codes, edges = jax.jit(Bins.thinned, static_argnums=1)(bins, stride, first)[:2]
        assert_array_equal(codes, (x.T[..., None] > np.asarray(edges)[:, None]).sum(2))
        assert [len(set(one.tolist())) for one in codes] == [256 // stride, 2, 30]


@pytest.mark.wide
@pytest.mark.parametrize("features", [1, 10])
def test_the_default_bins_resolve_a_smooth_feature(features, rng, key):
    """Steps a 64th wide would leave an error of 0.038."""
    x = rng.random((3000, features))
    y = np.sin(12 * x[:, 0]) + 0.01 * rng.normal(size=3000)
    model = mtp.fit(mtp.Boosted(features=1.0), x[:2000], y[:2000], key=key)
    assert mtp.metrics.mse(y[2000:], mtp.predict(model, x[2000:])) < 0.02**2


@pytest.mark.wide
def test_units_constant_targets_and_unrelated_noise(rng, key):
    x = rng.normal(size=(2600, 8))
    signal = np.c_[np.sin(2 * x) + (x > 0), np.zeros((2600, 2))]
    y = signal + rng.normal(size=signal.shape) * np.r_[[0.3] * 9, 0]
    y[:600, 0] = np.where(rng.random(600) < 0.3, np.nan, y[:600, 0])
    unit = np.geomspace(1e-6, 1e6, 10)
    model = mtp.fit(mtp.Boosted(), x[:600], y[:600] * unit, key=key)
    excess = np.square(mtp.predict(model, x[600:]) / unit - signal[600:]).mean(0)
    assert excess[:8].max() < 0.08
    assert excess[8] < 0.003
    assert excess[9] == 0


def pinball(y, y_hat):
    return jnp.maximum(0.9 * (y - y_hat), -0.1 * (y - y_hat)).sum()


def of_log_rates(y, log_rate):
    return (jnp.exp(log_rate) - y * log_rate).sum()


@pytest.mark.wide
@pytest.mark.parametrize(
    "name", ["huber", "pinball", "log link", "mode", "gaussian", "mixture", "quantiles", "counts"]
)
def test_every_kind_of_loss_finds_its_own_optimum(name, rng, key):
    x, z = rng.uniform(-2, 2, (6000, 3)), rng.normal(size=(6000, 2))
    center, size = 100 * np.sin(x[:, :2]), 10 * np.exp(x[:, 2:] / 2)
    noisy, counts = center + size * z, rng.poisson(50 * np.exp(center / 100))
    split = center + 10 * z + 400 * (rng.random((6000, 1)) < 0.3)
    mean, mode = mtp.predict, lambda *a: mtp.predict(*a, decoder=mtp.decode.Mode(50.0))
    upper = center + 1.2816 * size
    loss, y, answer, expected, slack = {
        "huber": (losses.Huber(), center + 10 * z / rng.random((6000, 1)), mean, center, 8),
        "pinball": (pinball, noisy, mean, upper, 6),
        "log link": (of_log_rates, counts, mean, np.log(50) + center / 100, 0.05),
        "mode": (losses.SoftUCF(50.0), split, mean, center, 8),
        "gaussian": (losses.Gaussian(), noisy, lambda *a: mtp.interval(*a, 0.8)[1], upper, 6),
        "mixture": (losses.Mixture(2), split, mode, center, 8),
        "quantiles": (losses.Quantiles(), noisy, lambda *a: mtp.interval(*a, 0.8)[1], upper, 6),
        "counts": (losses.Poisson(), counts, mean, 50 * np.exp(center / 100), 3),
    }[name]
    model = mtp.fit(mtp.Boosted(loss, depth=4), x[:5000], y[:5000], key=key)
    assert np.abs(answer(model, x[5000:]) - expected[5000:]).mean() < slack


@pytest.mark.wide
def test_labels_are_as_likely_as_under_scikit_learn(rng, key):
    x = rng.normal(size=(4000, 4))
    y = rng.random((4000, 2)) < 1 / (1 + np.exp(-3 * np.sin(2 * x[:, :2]) + [0, 4]))
    model = mtp.fit(mtp.ClassifierChain(mtp.Boosted()), x[:1000], y[:1000], key=key)
    peers = [HistGradientBoostingClassifier(early_stopping=True, random_state=0) for _ in y.T]
    expected = sum(
        np.log(peer.fit(x[:1000], one[:1000]).predict_proba(x[1000:])[range(3000), 1 * one[1000:]])
        for peer, one in zip(peers, y.T, strict=True)
    )
    assert mtp.log_prob(model, x[1000:], y[1000:]).mean() > expected.mean()


@pytest.mark.wide
def test_early_stopping_follows_the_groups(rng, key):
    """A group's features identify it, and its noise is shared, so only plain folds reward trees."""
    groups = np.arange(400) // 10
    x, y = rng.normal(size=(40, 5))[groups], rng.normal(size=40)[groups]
    rounds = [
        mtp.fit(mtp.Boosted(folds=folds), x, y, key=key).rounds.item()
        for folds in (None, mtp.folds.Grouped(groups))
    ]
    assert rounds[1] < 10 < 100 < rounds[0]


@pytest.mark.wide
def test_auto_on_labels_is_one_distribution_through_every_verb(rng, key, tmp_path):
    x = rng.normal(size=(150, 3))
    first = x[:, :2] + 0.5 * rng.normal(size=(150, 2)) > 0
    y = 1.0 * np.c_[first, first[:, 0] ^ first[:, 1], rng.random(150) < 0.1]
    mtp.save(tmp_path / "m", mtp.fit(mtp.auto(), x[:120], y[:120], key=key))
    model, x, sets = mtp.load(tmp_path / "m"), x[120:], (np.arange(16)[:, None] >> range(4)) & 1
    joint = np.exp([mtp.log_prob(model, x, np.tile(one, (30, 1))) for one in sets]).T
    assert_allclose(joint.sum(1), 1, atol=1e-5)
    assert joint[:, sets[:, 0] ^ sets[:, 1] != sets[:, 2]].sum(1).mean() < 0.05
    assert_allclose(mtp.marginals(model, x), joint @ sets, atol=1e-5)
    for decoder in None, mtp.decode.Exact(), mtp.decode.Beam(2):
        assert_array_equal(mtp.predict(model, x, decoder=decoder), sets[joint.argmax(1)])
    assert_allclose(mtp.top_k(model, x, 3).masses, -np.sort(-joint)[:, :3], atol=1e-5)
    given, kept = np.tile([1, np.nan, 0, np.nan], (30, 1)), joint * (sets[:, 0] > sets[:, 2])
    expected = kept @ sets / kept.sum(1, keepdims=True)
    assert_allclose(mtp.marginals(model, x, given=given), expected, atol=1e-4)
    assert_allclose(mtp.sample(model, x, 4000, given=given, key=key).mean(0), expected, atol=0.04)
    assert_allclose(mtp.sample(model, x, 4000, key=key).mean(0), joint @ sets, atol=0.04)


@pytest.mark.wide
def test_auto_inside_a_wrapper_still_sees_labels(rng, key):
    x = rng.normal(size=(80, 3))
    y = x[:, :2] + 0.3 * rng.normal(size=(80, 2)) > 0
    model = mtp.fit(mtp.Calibrated(mtp.auto(), folds=2), x[:60], y[:60], key=key)
    assert np.isin(mtp.predict(model, x), [0, 1]).all()
    assert mtp.metrics.hamming(y[60:], mtp.predict(model, x[60:])) < 0.25
    assert mtp.region(model, x).sets()[0].shape == (4, 2)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="need a depth"):
        mtp.Forest(bins=64)
    with pytest.raises(ValueError, match="depth is at most 12"):
        mtp.Boosted(depth=30)


@pytest.fixture
def three_shapes(rng):
    x = rng.normal(size=(3600, 5))
    signal = np.c_[np.sin(2 * x[:, 0]), x[:, 1], x[:, 2] > 0]
    return x, signal + 0.2 * rng.normal(size=signal.shape), signal


@pytest.mark.wide
def test_intervals_hold_with_holes_and_beside_an_outlier(three_shapes, rng, key):
    x, y, signal = three_shapes
    seen = np.where(rng.random((600, 3)) < 0.1, np.nan, y[:600])
    seen[5, 0] = 100
    model = mtp.fit(mtp.Boosted(losses.Gaussian()), x[:600], seen, key=key)
    covered = mtp.metrics.coverage(y[600:], mtp.interval(model, x[600:]), per_target=True)
    assert_allclose(covered[1:], 0.9, atol=0.035)
    assert (mtp.predict(model, x[600:]) - signal[600:]).std(0)[1:].max() < 0.25


@pytest.mark.wide
def test_one_wild_row_does_not_decide(three_shapes, key):
    x, y, signal = three_shapes
    is_first = np.arange(600)[:, None] == 0
    for loss, seen, weight in [
        (losses.Huber(), y[:600] + 1e6 * is_first, None),
        (losses.Squared(), y[:600], 1 + 1e4 * is_first[:, 0]),
    ]:
        model = mtp.fit(mtp.Boosted(loss), x[:600], seen, weight=weight, key=key)
        assert np.square(mtp.predict(model, x[600:]) - signal[600:]).mean(0).max() < 0.2**2
    with pytest.raises(mtp.FitError, match="Standardized"):
        mtp.fit(mtp.Boosted(), x[:600], y[:600] * 1e-19, key=key)


@pytest.mark.wide
def test_a_target_that_only_held_out_rows_measure_keeps_its_level(rng, key):
    x, y = rng.normal(size=(4100, 2)), np.where(np.eye(4100, 40) > 0, 5.0, np.nan)
    assert_allclose(mtp.predict(mtp.fit(mtp.Boosted(depth=2), x, y, key=key), x[:3]), 5)


def test_a_feature_that_decides_y_is_not_lost_by_sampling(rng, key):
    x = rng.random((1500, 8))
    y = np.sin(6 * x[:, 0])

    def error(features):
        model = mtp.fit(mtp.Boosted(rounds=60, features=features), x[:500], y[:500], key=key)
        return np.std(mtp.predict(model, x[500:]) - y[500:])

    assert error(0.5) < 1.5 * error(1.0)


def test_the_held_out_correction_finds_each_quantile(rng):
    loss = losses.Quantiles()
    found = jax.jit(lambda y: best_offset(loss, y, jnp.zeros((501, 40)), jnp.ones((501, 1))))
    for size in np.geomspace(0.003, 10, 12):
        y = size * (rng.normal(size=(501, 8)) + rng.normal(size=8))
        assert_allclose(found(y), np.quantile(y, loss.levels, 0).ravel(), atol=0.01 * size)


def absolute(y, y_hat):
    return jnp.abs(y - y_hat).sum()


@pytest.mark.parametrize(
    ("loss", "unit"), [(absolute, 1), pytest.param(losses.Huber(), 1e5, marks=pytest.mark.wide)]
)
def test_many_zeros_do_not_stall_a_loss_with_a_kink(loss, unit, rng, key):
    x = rng.normal(size=(2600, 4))
    y = unit * np.maximum(x[:, 0] + x[:, 1] + 0.3 * rng.normal(size=2600) - 1, 0)
    model = mtp.fit(mtp.Boosted(loss, rounds=100), x[:600], y[:600], key=key)
    peer = GradientBoostingRegressor(loss="absolute_error", random_state=0).fit(x[:600], y[:600])
    found, expected = (
        np.abs(y_hat - y[600:]).mean()
        for y_hat in (mtp.predict(model, x[600:]), peer.predict(x[600:]))
    )
    assert found < min(1.1 * expected, 0.6 * y.mean())
