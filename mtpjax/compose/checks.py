"""What the combinators check as they are built."""

from mtpjax.core.protocols import Learner, check_learner
from mtpjax.kernels.precomputed import is_precomputed


def check_reads_features(learner: Learner, name: str) -> None:
    """Refuse what is not a learner, and precomputed kernels, whose columns `name` would change."""
    check_learner(learner, name)
    if is_precomputed(learner):
        raise ValueError(
            f"{name} changes the columns of x, so it cannot take a Precomputed kernel. "
            "Give it features and a kernel such as RBF()."
        )
