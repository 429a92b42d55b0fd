"""Second-stage models on held-out predictions: stacking, and blends of learners."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax import metrics
from mtpjax.compose.checks import check_reads_features
from mtpjax.compose.projected import Projected, ProjectedModel
from mtpjax.core.hooks import INHERITED, traits
from mtpjax.core.info import Info, info_of
from mtpjax.core.keys import split_key
from mtpjax.core.protocols import Key, Learner, Predictor, ShiftEquivariant, check_learner, outline
from mtpjax.core.values import static, value
from mtpjax.held_out.nesting import InnerFolds
from mtpjax.held_out.outputs import soft_predictions
from mtpjax.held_out.predictions import HeldOut, held_out
from mtpjax.learners.trees.forest import Forest
from mtpjax.losses.of_predictions import Squared
from mtpjax.models.abilities import Abilities, common_abilities, predictable
from mtpjax.models.noise import without_evidence
from mtpjax.models.questions import prediction_of, soft_prediction_of
from mtpjax.models.wrapper import Wrapper
from mtpjax.select.blend import BlendModel, among, blend_shares
from mtpjax.select.boosted import Boosted
from mtpjax.select.choice import anything_held_out
from mtpjax.select.tuned import Tuned
from mtpjax.verbs.fitting import measured_targets
from mtpjax.verbs.problem import Problem


@value
class StackedModel(Wrapper):
    """The `final` model, which reads x with the outputs of the first-stage `models` beside it."""

    models: tuple[Any, ...]
    final: Any
    info: Info
    of_probabilities: bool = static()  # a classifier hands on its probabilities, not its labels

    @property
    def base(self) -> Any:
        return self.final

    def x_in(self, x: Array) -> Array:
        output = soft_prediction_of if self.of_probabilities else prediction_of
        return jnp.concatenate([x, *(output(model, x) for model in self.models)], 1)

    def abilities(self) -> Abilities:
        advice = "Its first stage has seen every row. Use cross_predict."
        return super().abilities().refusing("out_of_bag", advice=advice)


@value
class Stacked(InnerFolds, ShiftEquivariant):
    """Learn from the held-out predictions of one learner or several.

    With one learner this is the stacked single-target method (Spyromitros-Xioufis et al., Machine
    Learning 2016). A classifier hands on its probabilities.

    Args:
        base: A learner, or a tuple of them.
        final: The learner that is fitted to x with the predictions of all the targets beside it.
            For one `base` it defaults to that learner. Several without a `final` are blended, with
            convex `shares` (learners, L).
        folds: As in `Tuned`. By default a forest's out-of-bag predictions serve, and a second
            fit gets five folds in the place of leave-one-out.
        setting: As in `Tuned`.

    Example:
        >>> model = mtp.fit(mtp.Stacked((mtp.Ridge(), mtp.KernelRidge())), x, y)
        >>> np.allclose(model.shares.sum(0), 1)
        True
    """

    base: Any
    final: Learner | None = None
    folds: Any = None
    setting: str | None = static(None)
    shift_invariant = fills_missing = sums_over_rows = INHERITED

    def __post_init__(self) -> None:
        if isinstance(self.base, list):
            object.__setattr__(self, "base", tuple(self.base))
        self.check_folds()
        for learner in self._first or [None]:
            check_learner(learner, "Stacked")
        if self._final is not None:
            check_reads_features(self._final, "Stacked")

    @property
    def _first(self) -> tuple[Learner, ...]:
        return self.base if isinstance(self.base, tuple) else (self.base,)

    @property
    def _final(self) -> Learner | None:
        return self.final or (None if isinstance(self.base, tuple) else self.base)

    def is_equivariant(self) -> bool:
        reads_any_level = self._final is None or traits(self._final).shift_invariant
        return reads_any_level and super().is_equivariant()

    def fit(self, x: Any, y: Array, weight: Array, key: Key) -> Predictor:
        return self.fit_and_hold_out(x, y, weight, key)[0]

    def fit_and_hold_out(self, x: Any, y: Array, weight: Array, key: Key) -> tuple[Predictor, Any]:
        """The model, and for a blend its held-out predictions."""
        count = len(self._first) + 1
        keys = split_key(key, count)
        *first_keys, final_key = [None] * count if keys is None else keys
        stages = [
            self._first_stage(Problem(self.nested(learner), x, y, weight, key))
            for learner, key in zip(self._first, first_keys, strict=True)
        ]
        models, found = zip(*stages, strict=True)
        predictions = [one.or_mean(y, weight) for one in found]
        tested = functools.reduce(jnp.logical_and, [one.tested for one in found])
        held_any = anything_held_out("Stacked", Problem(self, x, y, weight, None), tested)
        info = info_of([one.info for one in found], held_any)
        of_probabilities = common_abilities(models).classifier
        second_weight = _where_tested(weight, tested)
        if self._final is None:
            measured = measured_targets(x, y, weight)
            has_vote = jnp.stack([predictable(model, measured) for model in models])
            shares = among(has_vote, blend_shares(jnp.stack(predictions), y, second_weight))
            of_probabilities &= common_abilities(models).can("marginals")
            names = tuple(map(outline, self._first))
            blended = HeldOut((shares[:, None] * jnp.stack(predictions)).sum(0), tested, info)
            return BlendModel(models, shares, info, of_probabilities, names), blended
        features = jnp.concatenate([x, *predictions], 1)
        final = self.nested(self._final).fit(features, y, second_weight, final_key)
        return StackedModel(without_evidence(models), final, info, of_probabilities), None

    def _first_stage(self, problem: Problem) -> tuple[Predictor, HeldOut]:
        """A learner's fit on all the data, and its held-out output at the least extra cost."""
        learner = problem.learner
        # Beside x, a prediction that leaves out one row gives away that row's residual.
        by_refits = self._final is not None and self.folds is None
        if _has_held_out_its_own(learner) and not by_refits:
            return _fit_and_hold_out(problem)
        model: Any = learner.fit(*problem[1:])
        by_default = self.folds is None and self.setting in (None, "row")
        if by_default and isinstance(learner, Forest) and learner.has_out_of_bag:
            predictions = model.mean_over_missed(problem.x)
            return model, HeldOut(predictions, ~jnp.isnan(predictions), info_of())
        return model, held_out(problem, self.scheme(problem, by_refits), soft_predictions)


def _has_held_out_its_own(learner: Learner) -> bool:
    """Whether the learner's own search gives the output that a second stage wants."""
    if isinstance(learner, Projected):  # its features do not depend on y, so they serve every fold
        return _has_held_out_its_own(learner.base)
    if isinstance(learner, Boosted):
        return learner.rounds is None and isinstance(learner.loss, Squared)
    return isinstance(learner, Tuned) and learner.metric is metrics.mse and not learner.marginals


def _fit_and_hold_out(problem: Problem) -> tuple[Predictor, HeldOut]:
    learner: Any = problem.learner
    if isinstance(learner, Tuned):
        return learner.fit_and_hold_out(problem)
    if isinstance(learner, Boosted):
        return learner.fit_and_hold_out(*problem[1:])
    inner, features = learner.projected(problem)
    model, found = _fit_and_hold_out(inner)
    return ProjectedModel(model, features), found


def _where_tested(weight: Array, tested: Array) -> Array:
    """The weight of the cells that every learner held out, which alone can teach a second stage.

    A target without any such cell keeps its weights; its features are then constants.
    """
    kept = weight * (tested.any(1, keepdims=True) if weight.shape[1] == 1 else tested)
    return jnp.where(kept.any(0), kept, weight)
