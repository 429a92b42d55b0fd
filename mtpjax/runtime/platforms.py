"""Choosing between a CPU's form of a computation and an accelerator's."""

from collections.abc import Callable

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.backend import backends


def has_accelerator() -> bool:
    """Whether this process has any device but a CPU."""
    return any(platform != "cpu" for platform in backends())


def by_platform[T](
    *, cpu: Callable[[], T], accelerator: Callable[[], T], tpu: Callable[[], T] | None = None
) -> T:
    """The result of the form that suits the device on which the program runs.

    The forms must agree up to rounding. JAX traces all and keeps one when it compiles. A process
    without an accelerator does not spend time on tracing the others.
    """
    if not has_accelerator():
        return cpu()
    return lax.platform_dependent(cpu=cpu, default=accelerator, **({"tpu": tpu} if tpu else {}))


def in_one_kernel[T](loop: Callable[[], T]) -> T:
    """`loop()` as one function of machine code, for a CPU.

    XLA does this itself where a step touches under a kilobyte. Otherwise it dispatches every
    operation of every step. The loop may not sort or call LAPACK. XLA ignores the request if a step
    has over eight operations, of which two independent ones read arrays of 256 kB or more.
    """
    return set_xla_metadata(jax.jit(loop)(), xla_cpu_small_call="true", inlineable="false")
