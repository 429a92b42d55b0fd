"""Regressor chains: ŷ_j = h_j(x, the targets before j)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.compose.chain_holes import MOST_EXACT_LABELS, Data, by_exact_em, by_stochastic_em
from mtpjax.compose.chain_model import ChainModel, is_linear
from mtpjax.compose.chain_sampling import Examples
from mtpjax.compose.checks import check_reads_features
from mtpjax.compose.kinds_chain import KindsChain
from mtpjax.compose.links import RandomOrder, drawn_order, with_target, without_targets
from mtpjax.core.cells import column
from mtpjax.core.hooks import INHERITED, hook, traits
from mtpjax.core.info import Info, info_of
from mtpjax.core.keys import split_key
from mtpjax.core.kinds import Kinds, PassesKinds, reads_kinds, refusal
from mtpjax.core.protocols import Key, Learner, ShiftEquivariant, is_equivariant
from mtpjax.core.sparse import ReadsSparse, is_sparse
from mtpjax.core.values import choice, count, is_traced, parts, value
from mtpjax.folds import KFold
from mtpjax.held_out.predictions import held_out
from mtpjax.held_out.schemes import inner_scheme
from mtpjax.learners.evidence import RidgeEvidence
from mtpjax.learners.ridge import Ridge
from mtpjax.losses.by_kind import ByTarget
from mtpjax.models.abilities import abilities
from mtpjax.models.noise import without_evidence
from mtpjax.runtime.branching import if_shared
from mtpjax.verbs.problem import Problem

_BAD_ORDER = "Chain: order must hold each target's index once."


@value
class Chain(ShiftEquivariant, PassesKinds, ReadsSparse):
    """Predict the targets one after another, each from x and the targets before it.

    ŷ_j = h_j(x, ŷ_1, …, ŷ_{j−1}) (Spyromitros-Xioufis et al., Machine Learning 2016). Every link
    gets all p + L columns, with zeros for the targets that come later. With `losses.ByTarget`
    in `base`, it links classes, counts and numbers, and any can be predicted `given` the others.

    Args:
        base: The learner of each link.
        order: A permutation of the targets, "random", or None for the order of the columns.
        inputs: What a link sees of the earlier targets in training: their "true" values, their
            in-sample "predicted" values, or their held-out predictions ("cv"). True values
            that are unmeasured are drawn, given the rest of their row; for linear links, which
            need only their mean, a prediction stands in.
        folds: The number of folds for `inputs="cv"`.

    Example:
        >>> mtp.fit(mtp.Chain(mtp.Ridge(), order=[2, 0, 1]), x, y).order.tolist()
        [2, 0, 1]
    """

    base: Learner
    order: Any = None
    inputs: str = choice("true", "predicted", "cv")
    folds: int = count(5, least=2)
    shift_invariant = fills_missing = sums_over_rows = INHERITED

    def __post_init__(self) -> None:
        check_reads_features(self.base, "Chain")
        order = self.order
        if isinstance(order, str) and order == "random":
            order = RandomOrder()
        elif not (order is None or isinstance(order, RandomOrder) or is_traced(order)):
            order = np.asarray(order)
            if order.dtype.kind not in "iu" or sorted(order.flat) != list(range(len(order.flat))):
                raise ValueError(
                    "Chain: order must be 'random' or a permutation of 0 to L − 1; "
                    f"got {self.order!r}."
                )
            order = order.astype(np.int32)
        object.__setattr__(self, "order", order)

    def is_equivariant(self) -> bool:
        # The targets are features of the later links.
        return traits(self.base).shift_invariant and is_equivariant(self.base)

    def reads_sparse(self, cells: int) -> bool:
        """A regressor chain keeps dense rows for its noise. One under `ByTarget` needs none."""
        return any(isinstance(part, ByTarget) for part in parts(self)) and super().reads_sparse(
            cells
        )

    def for_kinds(self, kinds: Kinds) -> Learner:
        if not (reads_kinds(self.base) and self._sees_truth):
            raise refusal(self)
        return KindsChain(self.base, self.order, kinds)

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> ChainModel:
        order = drawn_order(self.order, y.shape[1], key)
        if not isinstance(self.base, Ridge):
            links, info = self.links(x, y, weight, order, key)
            return ChainModel(links, order, Examples.of(x, y, weight), info, self._sees_truth)

        # The chain predicts what one ridge regression would, so it has that one's noise too.
        ridge = self.base

        def all_at_once(weight: Array) -> tuple[Any, Array | None]:
            links, gram = ridge.links_and_gram(x, y, weight, order)
            return (links, info_of()), gram

        def one_by_one() -> tuple[Any, Array | None]:
            return self._one_by_one(x, y, weight, order, key), ridge.gram_to_keep(x, weight)

        found = if_shared(weight, all_at_once, one_by_one) if self._sees_truth else one_by_one()
        (links, info), gram = found
        evidence = RidgeEvidence.of(ridge, x, y, weight, ridge.center(x, weight), gram)
        return ChainModel(links, order, evidence, _checked(info, order), self._sees_truth)

    @property
    def _sees_truth(self) -> bool:
        return self.inputs == "true"

    def links(
        self, x: Array, y: Array, weight: Array, order: Array, key: Key, labels: bool = False
    ) -> tuple[Any, Info]:
        """The stacked links. `labels` says that y holds labels, even if `base` is a regressor."""
        factorises = isinstance(self.base, Ridge)
        at_once: Any = None if factorises and is_sparse(x) else hook(self.base, "fit_links")

        def all_at_once(weight: Array) -> tuple[Any, Info]:
            return at_once(x, y, weight, order), info_of()

        def one_by_one() -> tuple[Any, Info]:
            if weight.shape[1] == 1 or not self._sees_truth:
                return self._one_by_one(x, y, weight, order, key)
            return self._despite_holes(Data(x, y, weight, order), key, labels)

        can_share = self._sees_truth and at_once is not None
        links, info = if_shared(weight, all_at_once, one_by_one) if can_share else one_by_one()
        return links, _checked(info, order)

    def _despite_holes(self, data: Data, key: Key, labels: bool) -> tuple[Any, Info]:
        def fit_links(x: Array, y: Array, weight: Array) -> Any:
            return self._one_by_one(x, y, weight, data.order, key, is_filled=True)[0]

        fit_links = jax.jit(fit_links)
        form = jax.eval_shape(fit_links, *data[:3])
        able = abilities(form)
        labels = labels or able.classifier
        if not able.can("marginals") or (is_linear(form) and not labels):
            return self._one_by_one(*data, key)
        is_rigid = hook(self.base, "fit_links") is not None  # a linear model, that is
        if labels and is_rigid and len(data.order) <= MOST_EXACT_LABELS:
            return by_exact_em(fit_links, data), info_of()
        return by_stochastic_em(fit_links, data, labels, is_rigid, key), info_of()

    def _one_by_one(
        self, x: Array, y: Array, weight: Array, order: Array, key: Key, is_filled: bool = False
    ) -> tuple[Any, Info]:
        def step(inputs: Array, link: tuple[Array, Key]) -> tuple[Array, tuple[Any, Info]]:
            target, key = link
            truth, counts = column(y, target), column(weight, target)
            model, info = self.base.fit(inputs, truth, counts, key), info_of()
            model = without_evidence(model) if isinstance(self.base, Ridge) else model
            if self.inputs == "cv":
                # Rows are dealt out by all the targets, so that every link has the same folds.
                scheme = inner_scheme(
                    Problem(self.base, x, y, weight, None), KFold(self.folds), "row"
                )
                found = held_out(Problem(self.base, inputs, truth, counts, key), scheme)
                passed_on, info = found.or_mean(truth, counts), found.info
            elif self.inputs == "predicted":
                passed_on = model.predict(inputs)
            elif weight.shape[1] > 1 and not is_filled:
                passed_on = jnp.where(counts > 0, truth, model.predict(inputs))
            else:
                passed_on = truth
            return with_target(inputs, x.shape[1], target, passed_on), (model, info)

        start = without_targets(x, len(order))
        links, info = lax.scan(step, start, (order, split_key(key, len(order))))[1]
        return links, info_of(info)


def _checked(info: Info, order: Array) -> Info:
    is_permutation = (order[:, None] == jnp.arange(len(order))).any(0).all()
    return info_of(info, Info({_BAD_ORDER: is_permutation}))
