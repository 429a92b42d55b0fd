from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mtpjax as mtp


def generated(rng, rows, features, targets):
    x = rng.normal(size=(rows, features))
    return x, np.sin(x @ rng.normal(size=(features, targets))) + rng.normal(size=(rows, targets))


def wide(*values):
    return pytest.param(*values, marks=pytest.mark.wide)


@pytest.mark.parametrize(
    "learner",
    [
        mtp.Standardized(mtp.Chain(mtp.KernelRidge()), targets=True),
        mtp.Forest(5),
        wide(mtp.Ridge(0.0)),
        wide(mtp.Chain(mtp.Ridge(), inputs="cv")),
        wide(mtp.Standardized(mtp.SVR(mtp.kernels.Polynomial()))),
        wide(mtp.Forest(5, features=0.5, splits="random")),
        wide(mtp.erc(mtp.Ridge(), 3)),
        wide(mtp.Ensemble(mtp.Trimmed(mtp.Ridge()), 3, bootstrap=True)),
    ],
    ids=repr,
)
def test_padded_folds_predict_as_models_of_the_whole_data_do(learner, rng, key):
    x, y = generated(rng, 75, 5, 3)
    options = {"folds": 4, "key": key, "weight": rng.integers(0, 3, 75), "metrics": mtp.metrics.mse}
    found = mtp.cross_validate(learner, x, y, **options)
    expected = mtp.cross_validate(learner, x, y, models=True, **options)  # which is never padded
    assert_allclose(found.outputs, expected.outputs, atol=2e-3)
    assert_allclose(found.scores["mse"], expected.scores["mse"], rtol=1e-3)


def test_small_data_sets_share_the_program_of_their_folds(rng, monkeypatch):
    traced, fit = [], mtp.Ridge.fit
    monkeypatch.setattr(mtp.Ridge, "fit", lambda *given: traced.append(None) or fit(*given))
    jax.clear_caches()
    for shape in (60, 3, 2), (700, 25, 6), (333, 9, 1):
        assert mtp.cross_predict(mtp.Ridge(), *generated(rng, *shape)).shape == shape[::2]
    assert len(traced) == 1
    with mtp.options(padding=False):
        mtp.cross_predict(mtp.Ridge(), *generated(rng, 60, 3, 2))
    assert len(traced) == 2


@mtp.value
class Counting(mtp.Ridge):
    """It adds the size of its data to every target."""

    def fit(self, x, y, weight, key):
        return super().fit(x, jnp.zeros_like(y) + x.size + y.size, weight, key)


def test_a_users_learner_sees_the_shape_that_was_given(rng):
    x, y = generated(rng, 50, 3, 2)
    assert_allclose(mtp.cross_predict(mtp.Standardized(Counting()), x, y), 250, rtol=1e-5)


def test_rows_of_weight_zero_keep_their_gradient_in_the_folds(problem):
    x, y, _ = problem
    weight = jnp.ones(len(x)).at[::3].set(0)

    def total(weight, models):
        found = mtp.cross_validate(mtp.Ridge(), x, y, metrics={}, weight=weight, models=models)
        return found.outputs.sum()

    slope = jax.jit(jax.grad(total), static_argnums=1)
    assert_allclose(slope(weight, False), slope(weight, True), atol=1e-3)


@pytest.mark.parametrize("shuffles", [False, True])
def test_shared_folds_are_those_of_the_data_alone(problem, key, shuffles):
    options = {"folds": 7, "key": key if shuffles else None}
    shared = mtp.cross_predict(mtp.Ridge(), *problem[:2], **options)
    with mtp.options(padding=False):
        assert_allclose(shared, mtp.cross_predict(mtp.Ridge(), *problem[:2], **options), atol=1e-4)


@pytest.mark.wide
def test_every_metric_scores_a_padded_fold_as_its_own_rows(problem, rng):
    x, y, _ = problem
    m, tree = mtp.metrics, mtp.Hierarchy.from_parents([-1, 0, 0])
    plain = m.mse, m.r2, m.arrmse, m.ucf, m.mixed_error, m.hamming, m.subset_zero_one, m.rank_loss
    averaged = m.f1, m.auc, m.average_precision, m.c_index
    metrics = [
        *plain,
        *(partial(one, average=by) for one in averaged for by in ("micro", "macro", "example")),
        *(partial(one, k=2) for one in (m.precision_at_k, m.ndcg_at_k)),
        *(partial(one, hierarchy=tree) for one in (m.h_loss, m.hmc_loss, m.hierarchical_f1)),
    ]
    named = {str(k): one for k, one in enumerate(metrics)}
    options = {"metrics": named, "folds": 2, "weight": rng.uniform(1, 2, len(x))}
    padded = mtp.cross_validate(mtp.Logistic(), x, y > 0, **options).scores
    with mtp.options(padding=False):
        own = mtp.cross_validate(mtp.Logistic(), x, y > 0, **options).scores
    assert_allclose(list(padded.values()), list(own.values()), atol=1e-4, equal_nan=False)


@mtp.value
class Halves(mtp.folds.KFold):
    def split(self, live, y, key):
        test = (jnp.arange(len(live)) < len(live) // 2) == jnp.array([[True], [False]])
        return ~test, test


def test_a_users_splitter_sees_the_rows_that_were_given(problem):
    x, y, _ = problem
    found = mtp.cross_predict(mtp.Ridge(), x, y, folds=Halves(2))
    assert_allclose(
        found[:60], mtp.predict(mtp.fit(mtp.Ridge(), x[60:], y[60:]), x[:60]), atol=1e-4
    )


def test_folds_of_constant_data_work_inside_jit(problem):
    def scores():
        return mtp.cross_validate(
            mtp.Ridge(), *problem[:2], metrics=mtp.metrics.mse, folds=3
        ).scores

    assert_allclose(jax.jit(scores)()["mse"], scores()["mse"], rtol=1e-4)
