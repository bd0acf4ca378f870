"""A durable key-value store for what the decoders of input records must remember from one record to
the next, and through a restart.

Records are decoded before their events are applied. So a write (a *note*) is seen at once by later
records, but is stored only in the commit that stores its own record's position.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import msgspec

Stored = Callable[[Sequence[bytes]], Iterable[tuple[bytes, str, bytes]]]
StoredPart = Callable[[str], Iterable[tuple[bytes, bytes]]]
INHERITED = b"inherited"
"""The key whose parts name the partitions that version 0.1.0 read, before rows were remembered."""
UNORDERED = b"unordered"
"""The key that marks a state in which version 0.2.0 has stored rows under their bare digests."""


class MemoryNote(msgspec.Struct, eq=False):
    """An uncommitted write to the decoders' key-value store: new `data` under a key and a subkey
    (`part`)."""

    memory: "Memory"
    number: int
    """Rises with each note. Of two notes on one part, the higher wins."""
    key: bytes
    part: str
    data: bytes
    expires: float | None
    """The wall-clock time after which the value may be deleted, or None to keep it."""


class MemoryRun(msgspec.Struct, eq=False):
    """An uncommitted write of lasting values under keys that held nothing, one for each of some
    consecutive records."""

    memory: "Memory"
    number: int
    keys: list[bytes]
    part: str
    data: list[bytes]

    def __getitem__(self, some: slice) -> "MemoryRun":
        return MemoryRun(self.memory, self.number, self.keys[some], self.part, self.data[some])


class Memory:
    """A durable key-value store in which the decoders of input records keep state from one record
    to the next, by key and subkey (`part`). Reads also see writes that are not yet committed.

    `stored` reads the committed key, subkey and value under some keys, and `stored_part` the key
    and value under one subkey. Partitions are committed separately, so no two may write to the same
    subkey.
    """

    def __init__(
        self, stored: Stored = lambda _: (), stored_part: StoredPart = lambda _: ()
    ) -> None:
        self._stored, self._stored_part = stored, stored_part
        self._pending = dict[bytes, dict[str, tuple[int, bytes]]]()
        """By key and part, the number and the value of the last write, until it is committed."""
        self._numbers, self._loaded = count(), dict[bytes, dict[str, bytes] | None]()
        self.ordered = not self.recall(UNORDERED)
        """Whether the keys of database rows sort as their primary keys do."""

    @contextmanager
    def loading(self, keys: Sequence[bytes]) -> Iterator[None]:
        """Prefetch the committed values of `keys` in one database query, and answer reads of them
        from that cache within the `with` block. Nothing may be committed meanwhile."""
        self._loaded = loaded = dict.fromkeys(keys)
        try:
            for key, part, data in self._stored(keys):
                loaded[key] = (loaded[key] or {}) | {part: data}
            yield
        finally:
            self._loaded = {}

    def recall(self, key: bytes) -> dict[str, bytes]:
        """Look up a key in the decoders' persistent key-value store, and return its values by
        subkey, including writes that are not yet committed."""
        if key in self._loaded:
            parts = self._loaded[key] or {}
        else:
            parts = {part: data for _, part, data in self._stored([key])}
        if pending := self._pending.get(key):
            return parts | {part: data for part, (_, data) in pending.items()}
        return parts

    def holds_any(self, keys: Sequence[bytes]) -> bool:
        """Whether there is a value under any of these keys, committed or not."""
        return not self._pending.keys().isdisjoint(keys) or any(self._stored(keys))

    def recall_part(self, part: str) -> dict[bytes, bytes]:
        """Return, by key, every value under the subkey `part`, including uncommitted writes. This
        scans the whole store."""
        pending = {key: parts[part][1] for key, parts in self._pending.items() if part in parts}
        return dict(self._stored_part(part)) | pending

    def note(self, key: bytes, part: str, data: bytes, expires: float | None) -> MemoryNote:
        """Write `data` under a key and the subkey `part`. Reads see it at once; the returned write
        must still be committed."""
        note = MemoryNote(self, next(self._numbers), key, part, data, expires)
        self._pending.setdefault(key, {})[part] = note.number, data
        return note

    def note_new(self, keys: list[bytes], part: str, data: list[bytes]) -> MemoryRun:
        """Write lasting values, as `note` does, under distinct keys that hold nothing yet."""
        number = next(self._numbers)
        self._pending |= {key: {part: (number, own)} for key, own in zip(keys, data, strict=True)}
        return MemoryRun(self, number, keys, part, data)

    def release(self, note: MemoryNote | MemoryRun) -> None:
        """Drop a write from the in-memory buffer once it is committed. Its value is from now on
        read from the database."""
        pending, part = self._pending, note.part
        for key in note.keys if isinstance(note, MemoryRun) else [note.key]:
            if (parts := pending.get(key)) and part in parts and parts[part][0] <= note.number:
                del parts[part]
                if not parts:
                    del pending[key]
