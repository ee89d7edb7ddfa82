"""JAX's default generator, bit for bit."""

from __future__ import annotations

import math

import jax

import steppe as sp
from steppe import Array
from steppe.jax._interpreter import Op, rule
from steppe.jax._types import join_words, key_from_words, key_to_words, split_words


def _hashes(op: Op, key: Array) -> Array:
    """The hash of each position of the shape asked for, under each key."""
    op.require(jax.config.jax_threefry_partitionable, "with jax_threefry_partitionable off")
    shape = op["shape"]
    counters = sp.arange(math.prod(shape)).reshape(shape)
    keys = key.reshape(*key.shape, *[1] * len(shape)) if key.ndim else key
    return sp.random.threefry(keys, counters)


def _word(hashes: Array) -> Array:
    high, low = split_words(hashes)
    return high ^ low


@rule("random_split")
def _split(op: Op, key: Array) -> Array:
    return _hashes(op, key)


@rule("random_bits")
def _bits(op: Op, key: Array) -> Array:
    return _word(_hashes(op, key)).astype(op.dtype)


@rule("random_unit")
def _unit(op: Op, key: Array) -> Array:
    """Uniform on [0, 1), from the highest `digits` of `bit_width` bits."""
    width, digits, hashes = int(op["bit_width"]), int(op["digits"]), _hashes(op, key)
    bits = (hashes if width == 64 else _word(hashes)) >> (width - digits)
    if width != 32:
        bits &= (1 << digits) - 1
    if width == 64:
        return bits.astype(sp.float64) * 2.0**-digits
    return (bits.astype(sp.int32).astype(sp.float32) * 2.0**-digits).astype(op.dtype)


@rule("random_fold_in")
def _fold_in(op: Op, key: Array, data: Array) -> Array:
    return sp.random.threefry(key, data.astype(sp.int64))


@rule("random_seed")
def _seed(op: Op, seed: Array) -> Array:
    return (seed if seed.dtype == sp.int64 else seed.astype(sp.uint32)).astype(sp.int64)


@rule("random_wrap")
def _wrap(op: Op, words: Array) -> Array:
    return key_from_words(words)


@rule("random_unwrap")
def _unwrap(op: Op, key: Array) -> Array:
    return key_to_words(key)


@rule("threefry2x32")
def _threefry(op: Op, *words: Array) -> list[Array]:
    return split_words(sp.random.threefry(join_words(*words[:2]), join_words(*words[2:])))
