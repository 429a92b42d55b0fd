"""Ready-made learners, each a few combinators deep."""

from jax import Array

from mtpjax.compose.chain import Chain
from mtpjax.compose.ensemble import Ensemble
from mtpjax.compose.standardized import Standardized
from mtpjax.compose.trimmed import Trimmed
from mtpjax.core.protocols import Learner
from mtpjax.decode import LargestCluster
from mtpjax.learners.trees.forest import Forest
from mtpjax.learners.trees.modal import ForestMode


def erc(base: Learner, size: int = 10) -> Standardized:
    """The ensemble of regressor chains: the mean of `size` chains in random orders."""
    return Standardized(Ensemble(Chain(base, "random"), size), targets=True)


def mmerc(base: Learner, size: int = 10, keep: float | Array = 0.5, k: int = 5) -> Standardized:
    """Multi-modal ERC (Antonenko and Read, IDA 2022): trimmed links, and the largest cluster."""
    chain = Chain(Trimmed(base, keep), "random")
    return Standardized(Ensemble(chain, size, LargestCluster(k)), targets=True)


def modal(delta: float | Array = 1.0) -> Standardized:
    """The learner for UCF: the mode of a forest's neighbours, smoothed as out-of-bag UCF asks.

    `delta` is in standard deviations of the training targets, so score it with the same `scale`.
    """
    return Standardized(ForestMode(delta, Forest(64)), targets=True)
