from mtpjax import graphs
from mtpjax.learners.structured.graph_ridge import GraphRidge
from mtpjax.learners.structured.reduced_rank import ReducedRank

__all__ = ["GraphRidge", "ReducedRank", "graphs"]
