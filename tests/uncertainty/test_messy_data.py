"""Distributions of data with names, repeats, uneven weights and limits."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import mtpjax as mtp
from mtpjax import metrics
from mtpjax.numerics.resampling import sample_of_rows


@pytest.mark.wide
@pytest.mark.parametrize("form", ["gaussian", "points"])
def test_a_distribution_matches_columns_by_name(problem, form):
    x, y = problem[0], pd.DataFrame(problem[1] * [1, 5, 25], columns=list("abc"))
    found = mtp.distribution(mtp.fit(mtp.Ridge(), x, y), x)
    found = found if form == "gaussian" else found.as_points()
    asked = [lambda y: found.given(y.assign(b=np.nan)).mean()]
    asked += [lambda y, m=m: m(y, found) for m in (metrics.crps, metrics.energy_score)]
    asked += [lambda y: metrics.coverage(y, found)]
    asked += [found.log_prob] if form == "gaussian" else []
    for ask in asked:
        assert_allclose(ask(y[list("cab")]), ask(y), rtol=2e-2)
    with pytest.raises(ValueError, match="'d'"):
        metrics.crps(y.rename(columns={"c": "d"}), found)


def test_repeated_cells_have_no_distribution(problem):
    x, y, _ = problem
    rows, targets = np.nonzero(np.ones(y.shape))
    cells = mtp.Cells(*(np.tile(a, 2) for a in (rows, targets, y.ravel())))
    with pytest.raises(mtp.Unsupported, match="repeated Cells"):
        mtp.interval(mtp.fit(mtp.Ridge(), x, cells), x)
    once = mtp.fit(mtp.Ridge(), x, cells, weight=np.arange(2 * y.size) < y.size)
    assert_allclose(mtp.interval(once, x), mtp.interval(mtp.fit(mtp.Ridge(), x, y), x), atol=1e-5)


def test_a_sample_of_rows_follows_the_weights(rng):
    weight = np.where(np.arange(6000) % 30, 1e-8, 1.0)
    rows, stands_for = map(np.asarray, sample_of_rows(weight[:, None], 256))
    assert set(np.flatnonzero(weight == 1)) <= set(rows[stands_for == 1])
    weight, values = 0.999 ** np.arange(6000), np.linspace(0, 1, 6000)
    rows, stands_for = map(np.asarray, sample_of_rows(weight[:, None], 256))
    assert_allclose((weight * values)[rows] @ stands_for, weight @ values, rtol=0.02)


@pytest.mark.wide
def test_counts_stay_at_or_above_zero(rng, key):
    x = rng.normal(size=(300, 2))
    y = rng.poisson(np.exp(x[:, :1] - 1 + rng.normal(size=(300, 1))), (300, 2))
    logs = mtp.fit(mtp.Transformed(mtp.Ridge(), "log1p"), x, y)
    assert mtp.predict(logs, 2 * x).min() >= 0
    forest = mtp.fit(mtp.Forest(30), x, y, key=key)
    given = np.tile([0, np.nan], (300, 1))
    assert mtp.predict(forest, x, given=given).min() >= 0


def test_a_single_targets_density_takes_a_vector(problem):
    x, y = problem[0], problem[1][:, 0]
    found = mtp.distribution(mtp.fit(mtp.Ridge(), x, y), x)
    expected = norm.logpdf(y, found.mean()[:, 0], found.deviation()[:, 0])
    assert_allclose(found.log_prob(y), expected, atol=1e-4)


@mtp.value
class Zero:
    """It is sure that every target is 0, up to the rounding of a change of units."""

    def fit(self, x, y, weight, key):
        return self

    def predict(self, x):
        return 0 * x[:, :2] + 1e-8

    def distribution(self, x, given, key):
        cloud = mtp.Points.of(self.predict(x)[:, None].repeat(4, 1))
        return dataclasses.replace(cloud, unit=0.1 * cloud.unit)


@pytest.mark.wide
def test_a_cloud_without_spread_still_gets_a_region(rng):
    x, y = rng.normal(size=(600, 2)), 1.0 * (rng.random((600, 2)) < 0.01)
    found = mtp.region(mtp.fit(mtp.Calibrated(Zero()), x[:300], y[:300]), x[300:])
    assert (found.contains(y[300:]) == (y[300:] == 0).all(1)).all()


@pytest.mark.wide
@pytest.mark.parametrize("learner", [mtp.Ridge(), mtp.Calibrated(mtp.Ridge())], ids=repr)
def test_a_region_covers_when_hardly_any_row_is_whole(learner):
    covered = []
    for rng in map(np.random.default_rng, range(100, 106)):
        x = rng.normal(size=(400, 2))
        y = x[:, :1] + rng.normal(size=(400, 5)) @ rng.normal(size=(5, 5))
        holed = np.where(rng.random((200, 5)) < 0.7, np.nan, y[:200])
        covered.append(mtp.region(mtp.fit(learner, x[:200], holed), x[200:]).contains(y[200:]))
    assert 0.87 < np.mean(covered) < 0.99


@pytest.mark.wide
def test_an_interval_covers_new_groups_when_the_old_are_few():
    covered, groups = [], np.r_[np.arange(100) % 4, 4:104]
    learner = mtp.Calibrated(mtp.Ridge(), folds=mtp.folds.Grouped(groups[:100], 4))
    for rng in map(np.random.default_rng, range(100, 200)):
        x = rng.normal(size=(200, 2))
        y = x + rng.normal(size=(104, 2))[groups] + 0.3 * rng.normal(size=x.shape)
        found = mtp.interval(mtp.fit(learner, x[:100], y[:100]), x[100:])
        covered.append(mtp.metrics.coverage(y[100:], found))
    assert 0.88 < np.mean(covered) < 0.96


@pytest.mark.parametrize("features", [8, 80])
def test_a_precomputed_kernel_is_less_sure_of_larger_rows(rng, features):
    x = rng.normal(size=(150, features)) * np.repeat([1, 1, 3], 50)[:, None]
    y = x[:50] @ rng.normal(size=(features, 2)) + rng.normal(size=(50, 2))
    model = mtp.fit(mtp.KernelRidge(mtp.kernels.Precomputed()), x[:50] @ x[:50].T, y)
    found = mtp.distribution(model, x[50:] @ x[:50].T).deviation()
    exact = mtp.distribution(mtp.fit(mtp.Ridge(), x[:50], y), x[50:]).deviation()
    np.testing.assert_allclose(np.median((found / exact).reshape(2, -1), 1), 1, atol=0.15)


def repeated_coverage(learner, draw, verb, repeats):
    """The mean coverage of 200 new rows. `draw(rng)` gives x, y and the training y."""
    found = []
    for x, y, seen in map(draw, map(np.random.default_rng, range(100, 100 + repeats))):
        model = mtp.fit(learner, x[: len(seen)], seen)
        found.append(mtp.metrics.coverage(y[-200:], verb(model, x[-200:])))
    return np.mean(found)


@pytest.mark.wide
def test_a_region_covers_new_samples_when_the_old_were_measured_thrice():
    def draw(rng):
        x = rng.normal(size=(230, 2))
        sample = np.r_[np.arange(90) // 3, 30:230]
        y = (x[:, :1] + rng.normal(size=(230, 4)))[sample] + 0.05 * rng.normal(size=(290, 4))
        return x[sample], y, y[:90]

    assert 0.82 < repeated_coverage(mtp.Calibrated(mtp.Ridge()), draw, mtp.region, 20) < 0.96


def test_a_gaussian_interval_covers_with_five_rows():
    def draw(rng):
        x = rng.normal(size=(205, 1))
        y = x + rng.normal(size=(205, 3))
        return x, y, y[:5]

    assert 0.86 < repeated_coverage(mtp.Ridge(), draw, mtp.interval, 100) < 0.94


def test_a_constant_target_leaves_the_density_of_the_others(problem):
    x, y = problem[:2]
    wider = np.c_[y, np.full(len(y), 7.3)]
    model = mtp.fit(mtp.Ridge(), x, wider)
    others = mtp.log_prob(model, x, np.c_[y, np.full(len(y), np.nan)])
    np.testing.assert_allclose(mtp.log_prob(model, x, wider), others, rtol=1e-5)
    assert np.isfinite(others).all() and np.isneginf(mtp.log_prob(model, x, wider + 1)).all()


def test_a_known_twin_of_a_target_pins_it_down(rng):
    x, y = rng.normal(size=(60, 2)), rng.normal(size=(60, 6))
    y[:, 5] = y[:, 4] + 0.03 * rng.normal(size=60)
    given = np.where(np.arange(6) == 4, y, np.nan)
    found = mtp.distribution(mtp.fit(mtp.Ridge(), x, y), x, given=given).deviation()
    np.testing.assert_allclose(found[:, 5].mean(), 0.03, rtol=0.3)
