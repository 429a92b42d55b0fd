"""What the plots share: axes, names as plain text, and the model inside wrappers."""

from typing import Any

from mtpjax.core.names import Names
from mtpjax.extras import require
from mtpjax.select.tuned_model import TunedModel


def axes_or_new(ax: Any, inches: tuple[float, float] | None = None) -> Any:
    """These axes, or those of a new figure."""
    if ax is None:
        ax = require("matplotlib.pyplot", "plot").subplots(figsize=inches, layout="constrained")[1]
    return ax


def plain(text: Any) -> str:
    """A user's text, which matplotlib would otherwise read as mathematics between dollars."""
    return str(text).replace("$", r"\$")


def target_names(names: Names, count: int) -> list[str]:
    """The names as plain text, or y0, y1 and so on."""
    if names is not None and len(names) != count:
        raise ValueError(f"names must have one entry for each of the {count} targets.")
    return [f"y{j}" for j in range(count)] if names is None else list(map(plain, names))


def unwrapped(model: Any, kind: type) -> Any:
    """The first model of this kind on the way in through the wrappers, or None."""
    while model is not None and not isinstance(model, kind):
        model = model.best if isinstance(model, TunedModel) else getattr(model, "base", None)
    return model
