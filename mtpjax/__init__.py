"""Multi-target prediction in JAX: fit the targets together, then decode for your loss."""

from mtpjax import data, decode, folds, kernels, losses, metrics, penalties, plot, testing
from mtpjax.compose.chain import Chain
from mtpjax.compose.end_to_end import EndToEnd
from mtpjax.compose.ensemble import Ensemble
from mtpjax.compose.independent import Independent
from mtpjax.compose.stacked import Stacked
from mtpjax.compose.standardized import Standardized
from mtpjax.compose.thresholded import Thresholded
from mtpjax.compose.trimmed import Trimmed
from mtpjax.compose.tuned import Tuned
from mtpjax.compose.validation import cross_predict, cross_validate
from mtpjax.core.fitting import Model, fit
from mtpjax.core.info import FitError, Info
from mtpjax.core.points import Points
from mtpjax.core.predicting import distribution, out_of_bag, predict, predict_members
from mtpjax.core.values import number, static, value
from mtpjax.exports_labels import *  # noqa: F403
from mtpjax.exports_linear import *  # noqa: F403
from mtpjax.exports_pairwise import *  # noqa: F403
from mtpjax.learners.kernel_ridge import KernelRidge
from mtpjax.learners.linear import Linear
from mtpjax.learners.mlp import MLP
from mtpjax.learners.ridge import Ridge
from mtpjax.learners.svr import SVR
from mtpjax.learners.trees.forest import Forest, Tree
from mtpjax.learners.trees.modal import ForestMode
from mtpjax.numerics.training import Train
from mtpjax.recipes import auto, erc, mmerc, modal
from mtpjax.storage import load, save

__all__ = [
    "MLP",
    "SVR",
    "Chain",
    "EndToEnd",
    "Ensemble",
    "FitError",
    "Forest",
    "ForestMode",
    "Independent",
    "Info",
    "KernelRidge",
    "Linear",
    "Model",
    "Points",
    "Ridge",
    "Stacked",
    "Standardized",
    "Thresholded",
    "Train",
    "Tree",
    "Trimmed",
    "Tuned",
    "auto",
    "cross_predict",
    "cross_validate",
    "data",
    "decode",
    "distribution",
    "erc",
    "fit",
    "folds",
    "kernels",
    "load",
    "losses",
    "metrics",
    "mmerc",
    "modal",
    "number",
    "out_of_bag",
    "penalties",
    "plot",
    "predict",
    "predict_members",
    "save",
    "static",
    "testing",
    "value",
]
