"""Linear models under any loss, fitted with optax."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax import penalties
from mtpjax.core.cells import Cells, as_clean_grid
from mtpjax.core.hooks import traits
from mtpjax.core.info import Info, info_of
from mtpjax.core.kinds import PassesKinds
from mtpjax.core.protocols import Key, Predictor, ShiftEquivariant
from mtpjax.core.sparse import FEW_CELLS, ReadsSparse
from mtpjax.core.values import count, static, value
from mtpjax.learners.descent import Space, Trainable, descend
from mtpjax.learners.outputs import as_the_loss_sees, is_standardized, moves_with_targets
from mtpjax.learners.structured.models import GraphModel, with_neighbours
from mtpjax.learners.structured.observed import Observed
from mtpjax.learners.structured.solver import model_of, solve
from mtpjax.learners.structured.spaces import (
    FactoredSpace,
    linear_space,
    with_constant_labels_fixed,
)
from mtpjax.learners.structured.starts import with_factored_starts, with_starts
from mtpjax.losses.likelihoods import Likelihood
from mtpjax.losses.of_predictions import Loss, Squared, as_loss
from mtpjax.losses.totals import check_data, output_count
from mtpjax.numerics.hashing import seed_of
from mtpjax.numerics.moments import weighted_moments
from mtpjax.numerics.training import Train, as_train, without_gradient

ROWS_PER_COEFFICIENT = 15  # with fewer, the maximum of a likelihood is overconfident
PROXIMAL_STEPS = 500  # after training on a loss that is not known to be convex


def _off_centre(space: Any) -> Any:
    """Move the intercepts off their optimum, where Adam would take whole steps after rounding."""
    if isinstance(space, FactoredSpace):
        starts = space.starts._replace(bias=space.starts.bias + 0.03)
        return dataclasses.replace(space, starts=starts)
    return dataclasses.replace(space, starts=space.starts.at[:, -1].add(0.03))


@value
class Linear(Trainable, ShiftEquivariant, ReadsSparse, PassesKinds):
    """A linear model under any loss and penalty.

    It minimises Σ weight loss(y, x coef + intercept) + penalty(coef), with coef of at most `rank`.
    Features are scaled inside, so their units are harmless. The model shows `coef` (p, L) and
    `intercept` (L,). With a `rank` or under `TraceNorm`, it also shows the effective `rank` and
    the `factors` (p, rank) and (rank, L).

    Args:
        loss: A loss from `mtpjax.losses`, or a function of one row's truth and prediction, both
            (L,). Under `LogLoss` the model is a classifier, and under a likelihood it has a
            distribution.
        penalty: A penalty from `mtpjax.penalties`, a function of coef (p, L), or a tuple of them
            to be summed.
        rank: The highest rank of coef, at most min(p, L). None sets no limit.
        optimizer: `Train(...)` or an optax transformation. By default a convex loss is solved to
            convergence. Any other is trained by Adam from several starts, annealed if it seeks a
            mode. Under `TraceNorm` or `Group`, proximal steps follow the optimizer, since it
            gives no zeros.
        intercept: Whether to fit an unpenalised intercept for each target.

    Example:
        >>> model = mtp.fit(mtp.Linear(penalty=mtp.penalties.L2(2.0)), x, y)
        >>> np.allclose(model.coef, mtp.fit(mtp.Ridge(2.0), x, y).coef, atol=1e-3)
        True
    """

    loss: Loss = Squared()
    penalty: Any = None
    rank: int | None = count(None)
    optimizer: Any = None
    intercept: bool = static(True)
    sums_over_rows = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "loss", as_loss(self.loss))
        object.__setattr__(self, "optimizer", as_train(self.optimizer))
        penalties.terms(self.penalty)
        if is_standardized(self.loss) and not self.intercept:
            raise ValueError(
                f"Linear: {self.loss!r} centres the targets, so it needs an intercept."
            )

    @property
    def shift_invariant(self) -> bool:
        return self.intercept

    def is_equivariant(self) -> bool:
        return self.intercept and moves_with_targets(self.loss)

    def reads_sparse(self, cells: int) -> bool:
        return cells > FEW_CELLS

    @property
    def _is_smooth(self) -> bool:
        return not penalties.of_kind(penalties.terms(self.penalty), penalties.NON_SMOOTH)

    def training(self, optimizer: Train | None, rows: int) -> Train:
        """`optimizer` with this learner's defaults."""
        return (optimizer or Train()).with_defaults(rate=0.1, steps=600)

    def space(self, x: Array, y: Array, weight: Array, key: Key, seed: Array, loss: Loss) -> Space:
        """The coordinates and the starts for `loss`. Equal seeds start from the same rows."""
        return _off_centre(self._space(Observed.of(x, y, weight), seed, loss))

    def _space(self, data: Observed, seed: Array, loss: Loss) -> Any:
        highest_rank = min(data.rows.features.shape[1], data.count)
        if self.rank is not None and self.rank > highest_rank:
            raise ValueError(
                f"Linear: rank must be at most min(features, targets), which is {highest_rank} "
                f"here; got {self.rank}."
            )
        terms, data = penalties.terms(self.penalty), lax.stop_gradient(data)
        space = linear_space(data, loss, terms, self.intercept, self.rank is not None)
        if self.rank is not None and self._is_smooth:
            return with_factored_starts(space, data, min(self.rank, space.width), seed, loss)
        return with_starts(space, data, seed, loss)

    def fit(self, x: Array, y: Array | Cells, weight: Array, key: Key) -> Predictor:
        """Solve a convex problem by accelerated proximal gradient, and train any other with optax.

        Given an `optimizer`, it trains a convex problem too. Only a solved fit has a gradient.
        """
        y, finished = as_the_loss_sees(self.loss, y, weight)
        data = Observed.of(x, y, weight)
        data = dataclasses.replace(data, count=output_count(self.loss, data.count))
        graph_terms = penalties.of_kind(penalties.terms(self.penalty), penalties.Graph)
        if graph_terms and data.has_own_outputs:
            raise ValueError(f"Linear: a Graph needs one output a target, unlike {self.loss!r}.")
        if self.optimizer is None and traits(self.loss).convex:
            model, info = self._solved(data, key)
        else:
            self, data = without_gradient((self, data))
            model, info = self._trained(data, key)
        info = info_of(info, model, check_data(self.loss, data.y, data.weight))
        model, measured = dataclasses.replace(model, info=info), None
        if graph_terms:
            model, measured = with_neighbours(model, graph_terms, data, self.intercept)
        return finished(model) if measured is None else GraphModel(finished(model), measured)

    def fit_cells(self, x: Array, cells: Cells, weight: Array, key: Key) -> Predictor:
        if traits(self.loss).by_cell and traits(self.loss).convex:
            return self.fit(x, cells, weight, key)
        # This loss or its starts need whole rows.
        return self.fit(x, *as_clean_grid(cells, weight, len(x)), key)

    def _solved(self, data: Observed, key: Key) -> tuple[Any, Info]:
        space = self._space(data, seed_of(key), self.loss)
        if traits(self.loss).takes_logits and self.intercept:
            space, data = with_constant_labels_fixed(space, data)
        start = jax.tree.map(lambda leaf: leaf[0], space.starts)
        solution = solve(space, self.loss, data, start, self.rank)
        return model_of(space, solution, self.loss, data), solution.info

    def _trained(self, data: Observed, key: Key) -> tuple[Any, Info]:
        space = _off_centre(self._space(data, seed_of(key), self.loss))
        train = self.training(self.optimizer, len(data.y))
        few_rows = None
        if self.optimizer is None and isinstance(self.loss, Likelihood):
            deviation = weighted_moments(data.rows.features, data.row_share)[1]
            few_rows = ROWS_PER_COEFFICIENT * ((deviation > 0).sum() + 1)
        rows = data.rows, data.y, data.weight
        best, info = descend(space, self.loss, train, rows, key, few_rows)
        params = best.params
        if self._is_smooth:
            return space.model(params), info
        # A proximal step needs all targets on one scale.
        spread = jnp.full_like(space.spread, space.spread.mean())
        params, space = params * space.spread / spread, dataclasses.replace(space, spread=spread)
        if traits(self.loss).convex:
            solution = solve(space, self.loss, data, params, self.rank)
            return model_of(space, solution), info_of(info, solution.info)
        solution = solve(space, self.loss, data, params, self.rank, PROXIMAL_STEPS)
        return model_of(space, solution), info
