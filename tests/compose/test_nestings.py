"""Nestings that the matrix of wrappers cannot show: with forests, pairwise learners and traits."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mtpjax as mtp
from mtpjax.core.hooks import traits
from mtpjax.kernels import Precomputed


@mtp.value
class Bare:
    """A wrapper that passes on `predict` alone."""

    base: object

    def fit(self, *problem):
        return Bare(self.base.fit(*problem))

    def predict(self, x):
        return self.base.predict(x)


def test_a_wrapper_inherits_needs_but_no_promises():
    inner = mtp.Standardized(mtp.Forest())
    assert traits(Bare(inner))[:3] == (True, False, False)
    assert traits(mtp.Chain(inner))[:3] == (True, True, True)
    assert not traits(mtp.Tuned(mtp.Ridge(), {"intercept": [True, False]})).shift_invariant


def test_hard_labels_never_pass_for_probabilities(problem):
    x, y, _ = problem
    learner, message = Bare(mtp.Logistic()), r"Bare\(Logistic\) predicts labels without"
    with pytest.raises(mtp.Unsupported, match=message):
        mtp.marginals(mtp.fit(learner, x, y > 0), x)
    for outer in mtp.ClassifierChain(learner), mtp.Thresholded(learner):
        with pytest.raises(mtp.Unsupported, match=message):
            mtp.fit(outer, x, y > 0)
    with pytest.raises(mtp.Unsupported, match=message):
        mtp.cross_validate(learner, x, y > 0, metrics=mtp.metrics.auc, folds=2)


def test_a_decoder_inside_leaves_the_probabilities(problem, key):
    x, y, x_new = problem
    learner = mtp.Ensemble(mtp.Tree(2), 5, mtp.decode.Hamming(), bootstrap=True)
    model = mtp.fit(learner, x, y > 0, key=key)
    assert_allclose(
        mtp.marginals(model, x_new), mtp.predict_members(model, x_new).mean(0), atol=1e-6
    )


@pytest.mark.wide
def test_members_vote_by_their_own_thresholds(problem, key):
    x, y, x_new = problem
    learner = mtp.Ensemble(mtp.Thresholded(mtp.Logistic(), folds=2), 5, bootstrap=True)
    model = mtp.fit(learner, x, y > 0.9, key=key)
    votes = np.asarray(mtp.predict_members(model, x_new)).mean(0)
    assert_allclose(mtp.predict(model, x_new), votes > 0.5)
    assert (votes > 0.5).sum() > 2 * (mtp.marginals(model, x_new) > 0.5).sum()


def test_out_of_bag_knows_the_training_rows(problem, key):
    x, y, _ = problem
    model = mtp.fit(mtp.Standardized(mtp.Forest(20)), x, y, key=key)
    assert np.isfinite(mtp.out_of_bag(model, x)).all()
    for other in x[::-1], x[np.r_[1, 0, 2:120]]:
        with pytest.raises(ValueError, match="training rows in their order"):
            mtp.out_of_bag(model, other)


@pytest.mark.wide
def test_a_search_over_sizes_answers_as_its_choice_does(problem, key):
    x, y, x_new = problem
    model = mtp.fit(
        mtp.Tuned(mtp.Forest(3), {"trees": [3, 6], "depth": [1, 4]}, folds=2), x, y, key=key
    )
    plain = mtp.fit(mtp.Forest(**model.chosen), x, y, key=key)
    for verb in mtp.predict_members, lambda *a: mtp.distribution(*a).quantile([0, 0.5, 1]):
        assert_allclose(verb(model, x_new), verb(plain, x_new), atol=1e-6)


@pytest.mark.wide
def test_a_search_over_kinds_of_classifier_answers_as_its_choice_does(problem, key):
    x, y, x_new = problem
    bases = [mtp.Logistic(1e-3), mtp.Ensemble(mtp.ClassifierChain(mtp.Logistic(), "random"), 2)]
    model = mtp.fit(
        mtp.Tuned(mtp.Standardized(bases[0]), {"base": bases}, folds=2), x, y > 0, key=key
    )
    plain = mtp.fit(mtp.Standardized(bases[1]), x, y > 0, key=key)
    for verb in mtp.marginals, mtp.predict, lambda *a: mtp.top_k(*a, 2, width=4).masses:
        assert_allclose(verb(model, x_new), verb(plain, x_new), atol=1e-5)


@pytest.mark.parametrize(
    "learner",
    [
        mtp.Tuned(mtp.KroneckerRidge(), {"alpha": [0.01, 1, 100]}, per_target=True),
        pytest.param(
            mtp.Stacked((mtp.KroneckerRidge(), mtp.TwoStepRidge())), marks=pytest.mark.wide
        ),
    ],
    ids=["Tuned", "Stacked"],
)
def test_settings_for_each_target_follow_pairs_and_refuse_other_targets(problem, learner):
    x, y, x_new = problem
    model, pairs = mtp.fit(learner, x, y * [1, 1, 0.1], t=x[:3]), ([4, 4, 9], [2, 0, 1])
    assert_allclose(
        mtp.predict(model, x_new, pairs=pairs),
        np.asarray(mtp.predict(model, x_new))[pairs],
        atol=1e-5,
    )
    with pytest.raises(mtp.Unsupported, match="other features `t`"):
        mtp.predict(model, x_new, t=x[3:6])


def test_training_similarities_mean_the_same_at_prediction(rng):
    x = rng.normal(size=(30, 2))
    matrix = (
        np.exp(-np.square(x[:, None] - x).sum(-1) / 2) + np.eye(30) + 0.1 * rng.random((30, 30))
    )
    symmetric, y, new = (matrix + matrix.T) / 2, np.sin(x), rng.random((2, 30))
    model = mtp.fit(mtp.KernelRidge(Precomputed(), intercept=False), matrix, y)
    expected = np.r_[symmetric[5:8], new] @ np.linalg.solve(symmetric + np.eye(30), y)
    assert_allclose(mtp.predict(model, np.r_[matrix[5:8], new]), expected, atol=1e-4)
    model = mtp.fit(mtp.KroneckerRidge(mtp.kernels.RBF(), Precomputed()), x[:2], y.T, t=matrix)
    assert_allclose(mtp.predict(model, x, t=matrix[5:8]), mtp.predict(model, x)[:, 5:8], atol=1e-4)


@pytest.mark.parametrize("x64", [False, pytest.param(True, marks=pytest.mark.wide)])
def test_a_linear_classifier_fits_constant_labels(problem, x64):
    x, y, _ = problem
    labels = np.c_[np.zeros(120), np.ones(120), y[:, 0] > 0]
    with jax.enable_x64(x64):
        found = mtp.marginals(
            mtp.fit(mtp.Linear(mtp.losses.LogLoss(), mtp.penalties.L2(0.5)), x, labels), x
        )
        assert_allclose(found, mtp.marginals(mtp.fit(mtp.Logistic(), x, labels), x), atol=2e-4)


def test_refusals_name_recipes_and_trees(problem, key):
    x, y, _ = problem
    for learner, name in (mtp.auto(), r"Standardized\(auto\)"), (mtp.Tree(), "Tree"):
        with pytest.raises(mtp.Unsupported, match=f"^{name} gives no probabilities"):
            jax.eval_shape(lambda one=learner: mtp.top_k(mtp.fit(one, x, y, key=key), x, 1))


def test_no_verb_bypasses_a_wrappers_own_predict(problem, key):
    @mtp.value
    class Clipped(mtp.Wrapper):
        base: object

        def fit(self, *problem):
            return Clipped(self.base.fit(*problem))

        def predict(self, x):
            return self.base.predict(x).clip(0)

    x, y, _ = problem
    model = mtp.fit(Clipped(mtp.Chain(mtp.Ridge())), x, y)
    assert mtp.predict(model, x).min() == 0
    with pytest.raises(mtp.Unsupported, match=r"Clipped\(Chain\(Ridge\)\) cannot condition"):
        mtp.predict(model, x, given=np.where([True, False, False], y, np.nan))


@mtp.value
class Logged(mtp.Wrapper):
    base: object

    def fit(self, x, y, weight, key):
        return Logged(self.base.fit(x, self.y_in(y), weight, key))

    def y_in(self, y):
        return jax.numpy.log(y)

    def y_out(self, y):
        return jax.numpy.exp(y)


def test_a_given_value_that_a_wrapper_cannot_map_is_not_ignored(problem):
    x, y, _ = problem
    model, given = mtp.fit(Logged(mtp.Chain(mtp.Ridge())), x, np.exp(y)), np.full((2, 3), np.nan)
    given[:, 1] = -1, 1
    assert np.isnan(mtp.predict(model, x[:2], given=given)[:, 0]).tolist() == [True, False]


def test_a_wrapper_of_the_targets_predicts_new_ones(problem):
    x, y, x_new = problem
    wrapped = mtp.fit(Logged(mtp.KroneckerRidge()), x, np.exp(y), t=x[:3])
    expected = np.exp(mtp.predict(mtp.fit(mtp.KroneckerRidge(), x, y, t=x[:3]), x_new, t=x[3:8]))
    assert_allclose(mtp.predict(wrapped, x_new, t=x[3:8]), expected, rtol=1e-4)
