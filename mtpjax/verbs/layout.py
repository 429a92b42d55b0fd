"""The form in which the user gave the training data."""

from typing import Any, NamedTuple

from mtpjax.inputs.columns import Columns


class Layout(NamedTuple):
    """What it takes to read later arguments as the training data were read, and to name results."""

    features: int
    flat: bool  # y had one axis
    x_columns: Columns | None = None
    targets: tuple[Any, ...] | None = None  # their labels, from y or else from t or the learner
    origin: tuple[float, ...] | None = None  # taken out of x, so that float32 keeps its spread
    t: Any = None  # the layout of the targets' features, where there are any
    network: bool = False  # the rows and the targets are the same objects
    has_repeats: bool = False  # some of the `Cells` were measured more than once
    sparse: bool = False  # x stayed sparse, so the model takes it so
    classes: tuple[Any, ...] | None = None  # for each target, the names of its classes or None
    file_columns: Columns | None = None  # how x was encoded, if it was read from a file
    kinds: Any = None  # each target's kind, unless the learner took them as numbers or labels
