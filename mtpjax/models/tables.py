"""Arrays in a model that are for people to read, such as tuning scores and blend shares."""

from typing import Any

from mtpjax.core.named_array import NamedArray
from mtpjax.core.names import Names


class HasTables:
    """The base class of a model with arrays that should print with names."""

    def tables(self, targets: Names) -> dict[str, NamedArray]:
        """Those arrays by their attributes, for one concrete model of these targets."""
        raise NotImplementedError


def tables_of(model: Any, targets: Names) -> dict[str, NamedArray]:
    """The tables of the first model that has any, on the way in through the wrappers."""
    while model is not None and not isinstance(model, HasTables):
        model = vars(model).get("base")
    return {} if model is None else model.tables(targets)
