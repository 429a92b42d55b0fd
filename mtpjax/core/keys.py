"""Splitting a random key that may be absent.

Every key that a learner gets comes from `jax.random`. A combinator that only shuffles or breaks
ties hashes its own key for that, and hands on keys that are split from it.
"""

import jax

from mtpjax.core.protocols import Key


def split_key(key: Key, count: int) -> Key:
    """`count` independent keys, or None where there is no key. Either can be mapped over."""
    return None if key is None else jax.random.split(key, count)


def two_keys(key: Key) -> tuple[Key, Key]:
    """One key for a combinator itself and one to hand on."""
    keys = split_key(key, 2)
    return (None, None) if keys is None else (keys[0], keys[1])
