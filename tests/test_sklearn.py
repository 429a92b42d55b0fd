import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import mtpjax as mtp
from mtpjax.sklearn import Classifier, Regressor

FLOAT32 = "it compares to 1e-7, which float32 cannot give; the contract tests the same to 1e-3"
CANNOT_APPLY = {
    "check_sample_weight_equivalence_on_dense_data": FLOAT32,
    "check_sample_weight_equivalence_on_sparse_data": FLOAT32,
}


@pytest.mark.parametrize("estimator", [Regressor(), Classifier()], ids=["regressor", "classifier"])
@pytest.mark.wide
def test_estimator_checks(estimator):
    results = check_estimator(
        estimator, expected_failed_checks=CANNOT_APPLY, on_fail=None, on_skip=None
    )
    assert len(results) > 40
    assert {
        r["check_name"]: str(r["exception"])[:300] for r in results if r["status"] == "failed"
    } == {}


def test_nested_settings_in_a_pipeline_search(problem):
    x, y, x_new = problem
    estimator = Regressor(mtp.Chain(mtp.Ridge()))
    assert clone(estimator).get_params()["learner__base__alpha"] == 1
    ours, peer = (
        GridSearchCV(make_pipeline(StandardScaler(), last), {name: [0.1, 30, 1e4]}, cv=3).fit(x, y)
        for last, name in (
            (estimator, "regressor__learner__base__alpha"),
            (Ridge(), "ridge__alpha"),
        )
    )
    assert_allclose(
        ours.cv_results_["mean_test_score"], peer.cv_results_["mean_test_score"], atol=1e-5
    )
    assert_allclose(ours.predict(x_new), peer.predict(x_new), atol=1e-5)


def test_named_classes_from_a_frame_with_categories(problem):
    x, y, _ = problem
    frame = pd.DataFrame({"size": x[:, 0], "kind": np.where(x[:, 1] > 0, "b", "a")})
    classes, encoded = np.array(["p", "q", "r"])[y.argmax(1)], pd.get_dummies(frame)
    peer = OneVsRestClassifier(LogisticRegression(tol=1e-8)).fit(encoded, classes)
    ours = Classifier().fit(frame, classes)
    assert_allclose(ours.predict_proba(frame), peer.predict_proba(encoded), atol=1e-3)


def test_holes_are_left_out_of_the_score(problem, rng):
    x, y, _ = problem
    y = np.where(rng.random(y.shape) < 0.3, np.nan, y)
    expected = [
        Ridge().fit(x[k], column[k]).score(x[k], column[k])
        for column, k in zip(y.T, ~np.isnan(y.T), strict=True)
    ]
    assert_allclose(Regressor().fit(x, y).score(x, y), np.mean(expected), atol=1e-5)


def test_a_scalar_weight(problem):
    x, y, x_new = problem
    ours, peer = (model.fit(x, y, sample_weight=0.01) for model in (Regressor(), Ridge()))
    assert_allclose(ours.predict(x_new), peer.predict(x_new), atol=1e-5)


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "f1_macro", "accuracy"])
def test_two_labels_are_not_two_classes(problem, scoring):
    x, labels = problem[0], 1 * (problem[1][:, :2] > 0)
    ours = Classifier().fit(x, labels)
    peer = MultiOutputClassifier(LogisticRegression(tol=1e-8)).fit(x, labels)
    scorer = get_scorer(scoring)
    assert_allclose(scorer(ours, x, labels), scorer(peer, x, labels), atol=1e-3)


def test_parameters_survive_a_round_trip_with_a_dotted_grid(problem):
    x, y, x_new = problem
    estimator = Regressor(mtp.Tuned(mtp.KernelRidge(), {"kernel.gamma": [0.01, 0.3]}))
    again = clone(estimator).set_params(**estimator.get_params())
    assert_allclose(again.fit(x, y).predict(x_new), estimator.fit(x, y).predict(x_new))
