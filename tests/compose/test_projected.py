import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import pairwise

import mtpjax as mtp
from mtpjax.kernels import RBF, Laplacian, Precomputed, Tanimoto


def test_nystrom_on_every_row_is_kernel_ridge(problem, rng, key):
    x, y, x_new = problem
    weight = rng.integers(3, size=120)
    projected = mtp.Projected(mtp.Ridge(0.5), mtp.Nystrom(RBF(), 100))
    found, expected = (
        mtp.predict(mtp.fit(learner, x, y, weight=weight, key=key), x_new)
        for learner in (projected, mtp.KernelRidge(RBF(), 0.5))
    )
    assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("kernel", "oracle"), [(RBF, pairwise.rbf_kernel), (Laplacian, pairwise.laplacian_kernel)]
)
def test_fourier_features_approach_their_kernel(problem, key, kernel, oracle):
    x = problem[2]
    z = jax.jit(lambda: mtp.RandomFourier(kernel(0.2), 20_000).draw(x, np.ones((30, 1)), key)(x))()
    assert_allclose(z @ z.T, oracle(x, x, gamma=0.2), atol=0.03)


def test_what_cannot_be_projected_is_refused():
    for call, message in (
        (lambda: mtp.Nystrom(Precomputed()), "needs features"),
        (lambda: mtp.RandomFourier(Tanimoto()), "RBF or Laplacian"),
        (lambda: mtp.Projected(mtp.Ridge(), RBF()), "feature map"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            call()
