import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge

import mtpjax as mtp
from mtpjax.numerics import tiles


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "TILE", 8)


@pytest.mark.parametrize("n", [32, 43])
def test_tiles_solve_as_numpy_does_also_under_vmap(small_tiles, rng, n):
    roots, sides = rng.normal(size=(2, n, 2 * n)), rng.normal(size=(2, n, 3))
    matrices = roots @ roots.swapaxes(1, 2)
    found = jax.jit(jax.vmap(lambda a, b: tiles.cholesky_solver(a)(b)))(matrices, sides)
    assert_allclose(found, np.linalg.solve(matrices, sides), atol=1e-5)


def test_an_indefinite_matrix_gives_nan(small_tiles):
    matrix = jnp.eye(43).at[20, 20].set(-1)
    assert np.isnan(jax.jit(lambda a: tiles.cholesky_solver(a)(a[:, :1]))(matrix)).all()


def test_a_kernel_ridge_in_tiles_matches_sklearn_and_finite_differences(rng):
    x = rng.normal(size=(tiles.FEWEST_TILES * tiles.TILE + 3, 3))
    y = np.sin(x[:, :2]) + 0.1 * rng.normal(size=(len(x), 2))

    def ours(alpha):
        learner = mtp.KernelRidge(mtp.kernels.RBF(0.5), alpha, intercept=False)
        return mtp.predict(mtp.fit(learner, x, y), x[:20])

    def theirs(alpha):
        return KernelRidge(alpha, kernel="rbf", gamma=0.5).fit(x, y).predict(x[:20])

    found, slope = jax.jvp(ours, (1.0,), (1.0,))
    assert_allclose(found, theirs(1.0), atol=1e-4)
    assert_allclose(slope, (theirs(1.001) - theirs(0.999)) / 0.002, atol=1e-4)
