"""Steppe's types for JAX's. Inside a plan, a random key is one int64."""

from __future__ import annotations

import functools
from typing import Any

import steppe as sp
from steppe import Array, DType
from steppe._frontend import Unsupported

_TYPES: dict[str, DType] = {
    name: getattr(sp, name)
    for name in "bool uint8 uint32 int32 int64 float16 bfloat16 float32 float64".split()
} | {"key<fry>": sp.int64}


@functools.cache
def dtype_of(dtype: Any) -> DType:
    if str(dtype) not in _TYPES:
        raise Unsupported(f"Steppe has no type {dtype}")
    return _TYPES[str(dtype)]


def join_words(high: Array, low: Array) -> Array:
    return high.astype(sp.int64) << 32 | low.astype(sp.int64)


def split_words(x: Array) -> list[Array]:
    return [(x >> 32).astype(sp.uint32), x.astype(sp.uint32)]


def key_from_words(words: Array) -> Array:
    return join_words(words[..., 0], words[..., 1])


def key_to_words(key: Array) -> Array:
    return sp.stack(split_words(key), -1)
