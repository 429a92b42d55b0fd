import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, huber
from sklearn.metrics import log_loss

import mtpjax as mtp
from mtpjax import losses
from mtpjax.testing import check_gradients

ALL = [losses.Squared(), losses.Huber(), losses.Correntropy(), losses.SoftUCF(), losses.LogLoss()]


def test_values_match_the_formulas(rng):
    y, y_hat = (rng.random((30, 2)) > 0.5).astype(float), rng.normal(size=(30, 2))
    residual = y - y_hat
    expected = [
        (residual**2).sum(1).mean(),
        huber(1, residual).sum(1).mean(),
        (1 - np.exp(-(residual**2))).sum(1).mean(),
        expit((np.linalg.norm(residual, axis=1) - 0.5) / 0.05).mean(),
        2 * log_loss(y.ravel(), expit(y_hat).ravel()),
    ]
    assert_allclose([losses.mean_loss(loss, y, y_hat) for loss in ALL], expected, rtol=1e-5)


def test_soft_ucf_tends_to_ucf(rng):
    y, y_hat = rng.normal(size=(2, 500, 3))
    y[rng.random(y.shape) < 0.3] = np.nan
    ucf = mtp.metrics.ucf(y, y_hat, 2, [1, 2, 3])
    gaps = [abs(losses.soft_ucf(y, y_hat, 2, t, [1, 2, 3]) - ucf) for t in (1, 0.1, 1e-6)]
    assert gaps[0] > gaps[1] > 1e-6 > gaps[2]
    assert np.isnan(losses.soft_ucf(y, y_hat * np.nan))


@pytest.mark.parametrize("loss", [*ALL, lambda y, y_hat: jax.numpy.abs(y - y_hat).max()])
def test_gradients_are_finite_at_holes_hits_and_far_away(loss):
    y = np.array([[0, 0], [np.nan, 1], [np.nan, np.nan], [1, 0]])
    y_hat = np.array([[0, 0], [np.nan, 1], [5, 5], [1e12, -1e12]])
    value, slope = jax.value_and_grad(lambda y_hat: losses.mean_loss(loss, y, y_hat))(y_hat)
    assert np.isfinite(value) and np.isfinite(slope).all()
    assert not slope[np.isnan(y)].any()


@pytest.mark.wide
def test_a_held_out_soft_ucf_has_the_gradient_of_alpha_gamma_and_keep():
    def soft_ucf(model, x):
        return losses.soft_ucf(np.sin(x), mtp.predict(model, x), 2.0, 0.2)

    base = mtp.KernelRidge(mtp.kernels.RBF(0.4), 0.3)
    check_gradients(mtp.Chain(mtp.Trimmed(base, 0.6, temperature=0.2)), output=soft_ucf)


def test_soft_trimming_tends_to_hard_trimming(problem):
    x, y, x_new = problem
    soft, hard = (mtp.fit(mtp.Trimmed(mtp.Ridge(), 0.5, t), x, y) for t in (1e-5, None))
    assert_allclose(mtp.predict(soft, x_new), mtp.predict(hard, x_new), atol=1e-4)


@pytest.mark.parametrize("rows", [32_769, 40_001])
def test_a_users_loss_is_right_on_the_last_row(rng, rows):
    """XLA has miscompiled this sum (jax#39103)."""
    whitening, y = rng.normal(size=(3, 3)), rng.normal(size=(rows, 3))

    def mahalanobis(y, y_hat):
        return jnp.square(whitening @ (y - y_hat)).sum()

    found = mtp.losses.mean_loss(mahalanobis, y, 0 * y, weight=np.arange(rows) == rows - 1)
    assert_allclose(found, np.square(whitening @ y[-1]).sum(), 1e-5)
