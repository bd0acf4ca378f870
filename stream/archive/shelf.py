"""Defines `Shelf`, the storage behind the event archive, which holds compressed runs of consecutive
events (segments)."""

from graphvigil.stream.archive.segments import Segment


class Shelf:
    """In-memory storage for the event archive's compressed chunks (segments). Its subclasses in
    `state` store them on disk.

    `get` may be called from any thread.
    """

    def __init__(self) -> None:
        self._held: dict[int, tuple[Segment, bytes]] = {}

    def segments(self) -> list[Segment]:
        """Return the metadata of each stored block of archived events, in order of position."""
        return sorted(segment for segment, _ in self._held.values())

    def get(self, segment: Segment) -> bytes:
        """Return one compressed block of archived events. Raises `KeyError` if it has been
        dropped."""
        return self._held[segment.start][1]

    def put(self, segment: Segment, data: bytes) -> None:
        """Store the newest compressed block of archived events, with its metadata `segment`, in
        place of any blocks that start within it."""
        while self._held and next(reversed(self._held)) > segment.start:
            self._held.popitem()
        self._held[segment.start] = segment, data

    def drop(self, segments: list[Segment]) -> None:
        """Delete `segments`, the oldest stored runs of events, which the archive no longer
        needs."""
        for segment in segments:
            del self._held[segment.start]
