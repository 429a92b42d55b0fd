import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

import mtpjax as mtp


def fitted(learner, x, y, x_new, **options):
    return mtp.predict(mtp.fit(learner, x, y, **options), x_new)


@pytest.mark.parametrize(("targets", "depth", "leaf_size"), [(1, None, 6), (3, 3, 1)])
def test_a_tree_matches_sklearn(targets, depth, leaf_size):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(500, 4)).astype(np.float32)
        x[:, 3] = rng.integers(3, size=500)
        y = np.sin(x[:400] @ rng.normal(size=(4, targets))) + 0.1 * rng.normal(size=(400, targets))
        weight = rng.uniform(0.2, 1.9, 400) * (rng.random(400) > 0.1)
        peer = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=leaf_size)
        expected = peer.fit(x[:400], y, weight).predict(x[400:]).reshape(100, -1)
        found = fitted(mtp.Tree(depth, leaf_size), x[:400], y, x[400:], weight=weight)
        assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("targets", [100, 500])
def test_many_targets_match_sklearn(rng, targets):
    x = rng.normal(size=(1200, 3)).astype(np.float32)
    y = np.sin(x @ rng.normal(size=(3, targets)))
    expected = DecisionTreeRegressor(max_depth=3).fit(x, y).predict(x)
    assert_allclose(fitted(mtp.Tree(3), x, y, x), expected, atol=1e-5)


def test_a_full_tree_matches_sklearn_where_no_features_can_tie(rng):
    x, y = rng.normal(size=(300, 1)).astype(np.float32), rng.normal(size=200) + 1000
    expected = DecisionTreeRegressor().fit(x[:200], y).predict(x[200:])
    assert_allclose(fitted(mtp.Tree(), x[:200], y, x[200:]), expected, rtol=1e-7)


def test_a_tree_of_depth_two_hundred_is_exact_and_small():
    x, y = np.arange(200.0)[:, None], np.arange(200) % 2
    assert DecisionTreeRegressor().fit(x, y).get_depth() == 199
    model = mtp.fit(mtp.Tree(), x, y)
    assert_array_equal(mtp.predict(model, x), y)
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(model)) < 30 * len(x)


def test_splits_without_gain_still_solve_xor():
    x = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    assert_array_equal(fitted(mtp.Tree(), x, [0, 1, 1, 0], x), [0, 1, 1, 0])


def brute_force(x, y, weight, x_new, depth, above):
    """A tree under per-cell weights, by trying every cut."""

    def mean(rows):
        total = weight[rows].sum(0)
        return np.where(total > 0, (weight * y)[rows].sum(0) / np.maximum(total, 1e-99), above)

    def error(rows):
        return (weight * (y - mean(rows)) ** 2)[rows].sum()

    here = mean(slice(None))
    if depth == 0:
        return np.tile(here, (len(x_new), 1))
    cuts = [(j, t) for j, c in enumerate(np.sort(x.T)) for t in (c[1:] + c[:-1]) / 2]
    j, t = min(cuts, key=lambda cut: sum(error((x[:, cut[0]] > cut[1]) == s) for s in (0, 1)))
    left, right = (
        brute_force(x[rows], y[rows], weight[rows], x_new, depth - 1, here)
        for rows in (x[:, j] <= t, x[:, j] > t)
    )
    return np.where(x_new[:, j : j + 1] > t, right, left)


def test_cell_weights_and_holes_match_brute_force(problem, rng):
    x, y, x_new = problem
    y[:, 0] += 5 * (x[:, 0] > 0)
    weight = rng.uniform(0.5, 2, y.shape)
    weight[x[:, 0] > -0.2, 2] = 0  # whole nodes lack this target
    found = fitted(mtp.Tree(3), x, np.where(weight > 0, y, np.nan), x_new, weight=weight)
    assert_allclose(found, brute_force(x, y, weight, x_new, 3, 0), atol=1e-5)


@pytest.mark.parametrize(
    ("ours", "peer"),
    [
        (mtp.Forest(), RandomForestRegressor(random_state=0)),
        (mtp.Forest(features=0.34), RandomForestRegressor(max_features=2, random_state=0)),
        (mtp.Forest(bootstrap=False, splits="random"), ExtraTreesRegressor(random_state=0)),
    ],
)
def test_forests_score_as_sklearn_does(rng, key, ours, peer):
    x = rng.normal(size=(1300, 6))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.1 * rng.normal(size=1300)
    padded = np.c_[x, np.zeros((1300, 6))]  # feature sampling ignores constant columns
    found = mtp.metrics.mse(y[300:], fitted(ours, padded[:300], y[:300], padded[300:], key=key))
    expected = mtp.metrics.mse(y[300:], peer.fit(x[:300], y[:300]).predict(x[300:]))
    assert abs(found / expected - 1) < 0.08


def test_out_of_bag_uses_just_the_trees_that_missed_a_row(problem, key):
    x, y, _ = problem
    model = mtp.fit(mtp.Forest(6), x, y, key=key)
    members = np.asarray(mtp.predict_members(model, x))
    missed = (members != y.astype(np.float32)).any(
        -1, keepdims=True
    )  # a full tree recalls its rows
    assert abs(missed.mean() - np.exp(-1)) < 0.04
    expected = np.ma.array(members, mask=~np.repeat(missed, 3, -1)).mean(0).filled(np.nan)
    assert_allclose(mtp.out_of_bag(model, x), expected, atol=1e-6)
    assert_allclose(mtp.predict(model, x), members.mean(0), atol=1e-6)


@pytest.mark.wide
def test_the_accelerator_form_grows_the_same_trees(problem, key, pretend_accelerator):
    x, y, x_new = (np.round(a * 64) for a in problem)
    learner = mtp.Forest(2, leaf_size=8)
    expected = fitted(learner, x[:32], y[:32], x_new, key=key)
    pretend_accelerator(use_it=True)
    assert_allclose(fitted(learner, x[:32], y[:32], x_new, key=key), expected, atol=1e-4)


@pytest.mark.parametrize("holes", [False, True])
@pytest.mark.wide
def test_random_splits_recall_the_rows_and_keep_the_leaf_size(problem, rng, key, holes):
    x, y, _ = problem
    y = np.where(rng.random(y.shape) < 0.2 * holes, np.nan, y)
    y[np.isnan(y).all(1)] = 0
    found = fitted(mtp.Tree(features=2, splits="random"), x, y, x, key=key)
    assert_allclose(found[y == y], y[y == y], atol=1e-6)
    found = np.asarray(fitted(mtp.Tree(leaf_size=7, splits="random"), x, y, x, key=key))
    values, leaf, sizes = np.unique(found, axis=0, return_inverse=True, return_counts=True)
    assert sizes.min() >= 7 and len(sizes) > 4
    assert_allclose(values, [np.nanmean(y[leaf == k], 0) for k in range(len(sizes))], atol=1e-5)
