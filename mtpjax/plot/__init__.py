"""Pictures of predictions, uncertainty and results. Each takes and returns matplotlib axes."""

from mtpjax.plot.errors import predictions, tuning, ucf_curve
from mtpjax.plot.labels import probability_tree
from mtpjax.plot.ranks import critical_difference
from mtpjax.plot.relations import dependence, importance
from mtpjax.plot.uncertainty import calibration, cloud, region

__all__ = [
    "calibration",
    "cloud",
    "critical_difference",
    "dependence",
    "importance",
    "predictions",
    "probability_tree",
    "region",
    "tuning",
    "ucf_curve",
]
