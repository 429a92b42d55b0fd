"""Losses: `loss(y, y_hat)` maps one row's truth and prediction, both (L,), to a number.

Any such function works. The library maps it over the rows, weights it and sums it. A `Likelihood`
has outputs of its own in the place of `y_hat`, and gives the model a distribution. See
docs/losses.md.
"""

from mtpjax.losses.by_kind import ByTarget, Categorical
from mtpjax.losses.likelihoods import Gaussian, Likelihood, Mixture, Poisson, Quantiles
from mtpjax.losses.of_predictions import Correntropy, Function, Huber, LogLoss, SoftUCF, Squared
from mtpjax.losses.scores import mean_loss, soft_ucf

__all__ = [
    "ByTarget",
    "Categorical",
    "Correntropy",
    "Function",
    "Gaussian",
    "Huber",
    "Likelihood",
    "LogLoss",
    "Mixture",
    "Poisson",
    "Quantiles",
    "SoftUCF",
    "Squared",
    "mean_loss",
    "soft_ucf",
]
