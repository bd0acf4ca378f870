"""A durable key-value store for what the decoders of input records must remember from one record to
the next, and through a restart.

Records are decoded before their events are applied. So a write (a *note*) is seen at once by later
records, but is stored only in the commit that stores its own record's position.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, repeat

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
    keys: list[bytes]
    part: str
    data: list[bytes]

    def __getitem__(self, some: slice) -> "MemoryRun":
        return MemoryRun(self.memory, self.keys[some], self.part, self.data[some])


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
        self._notes = dict[bytes, dict[str, MemoryNote]]()
        self._new = dict[bytes, tuple[str, bytes]]()
        """The part and the value under each key of the uncommitted runs."""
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
        if new := self._new.get(key):
            parts = parts | {new[0]: new[1]}
        if notes := self._notes.get(key):
            return parts | {part: note.data for part, note in notes.items()}
        return parts

    def holds_any(self, keys: Sequence[bytes]) -> bool:
        """Whether there is a value under any of these keys, committed or not."""
        unwritten = self._notes.keys().isdisjoint(keys) and self._new.keys().isdisjoint(keys)
        return not unwritten or any(self._stored(keys))

    def recall_part(self, part: str) -> dict[bytes, bytes]:
        """Return, by key, every value under the subkey `part`, including uncommitted writes. This
        scans the whole store."""
        noted = {key: notes[part].data for key, notes in self._notes.items() if part in notes}
        new = {key: data for key, (own, data) in self._new.items() if own == part}
        return dict(self._stored_part(part)) | new | noted

    def note(self, key: bytes, part: str, data: bytes, expires: float | None) -> MemoryNote:
        """Write `data` under a key and the subkey `part`. Reads see it at once; the returned write
        must still be committed."""
        note = MemoryNote(self, next(self._numbers), key, part, data, expires)
        self._notes.setdefault(key, {})[part] = note
        return note

    def note_new(self, keys: list[bytes], part: str, data: list[bytes]) -> MemoryRun:
        """Write lasting values, as `note` does, under distinct keys that hold nothing yet."""
        self._new.update(zip(keys, zip(repeat(part), data), strict=True))
        return MemoryRun(self, keys, part, data)

    def release(self, note: MemoryNote | MemoryRun) -> None:
        """Drop a write from the in-memory buffer once it is committed. Its value is from now on
        read from the database."""
        if isinstance(note, MemoryRun):
            for key in note.keys:
                del self._new[key]
            return
        notes = self._notes.get(note.key, {})
        if note.part in notes and notes[note.part].number <= note.number:
            del notes[note.part]
            if not notes:
                del self._notes[note.key]
