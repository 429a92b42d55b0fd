import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_squared_error, r2_score

from mtpjax import metrics

ALL = [metrics.ucf, metrics.mse, metrics.arrmse, metrics.r2]


@pytest.fixture
def pair(rng):
    y = rng.normal(size=(50, 3)) + 100
    return y, y + 0.4 * rng.normal(size=y.shape)


def test_match_sklearn_and_the_formulas(pair, rng):
    (y, y_hat), weight = pair, rng.uniform(size=50)
    for ours, peer in (metrics.mse, mean_squared_error), (metrics.r2, r2_score):
        assert ours(y, y_hat, weight=weight) == pytest.approx(
            peer(y, y_hat, sample_weight=weight), 1e-4
        )
    rmse = np.sqrt(((y - y_hat) ** 2).mean(0))
    assert metrics.arrmse(y, y_hat) == pytest.approx((rmse / y.std(0)).mean(), 1e-4)
    expected = (rmse / np.sqrt(((y - 99) ** 2).mean(0))).mean()
    assert metrics.arrmse(y, y_hat, [99] * 3) == pytest.approx(expected, 1e-4)
    missed = np.linalg.norm((y - y_hat) / [1, 2, 3], axis=1) >= 0.4
    assert metrics.ucf(y, y_hat, 0.8, [1, 2, 3]) == pytest.approx(missed.mean())


def test_ucf_counts_the_edge_as_a_miss_and_scores_measured_targets():
    y = [[0, np.nan], [0, 0], [np.nan, np.nan]]
    assert metrics.ucf(y, [[0.1, 9], [0.5, 0], [9, 9]]) == 0.5


@pytest.mark.parametrize("metric", ALL)
def test_holes_are_left_out_but_nan_predictions_are_not(pair, metric):
    y, y_hat = pair
    expected = float(metric(y[1:, 1:], y_hat[1:, 1:]))
    y[0] = y[:, 0] = y_hat[0] = np.nan
    assert metric(y, y_hat) == pytest.approx(expected, 1e-5)
    y_hat[5, 1] = np.nan
    assert np.isnan(metric(y, y_hat))
    with pytest.raises(ValueError, match="same shape"):
        metric(y[:, 1], y_hat[:, 1:2])


def test_a_score_for_each_target(pair):
    y, y_hat = pd.DataFrame(pair[0], columns=list("abc")), pair[1]
    for ours, peer in (metrics.mse, mean_squared_error), (metrics.r2, r2_score):
        found = ours(y, y_hat, per_target=True)
        assert found.to_dict() == pytest.approx(
            dict(zip("abc", peer(y, y_hat, multioutput="raw_values"), strict=True)), 1e-4
        )
    expected = np.sqrt(1 - r2_score(y, y_hat, multioutput="raw_values"))
    assert np.array(metrics.arrmse(*pair, per_target=True)) == pytest.approx(expected, 1e-4)


def test_small_errors_on_large_values(rng):
    arrivals = 1.7e9 + rng.uniform(0, 1e8, (200, 2))
    late = rng.normal(size=(200, 2))
    assert metrics.mse(arrivals, arrivals + late) == pytest.approx(np.mean(late**2), 1e-5)
    assert metrics.ucf(arrivals, arrivals + late, 2) == pytest.approx(
        np.mean(np.hypot(*late.T) >= 1)
    )
