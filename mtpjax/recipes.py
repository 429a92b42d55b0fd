"""Ready-made learners, each a few combinators deep."""

import dataclasses
from typing import Any

import numpy as np
from jax import Array

from mtpjax.compose.chain import Chain
from mtpjax.compose.ensemble import Ensemble
from mtpjax.compose.projected import Projected
from mtpjax.compose.standardized import Standardized
from mtpjax.compose.trimmed import Trimmed
from mtpjax.core.kinds import Kinds, ReadsKinds
from mtpjax.core.protocols import Key, Learner, OfAnyTargets, Predictor, ShiftEquivariant
from mtpjax.core.values import describe_fields, static, value
from mtpjax.decode import LargestCluster
from mtpjax.feature_maps import Nystrom
from mtpjax.held_out.nesting import InnerFolds
from mtpjax.kernels import RBF, Laplacian, Polynomial
from mtpjax.learners.kernel_ridge import KernelRidge
from mtpjax.learners.linear import Linear
from mtpjax.learners.ridge import Ridge
from mtpjax.learners.trees.forest import Forest
from mtpjax.learners.trees.modal import ForestMode
from mtpjax.losses import ByTarget
from mtpjax.metrics import arrmse
from mtpjax.models.noise import without_evidence
from mtpjax.numerics.copies import without_copies
from mtpjax.numerics.moments import row_weight, usual_size
from mtpjax.penalties import L2
from mtpjax.select.boosted import Boosted
from mtpjax.select.calibrated import Calibrated
from mtpjax.select.label_sets import fit_label_sets
from mtpjax.select.local_noise import LocalNoiseModel
from mtpjax.select.stacked import Stacked
from mtpjax.select.thresholded import Thresholded
from mtpjax.select.tuned import Tuned

ALPHAS = np.geomspace(1e-3, 100, 11)
WIDE, EXACT_ROWS = 100, 2000


def erc(base: Learner, size: int = 10) -> Standardized:
    """The ensemble of regressor chains: the mean of several chains in random orders.

    Args:
        base: The learner of each link.
        size: The number of chains.

    Returns:
        A learner that standardises x and y. Its fit needs a key.

    Example:
        >>> model = mtp.fit(mtp.erc(mtp.Ridge(), size=2), x, y, key=key)
        >>> bool(mtp.metrics.r2(y, mtp.predict(model, x)) > 0.9)
        True
    """
    return Standardized(Ensemble(Chain(base, "random"), size), targets=True)


def mmerc(base: Learner, size: int = 10, keep: float | Array = 0.5, k: int = 5) -> Standardized:
    """Multi-modal ERC (Antonenko and Read, IDA 2022): trimmed links, and the largest cluster.

    Where the targets have several modes, it predicts one of them and not the mean between them.

    Args:
        base: The learner of each link.
        size: The number of chains.
        keep: The share of the rows, those fitted best, on which each link is fitted again.
        k: The number of clusters among the chains' predictions.

    Returns:
        A learner that standardises x and y. Its fit needs a key.

    Example:
        >>> model = mtp.fit(mtp.mmerc(mtp.Ridge(), size=3, k=2), x, y, key=key)
        >>> bool(mtp.metrics.r2(y, mtp.predict(model, x)) > 0.8)
        True
    """
    chain = Chain(Trimmed(base, keep), "random")
    return Standardized(Ensemble(chain, size, LargestCluster(k)), targets=True)


def modal(delta: float | Array = 1.0) -> Standardized:
    """The learner for UCF: the mode of a forest's neighbours, smoothed as out-of-bag UCF asks.

    Args:
        delta: The diameter of UCF's ball. It is in standard deviations of the training targets, so
            score the model with those as `scale`.

    Returns:
        A learner that standardises x and y. Its fit needs a key.

    Example:
        >>> two_modes = np.where(np.arange(60) % 5 == 0, -1.0, 1.0)  # whose mean is 0.6
        >>> model = mtp.fit(mtp.modal(), x[:, :1], two_modes, key=key)
        >>> bool(np.median(mtp.predict(model, x[:, :1])) > 0.9)
        True
    """
    return Standardized(ForestMode(delta, Forest(64)), targets=True)


def auto(folds: Any = None, labels: bool | None = None) -> Standardized:
    """A learner that needs no settings, for numbers, labels, classes or a mix of them.

    For numbers it blends extra-trees and boosted trees with ridge and kernel ridge, each tuned for
    every target, by their held-out errors. Its distribution is its neighbours' targets, their
    held-out residuals or a blend of the two, whichever scores best out of bag.

    For labels such a blend also scores the frequent sets of them. The model predicts the most
    probable set, and takes every label decoder. Where y has classes, held-out errors choose
    between a linear model and boosted trees, both under `losses.ByTarget`.

    Args:
        folds: The folds that give those errors. For grouped rows or a time series, pass a splitter
            from `mtpjax.folds` that suits them.
        labels: Whether y holds labels. By default it does if it has only 0 and 1. That cannot be
            seen in a traced y, or inside a learner that changes or divides y, such as a chain.

    Returns:
        A learner that standardises x and y. Its fit needs a key.

    Example:
        >>> model = mtp.fit(mtp.auto(), x, y[:, 0], key=key)
        >>> bool(mtp.metrics.r2(y[:, 0], mtp.predict(model, x)) > 0.9)
        True
    """
    return Standardized(Auto(folds, labels=labels), targets=not labels)


@value
class Auto(InnerFolds, ShiftEquivariant, OfAnyTargets, ReadsKinds):
    """The blend of `auto()`, which is built once the size of x is known."""

    folds: Any = None
    setting: str | None = static(None)
    labels: bool | None = static(None)
    random = True

    def __post_init__(self) -> None:
        self.check_folds()

    def __repr__(self) -> str:
        return describe_fields(self, "auto")

    def is_equivariant(self) -> bool:
        return not self.labels

    def on_labels(self, whole: Learner) -> Learner:
        return _on_labels(whole)

    def for_kinds(self, kinds: Kinds) -> Learner:
        """Linear and boosted models under `ByTarget`, of which held-out errors choose one."""
        linear = (Linear(ByTarget(), L2(alpha)) for alpha in (1.0, 30.0))
        grid = {"base": [*linear, Boosted(ByTarget(), learning_rate=0.15)]}
        return Tuned(Standardized(Ridge()), grid, arrmse, self.folds or 3).for_kinds(kinds)

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> Predictor:
        weight /= usual_size(row_weight(weight))  # the grids of alphas count in rows
        if self.labels:
            scorer = _blend_for_labels(len(x), x.shape[1], self.folds)
            return fit_label_sets(scorer, x, y, weight, key)
        if is_exchangeable := self.rows_are_exchangeable:
            weight = without_copies(x, y, weight)
        blend, found = _blend(len(x), x.shape[1], self.folds).fit_and_hold_out(x, y, weight, key)
        return LocalNoiseModel.of(without_evidence(blend), found, x, y, weight, is_exchangeable)


def _on_labels(learner: Any) -> Learner:
    """The learner for a y of 0 and 1: an `auto()` that gets y unchanged becomes a classifier."""
    if isinstance(learner, Standardized) and isinstance(learner.base, Auto):
        return auto(learner.base.folds, True) if learner.base.labels is None else learner
    keeps_y = isinstance(learner, Calibrated | Ensemble | Projected | Thresholded | Tuned) or (
        isinstance(learner, Standardized) and not learner.targets
    )
    return dataclasses.replace(learner, base=_on_labels(learner.base)) if keeps_y else learner


def _kernel_ridges(rows: int, features: int, gammas: list[float], **tuning: Any) -> list[Learner]:
    """Tuned RBF and Laplacian kernel ridge. `gammas` are for one feature."""
    if rows <= EXACT_ROWS:
        grid = {"alpha": ALPHAS, "kernel.gamma": np.array(gammas) / features}
        return [Tuned(KernelRidge(kernel()), grid, **tuning) for kernel in (RBF, Laplacian)]
    # Exact kernels cost the cube of the rows.
    ridge = Tuned(Ridge(), {"alpha": ALPHAS[::2]}, folds=tuning["folds"])
    size, gamma = 1000 if rows <= 20_000 else 500, gammas[-1] / 2 / features
    return [Projected(ridge, Nystrom(kernel(gamma), size)) for kernel in (RBF, Laplacian)]


def _blend(rows: int, features: int, folds: Any) -> Stacked:
    trees, gammas = Forest(150 if rows <= 20_000 else 60, splits="random"), [0.04, 0.2, 1]
    if features >= WIDE and rows <= EXACT_ROWS:
        # With so many features RBF is nearly linear, and a choice for each target mostly noise.
        dual = KernelRidge(Polynomial(1, 1 / features, offset=0))
        linear = Tuned(dual, {"alpha": ALPHAS}, folds=folds)
        laplacian = _kernel_ridges(rows, features, gammas, folds=folds)[1]
        return Stacked((laplacian, linear, trees), folds=folds)
    learners = _kernel_ridges(rows, features, gammas, folds=folds, per_target=True)
    learners.append(Tuned(Ridge(), {"alpha": ALPHAS * 100}, folds=folds, per_target=True))
    return Stacked((*learners, Boosted(folds=folds or 3, learning_rate=0.15), trees), folds=folds)


def _blend_for_labels(rows: int, features: int, folds: Any) -> Stacked:
    """A rare label or set says too little to tune by itself, so all are tuned together."""
    learners = _kernel_ridges(rows, features, [0.25, 0.5, 1, 2, 4], folds=folds)
    size = 150 if rows <= EXACT_ROWS else 60
    trees = Forest(size, leaf_size=3, features=min(features, 30), splits="random")
    return Stacked((*learners, trees), folds=folds)
