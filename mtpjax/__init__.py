"""Multi-target prediction in JAX: fit the targets together, then decode for your loss."""

from mtpjax import data, decode, folds, kernels, metrics, testing
from mtpjax.compose.chain import Chain
from mtpjax.compose.ensemble import Ensemble
from mtpjax.compose.independent import Independent
from mtpjax.compose.standardized import Standardized
from mtpjax.compose.trimmed import Trimmed
from mtpjax.compose.validation import cross_predict, cross_validate
from mtpjax.core.fitting import Model, fit
from mtpjax.core.info import FitError, Info
from mtpjax.core.points import Points
from mtpjax.core.predicting import distribution, out_of_bag, predict, predict_members
from mtpjax.core.values import number, static, value
from mtpjax.exports_edges import *  # noqa: F403
from mtpjax.exports_labels import *  # noqa: F403
from mtpjax.exports_linear import *  # noqa: F403
from mtpjax.exports_pairwise import *  # noqa: F403
from mtpjax.learners.kernel_ridge import KernelRidge
from mtpjax.learners.ridge import Ridge
from mtpjax.learners.svr import SVR
from mtpjax.learners.trees.forest import Forest, Tree
from mtpjax.recipes import erc, mmerc

__all__ = [
    "SVR",
    "Chain",
    "Ensemble",
    "FitError",
    "Forest",
    "Independent",
    "Info",
    "KernelRidge",
    "Model",
    "Points",
    "Ridge",
    "Standardized",
    "Tree",
    "Trimmed",
    "cross_predict",
    "cross_validate",
    "data",
    "decode",
    "distribution",
    "erc",
    "fit",
    "folds",
    "kernels",
    "metrics",
    "mmerc",
    "number",
    "out_of_bag",
    "predict",
    "predict_members",
    "static",
    "testing",
    "value",
]
