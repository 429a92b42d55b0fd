from importlib import metadata
from types import SimpleNamespace

import jax.numpy as jnp
import jaxlib
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mtpjax as mtp
from mtpjax.runtime import versions


@pytest.mark.parametrize("rows", [32_769, 40_001])
def test_a_users_loss_is_right_on_the_last_row(rng, rows):
    """jaxlib 0.10.2 gives 0 here (jax#39103)."""
    whitening, y = rng.normal(size=(3, 3)), rng.normal(size=(rows, 3))

    def mahalanobis(y, y_hat):
        return jnp.square(whitening @ (y - y_hat)).sum()

    found = mtp.losses.mean_loss(mahalanobis, y, 0 * y, weight=np.arange(rows) == rows - 1)
    assert_allclose(found, np.square(whitening @ y[-1]).sum(), 1e-5)


def test_a_jaxlib_that_miscompiles_is_refused(monkeypatch):
    monkeypatch.setattr(jaxlib, "__version__", "0.10.2")
    with pytest.raises(ImportError, match="wrong numbers"):
        versions.check_installation()


def test_a_plugin_that_pip_left_behind_is_named(monkeypatch):
    monkeypatch.setattr(
        versions, "jax", SimpleNamespace(config=SimpleNamespace(jax_platforms=None))
    )
    monkeypatch.setattr(metadata, "version", lambda plugin: "0.10.2")
    with pytest.raises(ImportError, match=r"would not use the GPU.*jax\[cuda12\]"):
        versions.check_installation()
