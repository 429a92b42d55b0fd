"""Conformal prediction around any learner."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.cells import Sides, row_features
from mtpjax.core.hooks import INHERITED
from mtpjax.core.info import Info, info_of
from mtpjax.core.names import unlabelled
from mtpjax.core.protocols import Key, Learner, ShiftEquivariant, check_learner
from mtpjax.core.sparse import ReadsSparse, is_sparse
from mtpjax.core.values import static, value
from mtpjax.distributions.conformal import Calibration, cell_scores, floor_of
from mtpjax.distributions.gaussian import Gaussian
from mtpjax.distributions.parametric import Parametric
from mtpjax.distributions.points import Points
from mtpjax.distributions.regions import Smoothing, label_scores, row_scores, smoothings
from mtpjax.folds.splitters import Grouped, KFold
from mtpjax.held_out.nesting import InnerFolds
from mtpjax.held_out.predictions import HeldOut, held_out
from mtpjax.held_out.residuals import ResidualModel, form_of_noise, noise_of
from mtpjax.held_out.schemes import Scheme, inner_scheme
from mtpjax.models.abilities import abilities
from mtpjax.models.noise import GaussianModel
from mtpjax.models.wrapper import ShowsAttributes, Wrapper
from mtpjax.numerics.copies import without_copies
from mtpjax.numerics.hashing import mix, row_hashes, uniform
from mtpjax.numerics.moments import row_weight, safe_divide, weighted_moments
from mtpjax.numerics.quantiles import weighted_quantiles
from mtpjax.numerics.resampling import live_rank, sample_of_rows, spaced_rows
from mtpjax.runtime.batching import map_batches, map_rows
from mtpjax.verbs.answering import rows_at_once
from mtpjax.verbs.model import Model
from mtpjax.verbs.problem import Problem

MOST_RESIDUALS, MOST_SCORED_RESIDUALS = 1024, 10_000
FEWEST_SAMPLES = 6  # features that over a sixth of the rows share are a level, not one sample
FOLDS = 10  # fits on fewer rows err more than the final one, so it would cover too much


@value
class CalibratedModel(Wrapper, ShowsAttributes):
    """A model with a distribution, `base`, and the `scores_held_out` of such distributions."""

    base: Any
    scores_held_out: Calibration
    info: Info

    def calibration(self) -> Calibration:
        return self.scores_held_out


@value
class Calibrated(InnerFolds, ShiftEquivariant, ReadsSparse):
    """Give any learner a distribution, and conformal `interval`s and `region`s.

    `base` is fitted without each fold in turn, to see how unusual the held-out targets are, and
    then on all the rows. Its predictions do not change. Where it has no distribution, or a
    Gaussian one, its held-out residuals become one.

    Args:
        base: The learner.
        folds: As in `cross_validate`, by default ten, or leave-one-out where a ridge has it for
            free. For grouped rows or a time series, pass a splitter from `mtpjax.folds` that holds
            rows out as they will be new.
        setting: Leave it out. Whole rows are held out, whatever the learners inside hold out.

    Example:
        >>> model = mtp.fit(mtp.Calibrated(mtp.SVR()), x, y)
        >>> low, high = mtp.interval(model, x, coverage=0.99)  # 60 rows are too few for that
        >>> high.min().item()
        inf
    """

    base: Learner
    folds: Any = None
    setting: str | None = static(None)
    shift_invariant = fills_missing = INHERITED

    def __post_init__(self) -> None:
        check_learner(self.base, "Calibrated")
        self.check_folds()

    def fit(self, x: Any, y: Array, weight: Array, key: Key) -> CalibratedModel:
        if self.rows_are_exchangeable:
            weight = without_copies(x, y, weight)
        problem = Problem(self.nested(self.base), x, y, weight, key)
        model = problem.learner.fit(x, y, weight, key)
        if self.folds is None and (errors := _left_out_errors(model, problem)) is not None:
            plain: Any = dataclasses.replace(model, allows_for_few=False)  # type: ignore[type-var]
            return CalibratedModel(*_of_residuals(plain, problem, errors))
        folds = self.folds or KFold(min(FOLDS, len(x)))
        scheme = inner_scheme(problem, folds, "row", by_refits=True)
        groups = scheme.splitter.groups if isinstance(scheme.splitter, Grouped) else None
        if abilities(model).label_sets:
            scores, info = _of_labels(problem, scheme)
            return CalibratedModel(model, scores.for_new_groups(groups), info)
        form = form_of_noise(model, x)
        if isinstance(form, Points | Parametric):
            scores, info = _of_clouds(model, problem, scheme)
            return CalibratedModel(model, scores.for_new_groups(groups), info)
        errors = _errors_in_folds(problem, scheme, isinstance(form, Gaussian))
        return CalibratedModel(*_of_residuals(model, problem, errors, groups is not None))


class Truth(NamedTuple):
    """What scoring a held-out row needs besides its distribution."""

    y: Array  # with NaN at the holes
    rank: Array | None  # its number, from which its holes are drawn; None if there can be none
    floor: Array

    @classmethod
    def of(cls, y: Array, weight: Array, floor: Array, may_have_holes: bool) -> "Truth":
        y, rank = jnp.where(weight > 0, y, jnp.nan), live_rank(weight)[1]
        return cls(y, rank if may_have_holes else None, jnp.broadcast_to(floor, y.shape))

    @classmethod
    def of_problem(cls, problem: Problem, floor: Array) -> "Truth":
        return cls.of(problem.y, problem.weight, floor, problem.weight.shape[1] > 1)


def _scores(for_cells: Points, for_rows: Points, truth: Truth) -> tuple[Array, Array, Array]:
    """The cells' scores, and under each smoothing the rows' scores and log densities."""
    shares = None if truth.rank is None else uniform(mix(jnp.uint32(3), truth.rank))
    rows = for_rows, truth.y, shares, truth.floor
    of_row = functools.partial(row_scores, candidates=smoothings(truth.y.shape[1]))
    scores, log_densities = map_batches(lambda row: of_row(*row), rows)
    return cell_scores(for_cells, truth.y, truth.floor), scores, log_densities


def _of_clouds(model: Any, problem: Problem, scheme: Scheme) -> tuple[Calibration, Info]:
    def scored(model: Model, x: Array, truth: Truth) -> Any:
        def of_rows(rows: tuple[Array, Truth]) -> Any:
            cloud = model.fitted.distribution(rows[0], None, None).as_points()
            return _scores(cloud, cloud, rows[1])

        return map_rows(of_rows, (x, truth), rows_at_once(model))

    rows, _ = spaced_rows(problem.weight, 64)
    cloud = model.distribution(row_features(problem.x)[rows], None, None).as_points()
    floor = floor_of(cloud, weighted_moments(problem.y, problem.weight)[1])
    found = held_out(problem, scheme, scored, beside=Truth.of_problem(problem, floor))
    return _calibration(found.predictions, problem.weight * found.tested, floor), found.info


class Errors(NamedTuple):
    """Every training row's held-out error."""

    values: Array  # (n, L)
    weight: Array  # 0 where there is none
    kin: Array  # (n,) a number that rows share if they may be alike
    is_scaled: bool  # in units of a Gaussian's deviation
    info: Info


def _left_out_errors(model: Any, problem: Problem) -> Errors | None:
    """The errors that a ridge model has in closed form, if it kept all its rows."""
    if not isinstance(model, GaussianModel) or isinstance(problem.x, Sides):
        return None
    noise, _ = model.evidence.noise(model.base, problem.x[:1])
    if len(noise.z) < len(problem.y):
        return None
    weight = jnp.where(jnp.isfinite(noise.size), problem.weight, 0)
    return Errors(noise.z, weight, _replicates(problem), True, info_of())


def _errors_in_folds(problem: Problem, scheme: Scheme, is_gaussian: bool) -> Errors:
    if is_gaussian:
        found = held_out(problem, scheme, _center_and_scale)
        center, scale = found.predictions
    else:
        found = held_out(problem, scheme)
        center, scale = found.predictions, jnp.ones((1, 1))
    weight = problem.weight * (found.tested & (scale > 0) & (scale < jnp.inf))
    center, scale = (jnp.where(weight > 0, a, 1) for a in (center, scale))
    kin = _kin(problem, found, scheme)
    return Errors((problem.y - center) / scale, weight, kin, is_gaussian, found.info)


def _of_residuals(
    model: Any, problem: Problem, found: Errors, is_grouped: bool = False
) -> tuple[ResidualModel, Calibration, Info]:
    errors, weight, kin, is_scaled, info = found
    noise, kept = noise_of(errors, weight, MOST_RESIDUALS)

    def of_rows(item: tuple[Array, Truth]) -> Any:
        """A cell is ranked among the other residuals. A row's density must not rest on its kin."""
        rows, truth = item
        points = jnp.broadcast_to(noise.z, (len(rows), *noise.z.shape))
        others = Points.of(points, noise.shares * (kept != rows[:, None]))
        unrelated = Points.of(points, noise.shares * (kin[kept] != kin[rows, None]))
        return _scores(others, unrelated, truth)

    rows, stands_for = sample_of_rows(weight, MOST_SCORED_RESIDUALS)
    floor, weight = jnp.zeros(errors.shape[1]), weight[rows] * stands_for[:, None]
    truth = Truth.of(
        safe_divide(errors[rows], noise.size), weight, floor, problem.weight.shape[1] > 1
    )
    calibration = _calibration(map_rows(of_rows, (rows, truth)), weight, floor)
    if is_grouped:  # the rows were scored without their kin, which is caution enough
        calibration = calibration.for_new_groups(kin[rows], rows_too=False)
    return ResidualModel(model, noise, is_scaled), calibration, info


def _center_and_scale(model: Model, x: Array) -> tuple[Array, Array]:
    gaussian = model.fitted.distribution(x, None, None)
    return gaussian.center, gaussian.scale


def _replicates(problem: Problem) -> Array:
    """(n,) a number that rows share if they have the same features, as repeats of a sample do.

    Rows whose features are common, such as one level of a factor, each keep their own number.
    """
    x, live = row_features(problem.x), (problem.weight > 0).any(1)
    x = x @ jnp.sin(jnp.arange(1.0, x.shape[1] + 1))[:, None] if is_sparse(x) else x
    alike = jnp.unique(row_hashes(x), return_inverse=True, size=len(x))[1]
    is_common = jnp.bincount(alike, 1.0 * live, length=len(x))[alike] > live.sum() / FEWEST_SAMPLES
    return jnp.where(is_common, len(x) + jnp.arange(len(x)), alike)


def _kin(problem: Problem, found: HeldOut, scheme: Scheme) -> Array:
    """(n,) each row's group; else its fold, unless plain folds say that samples are unrelated."""
    if isinstance(scheme.splitter, KFold):
        return _replicates(problem)
    if isinstance(scheme.splitter, Grouped):
        return jnp.asarray(unlabelled(scheme.splitter.groups))
    assert found.folds is not None
    numbers = jnp.arange(len(found.folds.rows))[:, None] * found.folds.tested.any(2)
    return jnp.zeros(len(problem.y), numbers.dtype).at[found.folds.rows].max(numbers, mode="drop")


def _of_labels(problem: Problem, scheme: Scheme) -> tuple[Calibration, Info]:
    def scored(model: Model, x: Array, truth: Truth) -> Array:
        def of_rows(rows: tuple[Array, Truth]) -> Array:
            labels, (y, rank, _) = model.fitted.distribution(rows[0], None, None), rows[1]
            if rank is not None:
                keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), rank)
                y = jnp.where(jnp.isnan(y), labels.knowing(y).sample_rows(1, keys)[:, 0], y)
            return label_scores(labels, y[:, None])

        return map_rows(of_rows, (x, truth))

    found = held_out(problem, scheme, scored, beside=Truth.of_problem(problem, jnp.zeros(())))
    scores = lax.stop_gradient(found.predictions[:, 0])
    return Calibration(scores, *_weight_of_rows(problem.weight * found.tested)), found.info


def _weight_of_rows(weight: Array) -> tuple[Array, Array]:
    """(n,) twice: the rows' weights, and which rows have every target that any row has."""
    measured = weight > 0
    return row_weight(weight)[:, 0], (measured | ~measured.any(0)).all(1)


def _calibration(scores: tuple[Array, Array, Array], weight: Array, floor: Array) -> Calibration:
    """Keep the scores of the smoothing that made the held-out rows likeliest."""
    (cells, rows, log_density), (share, is_whole) = scores, _weight_of_rows(weight)
    fits = jnp.where(share[:, None] > 0, lax.collapse(lax.stop_gradient(log_density), 1), 0)
    # The rows that no region will hold must not decide its shape.
    least = weighted_quantiles(fits[None], share[None], jnp.full((1, 1), 0.08))[0]
    shrinkage, bandwidth = jnp.unravel_index(
        (share @ jnp.maximum(fits, least)).argmax(), rows.shape[1:]
    )
    candidates = smoothings(cells.shape[1])
    smoothing = Smoothing(candidates.shrinkage[shrinkage], candidates.bandwidth[bandwidth])
    weight = jnp.broadcast_to(weight, cells.shape)
    rows, cells = (
        jnp.where(share > 0, rows[:, shrinkage, bandwidth], 0),
        jnp.where(weight > 0, cells, 0),
    )
    return Calibration(rows, share, is_whole, cells, weight, floor, smoothing)
