"""The matrix factorisations and solves that the library uses, under one name. All are JAX's."""

from jax.numpy.linalg import cholesky, eigh, qr, solve, svd
from jax.scipy.linalg import cho_solve, solve_triangular

__all__ = ["cho_solve", "cholesky", "eigh", "qr", "solve", "solve_triangular", "svd"]
