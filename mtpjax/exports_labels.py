from mtpjax.compose.classifier_chain import ClassifierChain
from mtpjax.compose.hierarchical import Hierarchical
from mtpjax.core.probabilities import log_prob, marginals, sample, top_k
from mtpjax.hierarchy import Hierarchy
from mtpjax.learners.logistic import Logistic

__all__ = [
    "ClassifierChain",
    "Hierarchical",
    "Hierarchy",
    "Logistic",
    "log_prob",
    "marginals",
    "sample",
    "top_k",
]
