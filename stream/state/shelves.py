"""Stores the event archive's compressed blocks (segments) on disk: in the service's database, or in
a temporary file."""

import sqlite3
import threading
import weakref
from itertools import takewhile
from zlib import crc32

from graphvigil.stream.archive import archive
from graphvigil.stream.archive.segments import Segment
from graphvigil.stream.archive.shelf import Shelf
from graphvigil.stream.errors import InputError
from graphvigil.stream.state.store import Store, Transaction


class StoredShelf(Shelf):
    """Stores the event archive's compressed segments in the state's database. A new segment waits
    in memory for the next commit.

    A dropped segment stays in the table until a checkpoint is past it, since replaying the journal
    after a restart reads the archive again.
    """

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self.dropped = 0
        """The bytes of the dropped segments, which wait for a checkpoint before they are
        deleted."""

    def segments(self) -> list[Segment]:
        """List, in order, the compressed blocks of archived events that have been committed to the
        database."""
        return self._stored_from(0)

    def get(self, segment: Segment) -> bytes:
        """Return an archive segment's compressed events, from memory or the database. Raises
        `KeyError` if it has been deleted."""
        if (held := self._held.get(segment.start)) is not None:
            return held[1]
        query = "SELECT checksum, data FROM archive WHERE start = ?"
        for checksum, data in self._store.rows(query, segment.start):
            if crc32(data) != checksum:
                raise self._store.damaged("a checksum is wrong")
            return bytes(data)
        raise KeyError(segment.start)

    def drop(self, segments: list[Segment]) -> None:
        """Add the size of `segments`, stored runs of events that the archive no longer needs, to
        the count of dropped bytes. They stay in the database until `delete` removes them."""
        self.dropped += sum(segment.size for segment in segments)

    def write(self, db: Transaction) -> None:
        """Write the event archive's new compressed chunks to the database, in the transaction `db`.
        Call `committed` once that has ended."""
        for segment, data in self._held.values():
            db.execute("DELETE FROM archive WHERE start >= ? AND start < ?", segment[:2])
            values = (*segment, crc32(data), data)
            db.execute("INSERT INTO archive VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)

    def committed(self) -> None:
        """Drop the in-memory copies of new blocks of archived events, now that a transaction has
        written them to the database."""
        self._held = {}

    def delete(self, db: Transaction, before: float) -> None:
        """Delete from the database the compressed blocks of archived events that start `before` a
        position in the archive."""
        db.execute("DELETE FROM archive WHERE start < ?", (before,))

    def _stored_from(self, start: int) -> list[Segment]:
        query = f"SELECT {', '.join(Segment._fields)} FROM archive WHERE start >= ? ORDER BY start"
        return [Segment(*row) for row in self._store.rows(query, start)]


class PinnedShelf(StoredShelf):
    """A read-only view of the stored event archive as it was at one commit, for a reader beside the
    service that writes it.

    The writer merges its newest compressed chunks (segments) into larger ones, so their data is
    kept in memory here. Any other chunk stays as it is until it is deleted.
    """

    def __init__(self, store: Store, former: "PinnedShelf | None" = None, start: int = 0) -> None:
        """Open a read-only view of the stored event archive: load the list of its compressed
        chunks, and the data of the newest. Call it within a database snapshot. It reads only what
        the `former` view lacks, and may leave out the chunks before event number `start`."""
        super().__init__(store)
        known, pinned = (former._segments, former._pinned) if former else ([], {})
        lasting = [each for each in known[: len(known) - len(pinned)] if each.stop > start]
        self._segments: list[Segment] = lasting + self._stored_from(
            lasting[-1].stop if lasting else 0
        )
        end = self._segments[-1].stop if self._segments else 0
        newest = takewhile(lambda each: each.stop > end - archive.SEGMENT, reversed(self._segments))
        self._pinned: dict[Segment, bytes] = {}
        for segment in newest:
            self._pinned[segment] = pinned.get(segment) or self.get(segment)

    def segments(self) -> list[Segment]:
        """List the compressed chunks that the event archive had when this view of it was made, in
        order."""
        return self._segments

    def get(self, segment: Segment) -> bytes:
        """Return one compressed block of archived events. Raises `KeyError` if the running service
        has deleted it since this reader was opened."""
        return self._pinned.get(segment) or super().get(segment)


class ScratchShelf(Shelf):
    """Stores the event archive's segments in a temporary file, for a run that has no state. The
    file is gone however the process ends."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._lock = threading.Lock()
        weakref.finalize(self, self._db.close)
        self._run("PRAGMA journal_mode = OFF")
        self._run("CREATE TABLE archive (start INTEGER PRIMARY KEY, data BLOB)")

    def segments(self) -> list[Segment]:
        """Return no segments, since a temporary file starts empty."""
        return []

    def get(self, segment: Segment) -> bytes:
        """Read an archive segment's compressed events from the temporary file."""
        return self._run("SELECT data FROM archive WHERE start = ?", segment.start)[0][0]

    def put(self, segment: Segment, data: bytes) -> None:
        """Write an archive segment's compressed events to the temporary file."""
        self._run("INSERT INTO archive VALUES (?, ?)", segment.start, data)

    def drop(self, segments: list[Segment]) -> None:
        """Delete `segments`, the archive's oldest stored runs of events, from the temporary
        file."""
        self._run("DELETE FROM archive WHERE start <= ?", segments[-1].start)

    def _run(self, statement: str, *values: object) -> list[tuple[bytes]]:
        try:
            with self._lock:
                return self._db.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            raise InputError(
                f"cannot keep the events in a temporary file ({error}); "
                "set TMPDIR to a folder that has room"
            ) from None
