"""Exact copies of rows, which must not make held-out errors look small."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mtpjax as mtp
from mtpjax.numerics.copies import without_copies


def test_copies_are_merged_unless_other_rows_share_their_targets():
    x = np.array([[0.0], [1], [0], [2], [2], [3], [1], [1], [0]])
    y = np.array([[5.0], [6], [5], [7], [7], [7], [6], [6], [8]])
    weight = np.array([[1.0], [0], [2], [1], [1], [1], [3], [4], [1]])
    found = jax.jit(without_copies)(x, y, weight)
    assert_array_equal(found[:, 0], [3, 0, 0, 1, 1, 1, 7, 0, 1])


@pytest.fixture
def problem(rng):
    x = rng.normal(size=(1060, 4))
    return x, np.c_[np.sin(2 * x[:, 0]), x[:, 1] + x[:, 2]] + 0.3 * rng.normal(size=(1060, 2))


def coverage_of(model, x, y):
    return mtp.metrics.coverage(y[-800:], mtp.interval(model, x[-800:]), per_target=True)


@pytest.mark.parametrize(
    "learner",
    [
        mtp.KernelRidge(alpha=0.01),
        *(
            pytest.param(learner, marks=pytest.mark.wide)
            for learner in (
                mtp.Calibrated(mtp.KernelRidge(alpha=0.01)),
                mtp.Calibrated(mtp.Forest(30)),
                mtp.Boosted(mtp.losses.Gaussian()),
                mtp.auto(),
            )
        ),
    ],
    ids=repr,
)
def test_intervals_hold_when_every_row_has_copies(learner, problem, key):
    (x, y), rows = problem, np.arange(240) % 60
    model = mtp.fit(learner, x[rows], y[rows], key=key)
    assert 0.82 < coverage_of(model, x, y).mean() < 0.97


@pytest.mark.wide
def test_a_network_gives_the_intervals_that_it_gives_without_the_copies(problem, key):
    (x, y), learner = problem, mtp.MLP(loss=mtp.losses.Gaussian())
    found, expected = (
        mtp.interval(mtp.fit(learner, x[rows], y[rows], key=key), x)
        for rows in (np.arange(240) % 60, np.arange(60))
    )
    assert_allclose(found, expected, atol=0.01)


@pytest.mark.wide
def test_auto_ignores_the_scale_of_the_weights_and_a_barely_measured_target(problem, key):
    x, y = problem
    seen = np.where((np.arange(240) >= 2)[:, None] & [False, True], np.nan, y[:240])
    plain, small = (
        mtp.fit(mtp.auto(), x[:240], seen, weight=np.full(240, size), key=key) for size in (1, 1e-4)
    )
    assert_allclose(mtp.predict(small, x)[:, 0], mtp.predict(plain, x)[:, 0], atol=0.05)
    assert 0.84 < coverage_of(plain, x, y)[0] < 0.96
