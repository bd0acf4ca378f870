"""Records as MessagePack, with their arrays as raw little-endian bytes."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from graphvigil.runtime.kernels import Array

_INLINE, _APART = 1, 2
_TYPES = frozenset(["|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8"])
_SMALL = 4096
"""An array of no more bytes is not worth a part of its own."""


def encode(record: Any, set_apart: Callable[[Array], int] | None = None) -> bytes:
    """A record's bytes. `set_apart` takes each large array instead, and gives its number."""

    def extension(value: Any) -> object:
        if not isinstance(value, np.ndarray):
            return value.item() if isinstance(value, np.generic) else float(value)
        if (kind := value.dtype.newbyteorder("<").str) not in _TYPES:
            raise TypeError(f"an array of {value.dtype} cannot be stored")
        apart = set_apart and value.nbytes > _SMALL
        content = set_apart(value) if set_apart and apart else bytes_of(value)
        data = msgspec.msgpack.encode((kind, value.shape, content))
        return msgspec.msgpack.Ext(_APART if apart else _INLINE, data)

    return msgspec.msgpack.encode(record, enc_hook=extension)


def decode(
    data: bytes | bytearray, part: Callable[[int, str, list[int]], Array] | None = None
) -> Any:
    """Plain data with arrays in it. `part` gives an array that was set apart."""

    def array(code: int, data: memoryview) -> Array:
        kind, shape, content = msgspec.msgpack.decode(data)
        if code == _APART and part:
            return part(content, kind, shape)
        return array_of(bytearray(content), kind, shape)

    return msgspec.msgpack.decode(data, ext_hook=array)


def bytes_of(array: Array) -> memoryview:
    """An array's content, as it is stored."""
    ordered = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return ordered.reshape(-1).view(np.uint8).data


def array_of(content: bytearray, kind: str, shape: list[int]) -> Array:
    """The array that has that content."""
    if kind not in _TYPES:
        raise ValueError(f"an array has the type {kind!r}")
    return np.frombuffer(content, kind).reshape(shape)
