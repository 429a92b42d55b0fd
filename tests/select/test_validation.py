import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtpjax as mtp


@pytest.mark.parametrize(
    ("folds", "numbers"),
    [(7, np.arange(120) % 7), ("loo", np.arange(120)), (np.arange(120) // 50 * 3 + 1,) * 2],
)
def test_matches_sklearn_without_a_leak(problem, folds, numbers):
    x, y, _ = problem
    peer, split = make_pipeline(StandardScaler(), Ridge(40)), PredefinedSplit(numbers)
    chosen = [mtp.metrics.mse, metrics.mean_absolute_error]
    result = mtp.cross_validate(mtp.Standardized(mtp.Ridge(40)), x, y, metrics=chosen, folds=folds)
    assert_allclose(result.outputs, cross_val_predict(peer, x, y, cv=split), atol=1e-5)
    for ours, theirs in ("mse", "mean_squared_error"), ("mean_absolute_error",) * 2:
        expected = -cross_val_score(peer, x, y, cv=split, scoring=f"neg_{theirs}")
        assert_allclose(result.scores[ours], expected, atol=1e-5)
    assert result.info.converged.shape == (split.get_n_splits(),)


def test_precomputed_kernels_and_rows_that_are_never_tested(problem):
    x, y, _ = problem
    matrix, folds = metrics.pairwise.rbf_kernel(x), np.r_[[-1] * 100, [0] * 20]
    learner = mtp.KernelRidge(mtp.kernels.Precomputed(), intercept=False)
    found = mtp.cross_predict(learner, matrix, y[:, 0], folds=folds)
    peer = KernelRidge(kernel="precomputed").fit(matrix[:100, :100], y[:100, 0])
    assert_allclose(found, np.r_[[np.nan] * 100, peer.predict(matrix[100:, :100])], atol=1e-5)


def test_held_out_cells(problem, rng):
    x, y, _ = problem
    folds = rng.integers(3, size=y.shape)
    found = mtp.cross_predict(mtp.Ridge(), x, y, folds=folds, setting="cell")
    for j in range(3):
        expected = cross_val_predict(Ridge(), x, y[:, j], cv=PredefinedSplit(folds[:, j]))
        assert_allclose(found[:, j], expected, atol=1e-5)


def test_a_key_shuffles_and_all_folds_share_one_fit(problem, key, monkeypatch):
    traced, fit = [], mtp.Ridge.fit
    monkeypatch.setattr(mtp.Ridge, "fit", lambda *given: traced.append(None) or fit(*given))
    x, y, _ = problem
    y[::9, 0] = np.nan
    seen = []

    def metric(y, y_hat, y_train):
        seen.append(np.isnan(y_train[:, 1]))
        return 0.0

    result = mtp.cross_validate(mtp.Ridge(), x, y, metrics=metric, key=key, models=True)
    assert len(traced) == 1
    assert (np.sum(seen, 0) == 1).all() and (np.sum(seen, 1) == 12).all()
    assert not seen[0][::10].all()
    model = jax.tree.map(lambda leaf: leaf[4], result.models)
    assert_allclose(mtp.predict(model, x[seen[4]]), result.outputs[seen[4]], atol=1e-6)


def test_scores_are_the_same_under_a_transform(problem, rng):
    x, y, _ = problem
    weight = rng.integers(3, size=120)

    def scores(alpha):
        options = {"metrics": mtp.metrics.mse, "folds": 7, "weight": weight}
        return mtp.cross_validate(mtp.Ridge(alpha), x, y, **options).scores["mse"]

    assert_allclose(jax.vmap(scores)(np.array([1.0, 50.0]))[1], scores(50.0), rtol=1e-5)


@pytest.mark.parametrize(
    "options", [{"folds": 1}, {"folds": 121}, {"folds": [0, 1]}, {"folds": "ten"}, {"setting": "A"}]
)
def test_bad_folds_are_refused(problem, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        mtp.cross_predict(mtp.Ridge(), *problem[:2], **options)
