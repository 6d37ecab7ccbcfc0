"""Random keys.

JAX's default generator is a loop of several kernels at every use, and NUTS uses it in a dozen places: on a small model
that is much of the time to compile. SplitMix64 (Steele, Lea and Flood 2014) is a few integer operations, which fuse.
It saves 10-20% of a first NUTS fit. Output n of the generator with state s is mix(s + n γ), so any can be had at once.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.numerics.arrays import Array
from bayesml.numerics.internals import define_generator

_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # γ: 2⁶⁴ over the golden ratio
_SPLIT, _FOLD_IN, _BITS = 1, 2, 3  # each use of a key takes every third output, so that none reuses another's


def _mixed(state: jax.Array) -> jax.Array:
    """SplitMix64's mixing function, with its published constants."""
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> 31)


def _stream(key: jax.Array, places: jax.Array | int, purpose: int) -> jax.Array:
    """The outputs at these places, among those that the generator seeded by `key` keeps for one purpose."""
    state = key[0].astype(np.uint64) << 32 | key[1].astype(np.uint64)
    return _mixed(state + _GAMMA * (3 * jnp.asarray(places, np.uint64) + purpose))


def _places(shape: tuple[int, ...]) -> jax.Array:
    return jnp.arange(math.prod(shape), dtype=np.uint64).reshape(shape)


def _as_key(state: jax.Array) -> jax.Array:
    return (state[..., None] >> np.array([32, 0], np.uint64)).astype(np.uint32)


_SPLITMIX = define_generator(
    "splitmix64",
    seed=lambda seed: _as_key(_mixed(seed.astype(np.uint64))),
    split=lambda key, shape: _as_key(_stream(key, _places(shape), _SPLIT)),
    fold_in=lambda key, number: _as_key(_stream(key, number, _FOLD_IN)),
    random_bits=lambda key, width, shape: (_stream(key, _places(shape), _BITS) >> (64 - width)).astype(f"uint{width}"),
)


def random_key(rng: np.random.Generator) -> np.ndarray:
    """The data of a key. It is made on the host, since `jax.random.key` costs a compilation."""
    return rng.integers(2**32, size=2, dtype=np.uint32)


def wrap_key(data: Array) -> jax.Array:
    """A key for any of JAX's samplers, some of which take no other generator."""
    return jax.random.wrap_key_data(jnp.asarray(data), impl="threefry2x32")


def wrap_light_key(data: Array) -> jax.Array:
    """A key that is quick to compile and to run."""
    return jax.random.wrap_key_data(jnp.asarray(data), impl=_SPLITMIX)


def read_seed(random_state: Any) -> int:
    """A seed from what scikit-learn and NumPy accept: a whole number, None for a fresh one, or a generator."""
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int(np.random.default_rng(random_state).integers(2**32))
    raise ValueError(f"random_state must be a whole number from 0 up, a NumPy generator or None; got {random_state!r}.")
