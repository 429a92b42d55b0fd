import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mtpjax.numerics.iterative import solve_symmetric
from mtpjax.numerics.spectral import diagonal, filtered, spectrum


def spectral(a, b, c):
    left, right = spectrum((a + a.T) / 2, 1.0), spectrum((b + b.T) / 2, 1.0)
    u, v = left.vectors, right.vectors
    solved = u @ filtered(lambda s, r: 1 / (s * r + 1), u.T @ c @ v, left, right) @ v.T
    return solved * diagonal(lambda s: diagonal(lambda r: 1 / (s.T * r + 1), v, right).T, u, left)


def dense(a, b, c):
    inverse = jnp.linalg.inv(jnp.kron(a + a.T, b + b.T) / 4 + jnp.eye(c.size))
    return (inverse @ c.ravel() * jnp.diag(inverse)).reshape(c.shape)


def test_gradients_are_right_at_repeated_and_nearly_repeated_eigenvalues(rng):
    turn, c = np.linalg.qr(rng.normal(size=(5, 5)))[0], rng.normal(size=(5, 3))
    ours, oracle = (jax.jit(jax.jacrev(f, (0, 1))) for f in (spectral, dense))
    for gap in (0, 1e-6, 1e-3, 1e-2, 0.5):
        a, b = turn * [0, 0, 2, 2 + gap, 2 + 2 * gap] @ turn.T, np.eye(3) + gap
        for found, expected in zip(ours(a, b, c), oracle(a, b, c), strict=True):
            assert_allclose(found, expected, atol=2e-4)


def test_second_derivatives_are_refused():
    with pytest.raises(NotImplementedError, match="first derivatives"):
        jax.make_jaxpr(jax.hessian(spectral))(np.eye(2), np.eye(2), np.eye(2))


def test_conjugate_gradients_solve_differentiate_and_own_up(rng):
    z, rhs = rng.normal(size=(30, 20)), rng.normal(size=20)

    def solve(alpha, **options):
        return solve_symmetric(lambda u: z.T @ (z @ u) + alpha * u, jnp.array(rhs), **options)

    inverse = np.linalg.inv(z.T @ z + np.eye(20))
    assert_allclose(solve(1.0)[0], inverse @ rhs, atol=1e-5)
    slope = jax.jit(jax.grad(lambda alpha: solve(alpha)[0].sum()))(1.0)
    assert_allclose(slope, -(inverse @ inverse @ rhs).sum(), atol=1e-5)
    assert not solve(1.0, most_steps=2)[1].converged
