"""Trimmed, Standardized, and the recipes built from them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge

import mtpjax as mtp


def test_trimmed_refits_each_target_on_its_best_half(problem):
    x, y, x_new = problem
    found = mtp.predict(mtp.fit(mtp.Trimmed(mtp.Ridge()), x, y), x_new)
    for j, error in enumerate(np.abs(y - Ridge().fit(x, y).predict(x)).T):
        kept = error.argsort()[:60]
        assert_allclose(found[:, j], Ridge().fit(x[kept], y[kept, j]).predict(x_new), atol=1e-5)


def test_trimmed_breaks_ties_at_random_not_by_row(problem, key):
    x, y, _ = problem
    kept = np.asarray(mtp.fit(mtp.Trimmed(mtp.Tree(), 0.7), x, y[:, 0], key=key).weight[:, 0])
    assert np.count_nonzero(kept) == kept.sum() == 84
    assert abs(kept[:60].sum() - 42) < 9


def test_standardized_fills_and_scales_from_the_training_rows(problem, rng):
    x, y, x_new = (a * np.geomspace(1e-3, 1e4, a.shape[1]) for a in problem)
    x[rng.random(x.shape) < 0.1] = x_new[0, 0] = np.nan
    mean, spread = np.nanmean(x, 0), np.nanstd(x, 0)
    filled = SimpleImputer().fit(x).transform
    expected = (
        Ridge(30).fit((filled(x) - mean) / spread, y).predict((filled(x_new) - mean) / spread)
    )
    found = mtp.predict(mtp.fit(mtp.Standardized(mtp.Ridge(30), targets=True), x, y), x_new)
    assert_allclose(found / y.std(0), expected / y.std(0), atol=1e-5)


@pytest.mark.wide
def test_mmerc_finds_a_mode_in_any_units_where_erc_finds_the_gap(key):
    data = mtp.data.multimodal(key, family=1, feature="A", rows=700)
    x, y = data.x, data.y * [1000, 0.01] + [5000, 0]

    def ucf(model, **options):
        y_hat = mtp.predict(model, x[200:], **options)
        return float(mtp.metrics.ucf(y[200:], y_hat, scale=y[:200].std(0)))

    erc, mmerc = (
        mtp.fit(r(mtp.Forest(10)), x[:200], y[:200], key=key) for r in (mtp.erc, mtp.mmerc)
    )
    assert ucf(mmerc) < 0.35 < 0.45 < ucf(erc)
    assert ucf(mmerc, decoder=mtp.decode.LargestCluster()) == pytest.approx(ucf(mmerc), abs=0.005)


def test_a_failed_link_fails_the_whole_model(problem, key):
    x, y, _ = problem
    with pytest.raises(mtp.FitError, match="x64"):
        mtp.fit(mtp.mmerc(mtp.KernelRidge(mtp.kernels.RBF(1e-3), 1e-9)), x, y, key=key)
