"""Summing any loss over the rows, under weights and holes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax._src.config import check_static_indices

from mtpjax.core.hooks import traits
from mtpjax.core.info import Info
from mtpjax.losses.likelihoods import Likelihood
from mtpjax.losses.of_predictions import Loss
from mtpjax.numerics.moments import row_weight
from mtpjax.numerics.resampling import spaced_rows


def cell_losses(loss: Loss, y: Array, outputs: Array, weight: Array) -> Array:
    """The weighted loss of each cell (n, L); or of each row (n, 1), if it does not split by cell.

    `weight` is (n, 1) or (n, L). `outputs` are predictions (n, L), or a likelihood's (n, m),
    which must be defined at whatever the holes of y hold.
    """
    if isinstance(loss, Likelihood):
        # A constant lets a likelihood see that it has no holes to integrate out.
        is_whole = weight.shape[1] == 1
        measured: Any = np.ones(y.shape[1], bool) if is_whole else weight > 0
        by_row = jax.vmap(loss, (0, 0, None if is_whole else 0))
        values = by_row(y, outputs, measured).reshape(len(y), -1)
    else:
        # At a hole both arguments get the same constant: no residual, and no gradient.
        fixed = lax.stop_gradient(jnp.nan_to_num(outputs))
        y, y_hat = jnp.where(weight > 0, y, fixed), jnp.where(weight > 0, outputs, fixed)
        if traits(loss).by_cell:
            values = jax.vmap(jax.vmap(loss))(y[..., None], y_hat[..., None])
        else:
            values = jax.vmap(loss)(y, y_hat)[:, None]
    if values.shape not in (y.shape, (len(y), 1)):
        raise ValueError(f"A loss must give one number for a row; got shape {values.shape[-1:]}.")
    weight = weight if values.shape == y.shape else row_weight(weight)
    return weight * jnp.where(weight > 0, values, 0)


def total_loss(loss: Loss, y: Array, outputs: Array, weight: Array) -> Array:
    """The sum of `cell_losses`."""
    return cell_losses(loss, y, outputs, weight).sum()


def first_outputs(loss: Likelihood, y: Array, weight: Array, seed: Array) -> Array:
    """(starts, m) the likelihood's own; or if y is in unknown units, the best constant outputs."""
    starts = loss.starts(y, weight, seed)
    if loss.standardized or loss._overrides("starts"):
        return starts
    rows, is_real = spaced_rows(weight, min(len(y), 256))
    zeros = jnp.zeros((len(rows), starts.shape[1]))
    return best_offset(loss, y[rows], zeros, weight[rows] * is_real[:, None])[None]


def best_offset(loss: Loss, y: Array, outputs: Array, weight: Array, unit: Any = 1.0) -> Array:
    """(m,) what to add to every row's outputs for the least loss. `unit` (m,) is its rough size."""
    loss, y, outputs, weight = lax.stop_gradient((loss, y, outputs, weight))

    def with_offset(offset: Array) -> Array:
        return total_loss(loss, y, outputs + unit * offset, weight)

    # Rprop reads only the signs of the gradient, so its steps grow to any scale. optax's form takes
    # each step one turn late, and can then swing for ever at its largest size.
    def step(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        offset, size, last_sign = state
        sign = jnp.sign(jax.grad(with_offset)(offset))
        sign = jnp.where(jnp.isnan(sign), -last_sign, sign)  # back to where the loss is defined
        has_turned = sign * last_sign < 0
        size = jnp.minimum(size * jnp.where(has_turned, 0.5, 1.2), 2)
        return offset - size * sign, size, sign

    zero = jnp.zeros(outputs.shape[1])
    offset = lax.fori_loop(0, 100, step, (zero, zero + 0.1, zero))[0]
    return unit * jnp.where(with_offset(offset) <= with_offset(zero), offset, 0)


def output_count(loss: Loss, targets: int) -> int:
    """How many numbers a model puts out for each row."""
    return loss.outputs(targets) if isinstance(loss, Likelihood) else targets


def splits_by_cell(loss: Loss, targets: int) -> bool:
    """Whether the loss has a term for each target. One that reads past its arguments is refused."""
    y, outputs = np.zeros((1, targets)), np.zeros((1, output_count(loss, targets)))
    advice = (
        f"The loss reads past the end of y {y.shape[1:]} or of the outputs {outputs.shape[1:]}. To "
        "have more outputs than targets, write a losses.Likelihood."
    )
    try:
        with check_static_indices(True):  # JAX would clamp such an index
            traced = jax.make_jaxpr(cell_losses)(loss, y, outputs, y)
    except IndexError as error:
        raise IndexError(advice) from error
    slices = [one for one in traced.eqns if one.primitive.name == "slice"]
    if any(0 in getattr(one.outvars[0].aval, "shape", ()) for one in slices):
        raise IndexError(advice)
    return traced.out_avals[0].shape == y.shape


def check_data(loss: Loss, y: Array, weight: Array) -> Info:
    """Whether the targets and weights are of the kind that the loss is defined for."""
    needs = loss._needs(y) if isinstance(loss, Likelihood) else {}
    if not splits_by_cell(loss, y.shape[1]):
        advice = "This loss does not split by cell, so it takes row weights only: pass weight (n,)."
        needs[advice] = weight == row_weight(weight)
    if traits(loss).takes_logits:
        needs["Labels in y must be 0 or 1."] = (y == 0) | (y == 1)
    return Info({advice: jnp.all(holds | (weight == 0)) for advice, holds in needs.items()})
