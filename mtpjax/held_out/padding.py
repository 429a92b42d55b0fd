"""Which learners give the same predictions when weightless rows or empty columns come and go.

Only the library's own classes are trusted with that. A user's class, or a subclass, may count its
rows or columns, so it always gets the data in the shape in which it was given.
"""

from typing import Any

import jax
import numpy as np

from mtpjax.core.protocols import is_learner
from mtpjax.core.values import parts
from mtpjax.kernels.precomputed import is_precomputed

_SMOOTH = {"Ridge", "KernelRidge", "SVR", "Standardized", "Chain"}
_BY_WEIGHT_ALONE = _SMOOTH | {"Logistic", "GraphRidge", "ReducedRank", "Forest"}
_BY_WEIGHT_ALONE |= {"ClassifierChain", "Ensemble", "Independent", "Trimmed"}


def _is_made_of(learner: Any, names: set[str]) -> bool:
    base = vars(learner).get("base") if type(learner).__name__ in names else learner
    return base is None or (base is not learner and _is_made_of(base, names))


def ignores_rows(learner: Any) -> bool:
    """Whether rows of weight 0 can be added or dropped."""
    is_ours = all(type(part).__module__.startswith("mtpjax.") for part in parts(learner))
    return is_ours and _is_made_of(learner, _BY_WEIGHT_ALONE) and not is_precomputed(learner)


def ignores_columns(learner: Any) -> bool:
    """Whether, beside that, features and targets of zeros can be appended.

    A forest inside a wrapper is left out, since it can turn a change in rounding into other splits.
    """
    is_in_order = all(
        vars(part).get("order") is None for part in filter(is_learner, parts(learner))
    )
    is_simple = type(learner).__name__ == "Forest" or _is_made_of(learner, _SMOOTH)
    has_a_setting_for_each = any(map(np.ndim, jax.tree.leaves(learner)))
    return ignores_rows(learner) and is_simple and is_in_order and not has_a_setting_for_each
