"""The kernels that are functions of the features, and their sums and products."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.hooks import hook, traits
from mtpjax.core.names import Labelled, OfFeatures, unlabelled
from mtpjax.core.protocols import Kernel
from mtpjax.core.values import count, is_value, number, parts, value
from mtpjax.numerics.moments import safe_divide, weighted_moments
from mtpjax.runtime.branching import everywhere
from mtpjax.runtime.precision import precise


def check_kernel(kernel: object, name: str) -> None:
    """Refuse what is not a kernel."""
    if not (is_value(kernel) and callable(kernel)):
        raise TypeError(f"{name} must be a kernel, such as kernels.RBF(); got {kernel!r}.")


def adapted(kernel: Kernel, x: Array, weight: Array) -> Kernel:
    """The kernel with its default widths set from the rows x under weight (n, 1)."""
    adapt = hook(kernel, "adapt")
    return kernel if adapt is None else adapt(x, weight)


class Algebra:
    """A base class that gives a kernel `+` and `*`, with other kernels and with numbers.

    Example:
        >>> @mtp.value
        ... class Minimum(mtp.kernels.Algebra):
        ...     def __call__(self, a, b):
        ...         return jnp.minimum(a[:, None], b).sum(2)
        >>> (2 * Minimum() + 1)(jnp.array([[3.0]]), jnp.array([[5.0]])).tolist()
        [[7.0]]
    """

    def __add__(self, other: Any) -> "Sum":
        return Sum(self, other if callable(other) else Constant(other))

    def __mul__(self, other: Any) -> "Product":
        return Product(self, other if callable(other) else Constant(other))

    __radd__, __rmul__ = __add__, __mul__
    __array_ufunc__ = None  # so that a NumPy number on the left defers to us


class _Scaled(Algebra):
    """A kernel whose `gamma` defaults to 1 / Σ_j σ_j^power, for the standard deviations σ of x."""

    gamma: Any
    _power = 2

    def __post_init__(self) -> None:
        if isinstance(self.gamma, Labelled):
            object.__setattr__(self, "gamma", OfFeatures(self.gamma.values, self.gamma.names, True))

    def adapt(self: Any, x: Array, weight: Array) -> Any:
        if self.gamma is not None:
            return self
        _, deviations = weighted_moments(x, weight)
        total = (deviations**self._power).sum()
        return dataclasses.replace(self, gamma=safe_divide(jnp.ones_like(total), total))

    def gamma_for(self, b: Array) -> Array:
        """`gamma`, or its default for the rows b if no fit has set it."""
        gamma = jnp.asarray(unlabelled(self.adapt(b, jnp.ones((len(b), 1))).gamma))
        if gamma.shape not in ((), b.shape[1:]):
            raise ValueError(
                f"{type(self).__name__}: gamma has shape {gamma.shape}, but there are {b.shape[1]} "
                "features here. A chain's links see the features and then the targets."
            )
        return gamma

    def _stretched(self, a: Array, b: Array) -> tuple[Array, Array, Array]:
        """The rows and one `gamma` that give the distances of a `gamma` for each feature."""
        gamma, center = self.gamma_for(b), lax.stop_gradient(b[:1])
        if not gamma.ndim:
            return a, b, gamma
        stretch = gamma ** (1 / self._power)
        return (a - center) * stretch, (b - center) * stretch, jnp.ones(())


def _summed(term: Callable[[Array], Array], a: Array, b: Array) -> Array:
    """Σ_j term(a_j − b_j) for all pairs of rows, without an (n, m, p) array."""
    width = min(a.shape[1], 8)

    def blocks(rows: Array) -> Array:
        padding = -rows.shape[1] % width
        return jnp.pad(rows.T, ((0, padding), (0, 0))).reshape(-1, width, len(rows))

    @jax.checkpoint
    def block_sum(left: Array, right: Array) -> Array:
        return sum(term(left[j, :, None] - right[j]) for j in range(width))  # type: ignore[return-value]

    def add_block(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        return total + block_sum(*pair), None

    if a.shape[1] == width:
        return block_sum(a.T, b.T)
    zero = jnp.zeros((len(a), len(b)), jnp.result_type(a, b, float))
    total, _ = lax.scan(add_block, zero, (blocks(a), blocks(b)))
    return total


def _squared_distances(a: Array, b: Array, gamma: Array) -> Array:
    if a.shape[1] <= 8:
        return _summed(jnp.square, a, b)
    center = lax.stop_gradient(b.mean(0))
    left, right = a - center, b - center
    left_norms, right_norms = jnp.square(left).sum(1), jnp.square(right).sum(1)
    # The matrix product is far quicker, but it rounds in proportion to the squared norms.
    return lax.cond(
        everywhere(gamma * right_norms.mean() < 8),
        lambda: jnp.maximum(left_norms[:, None] + right_norms - 2 * left @ right.T, 0),
        lambda: _summed(jnp.square, a, b),
    )


@value
class Linear(Algebra):
    """The inner product a · b.

    Example:
        >>> mtp.kernels.Linear()(jnp.array([[1.0, 2.0]]), jnp.array([[3.0, 4.0]])).tolist()
        [[11.0]]
    """

    @precise
    def __call__(self, a: Array, b: Array) -> Array:
        return jnp.matmul(a, b.T)


@value
class RBF(_Scaled):
    """The Gaussian kernel, exp(−gamma ‖a − b‖²).

    Args:
        gamma: The inverse squared width: a number, or (p,) one for each feature, which a series
            gives by name. By default it is one over the sum of the training columns' variances.

    Example:
        >>> similarity = mtp.kernels.RBF(0.5)(jnp.array([[0.0]]), jnp.array([[2.0]]))
        >>> round(jnp.log(similarity).item(), 3)
        -2.0
    """

    gamma: float | Array | None = number(None, above=0, each=True)
    shift_invariant = True

    @precise
    def __call__(self, a: Array, b: Array) -> Array:
        a, b, gamma = self._stretched(a, b)
        return jnp.exp(-gamma * _squared_distances(a, b, gamma))


@value
class Laplacian(_Scaled):
    """The Laplacian kernel, exp(−gamma ‖a − b‖₁).

    Args:
        gamma: The inverse width: a number, or (p,) one for each feature. By default it is one over
            the sum of the training columns' standard deviations.

    Example:
        >>> similarity = mtp.kernels.Laplacian(0.5)(jnp.zeros((1, 2)), jnp.array([[2.0, -4.0]]))
        >>> round(jnp.log(similarity).item(), 3)
        -3.0
    """

    gamma: float | Array | None = number(None, above=0, each=True)
    shift_invariant = True
    _power = 1

    @precise
    def __call__(self, a: Array, b: Array) -> Array:
        a, b, gamma = self._stretched(a, b)
        return jnp.exp(-gamma * _summed(jnp.abs, a, b))


@value
class Polynomial(_Scaled):
    """The polynomial kernel, (gamma a · b + offset)^degree.

    Args:
        degree: The highest power.
        gamma: The factor on the inner product, or on each of its terms, as in `RBF`.
        offset: The constant that brings in the lower powers.

    Example:
        >>> mtp.kernels.Polynomial(2, gamma=1.0)(jnp.array([[2.0]]), jnp.array([[3.0]])).tolist()
        [[49.0]]
    """

    degree: int = count(3)
    gamma: float | Array | None = number(None, above=0, each=True)
    offset: float | Array = number(1.0, least=0)

    @precise
    def __call__(self, a: Array, b: Array) -> Array:
        return (Linear()(self.gamma_for(b) * a, b) + self.offset) ** self.degree


@value
class Tanimoto(Algebra):
    """a · b / (‖a‖² + ‖b‖² − a · b): the Jaccard index of fingerprints. Two empty ones score 1.

    Example:
        >>> mtp.kernels.Tanimoto()(jnp.array([[1.0, 1.0]]), jnp.array([[1.0, 0.0]])).tolist()
        [[0.5]]
    """

    @precise
    def __call__(self, a: Array, b: Array) -> Array:
        shared = Linear()(a, b)
        union = jnp.square(a).sum(1)[:, None] + jnp.square(b).sum(1) - shared
        return jnp.where(union == 0, 1, safe_divide(shared, union))


@value
class Identity(Algebra):
    """1 between equal rows, and 0 between all others.

    Example:
        >>> mtp.kernels.Identity()(x[:2], x[:3]).tolist()
        [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """

    shift_invariant = True

    @precise
    def __call__(self, a: Array, b: Array) -> Array:
        return (_summed(jnp.abs, a, b) == 0).astype(float)


@value
class Constant(Algebra):
    """The same similarity for every pair. A number in a sum or product of kernels becomes one.

    Args:
        level: The similarity.

    Example:
        >>> mtp.kernels.Constant(2.0)(x[:1], x[:2]).tolist()
        [[2.0, 2.0]]
    """

    level: float | Array = number(1.0, least=0)
    shift_invariant = True

    @precise
    def __call__(self, a: Array, b: Array) -> Array:
        return jnp.full((len(a), len(b)), self.level, float)


class _Pair(Algebra):
    """A kernel that combines two others."""

    left: Any
    right: Any

    @property
    def shift_invariant(self) -> bool:
        return traits(self.left).shift_invariant and traits(self.right).shift_invariant

    def adapt(self: Any, x: Array, weight: Array) -> Any:
        return type(self)(adapted(self.left, x, weight), adapted(self.right, x, weight))


@value
class Sum(_Pair):
    """The sum of two kernels, which `left + right` builds.

    Args:
        left: A kernel.
        right: Another kernel, on the same features.

    Example:
        >>> (mtp.kernels.Identity() + 1)(x[:1], x[:2]).tolist()
        [[2.0, 1.0]]
    """

    left: Any
    right: Any

    @precise
    def __call__(self, a: Array, b: Array) -> Array:
        return self.left(a, b) + self.right(a, b)


@value
class Product(_Pair):
    """The product of two kernels, pair by pair, which `left * right` builds.

    Args:
        left: A kernel.
        right: Another kernel, on the same features.

    Example:
        >>> (3 * mtp.kernels.Identity())(x[:1], x[:2]).tolist()
        [[3.0, 0.0]]
    """

    left: Any
    right: Any

    @precise
    def __call__(self, a: Array, b: Array) -> Array:
        return self.left(a, b) * self.right(a, b)


def has_default_width(item: object) -> bool:
    """Whether a kernel in `item` depends on the training rows, as one with `gamma=None` does."""
    return any(
        part.gamma is None if isinstance(part, _Scaled) else hook(part, "adapt") is not None
        for part in parts(item)
        if not isinstance(part, _Pair)
    )
