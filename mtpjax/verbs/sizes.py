"""What to write in place of a fit that is too large for the machine."""

import contextlib
from collections.abc import Iterator

from mtpjax.core.protocols import Learner, outline
from mtpjax.core.values import parts
from mtpjax.runtime.memory import TooLarge

_EXACT_KERNEL = "In place of an exact kernel, use Projected(Ridge(), Nystrom(kernel))."
_ADVICE = {
    "Forest": "A forest keeps trees × rows × targets numbers. Use fewer trees, or fewer targets "
    "at a time.",
    "KernelRidge": _EXACT_KERNEL,
    "SVR": _EXACT_KERNEL,
    "Chain": "A chain keeps a model for each target; its base alone keeps one.",
    "Ridge": "A linear model keeps features × targets numbers. With few rows, use KernelRidge("
    "kernels.Polynomial(gamma=1, degree=1, offset=0)), which keeps rows × targets.",
    "Ensemble": "An Ensemble keeps every member; use fewer.",
}


@contextlib.contextmanager
def advice_on_memory(learner: Learner) -> Iterator[None]:
    """Add the learner's name and its alternatives to a refusal for lack of memory."""
    try:
        yield
    except TooLarge as error:
        found = (_ADVICE.get(type(part).__name__) for part in parts(learner))
        advice = " ".join(dict.fromkeys(filter(None, found))) or "Use fewer rows or targets."
        raise TooLarge(f"{outline(learner)}: {error} {advice}") from None
