"""Whether a target was measured holds for every inner fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mtpjax as mtp

GRAPH = mtp.GraphRidge(mtp.graphs.sequence(3))
WIDE = pytest.mark.wide


def test_no_member_predicts_a_target_that_it_never_saw(problem, key):
    x, y, x_new = problem
    y[1:, 0], y[0, 0] = np.nan, 100
    model = mtp.fit(mtp.Ensemble(mtp.Ridge(), 20, bootstrap=True), x, y, key=key)
    members = np.asarray(mtp.predict_members(model, x_new))
    assert_allclose(members[..., 0], 100, rtol=1e-6)
    assert members[..., 1].std(0).min() > 0


@pytest.mark.parametrize("folds", [None, 3], ids=["leave-one-out", "folds"])
@pytest.mark.wide
def test_a_fold_that_lacks_a_target_is_not_scored_on_it(problem, folds):
    x, y, _ = problem
    learner = mtp.Tuned(mtp.Ridge(), {"alpha": [1, 100]}, folds=folds)
    y[1:, 0], y[0, 0] = np.nan, 1000
    assert_allclose(mtp.fit(learner, x, y).scores, mtp.fit(learner, x, y[:, 1:]).scores, rtol=1e-4)


@pytest.mark.parametrize("learner", [mtp.Stacked(mtp.Ridge()), mtp.Chain(mtp.Ridge(), inputs="cv")])
@pytest.mark.wide
def test_no_second_stage_learns_from_a_zero_that_stood_in(problem, learner):
    x, y, x_new = problem
    y[1:, 0] = np.nan
    near, far = (
        mtp.predict(mtp.fit(learner, x, y + np.r_[shift, 0, 0]), x_new) for shift in (0, 100)
    )
    assert_allclose(far - near, np.tile([100, 0, 0], (30, 1)), atol=1e-3)


@pytest.mark.parametrize(
    "learner",
    [
        mtp.Standardized(GRAPH, targets=True),
        pytest.param(mtp.Stacked((mtp.Ridge(), GRAPH)), marks=WIDE),
        pytest.param(mtp.Ensemble(mtp.Trimmed(GRAPH), 2, bootstrap=True), marks=WIDE),
        pytest.param(mtp.Tuned(GRAPH, {"strength": [1, 9]}, per_target=True), marks=WIDE),
        pytest.param(mtp.Tuned(mtp.Standardized(GRAPH), {"targets": [False, True]}), marks=WIDE),
        pytest.param(mtp.Projected(GRAPH, mtp.Nystrom(size=9)), marks=WIDE),
        pytest.param(mtp.Stacked(GRAPH), marks=WIDE),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_a_target_that_a_graph_fills_in_lies_between_its_neighbours(problem, key, learner):
    x, y, _ = problem
    y += [100, np.nan, 300]
    assert mtp.predict(mtp.fit(learner, x, y, key=key), x)[:, 1].mean() == pytest.approx(
        200, abs=0.5
    )


def test_a_label_that_was_never_measured_takes_no_probability(problem):
    x, y, x_new = problem
    labels = np.where([True, False, True], y > 0, np.nan)
    model, without = (mtp.fit(mtp.Logistic(), x, a) for a in (labels, labels[:, ::2]))
    assert_allclose(
        mtp.top_k(model, x_new, 3).masses, mtp.top_k(without, x_new, 3).masses, atol=1e-4
    )
    assert np.isnan(mtp.log_prob(model, x_new, np.ones((30, 3)))).all()
