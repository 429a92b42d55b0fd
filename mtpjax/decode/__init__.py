"""Decoders: each turns a predictive distribution into the best prediction for a loss."""

from mtpjax.decode.cluster import LargestCluster
from mtpjax.decode.hierarchical import HLoss, HMCLoss
from mtpjax.decode.labels import Beam, BestOnSample, Epsilon, Exact, ExampleF1, Greedy, Hamming
from mtpjax.decode.mean import Mean
from mtpjax.decode.mode import Mode

__all__ = [
    "Beam",
    "BestOnSample",
    "Epsilon",
    "Exact",
    "ExampleF1",
    "Greedy",
    "HLoss",
    "HMCLoss",
    "Hamming",
    "LargestCluster",
    "Mean",
    "Mode",
]
