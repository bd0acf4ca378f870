"""The checkpoint: the whole engine as one record, written a piece at a time beside the last one.

The table holds numbered parts, in pieces with checksums. Each large array is a part, and so is the
record's structure. Part 0 has the number of that structure, so writing it is what makes a
checkpoint count.

A checkpoint is due once the journal would take ten times as long to apply as a checkpoint takes to
store, or sooner after long jobs. Only the parts that have changed are written.
"""

from collections.abc import Callable, Iterator
from typing import Any
from zlib import crc32

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.stream.state import encoding
from graphvigil.stream.state.store import Store, Transaction

_PIECE = 1 << 22
_ROOT = 0


class Checkpoints:
    """Reads the checkpoint, and writes new ones. A read-only array is stored only once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._frozen: dict[int, tuple[Array, int]] = {}
        """The read-only arrays of the present checkpoint with their parts' numbers, by `id`."""

    def read(self) -> Any:
        """Return the engine's stored record as plain data, or None if there is no checkpoint."""
        arrays: dict[int, Array] = {}

        def array(part: int, kind: str, shape: list[int]) -> Array:
            if part not in arrays:
                arrays[part] = encoding.array_of(content(self._store, part), kind, shape)
            return arrays[part]

        return self._decoded(array)

    def outline(self) -> Any:
        """Return the engine's stored record as plain data, but with each large array left unread: a
        function that reads it stands in its place."""
        return self._decoded(
            lambda part, *form: lambda: encoding.array_of(content(self._store, part), *form)
        )

    def draft(self, record: Any) -> "Draft":
        """Encode the engine's state, `record`, as the numbered parts of a new checkpoint, without
        writing any of them yet."""
        last = self._store.rows("SELECT coalesce(max(part), 0) FROM checkpoint")[0][0]
        parts: dict[int, tuple[Array, int]] = {}
        new: list[tuple[int, Array]] = []

        def set_apart(array: Array) -> int:
            if id(array) not in parts and id(array) not in self._frozen:
                new.append((last + 2 + len(new), array))
            known = parts.get(id(array)) or self._frozen.get(id(array))
            return parts.setdefault(id(array), known or (array, new[-1][0]))[1]

        structure = np.frombuffer(encoding.encode(record, set_apart), np.uint8)
        self._frozen = {key: part for key, part in parts.items() if not part[0].flags.writeable}
        kept = {_ROOT, last + 1, *(number for _, number in parts.values())}
        return Draft(last + 1, [(last + 1, structure), *new], kept)

    def _decoded(self, array: Callable[..., Any]) -> Any:
        root = content(self._store, _ROOT)
        return encoding.decode(content(self._store, encoding.decode(root)), array) if root else None


class Draft:
    """A checkpoint that is not yet stored. `write` stores its pieces, `adopt` makes it the current
    one, and `sweep` deletes the old one."""

    def __init__(self, root: int, parts: list[tuple[int, Array]], kept: set[int]) -> None:
        self._root, self._kept, self._pieces = root, kept, _pieces(parts)

    def write(self, db: Transaction, most: float) -> bool:
        """Write about `most` bytes of the new checkpoint. Return whether all of it is now
        written."""
        for part, piece, data in self._pieces:
            _insert(db, part, piece, data)
            if (most := most - len(data)) <= 0:
                return False
        return True

    def adopt(self, db: Transaction) -> None:
        """Make the new checkpoint the one that a restart loads."""
        db.execute("DELETE FROM checkpoint WHERE part = ?", (_ROOT,))
        _insert(db, _ROOT, 0, encoding.encode(self._root))

    def sweep(self, db: Transaction, most: float) -> bool:
        """Delete about `most` bytes of older checkpoints. Return whether none are left."""
        for part, piece, size in db.execute("SELECT part, piece, length(data) FROM checkpoint"):
            if part not in self._kept:
                db.execute("DELETE FROM checkpoint WHERE part = ? AND piece = ?", (part, piece))
                if (most := most - size) <= 0:
                    return False
        return True


def content(store: Store, part: int) -> bytearray:
    """Return the bytes of one part of the checkpoint, which are empty if it is absent."""
    whole, piece = bytearray(), 0
    query = "SELECT checksum, data FROM checkpoint WHERE part = ? AND piece = ?"
    while rows := store.rows(query, part, piece):
        if crc32(rows[0][1]) != rows[0][0]:
            raise store.damaged("a checksum is wrong")
        whole += rows[0][1]
        piece += 1
    return whole


def _pieces(parts: list[tuple[int, Array]]) -> Iterator[tuple[int, int, memoryview]]:
    """Cut a checkpoint's numbered arrays, `parts`, into chunks of bytes for storage, and yield
    (array number, chunk number, bytes). The list is emptied as it goes, to free memory."""
    while parts:
        part, array = parts.pop()
        data = encoding.bytes_of(array)
        for piece, start in enumerate(range(0, len(data), _PIECE)):
            yield part, piece, data[start : start + _PIECE]


def _insert(db: Transaction, part: int, piece: int, data: bytes | memoryview) -> None:
    db.execute("INSERT INTO checkpoint VALUES (?, ?, ?, ?)", (part, piece, crc32(data), data))
