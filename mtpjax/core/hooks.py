"""Every optional attribute that the library looks for, and the rules for traits.

A hook is found in one way only: `hook(item, name)` reads it from the item itself. The classes
here declare the hooks and their signatures; nothing inherits from them. docs/extending.md lists
the same names.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jax import Array

from mtpjax.core.cells import Cells, as_clean_grid
from mtpjax.core.info import Info
from mtpjax.core.protocols import (
    Distribution,
    Kernel,
    Key,
    Learner,
    Predictor,
    inner_learners,
    is_learner,
)
from mtpjax.core.values import children


class Traits(NamedTuple):
    """The flags of a learner, kernel, feature map or loss. Each is a class attribute or a property.

    `random` is a need, so it spreads outwards: whatever holds a random part is random.

    The others are promises, which a wrapper could break, so nothing has one unless it says so.
    A wrapper that keeps a promise whenever its learners do sets it to `INHERITED`.
    """

    random: bool  # it draws from its key
    shift_invariant: bool  # adding a constant to a feature changes nothing
    fills_missing: bool  # it takes NaN in x
    sums_over_rows: bool  # it reads the rows through sums and products, so devices may share them
    by_cell: bool  # the loss is a sum over the targets
    convex: bool  # the loss is convex and smooth
    takes_logits: bool  # the loss reads ŷ as the log-odds of a label


class LearnerHooks(Protocol):
    """Shortcuts. Each gives what plain fits would give, in less time or memory."""

    def fit_cells(self, x: Any, cells: Cells, weight: Array, key: Key) -> Predictor:
        """`fit` on a list of m cells with weight (m,), without forming their grid."""

    def fit_links(self, x: Array, y: Array, weight: Array, order: Array) -> Predictor:
        """All the links of a chain in `order`, stacked, for weight (n, 1)."""

    def leave_one_out(self, x: Any, y: Array, weight: Array, setting: str) -> tuple[Array, Info]:
        """(n, L) each cell's prediction from a fit without what `setting` holds out with it."""

    def held_out_path(
        self, x: Any, y: Array, weight: Array, alphas: Array, train: Array | None, setting: str
    ) -> tuple[Array, Info]:
        """(alphas, n, L) predictions for each `alpha`, and an `Info` that leads with the alphas.

        They come from a fit with `weight * train`, or are leave-one-out if `train` is None.
        """


class ModelHooks(Protocol):
    """What a model can answer besides `predict`. `given` is (n, L) with NaN where unknown."""

    stacks: tuple[str, ...]  # the fields that lead with members, of which each device keeps a share

    def distribution(self, x: Array, given: Array | None, key: Key) -> Distribution:
        """The predictive distribution."""

    def condition(self, x: Array, given: Array, key: Key) -> Array:
        """(n, L) the prediction once some targets are known."""

    def marginals(self, x: Array, given: Array | None, key: Key) -> Array:
        """(n, L) the mean of each target, for a model whose `predict` gives something else."""

    def predict_members(self, x: Array) -> Array:
        """(n, members, L) the prediction of each member."""

    def out_of_bag(self, x: Array) -> Array:
        """(n, L) each training row's prediction by the members that did not see it."""


class SettingHooks(Protocol):
    """The hooks of kernels, losses and penalties."""

    def adapt(self, x: Array, weight: Array) -> Kernel:
        """The kernel with its default widths set from the training rows."""

    def blurred(self, amount: Array) -> Callable[[Array, Array], Array]:
        """The loss widened by `amount` (L,), so that training can anneal it."""

    def on_factors(self, left: Array, right: Array) -> Array:
        """The penalty at `left @ right`, without forming that product."""


HOOKS = (
    *Traits._fields,
    *ModelHooks.__annotations__,
    *(
        name
        for declared in (LearnerHooks, ModelHooks, SettingHooks)
        for name in vars(declared)
        if not name.startswith("_")
    ),
)
# The value of a promise that a wrapper keeps whenever all the learners inside it do.
INHERITED: Any = "inherited"


def hook(item: object, name: str) -> Any:
    """The hook `name` of `item`, or None if it has none."""
    assert name in HOOKS, f"{name} is not a declared hook"
    return getattr(item, name, None)


def traits(item: object) -> Traits:
    """The traits of a value, by the rules in `Traits`."""
    inner = [(child, traits(child)) for child in children(item)]
    of_learners = [found for child, found in inner if is_learner(child)]

    def promise(name: str) -> bool:
        stated = hook(item, name)
        if stated is INHERITED:
            return all(getattr(found, name) for found in of_learners)
        return bool(stated)

    random = bool(hook(item, "random")) or any(found.random for _, found in inner)
    return Traits(random, *map(promise, Traits._fields[1:]))


def takes_cells(learner: Learner) -> bool:
    """Whether the learner, and every learner inside it, fits `Cells` without their grid."""
    return hook(learner, "fit_cells") is not None and all(map(takes_cells, inner_learners(learner)))


def fit_either(learner: Learner, x: Any, y: Array | Cells, weight: Array, key: Key) -> Predictor:
    """Fit a grid or `Cells`, by the method for that form."""
    if not isinstance(y, Cells):
        return learner.fit(x, y, weight, key)
    if takes_cells(learner):
        return hook(learner, "fit_cells")(x, y, weight, key)
    return learner.fit(x, *as_clean_grid(y, weight, len(x)), key)
