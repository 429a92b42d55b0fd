"""Decoders: each turns a predictive distribution into the best prediction for a loss."""

from mtpjax.decode.cluster import LargestCluster
from mtpjax.decode.mean import Mean
from mtpjax.decode.mode import Mode

__all__ = ["LargestCluster", "Mean", "Mode"]
