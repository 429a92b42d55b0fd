import functools

import numpy as np
import pytest
from sklearn import metrics as peer

from mtpjax import metrics


def brute_c_index(y, scores, weight):
    pairs = np.outer(weight, weight) * (y[:, None] > y)
    return (pairs * (np.sign(scores[:, None] - scores) + 1) / 2).sum() / pairs.sum()


def test_c_index_counts_every_pair_with_ties_weights_and_holes(rng):
    for _ in range(5):
        y, scores = rng.integers(-3, 4, (2, 20, 7)).astype(float)
        weight = rng.uniform(0.1, 2, y.shape)
        y[rng.random(y.shape) < 0.1] = np.nan
        pooled = brute_c_index(y.ravel(), scores.ravel(), weight.ravel())
        by_target = np.mean(list(map(brute_c_index, y.T, scores.T, weight.T)))
        assert metrics.c_index(y, scores, weight=weight) == pytest.approx(pooled, abs=1e-6)
        assert metrics.c_index(y, scores, "target", weight=weight) == pytest.approx(by_target, 1e-5)


def test_c_index_of_billions_of_pairs_keeps_its_digits_and_those_of_float64(rng):
    y = rng.random(200_000) < 0.4
    scores = 1e6 + 1e-3 * (y + rng.normal(size=len(y)))
    assert metrics.c_index(y, scores) == pytest.approx(peer.roc_auc_score(y, scores), abs=1e-6)


@pytest.mark.parametrize("average", ["micro", "samples", "macro"])
def test_auc_and_average_precision_match_scikit_learn(rng, average):
    y, scores = rng.random((20, 7)) < 0.4, rng.integers(-2, 3, (20, 7))
    y[:, 0], y[:, 1] = np.arange(20) % 2, 1 - np.arange(20) % 2
    weight = rng.uniform(0.1, 2, 20)
    for ours, theirs in (
        (metrics.auc, peer.roc_auc_score),
        (metrics.average_precision, peer.average_precision_score),
    ):
        expected = theirs(y, scores, average=average, sample_weight=weight)
        assert ours(y, scores, average, weight=weight) == pytest.approx(expected, abs=1e-6)
        assert np.isnan(ours(y, np.where(scores > 1, np.nan, scores), average, weight=weight))


def test_rank_loss_matches_scikit_learn(rng):
    y, scores = rng.random((20, 7)) < 0.2, rng.integers(-2, 3, (20, 7))
    assert metrics.rank_loss(y, scores) == pytest.approx(peer.label_ranking_loss(y, scores), 1e-6)


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="other than 0 or 1"):
        metrics.auc([0, 2], [0, 1])
    with pytest.raises(ValueError, match="average must be"):
        metrics.auc([0, 1], [0, 1], "weighted")


def test_every_metric_has_a_direction():
    for name in set(metrics.__all__) - {"higher_is_better"}:
        assert metrics.higher_is_better(getattr(metrics, name)) is not None
    assert metrics.higher_is_better(functools.partial(metrics.f1, average="micro")) is True
    assert metrics.higher_is_better(metrics.ucf) is False
    assert metrics.higher_is_better(lambda y, y_hat: 0) is None


def test_a_score_for_each_label(rng):
    y, scores = rng.random((40, 3)) < 0.4, rng.random((40, 3))
    for ours, theirs, found in (
        (metrics.auc, peer.roc_auc_score, scores),
        (metrics.c_index, peer.roc_auc_score, scores),
        (metrics.average_precision, peer.average_precision_score, scores),
        (metrics.f1, peer.f1_score, scores > 0.5),
        (metrics.hamming, peer.hamming_loss, scores > 0.5),
    ):
        expected = list(map(theirs, y.T, found.T))
        assert np.array(ours(y, found, per_target=True)) == pytest.approx(expected, 1e-5)
