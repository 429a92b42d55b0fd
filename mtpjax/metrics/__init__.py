"""Metrics: plain functions `f(y, y_hat, ...)`.

NaN in `y` is an unmeasured cell and is left out. NaN in `y_hat`, at a measured cell, makes the
score NaN.
"""

from mtpjax.metrics.regression import arrmse, mse, r2, ucf

__all__ = ["arrmse", "mse", "r2", "ucf"]
