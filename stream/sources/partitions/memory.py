"""What decoders remember from one record to the next, and through a restart.

Decoding runs ahead of applying. So what a record changes is a note, which later records see at
once, but which is stored only in the commit that stores that record's position.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

Stored = Callable[[Sequence[bytes]], Iterable[tuple[bytes, str, bytes]]]
StoredPart = Callable[[str], Iterable[tuple[bytes, bytes]]]
INHERITED = b"inherited"
"""The key whose parts are the partitions that were read before anything was remembered."""


@dataclass(slots=True, eq=False)
class MemoryNote:
    """A new value for one part of what is known under a key."""

    memory: "Memory"
    number: int
    """Of two notes on one part, the higher holds."""
    key: bytes
    part: str
    data: bytes
    expires: float | None
    """When it may be dropped, by the wall clock."""


class Memory:
    """Values by key and part. `stored` gives the key, the part and the value of all that the last
    commit has under some keys, and `stored_part` the key and the value of all under one part.

    Partitions are committed apart, so no two may write to the same part.
    """

    def __init__(
        self, stored: Stored = lambda _: (), stored_part: StoredPart = lambda _: ()
    ) -> None:
        self._stored, self._stored_part = stored, stored_part
        self._notes = dict[bytes, dict[str, MemoryNote]]()
        self._numbers, self._loaded = count(), dict[bytes, dict[str, bytes]]()

    @contextmanager
    def loading(self, keys: Sequence[bytes]) -> Iterator[None]:
        """Read many keys at once, for a time in which nothing is committed."""
        self._loaded = {key: {} for key in keys}
        try:
            for key, part, data in self._stored(keys):
                self._loaded[key][part] = data
            yield
        finally:
            self._loaded = {}

    def recall(self, key: bytes) -> dict[str, bytes]:
        """The latest value of each part of a key."""
        if (parts := self._loaded.get(key)) is None:
            parts = {part: data for _, part, data in self._stored([key])}
        if notes := self._notes.get(key):
            return parts | {part: note.data for part, note in notes.items()}
        return parts

    def recall_part(self, part: str) -> dict[bytes, bytes]:
        """Return the latest value of one part under every key. This reads the whole memory."""
        noted = {key: notes[part].data for key, notes in self._notes.items() if part in notes}
        return dict(self._stored_part(part)) | noted

    def note(self, key: bytes, part: str, data: bytes, expires: float | None) -> MemoryNote:
        """Change a value, and return what a commit must store."""
        note = MemoryNote(self, next(self._numbers), key, part, data, expires)
        self._notes.setdefault(key, {})[part] = note
        return note

    def release(self, note: MemoryNote) -> None:
        """Let go of a note that has been committed."""
        notes = self._notes.get(note.key, {})
        if note.part in notes and notes[note.part].number <= note.number:
            del notes[note.part]
            if not notes:
                del self._notes[note.key]
