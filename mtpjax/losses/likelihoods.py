"""Losses that have outputs of their own, and give the model a distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.values import choice, count, static, value
from mtpjax.distributions.compound_laws import Mixed
from mtpjax.distributions.laws import Counts, Law, Normal, QuantileCurves
from mtpjax.numerics.hashing import mix
from mtpjax.numerics.moments import row_weight, weighted_mean
from mtpjax.numerics.resampling import drawn_rows, rough_quantiles

# In deviations of the target. Without it, a component could close in on one repeated value.
LEAST_DEVIATION = 1e-3


class Likelihood:
    """The base class of a loss that has outputs of its own. Write it as a `@mtpjax.value`.

    It needs `outputs` and `__call__`. With `sample`, the model has a distribution, whose log
    density is minus the loss. With only `mean`, it just predicts.

    It sees each target with mean 0 and deviation 1, and the model answers in the user's units. For
    counts and the like, set the class attribute `standardized = False`.

    Example:
        >>> @mtp.value
        ... class Laplace(mtp.losses.Likelihood):
        ...     def outputs(self, targets):
        ...         return 2 * targets
        ...     def __call__(self, y, output, measured):
        ...         center, log_scale = output.reshape(2, -1)
        ...         return jnp.abs(y - center) / jnp.exp(log_scale) + log_scale + jnp.log(2)
        ...     def sample(self, output, key):
        ...         center, log_scale = output.reshape(2, -1)
        ...         return center + jnp.exp(log_scale) * jax.random.laplace(key, center.shape)
        >>> mtp.interval(mtp.fit(mtp.Linear(Laplace()), x, y), x)[0].shape
        (60, 3)
    """

    standardized = True

    def outputs(self, targets: int) -> int:
        """How many numbers a model puts out for each row.

        Args:
            targets: L.

        Returns:
            m.

        Example:
            >>> Gaussian().outputs(3)
            6
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method outputs(targets).")

    def __call__(self, y: Array, output: Array, measured: Array) -> Array:
        """The loss of one row: y (L,), output (m,), and `measured` (L,), False at the holes of y.

        Either one number, for the measured targets alone; or (L,) one for each target, of which
        the library weights and sums the measured ones.
        """
        raise NotImplementedError(f"{type(self).__name__} needs __call__(y, output, measured).")

    def sample(self, output: Array, key: Array) -> Array:
        """Draw one row's targets.

        Args:
            output: (m,).
            key: A random key.

        Returns:
            (L,).

        Example:
            >>> Poisson().sample(jnp.full(2, -20.0), key).tolist()
            [0.0, 0.0]
        """
        if not self._overrides("law"):
            raise NotImplementedError(f"{type(self).__name__} needs a method sample or mean.")
        return self.law(output).sample(key)

    def mean(self, output: Array) -> Array:
        """One row's prediction. Without a closed form, it is the mean of 1,024 fixed draws.

        Args:
            output: (m,).

        Returns:
            (L,).

        Example:
            >>> Poisson().mean(jnp.zeros(2)).tolist()
            [1.0, 1.0]
        """
        law = self.law(output)
        return Law.mean(law) if isinstance(law, _OfLikelihood) else law.mean()

    def starts(self, y: Array, weight: Array, seed: Array) -> Array:
        """The outputs that training starts from, by default zeros. The best start is kept.

        Args:
            y: (n, L) the targets, as the loss sees them.
            weight: (n, L), or (n, 1) if the targets share it.
            seed: 32 random bits.

        Returns:
            (starts, m).

        Example:
            >>> Poisson().starts(jnp.ones((5, 2)), jnp.ones((5, 1)), jnp.uint32(0)).tolist()
            [[0.0, 0.0]]
        """
        return jnp.zeros((1, self.outputs(y.shape[1])))

    def law(self, output: Array) -> Law:
        """One row's distribution. The built-in likelihoods have theirs in closed form.

        Args:
            output: (m,).

        Returns:
            A `Law`, from `mtpjax.distributions.laws`.

        Example:
            >>> Poisson().law(jnp.zeros(1)).quantile(jnp.array([0.9])).tolist()
            [[2.0]]
        """
        return _OfLikelihood(self, output)

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Likelihood, method)

    @property
    def _has_distribution(self) -> bool:
        return self._overrides("sample") or self._overrides("law")

    def _needs(self, y: Array) -> dict[str, Array]:
        """What to say of targets that it is not defined for, and which cells are sound."""
        return {}

    def _is_spread(self, targets: int) -> np.ndarray:
        """(m,) the outputs that are known to say how wide the law is, and not where it lies."""
        return np.zeros(self.outputs(targets), bool)


@value
class _OfLikelihood(Law):
    """The law that a likelihood's own methods describe."""

    likelihood: Any
    output: Array

    def log_prob(self, y: Array, measured: Array) -> Array:
        loss = self.likelihood(jnp.where(measured, y, 1), self.output, measured)
        return -(jnp.where(measured, loss, 0).sum() if loss.ndim else loss)

    def sample(self, key: Array) -> Array:
        return jnp.asarray(self.likelihood.sample(self.output, key), float)

    def mean(self) -> Array:
        return self.likelihood.mean(self.output)


def _normal_size(targets: int, covariance: str) -> int:
    return 2 * targets + (covariance == "full") * (targets * (targets - 1) // 2)


def _normal(output: Array, covariance: str) -> Normal:
    """The outputs are L means, L log deviations and, for a full covariance, the `slopes`."""
    targets = next(k for k in range(len(output)) if _normal_size(k, covariance) == len(output))
    center, log_deviation, above = jnp.split(output, [targets, 2 * targets])
    deviation = LEAST_DEVIATION + jnp.exp(log_deviation.clip(-20, 15))
    slopes = None
    if len(above):
        place = np.zeros((targets, targets), np.int32)
        place[np.triu_indices(targets, 1)] = range(len(above))
        slopes = jnp.eye(targets) + jnp.triu(above[place], 1)
    return Normal(center, jnp.log(deviation), slopes)


@value
class Gaussian(Likelihood):
    """The negative log density of a Gaussian whose mean and covariance both depend on x.

    Args:
        covariance: "diagonal" takes the targets to be independent, with 2 L outputs. "full" adds
            L (L − 1) / 2 for their dependence, which `given=` and regions then use.

    Example:
        >>> model = mtp.fit(mtp.Linear(mtp.losses.Gaussian("full")), x, y)
        >>> mtp.distribution(model, x).deviation().shape
        (60, 3)
    """

    covariance: str = choice("diagonal", "full")

    def outputs(self, targets: int) -> int:
        return _normal_size(targets, self.covariance)

    def _is_spread(self, targets: int) -> np.ndarray:
        return np.arange(self.outputs(targets)) >= targets

    def law(self, output: Array) -> Normal:
        return _normal(output, self.covariance)

    def __call__(self, y: Array, output: Array, measured: Array) -> Array:
        law = self.law(output)
        return -(law.cell_log_probs(y) if law.slopes is None else law.log_prob(y, measured))


@value
class Mixture(Likelihood):
    """The negative log density of a mixture of Gaussians (Bishop's mixture density network).

    `predict` gives its mean, which may lie between the modes. `decode.Mode` finds the heaviest.

    Args:
        k: The number of components. Each has an output for its share, then those of `Gaussian`.
        covariance: That of each component, as in `Gaussian`.

    Example:
        >>> model = mtp.fit(mtp.Linear(mtp.losses.Mixture(2)), x, y)
        >>> mtp.predict(model, x, decoder=mtp.decode.Mode(1.0)).shape
        (60, 3)
    """

    k: int = count()
    covariance: str = choice("diagonal", "full")

    def outputs(self, targets: int) -> int:
        return self.k * (1 + _normal_size(targets, self.covariance))

    def _is_spread(self, targets: int) -> np.ndarray:
        return np.tile(np.arange(self.outputs(targets) // self.k) > targets, self.k)

    def law(self, output: Array) -> Mixed:
        each = output.reshape(self.k, -1)
        components = jax.vmap(lambda own: _normal(own, self.covariance))(each[:, 1:])
        return Mixed(components, jax.nn.log_softmax(each[:, 0]))

    def __call__(self, y: Array, output: Array, measured: Array) -> Array:
        return -self.law(output).log_prob(y, measured)

    def starts(self, y: Array, weight: Array, seed: Array) -> Array:
        """Equal components, half-way to rows that lie far apart, as k-means++ draws them."""

        def centers(seed: Array) -> Array:
            def draw(nearest: Array, number: Array) -> tuple[Array, Array]:
                chance = row_weight(weight) * jnp.minimum(nearest, 9 * y.shape[1])[:, None]
                center = y[drawn_rows(mix(seed, number), chance, ())]
                return jnp.minimum(nearest, jnp.square(y - center).sum(1) + 1e-6), center

            return lax.scan(draw, jnp.full(len(y), jnp.inf, float), jnp.arange(self.k))[1]

        found = jax.vmap(centers)(mix(seed, jnp.arange(2)))
        each = jnp.zeros((2, self.k, 1 + _normal_size(y.shape[1], self.covariance)))
        return each.at[..., 1 : 1 + y.shape[1]].set(found / 2).reshape(2, -1)


@value
class Quantiles(Likelihood):
    """The pinball loss, summed over some levels of each target.

    The outputs are sorted before they are read, so the quantiles never cross (Chernozhukov et al.,
    Econometrica 2010). Between and beyond the levels they go on as a Gaussian's would. The targets
    are taken one by one, so a joint region needs `Calibrated`.

    Args:
        levels: Numbers between 0 and 1. With just one, `predict` gives that quantile.

    Example:
        >>> model = mtp.fit(mtp.Linear(mtp.losses.Quantiles((0.1, 0.5, 0.9))), x, y)
        >>> low, high = mtp.distribution(model, x).quantile([0.1, 0.9])
        >>> bool((low <= high).all())
        True
    """

    levels: Any = static((0.05, 0.25, 0.5, 0.75, 0.95))

    def __post_init__(self) -> None:
        levels = np.unique(np.asarray(self.levels, float))
        if not (len(levels) and (levels > 0).all() and (levels < 1).all()):
            raise ValueError(f"Quantiles: levels must lie between 0 and 1; got {self.levels!r}.")
        object.__setattr__(self, "levels", tuple(levels.tolist()))

    @property
    def _has_distribution(self) -> bool:
        return len(self.levels) > 1

    def outputs(self, targets: int) -> int:
        return len(self.levels) * targets

    def law(self, output: Array) -> QuantileCurves:
        return QuantileCurves(jnp.sort(output.reshape(len(self.levels), -1), 0), self.levels)

    def __call__(self, y: Array, output: Array, measured: Array) -> Array:
        residual = y - output.reshape(len(self.levels), -1)
        return (residual * (jnp.array(self.levels)[:, None] - (residual < 0))).sum(0)

    def starts(self, y: Array, weight: Array, seed: Array) -> Array:
        return jnp.nan_to_num(rough_quantiles(y, weight, self.levels)).reshape(1, -1)


@value
class Poisson(Likelihood):
    """The negative log probability of independent counts, whose outputs are the log rates.

    It sees y as it is. `predict` gives the rates.

    Example:
        >>> model = mtp.fit(mtp.Linear(mtp.losses.Poisson()), x, 3 * labels)
        >>> np.allclose(mtp.predict(model, x).mean(0), 3 * labels.mean(0), atol=1e-3)
        True
    """

    standardized = False
    convex = True

    def outputs(self, targets: int) -> int:
        return targets

    def law(self, output: Array) -> Counts:
        return Counts(output)

    def __call__(self, y: Array, output: Array, measured: Array) -> Array:
        return -self.law(output).cell_log_probs(y)

    def starts(self, y: Array, weight: Array, seed: Array) -> Array:
        return jnp.log(jnp.maximum(weighted_mean(y, weight), 1e-8))[None]

    def _needs(self, y: Array) -> dict[str, Array]:
        return {"Poisson needs counts of at least 0 in y, which nothing may standardise.": y >= 0}
