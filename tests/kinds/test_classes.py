"""Targets with classes, against scikit-learn and brute force."""

import functools
import itertools

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import mtpjax as mtp

SIZES = (3, 2, 4)
NAMES = {"hue": ["blue", "green", "red"], "pet": ["cat", "dog"], "size": ["L", "M", "S", "XL"]}
KEY = jax.random.key(0)


def generated(n=240, seed=0):
    """Each target depends on x and on the one before."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(7)
    x, y = rng.normal(size=(n, 4)), np.zeros((n, 3), int)
    for j, size in enumerate(SIZES):
        logits = x @ fixed.normal(size=(4, size)) + 2 * fixed.normal(size=(4, size))[y[:, j - 1]]
        y[:, j] = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return x, y


X, Y = generated()
FRAME = pd.DataFrame({name: np.array(NAMES[name])[Y[:, j]] for j, name in enumerate(NAMES)})
SETS = np.array(list(itertools.product(*map(range, SIZES))))


def oracle(x, y, **settings):
    return LogisticRegression(solver="newton-cholesky", tol=1e-10).set_params(**settings).fit(x, y)


def indicators(y, targets=range(3)):
    each = [np.eye(SIZES[j])[y[:, j]][:, SIZES[j] == 2 :] for j in targets]
    return np.hstack([np.zeros((len(y), 0)), *each])


def brute_force(x, order):
    """(rows, sets) probabilities from a chain of scikit-learn's models."""
    joint = np.ones((len(x), len(SETS)))
    for step, j in enumerate(order):
        link = oracle(np.c_[X, indicators(Y, order[:step])], Y[:, j])
        for s, one in enumerate(SETS):
            earlier = indicators(np.tile(one, (len(x), 1)), order[:step])
            joint[:, s] *= link.predict_proba(np.c_[x, earlier])[:, one[j]]
    return joint


@functools.cache
def logistic():
    return mtp.fit(mtp.Logistic(), X, FRAME)


@functools.cache
def chain():
    return mtp.fit(mtp.ClassifierChain(mtp.Logistic(), [2, 0, 1]), X, FRAME)


def test_multinomial_probabilities_are_scikit_learns():
    each = [oracle(X, Y[:, j]).predict_proba(X)[:, SIZES[j] == 2 :] for j in range(3)]
    np.testing.assert_allclose(mtp.marginals(logistic(), X), np.hstack(each), atol=3e-4)


def test_the_class_decoders_match_brute_force():
    x, model = X[:60], chain()
    joint = brute_force(x, [2, 0, 1])
    mode = SETS[joint.argmax(1)]
    np.testing.assert_array_equal(mtp.predict(model, x), mode)
    np.testing.assert_array_equal(mtp.predict(model, x, decoder=mtp.decode.Beam(24)), mode)
    np.testing.assert_allclose(mtp.marginals(model, x), joint @ indicators(SETS), atol=1e-3)
    of_truth = joint[np.arange(60), np.ravel_multi_index(Y[:60].T, SIZES)]
    np.testing.assert_allclose(mtp.log_prob(model, x, FRAME[:60]), np.log(of_truth), atol=3e-3)


@pytest.mark.wide
def test_greedy_given_and_samples_match_brute_force():
    x, model = X[:60], chain()
    joint, is_open = brute_force(x, [2, 0, 1]), np.ones((60, len(SETS)), bool)
    for j in (2, 0, 1):
        best = ((joint * is_open) @ np.eye(SIZES[j])[SETS[:, j]]).argmax(1)
        is_open &= SETS[:, j] == best[:, None]
    greedy = mtp.predict(model, x, decoder=mtp.decode.Greedy())
    np.testing.assert_array_equal(greedy, SETS[is_open.argmax(1)])
    np.testing.assert_allclose(mtp.top_k(model, x, 3).masses, -np.sort(-joint)[:, :3], atol=1e-3)
    given = FRAME[:60].assign(hue=None, size=None)
    joint = joint * (SETS[:, 1] == Y[:60, 1, None])
    joint /= joint.sum(1, keepdims=True)
    expected = joint @ indicators(SETS)
    np.testing.assert_allclose(mtp.marginals(model, x, given=given), expected, atol=2e-3)
    np.testing.assert_array_equal(mtp.predict(model, x, given=given), SETS[joint.argmax(1)])
    draws = mtp.sample(model, x, 2000, key=KEY, given=given).reshape(-1, 3).astype(int)
    np.testing.assert_allclose(indicators(draws).reshape(2000, 60, -1).mean(0), expected, atol=0.05)


def test_as_frame_gives_the_names_back():
    model, rows = logistic(), pd.DataFrame(X)
    found = mtp.as_frame(model, predicted := mtp.predict(model, X), like=rows)
    assert found["size"].tolist() == [NAMES["size"][int(code)] for code in predicted[:, 2]]
    columns = mtp.as_frame(model, mtp.marginals(model, X)).columns.tolist()
    assert columns[:5] == ["hue=blue", "hue=green", "hue=red", "pet=dog", "size=L"]
    other = mtp.as_frame(model, predicted, like=pl.DataFrame(X))
    assert other["pet"].to_list() == found["pet"].tolist()


def test_metrics_match_classes_by_name_even_if_the_test_rows_lack_one():
    rows = (FRAME["hue"] != "blue").to_numpy()
    predicted, truth = mtp.predict(logistic(), X[rows]), FRAME[rows].reset_index(drop=True)
    wrong = np.asarray(predicted) != Y[rows]
    for y_hat in predicted, mtp.as_frame(logistic(), predicted):
        assert mtp.metrics.hamming(truth, y_hat) == pytest.approx(wrong.mean())
        assert mtp.metrics.subset_zero_one(truth, y_hat) == pytest.approx(wrong.any(1).mean())
    expected = f1_score(Y[rows, 2], predicted[:, 2], average="macro")
    assert mtp.metrics.f1(truth["size"], predicted[:, 2], "macro") == pytest.approx(expected)
    with pytest.raises(ValueError, match="which is which"):
        mtp.metrics.hamming(truth, np.asarray(predicted))
    with pytest.raises(ValueError, match="mixed_error"):
        mtp.metrics.mse(truth, predicted)
    on = mtp.marginals(logistic(), X)
    assert mtp.metrics.mse(FRAME, on) == pytest.approx(np.square(on - indicators(Y)).mean(), 1e-5)


def test_integers_are_classes_only_when_declared_and_come_back_as_they_were():
    grades = np.array([10, 20, 50, 70])[Y]
    with pytest.raises(mtp.FitError, match="Targets"):
        mtp.fit(mtp.Logistic(), X, grades)
    model = mtp.fit(mtp.Logistic(), X, mtp.Targets(grades))
    expected = np.array([10, 20, 50, 70])[np.asarray(mtp.predict(logistic(), X), int)]
    np.testing.assert_array_equal(mtp.predict(model, X), expected)
    assert mtp.metrics.hamming(grades, mtp.predict(model, X)) == pytest.approx(
        (expected != grades).mean()
    )


@pytest.mark.parametrize(
    "learner",
    [
        mtp.Ridge(),
        mtp.Forest(),
        mtp.Chain(mtp.Ridge()),
        mtp.Standardized(mtp.Linear()),
        mtp.Thresholded(mtp.Logistic()),
        mtp.Calibrated(mtp.Logistic()),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_a_learner_that_would_misread_classes_refuses(learner):
    with pytest.raises(mtp.Unsupported, match="ByTarget"):
        mtp.fit(learner, X, FRAME, key=KEY)


@pytest.mark.wide
@pytest.mark.parametrize(
    "learner",
    [
        mtp.Logistic(),
        mtp.ClassifierChain(mtp.Logistic(), "random"),
        mtp.ClassifierChain(mtp.Forest(20, leaf_size=5)),
        mtp.Ensemble(mtp.ClassifierChain(mtp.Logistic(), "random"), 3),
        mtp.Tuned(mtp.Standardized(mtp.Logistic()), {"base.c": [1e-4, 1]}),
        mtp.Tuned(mtp.Logistic(), {"c": [1e-4, 1]}, mtp.metrics.hamming),
        mtp.Linear(mtp.losses.LogLoss(), mtp.penalties.L2(0.5)),
        mtp.Boosted(mtp.losses.Categorical(), rounds=40),
    ],
    ids=repr,
)
def test_a_class_that_a_fold_lacks_breaks_nothing(learner):
    y = FRAME.copy()
    y.loc[0, "hue"], y.loc[::7, "size"] = "mauve", None
    metrics = [mtp.metrics.hamming, mtp.metrics.auc]
    found = mtp.cross_validate(learner, X, y, metrics=metrics, folds=3, key=KEY)
    most_frequent = np.mean([1 - y[name].value_counts(normalize=True).max() for name in y])
    assert found.scores["hamming"].mean() < 0.8 * most_frequent
    assert found.scores["auc"].mean() > 0.8
    assert mtp.metrics.hamming(y, found.outputs) == pytest.approx(
        float(found.scores["hamming"].mean()), abs=0.01
    )


@pytest.mark.wide
def test_the_gradient_of_a_multinomial_fit_matches_finite_differences():
    def loss(c, y):
        model = mtp.fit(mtp.Logistic(c), X[:100], mtp.Targets(y, SIZES))
        return -mtp.log_prob(model, X[100:], Y[100:]).mean()

    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(loss))(0.1, 1.0 * Y[:100])
        expected = (loss(0.1001, Y[:100]) - loss(0.0999, Y[:100])) / 2e-4
    assert float(slope) == pytest.approx(float(expected), rel=1e-3)


def test_a_nominal_arff_target_has_classes(tmp_path):
    head = "@attribute a real\n@attribute hue {red,green,blue}\n@attribute n {1,2,5}\n@data\n"
    (tmp_path / "a.arff").write_text(head + "1,blue,5\n2,red,1\n3,?,2\n")
    y = mtp.data.read_arff(tmp_path / "a.arff", 2).y[[0, 2]]
    assert y.kinds == (("red", "green", "blue"), (1, 2, 5))
    np.testing.assert_array_equal(y, [[2, 5], [np.nan, 2]])


def test_the_scikit_learn_classifier_takes_several_columns_of_classes():
    from mtpjax.sklearn import Classifier

    for y in FRAME, np.array([10, 20, 50, 70])[Y]:
        ours = Classifier().fit(X, y)
        theirs = [oracle(X, column) for column in np.asarray(y).T]
        expected = np.stack([one.predict(X) for one in theirs], 1)
        np.testing.assert_array_equal(ours.predict(X), expected)
        for found, one in zip(ours.predict_proba(X), theirs, strict=True):
            np.testing.assert_allclose(found, one.predict_proba(X), atol=3e-4)
        assert ours.score(X, y) == pytest.approx((expected == np.asarray(y)).all(1).mean())


def test_results_are_matched_to_reordered_targets_and_categories():
    on, predicted = mtp.marginals(logistic(), X), mtp.predict(logistic(), X)
    other = FRAME[["size", "hue", "pet"]].assign(
        hue=pd.Categorical(FRAME["hue"], ["red", "blue", "green"]),
        pet=pd.Categorical(FRAME["pet"], ["dog", "cat"]),
    )
    rows = Y[:, 2] != 0
    squares = np.square(np.asarray(on) - indicators(Y))
    assert mtp.metrics.mse(other[rows], on[rows]) == pytest.approx(squares[rows].mean(), 1e-5)
    assert mtp.metrics.hamming(other, predicted) == pytest.approx((predicted != Y).mean())
    rows = (Y[:, 2] != 0) & (predicted[:, 2] != 0)
    expected = f1_score(Y[rows, 2], predicted[rows, 2], average="macro")
    assert mtp.metrics.f1(FRAME["size"][rows], predicted[rows, 2], "macro") == pytest.approx(
        expected
    )


@pytest.mark.parametrize("sizes", [["1", "2", "3", "4+"], ["01", "02", "03", "10"]])
def test_a_class_that_looks_like_a_number_is_not_a_code(sizes):
    y = FRAME.assign(size=pd.Categorical.from_codes(Y[:, 2], sizes))
    model, rows = mtp.fit(mtp.Logistic(), X, y), Y[:, 2] < 3
    expected = mtp.log_prob(logistic(), X[rows], FRAME[rows])
    wrong = (mtp.predict(logistic(), X[rows]) != Y[rows]).mean()
    for kind in str, int:
        test = y[rows].assign(size=[kind(size) for size in y["size"][rows]])
        np.testing.assert_allclose(mtp.log_prob(model, X[rows], test), expected, atol=1e-5)
        assert mtp.metrics.hamming(test, mtp.predict(model, X[rows])) == pytest.approx(wrong)
