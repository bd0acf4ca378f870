"""The shelf: the place where the archive's segments are kept."""

from graphvigil.stream.archive.segments import Segment


class Shelf:
    """Holds segments in memory. The shelves in `state` hold them on disk.

    `get` may be called from any thread.
    """

    def __init__(self) -> None:
        self._held: dict[int, tuple[Segment, bytes]] = {}

    def segments(self) -> list[Segment]:
        """Return all segments on the shelf, in order."""
        return sorted(segment for segment, _ in self._held.values())

    def get(self, segment: Segment) -> bytes:
        """A segment's data. Raises `KeyError` if it has been dropped."""
        return self._held[segment.start][1]

    def put(self, segment: Segment, data: bytes) -> None:
        """Keep the newest segment, in place of any that start within it."""
        while self._held and next(reversed(self._held)) > segment.start:
            self._held.popitem()
        self._held[segment.start] = segment, data

    def drop(self, segments: list[Segment]) -> None:
        """Delete the oldest segments, which the archive no longer needs."""
        for segment in segments:
            del self._held[segment.start]
