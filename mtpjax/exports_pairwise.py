from mtpjax.compose.leave_one_out import leave_one_out
from mtpjax.compose.projected import Projected
from mtpjax.core.cells import Cells
from mtpjax.feature_maps import Nystrom, RandomFourier
from mtpjax.learners.pairwise.kronecker import KroneckerRidge
from mtpjax.learners.pairwise.summed import KroneckerSum
from mtpjax.learners.pairwise.two_step import TwoStepRidge

__all__ = [
    "Cells",
    "KroneckerRidge",
    "KroneckerSum",
    "Nystrom",
    "Projected",
    "RandomFourier",
    "TwoStepRidge",
    "leave_one_out",
]
