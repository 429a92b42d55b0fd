"""`Calibrated`, `interval` and `region`: coverage over repeated splits, and brute force."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

import mtpjax as mtp
from mtpjax.distributions.conformal import threshold

ROWS, NEW_ROWS, SPLITS = 200, 128, 200
GROUPS = np.arange(ROWS + NEW_ROWS) // 4


@jax.jit
def answers(learner, x, y, weight, y_new, level=0.9):
    model = mtp.fit(learner, x[:ROWS], y, weight=weight, key=jax.random.key(0))
    region = mtp.region(model, x[ROWS:], level)
    return *mtp.interval(model, x[ROWS:], level), region.contains(y_new)


def coverages(learner, draw, level=0.9):
    """The mean coverage of each target's intervals, and last that of the regions."""
    rng, found = np.random.default_rng(0), []
    for _ in range(SPLITS):
        x, y, weight = draw(rng)
        y, y_new = y[:ROWS], y[ROWS:]
        low, high, is_inside = jax.device_get(answers(learner, x, y, weight, y_new, level))
        found.append([*((low <= y_new) & (y_new <= high)).mean(0), is_inside.mean()])
    return np.mean(found, 0)


def skewed(rng):
    x = rng.normal(size=(ROWS + NEW_ROWS, 4))
    noise = rng.exponential(size=(len(x), 3)).cumsum(1) * (1 + (x[:, 3:] > 0))
    return x, x[:, :3] + noise, np.ones(ROWS)


def with_holes(rng):
    x, y, weight = skewed(rng)
    y[:ROWS][rng.random((ROWS, 3)) < 0.3] = np.nan
    return x, y, weight


def reweighted(rng):
    """Half the training rows are noisy, but only a fifth of the new ones, as the weights say."""
    x = rng.normal(size=(ROWS + NEW_ROWS, 4))
    is_noisy = rng.random(len(x)) < np.where(np.arange(len(x)) < ROWS, 0.5, 0.2)
    y = x[:, :3] + rng.normal(size=(len(x), 3)) * (1 + 3 * is_noisy[:, None])
    return x, y, np.where(is_noisy, 1, 4.0)[:ROWS]


def two_modes(rng, holes=0.0):
    x = rng.normal(size=(ROWS + NEW_ROWS, 4))
    y = x[:, :1] + rng.choice([-2, 2], (len(x), 3)) + 0.3 * rng.normal(size=(len(x), 3))
    y[:ROWS][rng.random((ROWS, 3)) < holes] = np.nan
    return x, y, np.ones(ROWS)


def two_modes_with_holes(rng):
    return two_modes(rng, 0.3)


def grouped(rng):
    """A group's rows are near copies, so plain folds would find their errors too small."""
    x, y, weight = skewed(rng)
    return x[GROUPS] + 0.01 * x, y[GROUPS] + 0.1 * rng.normal(size=y.shape), weight


def serial(rng):
    x, y, weight = skewed(rng)
    return x, y + np.roll(y - x[:, :3], 1, 0), weight


RIDGE = mtp.Calibrated(mtp.Ridge())


def by_group(folds):
    return mtp.Calibrated(mtp.KernelRidge(alpha=0.1), mtp.folds.Grouped(GROUPS[:ROWS], folds))


TOO_WIDE = pytest.mark.xfail(strict=True, reason="with 45 of 50 groups in a fit, regions hold .925")


@pytest.mark.wide
@pytest.mark.parametrize(
    ("learner", "draw", "level"),
    [
        (RIDGE, skewed, 0.9),
        (RIDGE, skewed, 0.6),
        (RIDGE, with_holes, 0.9),
        (RIDGE, reweighted, 0.9),
        (RIDGE, two_modes, 0.9),
        (RIDGE, two_modes_with_holes, 0.9),
        pytest.param(by_group(10), grouped, 0.9, marks=TOO_WIDE),
        (by_group(25), grouped, 0.9),
        (mtp.Calibrated(mtp.Forest(10, leaf_size=5), mtp.folds.Forward(4)), serial, 0.9),
    ],
)
def test_coverage_over_repeated_splits(learner, draw, level):
    assert_allclose(coverages(learner, draw, level), level, atol=0.02)


@pytest.mark.wide
@pytest.mark.parametrize(("rows", "is_bounded"), [(8, False), (9, True)])
def test_too_few_rows_give_unbounded_answers(rng, rows, is_bounded):
    x, y, _ = skewed(rng)
    found = answers(RIDGE, x, y[:ROWS], 1.0 * (np.arange(ROWS) < rows), y[ROWS:] + 1e6, 0.9)
    assert_array_equal(np.isfinite(found[:2]), is_bounded)
    assert_array_equal(found[2], not is_bounded)


@pytest.mark.wide
def test_a_region_splits_between_modes_and_a_hole_takes_one(rng):
    x, y, weight = two_modes(rng)

    def share_inside(y_new):
        return answers(RIDGE, x, y[:ROWS], weight, y_new, 0.9)[2].mean()

    assert share_inside(np.tile(x[ROWS:, :1], 3)) == 0  # the mean, which lies between the modes
    assert share_inside(y[ROWS:] * [1, 1, np.nan]) >= share_inside(y[ROWS:]) > 0.8


def test_the_threshold_is_the_conformal_order_statistic(rng):
    scores = rng.normal(size=40)
    for count, percent in itertools.product([1, 8, 9, 19, 39, 40], [50, 80, 90, 95]):
        rank = -(-(count + 1) * percent // 100)
        expected = np.append(np.sort(scores[:count]), np.inf)[rank - 1]
        found = jax.jit(threshold)(scores, 2.0 * (np.arange(40) < count), percent / 100)
        assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.wide
def test_a_regions_volume_is_the_share_of_a_box_that_it_contains(rng):
    x, y, _ = two_modes(rng)
    model, at = mtp.fit(RIDGE, x, y[:, :2]), np.zeros((8192, 4))
    share = mtp.region(model, at).contains(rng.uniform(-5, 5, (8192, 2))).mean()
    volume = mtp.region(model, at[:1]).volume()
    assert_allclose(volume, 100 * share, rtol=0.1)
    assert volume < 12  # the best region has 5.2, and the best box 23


def sets_by_brute_force(x, labels, x_new):
    """The probabilities (n, 8) of all sets, and the mass of the likelier ones for each."""
    fits = [LogisticRegression(tol=1e-10).fit(x, label) for label in labels.T]
    on = np.stack([one.predict_proba(x_new)[:, 1] for one in fits], 1)[:, None]
    sets = np.array(list(itertools.product([0, 1], repeat=3)))
    joint = np.where(sets, on, 1 - on).prod(2)
    return sets, (joint[:, None] * (joint[:, None] > joint[..., None])).sum(2)


def assert_region_is(region, sets, expected):
    listed, is_inside = region.sets()
    assert_array_equal(is_inside, expected[:, np.argmax(np.all(listed[:, None] == sets, 2), 1)])
    assert_array_equal(region.volume(), expected.sum(1))


def test_a_region_of_labels_is_the_likeliest_sets(problem):
    x, y, x_new = problem
    sets, likelier = sets_by_brute_force(x, y > 0, x_new)
    region = mtp.region(mtp.fit(mtp.Logistic(), x, y > 0), x_new, 0.8)
    assert_region_is(region, sets, likelier <= 0.8)


@pytest.mark.wide
def test_a_calibrated_region_of_labels_by_brute_force(problem):
    x, y, x_new = problem
    labels, fold, scores = y > 0, np.arange(120) % 3, []
    for test in fold == np.arange(3)[:, None]:
        _, likelier = sets_by_brute_force(x[~test], labels[~test], x[test])
        scores.extend(likelier[np.arange(40), labels[test] @ [4, 2, 1]])
    sets, likelier = sets_by_brute_force(x, labels, x_new)
    region = mtp.region(mtp.fit(mtp.Calibrated(mtp.Logistic(), fold), x, labels), x_new)
    assert_region_is(region, sets, likelier <= np.sort(scores)[108])  # ⌈121 × 0.9⌉ = 109


def test_bad_requests_are_refused(problem, key):
    x, y, x_new = problem
    model = mtp.fit(mtp.Ridge(), x, y)
    for verb, level in itertools.product([mtp.interval, mtp.region], [0, 1, 90, [0.5, 0.9]]):
        with pytest.raises(ValueError, match="between 0 and 1"):
            verb(model, x_new, level)
    with pytest.raises(mtp.Unsupported, match="Calibrated"):
        mtp.region(mtp.fit(mtp.Chain(mtp.Ridge()), x, y), x_new)
    with pytest.raises(mtp.Unsupported, match="Calibrated"):
        mtp.interval(mtp.fit(mtp.Independent(mtp.Ridge()), x, y), x_new)


@pytest.mark.parametrize("wrap", [lambda base: base, mtp.Calibrated], ids=["plain", "calibrated"])
@pytest.mark.wide
def test_an_interval_holds_ratings_that_fall_on_its_ends(rng, key, wrap):
    x = rng.normal(size=(600, 2))
    y = rng.choice([0, 0.1, 0.7], (600, 6), p=[0.8, 0.1, 0.1])
    model = mtp.fit(wrap(mtp.Standardized(mtp.Forest(), targets=True)), x[:300], y[:300], key=key)
    low, high = map(np.asarray, mtp.interval(model, x[300:]))
    assert (((low <= y[300:]) & (y[300:] <= high)).mean(0) > 0.85).all()
    assert low.min() > -1e-4 and high.max() < 0.7001
