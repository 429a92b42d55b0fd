import itertools

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain

import mtpjax as mtp

SETS = np.array(list(itertools.product([0.0, 1.0], repeat=3)))


def peer(c=1.0, **options):
    return LogisticRegression(C=c, solver="newton-cholesky", tol=1e-10, max_iter=500, **options)


@pytest.fixture
def labelled(problem, rng):
    x, y, x_new = problem
    return x, (y + rng.normal(size=(len(y), 1)) > 0).astype(float), x_new


@pytest.mark.parametrize("c", [0.01, 1.0, 1e4])
def test_logistic_matches_scikit_learn_on_awkward_columns_and_cell_weights(labelled, rng, c):
    x, y, x_new = labelled
    weight = rng.uniform(0, 2, y.shape)
    for change in (
        lambda a: a,
        lambda a: a * [1e4, 1, 1e-3, 30] + [0, 1e4, 0, 0],
        lambda a: np.c_[a[:, :2], 100 * a[:, 0], 0 * a[:, 0] + 7],
    ):
        model = mtp.fit(mtp.Logistic(c), change(x), y, weight=weight)
        center = change(x).mean(0)
        fits = [peer(c).fit(change(x) - center, y[:, j], weight[:, j]) for j in range(3)]
        expected = np.stack([fit.predict_proba(change(x_new) - center)[:, 1] for fit in fits], 1)
        np.testing.assert_allclose(mtp.marginals(model, change(x_new)), expected, atol=3e-4)


def test_logistic_on_wide_data_without_an_intercept(rng):
    x, y = rng.normal(size=(30, 300)), rng.random(30) < 0.3
    model = mtp.fit(mtp.Logistic(10, intercept=False), x, y)
    expected = peer(10, fit_intercept=False).fit(x, y).coef_.T
    np.testing.assert_allclose(model.coef, expected, atol=2e-4)


def test_constant_labels_are_fitted_and_other_classes_are_refused(labelled):
    x, y, x_new = labelled
    learner = mtp.ClassifierChain(mtp.Logistic(), [2, 0, 1])
    found = mtp.marginals(mtp.fit(learner, x, y * [0, 1, 0] + [0, 0, 1]), x_new)
    np.testing.assert_allclose(found[:, ::2], np.tile([0, 1], (30, 1)), atol=2e-6)
    with pytest.raises(mtp.FitError, match="labels of 0 or 1"):
        mtp.fit(learner, x, 2 * y - 1)


def test_the_chain_has_scikit_learns_links_and_their_exact_joint(labelled, key):
    x, y, x_new = labelled
    order = [2, 0, 1]
    model = mtp.fit(mtp.ClassifierChain(mtp.Logistic(), order), x, y)
    theirs = ClassifierChain(peer(), order=order).fit(x, y)
    greedy = mtp.predict(model, x_new, decoder=mtp.decode.Greedy())
    np.testing.assert_array_equal(greedy, theirs.predict(x_new))
    joint = np.ones((30, 8))
    for (s, labels), (j, link) in itertools.product(enumerate(SETS), enumerate(theirs.estimators_)):
        inputs = np.c_[x_new, np.tile(labels[order[:j]], (30, 1))]
        joint[:, s] *= link.predict_proba(inputs)[:, int(labels[order[j]])]
    np.testing.assert_array_equal(mtp.predict(model, x_new), SETS[joint.argmax(1)])
    np.testing.assert_allclose(mtp.marginals(model, x_new), joint @ SETS, atol=1e-4)
    np.testing.assert_allclose(mtp.top_k(model, x_new, 3).masses, -np.sort(-joint)[:, :3], 1e-3)
    given, asked = np.tile([np.nan, 1, np.nan], (30, 1)), np.tile([0, np.nan, np.nan], (30, 1))
    expected = joint[:, 2:4].sum(1) / (joint @ SETS[:, 1])
    found = mtp.log_prob(model, x_new, asked, given=given)
    np.testing.assert_allclose(found, np.log(expected), atol=1e-3)
    drawn = mtp.sample(model, x_new, 4000, key=key, given=given)
    assert (drawn[..., 1] == 1).all()
    np.testing.assert_allclose(1 - drawn[..., 0].mean(0), expected, atol=0.035)
    with pytest.raises(ValueError, match="other than 0 or 1"):
        mtp.marginals(model, x_new, given=given / 2)


def test_links_one_by_one_agree_with_the_shared_solve(labelled, key):
    x, y, x_new = labelled

    def marginals(base):
        chains = mtp.Ensemble(mtp.ClassifierChain(base, "random"), 3)
        return mtp.marginals(mtp.fit(chains, x, y, key=key), x_new)

    slow = mtp.Independent(Wrapped(mtp.Logistic()))
    np.testing.assert_allclose(marginals(slow), marginals(mtp.Logistic()), atol=2e-4)


@mtp.value
class Wrapped:
    """A learner without its fast paths."""

    base: object

    def fit(self, *arguments):
        return self.base.fit(*arguments)


@pytest.mark.parametrize("base", [mtp.Tree(), mtp.MLP(8, optimizer=mtp.Train(steps=400))])
def test_other_links_find_the_mode_that_greedy_misses(base, key):
    y = np.repeat([[0, 1], [1, 0], [1, 1]], [40, 24, 36], 0)
    x = np.zeros((100, 1))
    model = mtp.fit(mtp.ClassifierChain(base), x, y, key=key)
    best = mtp.top_k(model, x[:1], 3)
    assert best.points.tolist() == [[[0, 1], [1, 1], [1, 0]]]
    np.testing.assert_allclose(best.masses, [[0.4, 0.36, 0.24]], atol=0.005)


def test_equal_rows_get_independent_samples_whatever_the_batches(problem, key, monkeypatch):
    x, y, _ = problem
    model, rows = mtp.fit(mtp.Chain(mtp.Ridge()), x, y), np.zeros((96, 4))
    whole = mtp.sample(model, rows, 20, key=key)
    monkeypatch.setattr("mtpjax.runtime.batching.CPU_BYTES", 2**10)
    jax.clear_caches()
    np.testing.assert_allclose(mtp.sample(model, rows, 20, key=key), whole, atol=1e-5)
    assert whole.shape == (20, 96, 3)
    assert len(np.unique(whole[..., 0], axis=1).T) == 96


def test_the_published_losses_on_emotions(public):
    train, test = (
        mtp.data.read_arff(public / f"multilabel/emotions-{part}.arff")
        for part in ("train", "test")
    )
    model = mtp.fit(mtp.Standardized(mtp.ClassifierChain(mtp.Logistic())), train.x, train.y)
    loss = mtp.metrics.subset_zero_one(test.y, mtp.predict(model, test.x))
    assert loss == pytest.approx(0.748, abs=0.005)
