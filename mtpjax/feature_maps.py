"""Features whose inner products approximate a kernel, for `Projected`."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax import kernels
from mtpjax.core import linalg
from mtpjax.core.hooks import traits
from mtpjax.core.info import Info
from mtpjax.core.linalg import solve_triangular
from mtpjax.core.protocols import Kernel
from mtpjax.core.values import count, value
from mtpjax.kernels.precomputed import is_precomputed
from mtpjax.numerics.hashing import mix, seed_of, uniform
from mtpjax.numerics.moments import weighted_mean
from mtpjax.numerics.segments import running_count

_INDEFINITE = "Nystrom needs a positive semi-definite kernel."


class FeatureMap(Protocol):
    """A random map from rows to features."""

    def draw(self, x: Array, weight: Array, key: Any) -> Callable[[Array], Array]:
        """The map, as a callable value, for the training rows x (n, p) and their weight (n, 1)."""


@value
class Landmarks:
    """The map that `Nystrom` draws: kernel(x, rows), whitened."""

    kernel: Kernel
    rows: Array
    whitening: Array
    info: Info

    def __call__(self, x: Array) -> Array:
        return self.kernel(x, self.rows) @ self.whitening


@value
class Nystrom:
    """The Nyström features of a kernel: k(x, Z) R⁻¹ for landmark rows Z, where k(Z, Z) = RᵀR.

    The landmarks are training rows, drawn by weight without replacement. Give it to `Projected`.

    Args:
        kernel: Any positive semi-definite kernel but `Precomputed`.
        size: The number of landmarks, and so of features. At most all the rows are used.

    Example:
        >>> kernel = mtp.kernels.RBF(1.0)
        >>> features = mtp.Nystrom(kernel, 10).draw(x[:10], jnp.ones((10, 1)), key)(x[:10])
        >>> np.allclose(features @ features.T, kernel(x[:10], x[:10]), atol=1e-3)
        True
    """

    kernel: Kernel = kernels.RBF()
    size: int = count(500)
    random = True

    @property
    def shift_invariant(self) -> bool:
        return traits(self.kernel).shift_invariant

    def __post_init__(self) -> None:
        kernels.check_kernel(self.kernel, "Nystrom: kernel")
        if is_precomputed(self.kernel):
            raise ValueError("Nystrom needs features and a kernel such as RBF(), not Precomputed.")

    def draw(self, x: Array, weight: Array, key: Array) -> Landmarks:
        kernel = kernels.adapted(self.kernel, x, weight)
        rates = lax.stop_gradient(weight[:, 0])
        # Weighted sampling without replacement: each row gets an exponential waiting time whose
        # rate is its weight, and the shortest win. Rows of weight 0 do not change the draw.
        uniforms = uniform(mix(seed_of(key), running_count(rates > 0)))
        exponentials = -jnp.log1p(-uniforms)
        priority = jnp.where(rates > 0, -exponentials / rates, -jnp.inf)
        priority, chosen = lax.top_k(priority, min(self.size, len(x)))
        # With too few rows of positive weight, the spare landmarks get features of 0.
        rows, live = x[chosen], priority > -jnp.inf
        eye = jnp.eye(len(chosen))
        matrix = kernel(rows, rows) * (live & live[:, None])
        jitter = 4 * jnp.finfo(matrix.dtype).eps * jnp.linalg.norm(lax.stop_gradient(matrix))
        factor = linalg.cholesky(matrix + eye * jnp.where(live & (jitter > 0), jitter, 1))
        whitening = solve_triangular(factor, eye, lower=True).T * live[:, None]
        return Landmarks(kernel, rows, whitening, Info({_INDEFINITE: jnp.isfinite(factor).all()}))


@value
class Waves:
    """The map that `RandomFourier` draws: the cosines and sines of (x − center) @ frequencies."""

    center: Array
    frequencies: Array

    def __call__(self, x: Array) -> Array:
        phase = (x - self.center) @ self.frequencies
        return jnp.concatenate([jnp.cos(phase), jnp.sin(phase)], 1) / phase.shape[1] ** 0.5


@value
class RandomFourier:
    """Random Fourier features: the cosines and sines of random projections of x.

    The frequencies come from the kernel's spectral density. Give it to `Projected`.

    Args:
        kernel: An `RBF` or `Laplacian` kernel.
        size: The number of features, which is rounded up to an even number.

    Example:
        >>> kernel = mtp.kernels.RBF(0.2)
        >>> features = mtp.RandomFourier(kernel, 4000).draw(x, jnp.ones((60, 1)), key)(x)
        >>> np.allclose(features @ features.T, kernel(x, x), atol=0.1)
        True
    """

    kernel: Any = kernels.RBF()
    size: int = count(500)
    random = True

    @property
    def shift_invariant(self) -> bool:
        return traits(self.kernel).shift_invariant

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, kernels.RBF | kernels.Laplacian):
            raise TypeError(
                f"RandomFourier: kernel must be RBF or Laplacian; got {self.kernel!r}. "
                "Nystrom takes any kernel."
            )

    def draw(self, x: Array, weight: Array, key: Array) -> Waves:
        gamma = self.kernel.adapt(x, weight).gamma_for(x)[..., None]
        shape = (x.shape[1], math.ceil(self.size / 2))  # a frequency gives a cosine and a sine
        if isinstance(self.kernel, kernels.RBF):
            frequencies = jnp.sqrt(2 * gamma) * jax.random.normal(key, shape)
        else:
            frequencies = gamma * jax.random.cauchy(key, shape)
        return Waves(weighted_mean(x, weight), frequencies)
