import functools
import itertools
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import ndcg_score

import mtpjax as mtp
from mtpjax.core.top_labels import TopLabels
from mtpjax.metrics import ndcg_at_k, precision_at_k


def brute_force(y, scores, k, weight):
    """Precision and nDCG, from every order of each row's measured labels that the scores allow."""
    found, heaviest = [], []
    for y_row, scores_row, weight_row in zip(
        y, scores, np.broadcast_to(weight, y.shape), strict=True
    ):
        if not (known := np.flatnonzero(~np.isnan(y_row) & (weight_row > 0))).size:
            continue
        orders = np.array(list(itertools.permutations(known)))
        allowed = (scores_row[orders][:, 1:] <= scores_row[orders][:, :-1]).all(1)
        gains, weights = (weight_row * y_row)[orders[:, :k]], weight_row[orders[:, :k]]
        dcg = gains @ (1 / np.log2(2 + np.arange(gains.shape[1])))
        found.append(
            [gains[allowed].sum() / weights[allowed].sum(), dcg[allowed].mean() / (dcg.max() or 1)]
        )
        heaviest.append(weight_row[known].max())
    return np.average(found, 0, heaviest)


def top_of(scores, count):
    indices = np.argsort(-scores, 1)[:, :count]
    return TopLabels(indices, np.take_along_axis(scores, indices, 1))


@pytest.fixture
def cells(rng):
    """Labels with holes, and scores with ties."""
    y, scores = (
        1.0 * (rng.random((40, 5)) < 0.4),
        rng.choice([-np.inf, -0.0, 0, 1, np.inf], (40, 5)),
    )
    y[rng.random(y.shape) < 0.25], y[0], y[1] = np.nan, np.nan, 0
    return y, scores


@pytest.mark.parametrize("k", [3, *(pytest.param(k, marks=pytest.mark.wide) for k in (1, 5))])
def test_ties_holes_and_weights_match_brute_force(rng, cells, k):
    y, scores = cells
    by_row, by_cell = rng.choice([0, 0.5, 3], (40, 1)), rng.choice([0, 0.5, 3], y.shape)
    top = top_of(scores, 5)
    for weight, given in [
        (by_cell, (y, scores)),
        (by_cell, (y, top)),
        (by_row, (sparse.coo_matrix(y), top)),
    ]:
        found = [metric(*given, k, weight=weight) for metric in (precision_at_k, ndcg_at_k)]
        assert found == pytest.approx(brute_force(y, scores, k, weight), abs=1e-6)


def test_ndcg_of_grades_matches_scikit_learn(rng):
    y, weight = rng.poisson(0.4, (40, 5)), rng.random(40)
    scores = 1e6 + 1e-3 * rng.integers(0, 4, y.shape)  # all equal in float32
    expected = pytest.approx(ndcg_score(y, scores, k=3, sample_weight=weight), abs=1e-6)
    assert ndcg_at_k(y, scores, 3, weight=weight) == expected
    assert ndcg_at_k(sparse.csr_array(y), top_of(scores, 5), 3, weight=weight) == expected
    frames = [pd.DataFrame(cells, columns=list("abcde")) for cells in (y, scores)]
    assert ndcg_at_k(frames[0], frames[1].iloc[:, ::-1], 3, weight=weight) == expected


def test_a_nan_score_counts_only_where_y_is_measured(cells):
    y, scores = cells
    assert ndcg_at_k(y, np.where(np.isnan(y), np.nan, scores), 3) == ndcg_at_k(y, scores, 3)
    scores[1, 4] = np.nan
    assert np.isnan(ndcg_at_k(y, scores, 3))


@pytest.mark.wide
def test_traced_input_gives_the_same_or_nan(cells):
    y, scores = cells
    top, expected = top_of(scores, 5), pytest.approx(brute_force(y, scores, 3, 1)[0], abs=1e-6)
    of_dense = jax.jit(functools.partial(precision_at_k, k=3))
    of_sparse = jax.jit(lambda top: precision_at_k(sparse.csr_array(y), top, 3))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert [of_dense(y, scores), of_dense(y, top), of_sparse(top)] == [expected] * 3
    assert np.isnan(of_dense(2 * y, scores))
    for bad in top._replace(indices=top.indices + 1), top_of(scores, 3):
        assert np.isnan([of_dense(y, bad), of_sparse(bad)]).all()


@pytest.mark.wide
def test_sparse_labels_and_top_labels_form_no_dense_array(rng):
    rows, labels = 20_000, 1_000_000
    indices = rng.integers(labels - 5, size=(rows, 1)) + np.arange(5)
    top = TopLabels(indices, np.tile(-np.arange(5.0), (rows, 1)))
    y = sparse.coo_array((np.ones(rows), (np.arange(rows), indices[:, 2])), (rows, labels))
    tracemalloc.start()
    found = [precision_at_k(y, top, 4), ndcg_at_k(y, top, 4), ndcg_at_k(0 * y, top, 4)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == pytest.approx([1 / 4, 1 / 2, 0], abs=1e-6)
    assert peak < 1e8


@pytest.mark.wide
def test_cross_validation_and_tuning_score_probabilities(problem):
    x, y = problem[0], 1.0 * (problem[1] > 0.5)
    metric, folds = functools.partial(precision_at_k, k=1), np.arange(120) % 3
    expected = []
    for test in folds == np.arange(3)[:, None]:
        chances = mtp.marginals(mtp.fit(mtp.Logistic(), x[~test], y[~test]), x[test])
        expected.append(y[test][np.arange(40), chances.argmax(1)].mean())
    found = mtp.cross_validate(mtp.Logistic(), x, y, metrics={"top": metric}, folds=folds)
    assert found.scores["top"] == pytest.approx(expected, abs=1e-6)
    tuned = mtp.fit(mtp.Tuned(mtp.Logistic(), {"c": [1e-3, 1.0]}, metric, folds), x, y)
    assert tuned.scores[1] == pytest.approx(np.mean(expected), abs=1e-6)
    assert tuned.chosen["c"] == 1


def test_bad_input_is_refused(cells):
    y, scores = cells
    top = top_of(scores, 5)
    for k in 0, 6, 2.0, True, None:
        with pytest.raises(ValueError, match="k must be a whole number from 1 to the 5 labels"):
            ndcg_at_k(y, scores, k)
    for message, truth, given in [
        ("two labels to rank", y[:, 0], scores[:, 0]),
        ("other than 0 or 1", 2 * y, scores),
        ("other than 0 or 1", sparse.csr_array(2 * y), top),
        ("at least 3", y, top_of(scores, 2)),
        ("whole indices", y, TopLabels(top.scores, top.indices)),
        ("repeated or unknown", y, top._replace(indices=top.indices - 1)),
        ("repeated or unknown", y, top._replace(indices=top.indices // 2)),
        ("best first", y, top._replace(scores=-top.scores)),
        ("fewer than 3 measured", y, top_of(scores, 3)),
    ]:
        with pytest.raises(ValueError, match=message):
            precision_at_k(truth, given, 3)
    with pytest.raises(ValueError, match="negative"):
        ndcg_at_k(-y, scores, 3)


def test_top_labels_are_matched_to_a_frame_by_name(rng):
    x = rng.normal(size=(40, 3))
    y = pd.DataFrame(x > [0, 0.5, 1], columns=list("abc"))
    model = mtp.fit(mtp.Logistic(), x, y)
    expected = mtp.metrics.precision_at_k(y, mtp.marginals(model, x), 1)
    assert mtp.metrics.precision_at_k(y[list("cab")], mtp.top_labels(model, x, 1), 1) == expected
