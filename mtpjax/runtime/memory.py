"""How much memory this process can have."""

import math
import os
from pathlib import Path

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def host_memory() -> float:
    """The bytes of the machine, or of the container if that is less; infinite if unknown."""
    if os.name != "posix":
        return math.inf
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical, int(limit)) if limit.isdigit() else physical
