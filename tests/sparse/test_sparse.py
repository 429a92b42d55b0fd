"""Sparse x gives the model that the dense one gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR

import mtpjax as mtp
from mtpjax.core.sparse import FEW_CELLS, with_columns
from mtpjax.inputs.sparse import cast_features

KEY = jax.random.key(0)


def text(n, p, seed=0):
    """Word counts, three labels, and three numbers."""
    rng = np.random.default_rng(seed)
    words = rng.choice(p, (n, 20), p=(shares := 1 / np.arange(3, p + 3)) / shares.sum())
    x = scipy.sparse.csr_array(
        (np.ones(words.size), (np.arange(n).repeat(20), words.ravel())), (n, p)
    )
    y = x @ rng.normal(size=(p, 3)) + rng.normal(size=(n, 3))
    y[:, 1] += y[:, 0]
    return x, 1.0 * (y > np.quantile(y, 0.6, 0)), y


X, LABELS, Y = text(700, 1600)
X_NEW = text(300, 1600, 1)[0]
assert X.shape[0] * X.shape[1] > FEW_CELLS
HOLES = np.where(np.random.default_rng(0).random(Y.shape) < 0.2, np.nan, 0)
L2, TREE = mtp.penalties.L2(2.0), mtp.Hierarchy.from_parents([-1, 0, 0])
wide = lambda *values: pytest.param(*values, marks=pytest.mark.wide)  # noqa: E731


def test_the_operations_are_those_of_an_array():
    rng, small = np.random.default_rng(0), X[:30, :50]
    center, scale, coef = rng.normal(size=(3, 52)).astype(np.float32)
    more, rows = rng.normal(size=(30, 2)).astype(np.float32), np.array([3, 3, 59, 0, 17])

    @jax.jit
    def results(x):
        x = ((with_columns(x, more) - center) * scale).repeat(2, 0)
        mapped = jax.vmap(lambda rows: jax.vmap(lambda w: x[rows] @ w)(jnp.stack([coef, scale])))
        slope = jax.grad(lambda w: jnp.square(x[rows] @ w).sum())(coef)
        return x @ coef, jnp.arange(60.0) @ x, mapped(jnp.stack([rows, rows // 2])), slope

    for found, expected in zip(
        results(cast_features(small)), results(small.toarray()), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    "learner, y",
    [
        (mtp.Logistic(), LABELS),
        (mtp.Ridge(), Y + HOLES),
        wide(mtp.Ridge(0.01, intercept=False), Y),
        wide(mtp.Standardized(mtp.Ridge(30.0), targets=True), Y),
        wide(mtp.Standardized(mtp.Logistic(0.1)), LABELS + HOLES),
        wide(mtp.Logistic(), mtp.Targets(np.digitize(Y, [-2, 2]))),
        wide(mtp.Linear(mtp.losses.Huber(), L2), Y),
        wide(mtp.Linear(penalty=mtp.penalties.L2(0.01)), Y),
        wide(mtp.Linear(mtp.losses.LogLoss(), L2), LABELS),
        wide(mtp.Linear(penalty=(L2, mtp.penalties.Group(5.0))), Y),
        wide(mtp.Linear(penalty=L2, rank=2), Y),
        wide(mtp.ClassifierChain(mtp.Logistic(), [1, 2, 0]), LABELS),
        wide(mtp.ClassifierChain(mtp.Logistic()), LABELS + HOLES),
        wide(mtp.ClassifierChain(mtp.Standardized(mtp.Logistic(0.1))), LABELS),
        wide(mtp.ClassifierChain(mtp.Logistic()), mtp.Targets(np.digitize(Y, [-2, 2]))),
        wide(mtp.Ensemble(mtp.ClassifierChain(mtp.Logistic(), "random"), 3), LABELS),
        wide(mtp.Hierarchical(mtp.Logistic(), TREE), LABELS),
        wide(mtp.Thresholded(mtp.Logistic()), LABELS),
        wide(mtp.Tuned(mtp.Ridge(), {"alpha": [1, 10, 100]}, folds=3), Y),
    ],
    ids=lambda item: "" if isinstance(item, np.ndarray) else " ".join(repr(item).split()),
)
def test_sparse_and_dense_give_the_same_model(learner, y):
    sparse, dense = (mtp.fit(learner, x, y, key=KEY) for x in (X, X.toarray()))
    assert sparse.layout.sparse
    is_regression = np.nanmax(y) > 2
    verb, unit = (mtp.predict, Y.std()) if is_regression else (mtp.marginals, 1)
    expected = verb(dense, X_NEW.toarray())
    np.testing.assert_allclose(verb(sparse, X_NEW), expected, atol=1e-3 * unit)


@pytest.mark.wide
def test_an_offset_a_constant_and_gaps_in_a_sparse_matrix():
    rng = np.random.default_rng(0)
    hours = rng.normal(size=700)
    more = np.c_[1.7e9 + 3600 * hours, np.full(700, 0.3), np.where(hours > 1, np.nan, hours > 0)]
    x, y = scipy.sparse.hstack([X, more]), Y + 5 * hours[:, None]
    learner = mtp.Standardized(mtp.Ridge(30.0))
    sparse, dense = (mtp.predict(mtp.fit(learner, a, y), a) for a in (x, x.toarray()))
    np.testing.assert_allclose(sparse, dense, atol=1e-3 * y.std())
    with pytest.raises(ValueError, match="Standardized"):
        mtp.fit(mtp.Ridge(), x, y)


@pytest.mark.wide
def test_cross_validation_with_sparse_labels():
    def scores(x, y):
        metrics = [mtp.metrics.hamming, mtp.metrics.auc]
        return mtp.cross_validate(mtp.Logistic(), x, y, metrics=metrics, folds=3).scores

    expected = scores(X.toarray(), LABELS)
    for name, found in scores(X.tocoo(), scipy.sparse.csr_matrix(LABELS)).items():
        np.testing.assert_allclose(found, expected[name], atol=1e-3)


@pytest.mark.wide
@pytest.mark.parametrize("kind", [BCOO, BCSR])
@pytest.mark.parametrize("make, y", [(mtp.Ridge, Y), (mtp.Logistic, LABELS)])
def test_gradients_through_jaxs_sparse_arrays(kind, make, y):
    matrix = kind.from_scipy_sparse(X)

    def loss(number, scale, x):
        if isinstance(x, kind):
            x = jax.tree.map(lambda leaf: leaf * scale if leaf.dtype == np.float32 else leaf, x)
        else:
            x = x * scale
        model = mtp.fit(make(number), x, y, weight=np.arange(700) % 2)
        return jnp.square(
            (mtp.predict if make is mtp.Ridge else mtp.marginals)(model, x) - y
        ).mean()

    slopes = jax.jit(jax.grad(loss, (0, 1)))
    np.testing.assert_allclose(slopes(0.5, 1.0, matrix), slopes(0.5, 1.0, X.toarray()), rtol=1e-2)


def test_a_learner_that_needs_dense_features_says_so():
    huge = scipy.sparse.eye_array(40_000)
    with pytest.raises(ValueError, match=r"6\.4 GB.*Forest needs dense"):
        mtp.fit(mtp.Forest(), huge, np.ones(40_000), key=KEY)


def test_top_labels_are_the_highest_marginals():
    model = mtp.fit(mtp.Logistic(), X, LABELS)
    on, top = (
        np.asarray(mtp.marginals(model, X_NEW)),
        mtp.top_labels(model, BCOO.from_scipy_sparse(X_NEW), 2),
    )
    np.testing.assert_array_equal(top.indices, np.argsort(-on)[:, :2])
    np.testing.assert_allclose(top.scores, -np.sort(-on)[:, :2], atol=1e-6)


@pytest.mark.wide
def test_calibrated_intervals_of_a_sparse_fit_hold():
    x, _, y = text(2000, 1600)
    y = np.exp(y / y.std(0))
    model = mtp.fit(mtp.Calibrated(mtp.Transformed(mtp.Ridge(10.0), "log"), 4), x[:1200], y[:1200])
    low, high = mtp.interval(model, x[1200:])
    assert model.layout.sparse
    assert 0.87 < ((low <= y[1200:]) & (y[1200:] <= high)).mean() < 0.95


@pytest.mark.wide
@pytest.mark.parametrize("alpha", [0, 1e-4, 1e-2])
def test_columns_that_repeat_get_the_shortest_solution(alpha):
    x, _, y = text(3000, 700)
    x = scipy.sparse.hstack([x, x[:, :5]])
    centred = x.toarray() - x.mean(0)
    expected = np.linalg.pinv(centred.T @ centred + alpha * np.eye(705), 1e-12) @ centred.T @ y
    np.testing.assert_allclose(mtp.fit(mtp.Ridge(alpha), x, y).coef, expected, atol=1e-3 * y.std())


@pytest.mark.parametrize("kind", [BCOO, BCSR])
def test_a_jitted_function_may_close_over_a_sparse_array(kind):
    model, matrix = mtp.fit(mtp.Logistic(), X, LABELS), kind.from_scipy_sparse(X_NEW)
    found = jax.jit(lambda model: mtp.marginals(model, matrix))(model)
    np.testing.assert_allclose(found, mtp.marginals(model, X_NEW), atol=1e-6)
