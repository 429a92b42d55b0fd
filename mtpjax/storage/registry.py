"""The names under which the library's classes and functions are saved.

A name stays when its class moves. Learners are here too, since a tuned model keeps its grid.
"""

import dataclasses
from typing import Any

import optax

from mtpjax import decode, folds, kernels, losses, metrics, penalties
from mtpjax.compose.chain import Chain
from mtpjax.compose.chain_model import ChainModel
from mtpjax.compose.chain_sampling import Examples
from mtpjax.compose.classifier_chain import ClassifierChain, ClassifierChainModel
from mtpjax.compose.end_to_end import EndToEnd
from mtpjax.compose.ensemble import Ensemble, EnsembleModel
from mtpjax.compose.hierarchical import Hierarchical, HierarchicalModel
from mtpjax.compose.independent import Independent, IndependentModel
from mtpjax.compose.kinds_chain import Inputs, KindsChainModel
from mtpjax.compose.links import RandomOrder
from mtpjax.compose.projected import Projected, ProjectedModel
from mtpjax.compose.standardized import Scaler, Standardized, StandardizedModel
from mtpjax.compose.transformed import Transformed, TransformedModel
from mtpjax.compose.trimmed import Trimmed, TrimmedModel
from mtpjax.core.cells import Cells, Sides
from mtpjax.core.info import Info
from mtpjax.distributions.conformal import Calibration
from mtpjax.distributions.gaussian import Noise
from mtpjax.distributions.points import Points
from mtpjax.distributions.regions import Smoothing
from mtpjax.distributions.stepwise import IndependentLabels
from mtpjax.feature_maps import Landmarks, Nystrom, RandomFourier, Waves
from mtpjax.graphs import TargetGraph
from mtpjax.held_out.residuals import ResidualModel
from mtpjax.hierarchy import Hierarchy
from mtpjax.inputs.columns import Columns
from mtpjax.kernels.precomputed import Asymmetric
from mtpjax.learners.binary import LogitModel
from mtpjax.learners.boosting.forest import BinnedForestModel
from mtpjax.learners.boosting.model import BoostedModel
from mtpjax.learners.boosting.tree import Splits
from mtpjax.learners.evidence import KernelEvidence, RidgeEvidence, Totals
from mtpjax.learners.kernel_ridge import KernelModel, KernelRidge
from mtpjax.learners.linear import Linear
from mtpjax.learners.logistic import Logistic
from mtpjax.learners.neural.architectures import NNX, Equinox, Functions, Linen
from mtpjax.learners.neural.mlp import MLP, MLPModel
from mtpjax.learners.neural.network import Network, NetworkModel
from mtpjax.learners.of_kinds import KindsModel
from mtpjax.learners.outputs import LikelihoodModel
from mtpjax.learners.pairwise.evidence import PairEvidence
from mtpjax.learners.pairwise.kronecker import KroneckerRidge
from mtpjax.learners.pairwise.model import Embedding, PairModel
from mtpjax.learners.pairwise.summed import KroneckerSum, SumModel
from mtpjax.learners.pairwise.two_step import TwoStepRidge
from mtpjax.learners.ridge import LinearModel, Ridge
from mtpjax.learners.structured.graph_ridge import GraphRidge
from mtpjax.learners.structured.models import FactoredModel, GraphModel
from mtpjax.learners.structured.reduced_rank import ReducedRank
from mtpjax.learners.svr import SVR, CenteredLinear
from mtpjax.learners.trees.forest import Forest
from mtpjax.learners.trees.modal import ForestMode, ModalModel
from mtpjax.learners.trees.model import ForestModel
from mtpjax.learners.trees.structure import Structure
from mtpjax.models.noise import GaussianModel
from mtpjax.models.shifted import ShiftedModel
from mtpjax.numerics.training import Schedule, Train
from mtpjax.recipes import Auto
from mtpjax.select.blend import BlendModel
from mtpjax.select.boosted import Boosted
from mtpjax.select.calibrated import Calibrated, CalibratedModel
from mtpjax.select.candidates import Candidates
from mtpjax.select.label_sets import LabelSetsModel, Link
from mtpjax.select.local_noise import LocalNoiseModel
from mtpjax.select.search import TargetNames
from mtpjax.select.stacked import Stacked, StackedModel
from mtpjax.select.thresholded import Thresholded, ThresholdedModel
from mtpjax.select.tuned import Tuned
from mtpjax.select.tuned_model import TunedModel
from mtpjax.verbs.layout import Layout
from mtpjax.verbs.model import Model

_MODELS = (
    BinnedForestModel,
    BlendModel,
    BoostedModel,
    CalibratedModel,
    ChainModel,
    ClassifierChainModel,
    EnsembleModel,
    FactoredModel,
    ForestModel,
    GaussianModel,
    GraphModel,
    HierarchicalModel,
    IndependentModel,
    KernelModel,
    KindsChainModel,
    KindsModel,
    LabelSetsModel,
    LikelihoodModel,
    LinearModel,
    LocalNoiseModel,
    LogitModel,
    MLPModel,
    ModalModel,
    Model,
    NetworkModel,
    PairModel,
    ProjectedModel,
    ResidualModel,
    ShiftedModel,
    StackedModel,
    StandardizedModel,
    SumModel,
    ThresholdedModel,
    TransformedModel,
    TrimmedModel,
    TunedModel,
)
_PARTS_OF_MODELS = (
    Calibration,
    Candidates,
    Cells,
    CenteredLinear,
    Columns,
    Embedding,
    Examples,
    IndependentLabels,
    Info,
    Inputs,
    KernelEvidence,
    Landmarks,
    Layout,
    Link,
    Noise,
    PairEvidence,
    Points,
    RidgeEvidence,
    Scaler,
    Sides,
    Smoothing,
    Splits,
    Structure,
    TargetNames,
    Totals,
    Waves,
)
_LEARNERS = (
    Auto,
    Boosted,
    Calibrated,
    Chain,
    ClassifierChain,
    EndToEnd,
    Ensemble,
    Forest,
    ForestMode,
    GraphRidge,
    Hierarchical,
    Independent,
    KernelRidge,
    KroneckerRidge,
    KroneckerSum,
    Linear,
    Logistic,
    MLP,
    Network,
    Projected,
    ReducedRank,
    Ridge,
    SVR,
    Stacked,
    Standardized,
    Thresholded,
    Transformed,
    Trimmed,
    Tuned,
    TwoStepRidge,
)
_SETTINGS = (Hierarchy, Nystrom, RandomFourier, RandomOrder, Schedule, TargetGraph, Train)
_ARCHITECTURES = (NNX, Equinox, Functions, Linen)


def _public(module: Any) -> dict[str, Any]:
    """The values and metrics that a namespace offers, by names such as "kernels.RBF"."""
    prefix = module.__name__.removeprefix("mtpjax.")
    items = {name: getattr(module, name) for name in module.__all__}
    return {
        f"{prefix}.{name}": item
        for name, item in items.items()
        if dataclasses.is_dataclass(item) or module is metrics
    }


BUILT_IN: dict[str, Any] = {
    **{cls.__name__: cls for cls in (*_MODELS, *_PARTS_OF_MODELS, *_LEARNERS, *_SETTINGS)},
    **{
        name: item
        for module in (decode, folds, kernels, losses, metrics, penalties)
        for name, item in _public(module).items()
    },
    **{f"architectures.{cls.__name__}": cls for cls in _ARCHITECTURES},
    "kernels.Asymmetric": Asymmetric,
    "user.adam": optax.adam,  # the default of `Train`
}
_NAMES = {item: name for name, item in BUILT_IN.items()}


def saved_name(item: Any) -> str:
    """The name of a class or a function in a file. One that is not built in is the user's."""
    return _NAMES.get(item, f"user.{item.__name__}")
