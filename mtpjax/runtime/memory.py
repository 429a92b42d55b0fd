"""How much memory this process can have, and refusing what needs more."""

import math
import os
from pathlib import Path

USABLE = 0.85  # the rest is for the caller's own arrays and for the system
ARRAYS_AT_ONCE = 12  # about what a fit holds, in units of its largest
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def host_memory() -> float:
    """The bytes of the machine, or of the container if that is less; infinite if unknown."""
    if os.name != "posix":
        return math.inf
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical, int(limit)) if limit.isdigit() else physical


class TooLarge(ValueError):
    """A call was refused because it would need more memory than there is."""


def check_room(needed: float) -> None:
    """Refuse a call that needs so many bytes, if the machine does not have them."""
    if needed > USABLE * host_memory():
        raise TooLarge(
            f"this needs about {needed / 1e9:,.0f} GB of memory, and the machine has "
            f"{host_memory() / 1e9:,.0f} GB."
        )


def how_many_fit(largest_array: int, taken: int = 0) -> float:
    """How many tasks may run at once, going by the bytes of the largest array of one."""
    return max((USABLE * host_memory() - taken) / (ARRAYS_AT_ONCE * largest_array + 1), 1)
