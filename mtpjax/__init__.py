"""Multi-target prediction in JAX: fit the targets together, then decode for your loss."""

import importlib
from typing import TYPE_CHECKING, Any

from mtpjax import decode, folds, graphs, kernels, losses, metrics, penalties
from mtpjax.analysis.compare import compare
from mtpjax.analysis.comparison import Comparison
from mtpjax.analysis.importance import importance
from mtpjax.compose.chain import Chain
from mtpjax.compose.classifier_chain import ClassifierChain
from mtpjax.compose.end_to_end import EndToEnd
from mtpjax.compose.ensemble import Ensemble
from mtpjax.compose.hierarchical import Hierarchical
from mtpjax.compose.independent import Independent
from mtpjax.compose.projected import Projected
from mtpjax.compose.standardized import Standardized
from mtpjax.compose.transformed import Transformed
from mtpjax.compose.trimmed import Trimmed
from mtpjax.core.cells import Cells
from mtpjax.core.hooks import INHERITED
from mtpjax.core.info import FitError, Info
from mtpjax.core.paths import replaced
from mtpjax.core.protocols import Unsupported
from mtpjax.core.top_labels import TopLabels
from mtpjax.core.values import number, static, value
from mtpjax.distributions.points import Points
from mtpjax.distributions.stepwise import IndependentLabels
from mtpjax.feature_maps import Nystrom, RandomFourier
from mtpjax.hierarchy import Hierarchy
from mtpjax.inputs.classes import Targets
from mtpjax.learners.kernel_ridge import KernelRidge
from mtpjax.learners.linear import Linear
from mtpjax.learners.logistic import Logistic
from mtpjax.learners.neural.mlp import MLP
from mtpjax.learners.neural.network import Network
from mtpjax.learners.pairwise.kronecker import KroneckerRidge
from mtpjax.learners.pairwise.summed import KroneckerSum
from mtpjax.learners.pairwise.two_step import TwoStepRidge
from mtpjax.learners.ridge import Ridge
from mtpjax.learners.structured.graph_ridge import GraphRidge
from mtpjax.learners.structured.reduced_rank import ReducedRank
from mtpjax.learners.svr import SVR
from mtpjax.learners.trees.forest import Forest, Tree
from mtpjax.learners.trees.modal import ForestMode
from mtpjax.models.classifier import LabelModel
from mtpjax.models.wrapper import Wrapper
from mtpjax.numerics.training import Train
from mtpjax.recipes import auto, erc, mmerc, modal
from mtpjax.runtime.options import options
from mtpjax.select.boosted import Boosted
from mtpjax.select.calibrated import Calibrated
from mtpjax.select.leave_one_out import leave_one_out
from mtpjax.select.stacked import Stacked
from mtpjax.select.thresholded import Thresholded
from mtpjax.select.tuned import Tuned
from mtpjax.select.validation import cross_predict, cross_validate
from mtpjax.storage import load, save
from mtpjax.verbs.fitting import fit
from mtpjax.verbs.intervals import interval
from mtpjax.verbs.model import Model
from mtpjax.verbs.naming import as_frame
from mtpjax.verbs.predicting import distribution, out_of_bag, predict, predict_members
from mtpjax.verbs.probabilities import log_prob, marginals, sample, top_k, top_labels
from mtpjax.verbs.regions import Region, region

if TYPE_CHECKING:
    from mtpjax import data, plot, testing

__all__ = [
    "INHERITED",
    "MLP",
    "SVR",
    "Boosted",
    "Calibrated",
    "Cells",
    "Chain",
    "ClassifierChain",
    "Comparison",
    "EndToEnd",
    "Ensemble",
    "FitError",
    "Forest",
    "ForestMode",
    "GraphRidge",
    "Hierarchical",
    "Hierarchy",
    "Independent",
    "IndependentLabels",
    "Info",
    "KernelRidge",
    "KroneckerRidge",
    "KroneckerSum",
    "LabelModel",
    "Linear",
    "Logistic",
    "Model",
    "Network",
    "Nystrom",
    "Points",
    "Projected",
    "RandomFourier",
    "ReducedRank",
    "Region",
    "Ridge",
    "Stacked",
    "Standardized",
    "Targets",
    "Thresholded",
    "TopLabels",
    "Train",
    "Transformed",
    "Tree",
    "Trimmed",
    "Tuned",
    "TwoStepRidge",
    "Unsupported",
    "Wrapper",
    "as_frame",
    "auto",
    "compare",
    "cross_predict",
    "cross_validate",
    "data",
    "decode",
    "distribution",
    "erc",
    "fit",
    "folds",
    "graphs",
    "importance",
    "interval",
    "kernels",
    "leave_one_out",
    "load",
    "log_prob",
    "losses",
    "marginals",
    "metrics",
    "mmerc",
    "modal",
    "number",
    "options",
    "out_of_bag",
    "penalties",
    "plot",
    "predict",
    "predict_members",
    "region",
    "replaced",
    "sample",
    "save",
    "static",
    "testing",
    "top_k",
    "top_labels",
    "value",
]


def __getattr__(name: str) -> Any:
    """The modules that a plain fit does not need are imported when they are first used."""
    if name in ("data", "plot", "testing"):
        return importlib.import_module(f"mtpjax.{name}")
    raise AttributeError(f"module 'mtpjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
