"""Splitting a random key that may be absent."""

import jax.numpy as jnp

from mtpjax.core.protocols import Key
from mtpjax.numerics.hashing import derived_keys


def split_key(key: Key, count: int) -> Key:
    """`count` independent keys, or None where there is no key. Either can be mapped over."""
    return None if key is None else derived_keys(key, jnp.arange(count))


def two_keys(key: Key) -> tuple[Key, Key]:
    """One key for a combinator itself and one to hand on."""
    keys = split_key(key, 2)
    return (None, None) if keys is None else (keys[0], keys[1])
