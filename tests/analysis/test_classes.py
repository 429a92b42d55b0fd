"""Classes and sparse features in `compare`, `importance` and `plot.dependence`."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score
from sklearn.multioutput import MultiOutputClassifier

import mtpjax as mtp

pytestmark = pytest.mark.wide


@pytest.fixture
def soils(rng):
    x = rng.normal(size=(120, 4))
    soil = (3 * x[:, :3] + rng.gumbel(size=(120, 3))).argmax(1)
    soil = pd.Categorical.from_codes(soil, ["sand", "clay", "loam"])
    return x, pd.DataFrame({"soil": soil, "wet": np.where(x[:, 3] > 0, "high", "low")})


def test_baselines_on_classes(soils):
    x, y = soils
    numbered = mtp.Targets(10 - 2.0 * y.soil.cat.codes.to_numpy(), "class")
    theirs = LogisticRegression(tol=1e-8)
    for targets, estimator, own in [
        (y, MultiOutputClassifier(theirs), lambda y, y_hat: (y == y_hat).mean()),
        (y.soil.astype(str), theirs, accuracy_score),
        (y.wet, theirs, accuracy_score),
        (numbered, theirs, accuracy_score),
    ]:
        learners = {"ours": mtp.Logistic(1.0), "theirs": estimator}
        metrics = {
            "own": own,
            "f1": partial(mtp.metrics.f1, average="macro"),
            "auc": mtp.metrics.auc,
        }
        metrics["brier"] = lambda y, scores: mtp.metrics.mse(y, scores)
        result = mtp.compare(learners, {"d": (x, targets)}, metrics, 3, predictions=True)
        assert not result.failures and result.higher_is_better
        assert not result.by("brier").higher_is_better
        ours, found = result.cells.values()
        assert_array_equal(found.predictions, ours.predictions)
        for name in metrics:
            assert_allclose(found.scores[name], ours.scores[name], 2e-3)


def test_importance_and_dependence_on_classes(soils, key):
    x, y = soils
    model = mtp.fit(mtp.Logistic(), x, y)
    found = mtp.importance(model, x, y.astype(str), mtp.metrics.hamming, key=key, repeats=1)
    x_shuffled = x.copy()
    x_shuffled[np.random.default_rng([0, 0]).permutation(120), 0] = x[:, 0]
    intact, shuffled = (
        (mtp.as_frame(model, mtp.predict(model, rows)).astype(str) != y.astype(str)).mean()
        for rows in (x, x_shuffled)
    )
    assert_allclose(found[0], shuffled - intact, atol=1e-6)
    by_class = mtp.importance(model, x, y, mtp.metrics.auc, key=key).to_frame()
    names = ["soil=sand", "soil=clay", "soil=loam", "wet=low"]
    assert by_class.idxmax().to_dict() == dict(zip(names, range(4), strict=True))
    ax = mtp.plot.dependence(y, mtp.marginals(model, x), ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == names


def test_sparse_features(problem, key):
    x, y, _ = problem
    x = np.where(np.abs(x) > 0.5, x, 0)
    sets = {"dense": (x, y), "scipy": (scipy.sparse.coo_array(x), y), "jax": (BCOO.fromdense(x), y)}
    result = mtp.compare({"a": mtp.Ridge(), "b": Ridge(tol=1e-8)}, sets, mtp.metrics.mse, 3)
    assert_allclose(result.scores, result.scores[0, 0], 1e-3)
    model = mtp.fit(mtp.Ridge(), x, y)
    dense, *others = (mtp.importance(model, *s, mtp.metrics.mse, key=key) for s in sets.values())
    assert_allclose(others, [dense, dense], atol=1e-5)
