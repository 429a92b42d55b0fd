"""Metrics of distributions, by their formulas, and inside `cross_validate` and `Tuned`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import mtpjax as mtp
from mtpjax.metrics import coverage, crps, energy_score


def by_formula(points, weights, y):
    """E‖Y − y‖ − ½ E‖Y − Y′‖ for one row, on its measured targets."""
    errors = (points - y)[:, ~np.isnan(y)]
    between = np.linalg.norm(errors[:, None] - errors, axis=2)
    return weights @ np.linalg.norm(errors, axis=1) - weights @ between @ weights / 2


def test_scores_of_weighted_points_with_holes(rng):
    points, y = rng.normal(size=(9, 20, 3)).round(1), rng.normal(size=(9, 3))
    weights, weight = rng.dirichlet(np.ones(20), 9), rng.uniform(0.5, 2, 9)
    y[0] = y[1, 0] = y[2, 1:] = np.nan
    cloud, rows = mtp.Points.of(points, weights), list(zip(points, weights, y, strict=True))
    cells = np.array([[by_formula(p[:, [j]], w, y[[j]]) for j in range(3)] for p, w, y in rows])
    counts = weight[:, None] * ~np.isnan(y)
    assert_allclose(crps(y, cloud, weight=weight), np.average(cells, weights=counts), rtol=1e-5)
    scale = np.array([1, 2, 0.5])
    each = [by_formula(p / scale, w, y / scale) for p, w, y in rows]
    expected = np.average(each, weights=counts.max(1))
    assert_allclose(energy_score(y, cloud, scale, weight=weight), expected, rtol=1e-5)
    low, high = points.min(1) / 2, points.max(1) / 2
    expected = np.average((low <= y) & (y <= high), 0, counts)
    assert_allclose(coverage(y, (low, high), weight=weight, per_target=True), expected, rtol=1e-5)


def test_a_gaussians_crps_is_the_integral(problem, rng):
    x, y, x_new = problem
    found, truth = mtp.distribution(mtp.fit(mtp.Ridge(), x, y), x_new), rng.normal(size=(30, 3))
    grid = np.linspace(-10, 10, 20_001)[:, None, None]
    gaps = norm.cdf(grid, found.center, found.scale) - (grid >= truth)
    assert_allclose(crps(truth, found), np.square(gaps).sum(0).mean() / 1000, rtol=1e-3)


@pytest.mark.wide
def test_cross_validate_and_tuned_score_held_out_forecasts(problem):
    x, y, _ = problem
    y, fold, alphas = y + 100, np.arange(120) % 4, [1.0, 3000.0]

    def by_hand(alpha):
        for test in fold == np.arange(4)[:, None]:
            found = mtp.distribution(mtp.fit(mtp.Ridge(alpha), x[~test], y[~test]), x[test])
            yield [metric(y[test], found) for metric in (crps, coverage, energy_score)]

    expected = np.array([list(by_hand(alpha)) for alpha in alphas])
    run = mtp.cross_validate(mtp.Ridge(), x, y, metrics=[crps, coverage, energy_score], folds=fold)
    assert_allclose(np.transpose(list(run.scores.values())), expected[0], rtol=1e-3)
    model = mtp.fit(mtp.Tuned(mtp.Ridge(), {"alpha": alphas}, crps, fold), x, y)
    assert_allclose(model.scores, expected[..., 0].mean(1), rtol=1e-3)
    assert model.chosen == {"alpha": 1.0}
