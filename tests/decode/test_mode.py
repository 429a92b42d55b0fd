import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mtpjax as mtp
from mtpjax.decode import Mode


def test_the_mode_catches_nearly_what_a_grid_search_does(rng):
    points = rng.normal(size=(20, 3, 2)).repeat(100, 1) + rng.exponential(0.4, (20, 300, 2))
    weights = rng.dirichlet(np.ones(300), 20)
    found = np.asarray(Mode(1.0, np.array([2, 1]))(mtp.Points.of(points * [2, 1], weights))) / [
        2,
        1,
    ]
    grid = np.stack(np.meshgrid(*[np.arange(-3, 3, 0.05)] * 2), -1).reshape(-1, 1, 2)
    ratios = [
        (np.linalg.norm(row - center, axis=1) < 0.5)
        @ w
        / ((np.linalg.norm(row - grid, axis=2) < 0.5) @ w).max()
        for row, w, center in zip(points, weights, found, strict=True)
    ]
    assert np.mean(ratios) > 0.97 and min(ratios) > 0.9


def test_a_skewed_cloud_and_a_ring():
    exponential = -np.log1p(-(np.arange(2000) + 0.5) / 2000)
    modes = mtp.Points.of(exponential[None, :, None]).modes(2, 1.0)
    assert_allclose(modes.masses[0], [1 - np.exp(-1), np.exp(-1) - np.exp(-2)], atol=0.012)
    angle = np.linspace(0, 2 * np.pi, 60)
    ring = np.r_[0.47 * np.c_[np.sin(angle), np.cos(angle)] + 3, np.zeros((40, 2))]
    assert_allclose(mtp.Points.of(ring[None]).modes(1, 1.0).masses, 0.6, atol=1e-6)


def test_quantiles_and_samples(rng):
    points, weights = rng.normal(size=(2, 9, 3)), rng.dirichlet(np.ones(9), 2)
    weights[:, 0] = 0
    cloud, q = mtp.Points.of(points, weights), [0, 0.3, 0.5, 1]
    for row in range(2):
        expected = np.quantile(points[row], q, 0, method="inverted_cdf", weights=weights[row])
        assert_allclose(cloud.quantile(q)[:, row], expected, rtol=1e-6)
    assert_allclose(cloud.sample(20_000, jax.random.key(0)).mean(0), cloud.mean(), atol=0.03)
    with pytest.raises(ValueError, match="between 0 and 1"):
        cloud.quantile(50)
