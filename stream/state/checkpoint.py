"""Stores the whole state of a core: MessagePack for its structure, and its arrays as they are."""

import sqlite3
from typing import Any
from zlib import crc32

import msgspec
import numpy as np

from graphvigil.kernels import Array
from graphvigil.stream.state.saving import Saved
from graphvigil.stream.state.store import Store

_PIECE = 1 << 24
_TYPES = frozenset(["|b1", "|i1", "|u1", "<i4", "<i8", "<u8", "<f8"])


def write(db: sqlite3.Connection, saved: Saved) -> None:
    """Part 0 is the structure, and each array is a part of its own, stored once."""
    parts: dict[int, tuple[int, Array]] = {}

    def reference(value: Any) -> object:
        if not isinstance(value, np.ndarray):
            return value.item() if isinstance(value, np.generic) else float(value)
        number = parts.setdefault(id(value), (len(parts) + 1, value))[0]
        return number, value.dtype.newbyteorder("<").str, value.shape

    structure = np.frombuffer(msgspec.msgpack.encode(saved, enc_hook=reference), np.uint8)
    db.execute("DELETE FROM checkpoint")
    for part, array in [(0, structure), *parts.values()]:
        data = (
            np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
            .reshape(-1)
            .view(np.uint8)
            .data
        )
        for piece, start in enumerate(range(0, len(data), _PIECE)):
            chunk = data[start : start + _PIECE]
            db.execute(
                "INSERT INTO checkpoint VALUES (?, ?, ?, ?)", (part, piece, crc32(chunk), chunk)
            )


def read(store: Store) -> Saved | None:
    arrays: dict[int, Array] = {}

    def content(part: int) -> bytearray:
        whole, query = (
            bytearray(),
            "SELECT checksum, data FROM checkpoint WHERE part = ? AND piece = ?",
        )
        while rows := store.rows(query, part, -(-len(whole) // _PIECE)):
            if crc32(rows[0][1]) != rows[0][0]:
                raise store.damaged("a checksum is wrong")
            whole += rows[0][1]
        return whole

    def array(_: object, reference: Any) -> Array:
        part, kind, shape = reference
        if kind not in _TYPES:
            raise ValueError(f"an array has the type {kind!r}")
        if part not in arrays:
            arrays[part] = np.frombuffer(content(part), kind).reshape(shape)
        return arrays[part]

    try:
        structure = content(0)
        return msgspec.msgpack.decode(structure, type=Saved, dec_hook=array) if structure else None
    except msgspec.DecodeError as error:
        raise store.damaged(error) from None
