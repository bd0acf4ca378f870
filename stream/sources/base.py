"""What the service asks of a source."""

from typing import Protocol

import msgspec

from graphvigil.stream.sources.merge import Lane, Place, Position


class Mark(msgspec.Struct):
    """How far a lane has been applied."""

    position: Position
    front: Place
    at: float
    """By the wall clock."""


class Source(Protocol):
    """It is made with the marks of the last commit, by lane key, and goes on from them."""

    lanes: list[Lane]
    gaps: list[str]
    """What it has had to skip, in words. The service takes these, and raises them."""

    def read(self, *, only_empty: bool) -> bool:
        """Push what is there onto the lanes, without waiting. Returns whether there was any."""

    def lag(self) -> dict[Lane, int]:
        """Records, or bytes of a file, not yet read. Called from other threads."""

    def trouble(self) -> str | None:
        """Why the source cannot be read just now. Called from other threads."""

    def end(self) -> None:
        """The service is about to exit as idle: say what is left unread."""

    def close(self) -> None: ...
