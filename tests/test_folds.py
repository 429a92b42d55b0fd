import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import TimeSeriesSplit

from mtpjax import folds
from mtpjax.folds import settings


def split(splitter, live, y=None, key=None):
    return map(np.asarray, jax.jit(lambda s: s.split(np.asarray(live), y, key))(splitter))


def test_groups_stay_whole_and_folds_even(rng, key):
    groups = rng.choice(list("abcdefghijklmnopqrst"), 200)
    train, test = split(folds.Grouped(groups, 4), np.ones(200, bool), key=key)
    assert (test.sum(0) == 1).all() and np.ptp(test.sum(1)) < 8
    assert not any(set(groups[a]) & set(groups[b]) for a, b in zip(train, test, strict=True))
    with pytest.raises(ValueError, match="cannot fill"):
        folds.Grouped(groups, 21)


@pytest.mark.parametrize("window", [None, 12])
def test_forward_matches_sklearn_on_the_live_rows_in_time_order(rng, window):
    times, live = rng.permutation(50), rng.random(50) < 0.8
    rows = np.flatnonzero(live)[times[live].argsort()]
    ours = zip(*split(folds.Forward(3, gap=2, times=times, window=window), live), strict=True)
    theirs = TimeSeriesSplit(3, gap=2, max_train_size=window).split(rows)
    for masks, expected in zip(ours, theirs, strict=True):
        for mask, index in zip(masks, expected, strict=True):
            assert_array_equal(np.flatnonzero(mask), np.sort(rows[index]))


def test_stratified_folds_share_out_rare_labels(rng, key):
    y = (rng.random((203, 6)) < [0.03, 0.05, 0.1, 0.2, 0.3, 0.5]).astype(float)
    _, test = split(folds.Stratified(5), np.ones(203, bool), y, key)
    assert np.ptp(test.sum(1)) == 1
    assert (np.ptp(test @ y, axis=0) <= [1, 1, 2, 3, 4, 6]).all()


def test_blocks_share_no_row_group_and_no_target_with_their_training_cells():
    groups = np.arange(12) // 2
    splitter = folds.Blocks(folds.Grouped(groups, 3), 2)
    masks = settings.masks(splitter, "both", np.ones((12, 4)), np.ones((12, 4), bool), None)
    train, test = (np.asarray(settings.cells(factors)) for factors in masks)
    assert (test.sum(0) == 1).all()
    assert not (train.any(1) & test.any(1)).any()
    assert not any(
        set(groups[a]) & set(groups[b]) for a, b in zip(train.any(2), test.any(2), strict=True)
    )
