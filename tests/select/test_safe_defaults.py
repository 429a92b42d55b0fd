"""What selection does when the user sets nothing, and what it refuses."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import mtpjax as mtp

FOLDS, CS = np.arange(400) % 4, [1e-4, 1e-2, 1.0]


@pytest.fixture
def rare(rng):
    x = rng.normal(size=(400, 3))
    return x, 1.0 * (rng.random(x.shape) < 1 / (1 + np.exp(3.5 - 0.7 * x)))


def held_out_probabilities(x, y, c=1.0):
    peer, split = LogisticRegression(C=c, tol=1e-9), PredefinedSplit(FOLDS)
    return np.stack(
        [cross_val_predict(peer, x, a, cv=split, method="predict_proba")[:, 1] for a in y.T], 1
    )


def test_a_classifier_is_tuned_by_its_brier_score(rare):
    x, y = rare
    model = mtp.fit(mtp.Tuned(mtp.Logistic(), {"c": CS}, folds=FOLDS), x, y)
    assert_allclose(
        model.scores, [np.mean((held_out_probabilities(x, y, c) - y) ** 2) for c in CS], rtol=1e-3
    )


def test_a_search_gives_scores_to_a_ranking_metric_inside_a_function(rare):
    x, y = rare
    learner = mtp.Tuned(
        mtp.Logistic(), {"c": CS[1:]}, lambda y, p: mtp.metrics.auc(y, p, "macro"), FOLDS
    )
    expected = [roc_auc_score(y, held_out_probabilities(x, y, c)) for c in CS[1:]]
    assert_allclose(mtp.fit(learner, x, y).scores, expected, atol=2e-3)


def test_each_metric_of_a_cross_validation_gets_what_it_reads(rare):
    x, y = rare
    metrics = {
        "plain": mtp.metrics.auc,
        "bound": functools.partial(mtp.metrics.auc, average="micro"),
        "wrapped": lambda y, y_hat: mtp.metrics.auc(y.ravel(), y_hat.ravel()),
        "scikit-learn's": functools.partial(roc_auc_score, average="micro"),
        "labels": lambda y, y_hat: mtp.metrics.hamming(y, y_hat),
    }
    result = mtp.cross_validate(mtp.Logistic(), x, y, metrics=metrics, folds=FOLDS)
    on, folds = held_out_probabilities(x, y), np.arange(4)[:, None] == FOLDS
    assert_allclose(result.outputs, on > 0.5)
    assert_allclose(result.scores.pop("labels"), [np.mean((on > 0.5)[k] != y[k]) for k in folds])
    for found in result.scores.values():
        assert_allclose(
            found, [roc_auc_score(y[k], on[k], average="micro") for k in folds], atol=1e-3
        )


@pytest.mark.parametrize("folds", [None, mtp.folds.Forward(3)], ids=["leave-one-out", "forward"])
@pytest.mark.wide
def test_arrmse_is_relative_to_the_training_mean(problem, rng, folds):
    x, y, _ = problem
    y, options = y + np.linspace(0, 5, 120)[:, None], {"weight": rng.uniform(0.1, 2, 120)}
    y[::7, 0] = np.nan
    search = mtp.Tuned(mtp.Ridge(), {"alpha": [1, 1e9]}, mtp.metrics.arrmse, folds)
    assert mtp.fit(search, x, y, **options).scores[1] == pytest.approx(1, abs=1e-4)
    options |= {"metrics": mtp.metrics.arrmse, "folds": folds or 4}
    assert_allclose(
        mtp.cross_validate(mtp.Ridge(1e9), x, y, **options).scores["arrmse"], 1, atol=1e-4
    )


def test_a_search_that_cannot_tell_its_candidates_apart_says_so(rare):
    learner = mtp.Tuned(mtp.Logistic(), {"c": CS[:2]}, mtp.metrics.hamming, FOLDS)
    with pytest.raises(mtp.FitError, match="cannot tell them apart"):
        mtp.fit(learner, *rare)


def test_a_search_with_nothing_to_learn_needs_no_grounds(problem):
    x, y, x_new = problem
    y[:, 0], y[1:, 1], y[2:, 2] = 7, np.nan, np.nan
    model = mtp.fit(mtp.Independent(mtp.Tuned(mtp.Ridge(), {"alpha": [1, 30]})), x, y)
    assert_allclose(mtp.predict(model, x_new)[:, :2], np.tile([7, y[0, 1]], (30, 1)), atol=1e-5)


@pytest.mark.parametrize("setting", ["target", "both"])
def test_targets_are_held_out_only_from_learners_that_relate_them(problem, setting):
    x, y, _ = problem
    with pytest.raises(ValueError, match=r"Standardized\(Ridge\) cannot predict a target"):
        mtp.cross_predict(mtp.Standardized(mtp.Ridge()), x, y, folds=3, setting=setting)
    with pytest.raises(ValueError, match="Forest cannot predict a target"):
        mtp.fit(
            mtp.Tuned(mtp.Forest(), {"depth": [1, 2]}, setting=setting), x, y, key=jax.random.key(0)
        )


@pytest.mark.wide
def test_an_empty_fold_is_refused(problem):
    x, y, _ = problem
    for k, gap in (4, 0), (2, 2):
        with pytest.raises(ValueError, match="leave a fold empty"):
            mtp.folds.Forward(k, gap, np.arange(120) % 4)
    y[np.arange(120) % 3 == 0] = np.nan
    with pytest.raises(ValueError, match=r"fold 0 has no measured cell .* to test"):
        mtp.cross_validate(mtp.Ridge(), x, y, metrics=mtp.metrics.mse, folds=3)
    y[np.arange(120) % 3 == 1] = np.nan
    with pytest.raises(ValueError, match=r"fold 2 has no measured cell .* to train on"):
        mtp.cross_predict(mtp.Ridge(), x, y, folds=3)
    for kind in functools.partial(mtp.Tuned, grid={"alpha": [1, 2]}), mtp.Stacked:
        with pytest.raises(mtp.FitError, match="no fold has both"):
            mtp.fit(kind(mtp.Ridge(), folds=np.arange(120) % 3), x, y)


@pytest.mark.wide
def test_a_search_inside_an_early_forward_fold_uses_the_rows_that_it_has(problem):
    x, y, _ = problem
    learner, folds = mtp.Tuned(mtp.Ridge(), {"alpha": [0.1, 10]}), mtp.folds.Forward(19)
    models = mtp.cross_validate(learner, x, y, metrics={}, folds=folds, models=True).models
    # The first fold has six rows, of which each but the first is predicted from those before.
    for alpha, found in zip([0.1, 10], models.scores[0], strict=True):
        y_hat = [Ridge(alpha).fit(x[:i], y[:i]).predict(x[[i]])[0] for i in range(1, 6)]
        assert found == pytest.approx(np.mean((y_hat - y[1:6]) ** 2), rel=1e-3)


@pytest.mark.wide
def test_rows_of_weight_0_do_not_reach_a_metric_of_ones_own(problem):
    def f1(y, y_hat):
        return 2 * ((y == 1) & (y_hat == 1)).sum() / ((y == 1).sum() + (y_hat == 1).sum())

    x, y, _ = problem
    kept, folds = np.arange(120) % 2 == 0, np.arange(120) // 2 % 3
    found = mtp.fit(mtp.Tuned(mtp.Logistic(), {"c": CS}, f1, folds), x, y > 0, weight=kept)
    deleted = mtp.fit(mtp.Tuned(mtp.Logistic(), {"c": CS}, f1, folds[kept]), x[kept], y[kept] > 0)
    assert_allclose(found.scores, deleted.scores, rtol=1e-6)


def test_a_search_says_why_it_cannot_use_a_numpy_metric(problem):
    with pytest.raises(TypeError, match="write it with jax"):
        mtp.fit(mtp.Tuned(mtp.Logistic(), {"c": CS}, roc_auc_score), *problem[:2])


def test_a_label_with_one_positive_is_not_turned_on_everywhere(problem):
    x, _, _ = problem
    labels = x[:, :3] >= np.sort(x[:, :3], 0)[[-1, -20, -40], [0, 1, 2]]
    assert mtp.fit(mtp.Thresholded(mtp.Logistic(), "macro"), x, labels).thresholds[0] == 0.5
