"""What a model can answer. Combinators and verbs ask this before they ask anything else."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from jax import Array

from mtpjax.core.hooks import hook
from mtpjax.core.kinds import Kinds
from mtpjax.core.protocols import Predictor, Unsupported
from mtpjax.core.values import children

# What a model may be unable to do: how a message says so, and what to write instead.
_REFUSALS = {
    "distribution": (
        "has no predictive distribution",
        "Wrap it in Calibrated, which gives any learner one.",
    ),
    # Decoders may use such points, but not whatever reads them as a forecast.
    "noise": ("has points that leave out some of the noise", "Wrap it in Calibrated."),
    "condition": (
        "cannot condition on `given`",
        "Wrap it in Calibrated, or fit Ridge, a Forest or a Chain.",
    ),
    "marginals": (
        "predicts labels without their probabilities",
        "A model of your own around a classifier should inherit from mtpjax.Wrapper.",
    ),
    "predict_members": ("has no members", "Fit an Ensemble or a Forest."),
    "out_of_bag": (
        "has no out-of-bag predictions",
        "Fit a Forest with bootstrap=True, or use cross_predict.",
    ),
    "new_targets": (
        "cannot predict for other features `t`, since it has settings for each training target",
        "Leave t out, or fit the pairwise learner alone, in Tuned or in an Ensemble.",
    ),
}


@dataclasses.dataclass(frozen=True)
class Abilities:
    """The questions that a model refuses, and what kind of answers it gives to the others."""

    refused: Mapping[str, str]  # each question that it cannot answer -> what to write instead
    classifier: bool = False  # `predict` gives labels of 0 or 1
    label_sets: bool = False  # its distribution is `Labels`
    independent: bool = False  # and under it the labels are independent
    own_decoder: bool = False  # `predict` follows a rule of its own, such as tuned thresholds
    kinds: Kinds | None = None  # of a classifier's targets, if they need not be binary labels

    def can(self, question: str) -> bool:
        return question not in self.refused

    def allowing(self, *questions: str) -> "Abilities":
        kept = {name: advice for name, advice in self.refused.items() if name not in questions}
        return dataclasses.replace(self, refused=kept)

    def refusing(self, *questions: str, advice: str | None = None) -> "Abilities":
        more = {name: advice or _REFUSALS[name][1] for name in questions}
        narrowed = self.with_points() if "distribution" in questions else self
        return dataclasses.replace(narrowed, refused={**self.refused, **more})

    def with_points(self) -> "Abilities":
        """These abilities, for a model whose distribution is not one over label sets."""
        return dataclasses.replace(self, label_sets=False, independent=False)

    def require(self, question: str, learner_name: str) -> None:
        """Raise `Unsupported`, in the user's terms, if the question is refused."""
        if not self.can(question):
            lack, advice = _REFUSALS[question][0], self.refused[question]
            raise Unsupported(f"{learner_name} {lack}. {advice}")


def common_abilities(models: Sequence[Predictor]) -> Abilities:
    """What can be asked of whichever of these models is used."""
    each = [abilities(model) for model in models]
    return Abilities(
        refused={name: advice for one in each for name, advice in one.refused.items()},
        classifier=any(one.classifier for one in each),
        label_sets=all(one.label_sets for one in each),
        independent=all(one.independent for one in each),
        own_decoder=any(one.own_decoder for one in each),
        kinds=next((one.kinds for one in each if one.kinds), None),
    )


class Composite:
    """A model that is made of other models, so that its methods alone do not say what it can do."""

    def abilities(self) -> Abilities:
        """What it can answer, given the models inside it."""
        raise NotImplementedError

    def predictable(self, measured: Array) -> Array:
        """(L,) the targets that it can predict, given those that it had data for."""
        return measured

    def calibration(self) -> Any:
        """The held-out scores that hold for its distribution, or None."""
        return None


def calibration_of(model: Any) -> Any:
    """The `Calibration` of a model that is `Calibrated`, perhaps within wrappers; or None."""
    return model.calibration() if isinstance(model, Composite) else None


def abilities(model: Any) -> Abilities:
    """What a model, or each model of a stack, can answer."""
    return model.abilities() if isinstance(model, Composite) else by_its_methods(model)


def by_its_methods(model: Any) -> Abilities:
    """The abilities of a model that answers just the questions for which it has a method."""
    optional = ("distribution", "condition", "predict_members", "out_of_bag")
    lacking = [name for name in optional if hook(model, name) is None]
    inner = common_abilities([part for part in children(model) if hasattr(part, "predict")])
    has_marginals = hook(model, "marginals") is not None
    found = Abilities(
        {},
        classifier=inner.classifier,
        label_sets=inner.classifier and inner.label_sets,
        own_decoder=has_marginals or inner.own_decoder,
    ).refusing(*lacking)
    # Around a classifier, a bare `predict` gives hard labels, which are no probabilities.
    is_opaque = found.classifier and not (has_marginals or found.can("distribution"))
    return found.refusing("marginals") if is_opaque else found


def predictable(model: Any, measured: Array) -> Array:
    """(L,) the targets that a model can predict, given those that it had data for."""
    return model.predictable(measured) if isinstance(model, Composite) else measured
