"""Lets another process read the archive: it is sent the events that it will probably need, and asks
for any others."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from graphvigil.stream.archive.segments import Segment, packed, unpacked
from graphvigil.stream.archive.shelf import Shelf
from graphvigil.stream.archive.view import View
from graphvigil.stream.events.batch import Batch

Question = Segment | None
"""A borrower asks for a segment's data, or with None for the list of all segments."""
_KEPT = 8
"""So many compressed runs of events are kept, for the other detectors that read the same."""


@dataclass(frozen=True, eq=False)
class Excerpt:
    """The part of the event archive that is sent to another process: the archive's bounds, and the
    compressed events at some positions."""

    start: int
    end: int
    lost_until: float
    positions: range
    data: bytes


class Lender:
    """Serves the event archive's contents to other processes. Any thread may use it."""

    def __init__(self) -> None:
        self._latest: list[tuple[Shelf, range, tuple[Segment, bytes]]] = []
        self._excerpts: list[tuple[tuple[Any, ...], Excerpt]] = []

    def excerpt(self, view: View, positions: range) -> Excerpt:
        """Pack the archived events at `positions` for sending to another process, compressed and
        with the archive's first and end positions. A repeated request gets the same object, so that
        it is sent only once."""
        positions = range(max(positions.start, view.start), min(positions.stop, view.end))
        key = view.shelf, view.start, view.end, view.lost_until, positions
        for known, excerpt in self._excerpts:
            if known == key:
                return excerpt
        data = self._packed(view, positions)[1] if positions else b""
        excerpt = Excerpt(view.start, view.end, view.lost_until, positions, data)
        self._excerpts = [(key, excerpt), *self._excerpts[: _KEPT - 1]]
        return excerpt

    def answer(self, view: View, question: Question) -> bytes:
        """Return the data of the archive segment that another process asks for, or for None the
        pickled list of segments. Events not yet in a segment count as one more segment."""
        tail = range(view.segments[-1].stop if view.segments else view.start, view.end)
        if question is None:
            return pickle.dumps([*view.segments, *([self._packed(view, tail)[0]] if tail else [])])
        if question.start >= tail.start:
            return self._packed(view, tail)[1]
        return view.shelf.get(question)

    def _packed(self, view: View, positions: range) -> tuple[Segment, bytes]:
        for shelf, known, segment in self._latest:
            if shelf is view.shelf and known == positions:
                return segment
        segment = packed(view.read(positions.start, positions.stop), positions.start, 0.0)
        self._latest = [(view.shelf, positions, segment), *self._latest[: _KEPT - 1]]
        return segment


class BorrowedShelf(Shelf):
    """Read-only access to another process's archive of events. `excerpt` has the events that were
    sent in advance, and `ask` fetches any others from that process."""

    def __init__(self, excerpt: Excerpt, ask: Callable[[Question], bytes]) -> None:
        self.excerpt, self._ask = excerpt, ask

    @cached_property
    def events(self) -> Batch:
        """The archived events that the process which owns the archive sent to this one in advance,
        decompressed."""
        return unpacked(self.excerpt.data)

    def view(self) -> View:
        """Return a view of the other process's event archive, which reads just as the original
        does."""
        bounds = self.excerpt.start, self.excerpt.end, self.excerpt.lost_until
        return _BorrowedView(*bounds, self, _Contents(self), ())

    def segments(self) -> list[Segment]:
        """Ask the process that owns the event archive for the list of its compressed blocks of
        events."""
        return list(pickle.loads(self._ask(None)))

    def get(self, segment: Segment) -> bytes:
        """Fetch a `segment`, one compressed run of archived events, from the process that owns the
        archive."""
        return self._ask(segment)


class _Contents(Sequence[Segment]):
    """The list of the runs of stored events in another process's archive. It is long, so it is
    asked of that process only when first used."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    @cached_property
    def _segments(self) -> list[Segment]:
        return self._shelf.segments()

    def __len__(self) -> int:
        return len(self._segments)

    def __getitem__(self, index: Any) -> Any:
        return self._segments[index]


class _BorrowedView(View):
    shelf: BorrowedShelf

    def read(self, start: int, stop: int) -> Batch:
        sent = self.shelf.excerpt.positions
        if sent and (start, stop) == (sent.start, sent.stop):
            return self.shelf.events
        return super().read(start, stop)
