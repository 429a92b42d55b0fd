"""Counter-based random bits for inner loops, where `jax.random` costs more than the work itself."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike


def mix(seed: Array, counter: ArrayLike) -> Array:
    """32 random bits for each (seed, counter): a Weyl step, then MurmurHash3's finaliser."""
    bits = seed + (jnp.asarray(counter).astype(jnp.uint32) + 1) * np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def seed_of(key: Array | None) -> Array:
    """A seed for `mix`. Without a key it is fixed, which is enough for breaking ties."""
    seed = jnp.zeros((), jnp.uint32)
    for word in () if key is None else jax.random.key_data(key):
        seed = mix(seed, word)
    return seed


def uniform(bits: Array) -> Array:
    """Numbers in [0, 1) from the bits of `mix`."""
    return (bits >> 8).astype(float) * 2.0**-24


def row_hashes(matrix: Array) -> Array:
    """(n,) numbers that equal rows share, and other rows hardly ever."""
    bits = lax.bitcast_convert_type(lax.stop_gradient(matrix).astype(jnp.float32), jnp.uint32)
    return mix(bits, jnp.arange(matrix.shape[1])).sum(1, dtype=jnp.uint32)
