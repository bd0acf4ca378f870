"""Records as MessagePack, with their arrays as raw little-endian bytes."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from graphvigil.runtime.arrays import Array

_INLINE, _APART = 1, 2
_TYPES = frozenset(["|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8"])
_SMALL = 4096
"""An array of up to so many bytes is stored within its record, and not as a separate part."""


def encode(record: Any, set_apart: Callable[[Array], int] | None = None) -> bytes:
    """Serialise a record that may hold NumPy arrays as MessagePack. If `set_apart` is given, it is
    handed each large array to store separately, and returns a number that is written in the array's
    place."""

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
    """Deserialise MessagePack from `encode` into plain data and NumPy arrays. `part` loads a large
    array that was stored separately, given its number, type and shape."""

    def array(code: int, data: memoryview) -> Array:
        kind, shape, content = msgspec.msgpack.decode(data)
        if code == _APART and part:
            return part(content, kind, shape)
        return array_of(bytearray(content), kind, shape)

    return msgspec.msgpack.decode(data, ext_hook=array)


def bytes_of(array: Array) -> memoryview:
    """Return an array's values as little-endian bytes."""
    ordered = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return ordered.reshape(-1).view(np.uint8).data


def array_of(content: bytearray, kind: str, shape: list[int]) -> Array:
    """Make an array of a NumPy type and a shape from its stored bytes."""
    if kind not in _TYPES:
        raise ValueError(f"an array has the type {kind!r}")
    return np.frombuffer(content, kind).reshape(shape)
