"""Raising where a derivative would be silently wrong."""

from collections.abc import Callable
from typing import Any

import jax


def refusing_derivatives(message: str) -> Callable[[Any], Any]:
    """The identity, which raises `NotImplementedError` when it is differentiated."""

    def refuse(primals: Any, tangents: Any) -> Any:
        raise NotImplementedError(message)

    identity = jax.custom_jvp(lambda inputs: inputs)
    identity.defjvp(refuse)
    return identity
