"""What the ridge-type learners share: held-out predictions for many alphas, in closed form."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.info import Info
from mtpjax.core.protocols import Unsupported


class RidgePath:
    """The base class of the built-in learners that have the hook `held_out_path`."""

    # The fields whose values one factorisation serves.
    path_fields: tuple[str, ...] = ("alpha",)

    # Whether `leave_one_out` has a method of its own, which keeps more digits than the path.
    has_closer_leave_one_out = False

    def path_point(self: Any) -> Array:
        """This learner's own entry of the `alphas` that `held_out_path` takes."""
        return jnp.asarray(self.alpha)

    def alpha_for(self: Any, y: Array) -> Array:
        """`alpha`, which is one number or one for each column of y."""
        alpha = jnp.asarray(self.alpha, float)
        if alpha.shape not in ((), y.shape[1:]):
            raise ValueError(
                f"{type(self).__name__}: alpha has shape {alpha.shape}, but it is fitted to "
                f"{y.shape[1]} targets here. In a chain or in Independent, it takes one number."
            )
        return alpha

    def has_leave_one_out(self, weight: Array, setting: str) -> bool:
        """Whether the closed form covers these weights and this setting."""
        return setting in ("row", "cell")

    def leave_one_out(
        self: Any, x: Any, y: Array, weight: Array, setting: str
    ) -> tuple[Array, Info]:
        """(n, L) each cell's prediction from a fit without what `setting` holds out with it."""
        path = self.held_out_path(x, y, weight, self.path_point()[None], None, setting)
        return jax.tree.map(lambda leaf: leaf[0], path)

    def fold_path(
        self, x: Array, y: Array, weight: Array, alphas: Array, test: Array, most: int
    ) -> tuple[Array, Info] | None:
        """`held_out_path` over folds (k, n) of at most `most` rows, from one factorisation in all.

        It is None where that would be slower than a factorisation for each fold, or not exact.
        """
        return None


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
