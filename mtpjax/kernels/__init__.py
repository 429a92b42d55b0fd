"""Kernels: `kernel(a, b)` is the (n, m) matrix of similarities between two sets of rows.

Kernels add and multiply, with each other and with numbers. A width left as None is set from the
training rows. It ignores constant columns, so it suits the links of a chain.
"""

from mtpjax.kernels.functions import (
    RBF,
    Algebra,
    Constant,
    Identity,
    Laplacian,
    Linear,
    Polynomial,
    Product,
    Sum,
    Tanimoto,
)
from mtpjax.kernels.functions import adapted as adapted
from mtpjax.kernels.functions import check_kernel as check_kernel
from mtpjax.kernels.precomputed import Precomputed

__all__ = [
    "RBF",
    "Algebra",
    "Constant",
    "Identity",
    "Laplacian",
    "Linear",
    "Polynomial",
    "Precomputed",
    "Product",
    "Sum",
    "Tanimoto",
]
