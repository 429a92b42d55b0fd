"""Pictures of predictions, uncertainty and tuning. Each takes and returns matplotlib axes."""

from mtpjax.plot.errors import predictions, tuning, ucf_curve
from mtpjax.plot.labels import probability_tree
from mtpjax.plot.uncertainty import calibration, cloud, region

__all__ = [
    "calibration",
    "cloud",
    "predictions",
    "probability_tree",
    "region",
    "tuning",
    "ucf_curve",
]
