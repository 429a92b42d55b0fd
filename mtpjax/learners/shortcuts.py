"""What learners with a closed form for held-out predictions have in common.

`held_out_path(x, y, weight, alphas, train, setting)` gives (alphas, n, L) predictions, and an
`Info` that leads with the alphas, from one factorisation. With `train=None` they are
leave-one-out in the `setting`; otherwise they come from a fit with `weight * train`.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.info import Info
from mtpjax.core.protocols import Unsupported


class AlphaPath:
    """A base class that gives `leave_one_out` to a learner with `alpha` and `held_out_path`."""

    def leave_one_out(
        self: Any, x: Any, y: Array, weight: Array, setting: str
    ) -> tuple[Array, Info]:
        """(n, L) each cell's prediction from a fit without what `setting` holds out with it."""
        path = self.held_out_path(x, y, weight, jnp.asarray(self.alpha)[None], None, setting)
        return jax.tree.map(lambda leaf: leaf[0], path)


def path_weight(learner: Any, weight: Array, train: Array | None, setting: str) -> Array:
    """The training weight of a path, for a learner that fits each target on its own."""
    if train is not None:
        return weight * train.reshape(len(train), -1)
    if setting not in ("row", "cell"):
        raise Unsupported(
            f"{type(learner).__name__} cannot predict a target that it has not seen, so it has no "
            f"setting={setting!r}. Use a pairwise learner, here or with cross_predict."
        )
    return weight
