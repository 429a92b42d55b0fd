"""Linear models under any loss, fitted with optax."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax import penalties
from mtpjax.core.hashing import mix, seed_of
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Key
from mtpjax.core.values import static, value
from mtpjax.learners.binary import LogitModel
from mtpjax.learners.descent import descend, drawn_rows, mean_objective, seeks_modes
from mtpjax.learners.ridge import LinearModel, linear_model
from mtpjax.losses import Loss, Squared, as_loss, check_data
from mtpjax.numerics.accelerated import accelerated
from mtpjax.numerics.least_squares import whiten
from mtpjax.numerics.moments import row_weight, safe_divide, weighted_mean, weighted_moments
from mtpjax.numerics.training import Train, as_train, minimize, without_gradient

STARTS = 12
_UNSOLVED = (
    "Linear did not converge. Add a penalty such as L2(1.0): separable labels have no optimum "
    "without one. Or pass optimizer=Train(steps=...) to accept a fixed budget."
)


@value
class LinearSpace:
    """Linear models on whitened features. The parameters are (p + 1, L), the intercept last."""

    center: Array
    basis: Array  # (p, p)
    level: Array
    spread: Array
    starts: Array
    terms: tuple[Any, ...]
    intercept: bool = static()

    def features(self, x: Array) -> Array:
        return jnp.pad(
            (x - self.center) @ self.basis, ((0, 0), (0, 1)), constant_values=self.intercept
        )

    def apply(self, params: Array, features: Array) -> Array:
        return features @ (params * self.spread) + self.level

    def _coef(self, params: Array) -> Array:
        return self.basis @ params[:-1] * self.spread

    def penalty(self, params: Array) -> Array:
        return sum((term(self._coef(params)) for term in self.terms), jnp.zeros(()))

    def model(self, params: Array) -> LinearModel:
        level = self.level + params[-1] * self.spread * self.intercept
        return linear_model(self._coef(params), self.center, level)


@value
class Linear:
    """Minimise Σ weight loss(y, x coef + intercept) + penalty(coef).

    By default a convex loss is solved to convergence. Any other is trained by Adam from several
    starts, annealed if it seeks a mode. Features are whitened inside, so their scale is harmless.
    """

    loss: Loss = Squared()
    penalty: Any = None
    optimizer: Any = None
    intercept: bool = static(True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "loss", as_loss(self.loss))
        object.__setattr__(self, "optimizer", as_train(self.optimizer))
        penalties.terms(self.penalty)

    @property
    def shift_invariant(self) -> bool:
        return self.intercept

    def training(self, optimizer: Train | None, rows: int) -> Train:
        """`optimizer` with this learner's defaults."""
        return (optimizer or Train()).with_defaults(rate=0.1, steps=600)

    def space(
        self, x: Array, y: Array, weight: Array, key: Key, seed: Array, loss: Any
    ) -> LinearSpace:
        """The coordinates and the starts for `loss`. Equal seeds start from the same rows."""
        terms = penalties.terms(self.penalty)
        ridge = sum((t.alpha for t in terms if isinstance(t, penalties.L2)), jnp.zeros(()))
        x, y, weight, ridge = lax.stop_gradient((x, y, weight, ridge))
        rows = row_weight(weight)
        center = weighted_mean(x, rows) * self.intercept
        basis = whiten(x - center, rows, jnp.asarray(ridge)).basis * jnp.sqrt(rows.sum())
        level, spread = weighted_moments(y, weight)
        if getattr(loss, "takes_logits", False):
            level, spread = 0 * level, 1 + 0 * level
        spread = jnp.hypot(spread, level * (not self.intercept))
        zero = jnp.zeros((1, x.shape[1] + 1, y.shape[1]))
        space = LinearSpace(
            center,
            basis,
            level * self.intercept,
            jnp.where(spread > 0, spread, 1),
            zero,
            terms,
            self.intercept,
        )
        return (
            space
            if getattr(loss, "convex", False)
            else _with_starts(space, x, y, weight, seed, loss)
        )

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> Any:
        if self.optimizer is None and getattr(self.loss, "convex", False):
            space = self.space(x, y, weight, key, seed_of(key), self.loss)
            params, info = _solve(space, self.loss, x, y, weight)
        else:
            self, x, y, weight = without_gradient((self, x, y, weight))
            space = self.space(x, y, weight, key, seed_of(key), self.loss)
            train = self.training(self.optimizer, len(x))
            params, info = descend(space, self.loss, train, x, y, weight, key)
        model = space.model(params)
        model = dataclasses.replace(model, info=info_of(info, model))
        return LogitModel(model) if getattr(self.loss, "takes_logits", False) else model


def _with_starts(
    space: LinearSpace, x: Array, y: Array, weight: Array, seed: Array, loss: Any
) -> LinearSpace:
    """Start from least squares. For modes, also from its shifts and from fits to a few rows."""
    features = space.features(x)
    target = jnp.where(weight > 0, y - space.level, 0)
    fitted = safe_divide(features.T @ (weight * target), weight.sum(0))  # the features are white
    if not seeks_modes(loss):  # a loss on another scale, such as log-counts, is safer from zero
        zero = jnp.zeros_like(fitted).at[-1].set(-space.level)
        return dataclasses.replace(space, starts=jnp.stack([fitted, zero]) / space.spread)
    residual = jnp.where(weight > 0, target - features @ fitted, 0)
    spread = jnp.maximum(weighted_moments(residual, weight)[1], 1e-3 * space.spread)

    def through(rows: Array) -> Array:
        some = features[rows]
        return some.T @ jnp.linalg.solve(some @ some.T + 0.01 * jnp.eye(len(rows)), residual[rows])

    anchors = drawn_rows(mix(seed, 0), weight, (STARTS // 2 - 1,))
    shifts = jnp.zeros((STARTS // 2, *fitted.shape)).at[1:, -1].set(residual[anchors])
    few = drawn_rows(mix(seed, 1), weight, (STARTS // 2, min(len(fitted) + 2, 32)))
    starts = fitted + jnp.concatenate([shifts, jax.vmap(through)(few)])
    return dataclasses.replace(space, spread=spread, starts=starts / spread)


def _solve(space: LinearSpace, loss: Any, x: Array, y: Array, weight: Array) -> tuple[Array, Info]:
    """Minimise a convex objective. The gradient is that of its optimum."""
    objective, start = mean_objective(space, loss, space.features(x), y, weight), space.starts[0]

    def slope(params: Array) -> Array:
        return jax.grad(objective)(params, None, jnp.ones(()))

    # Scaling by the first slope makes the tolerance relative, for each target alike.
    unit = lax.stop_gradient(
        jnp.linalg.norm(slope(start + 1 / len(start) ** 0.5) - slope(start), axis=0)
    )
    unit = jnp.sqrt(jnp.where(unit > 0, unit, 1))
    tolerance = (2e-5 if y.dtype == jnp.float32 else 1e-10) * y.shape[1] ** 0.5

    def solve(_: Any, start: Array) -> tuple[Array, Any]:
        run = minimize(
            lambda params, rows, progress: objective(params / unit, rows, progress),
            start,
            Train(accelerated(), steps=5000),
            len(y),
            jnp.uint32(0),
            solved=lambda state: state.residual <= tolerance * unit.min(),
        )
        aux = (run.steps.astype(float), run.state.residual / unit.min(), run.history)
        return run.state.solution / unit, aux

    def tangent_solve(hessian: Any, side: Array) -> Array:
        return jax.scipy.sparse.linalg.cg(hessian, side, tol=tolerance / 10)[0]

    params, (steps, residual, history) = lax.custom_root(
        slope, start, solve, tangent_solve, has_aux=True
    )
    info = Info({_UNSOLVED: residual <= tolerance}, steps, residual, history)
    return params, info_of(info, check_data(loss, y, weight))
