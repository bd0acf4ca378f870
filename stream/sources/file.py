"""A JSON-lines file, followed as it grows and through its rotation.

A position is the end of a line, the line's number, the file's identity and the line's last bytes.
"""

import codecs
import logging
import os
import time
from collections.abc import Collection
from pathlib import Path

import msgspec

from graphvigil.stream.errors import InputError
from graphvigil.stream.events.schema import MAX_EVENT_BYTES
from graphvigil.stream.sources.base import Mark
from graphvigil.stream.sources.merge import Lane, Position
from graphvigil.stream.sources.rotation import Family, ends_with, identity_of

log = logging.getLogger(__name__)

_CHUNK = 1 << 18
_TAIL = 1024


class FileSource:
    """`strays` are the marks of files that no source names. One may be this file's, if the state
    or the file has moved."""

    def __init__(
        self, path: Path, lane: Lane, family: Family, mark: Mark | None, strays: Collection[Mark]
    ) -> None:
        self._path, self._family, self.lanes, self.gaps = path, family, [lane], list[str]()
        self._arrival = 0.0
        self._offset, self._line, self._partial, self._tail = 0, 1, b"", b""
        self._open(path)
        fitting = [m for m in strays if m.position[0] and family.holder(m.position)]
        if mark := max(filter(None, [mark, *fitting]), key=lambda m: m.at, default=None):
            lane.front = mark.front
            self._resume(mark.position, mark.at)
        else:
            self._mark_start()

    def read(self, *, only_empty: bool) -> bool:
        lane = self.lanes[0]
        if only_empty and lane.waiting:
            return False
        now = time.time()
        self._arrival = max(self._arrival, now)
        if not ends_with(self._file.fileno(), self._offset, self._tail):
            return self._start_again()
        replaced, chunk = self._replaced(), self._file.read(_CHUNK)
        *lines, partial = chunk.split(b"\n")
        end = self._offset - 1
        for line in lines:
            end += len(line) + 1
            self._push(self._partial + line, end, now)
            self._partial, self._line = b"", self._line + 1
        self._partial += partial
        if len(self._partial) > MAX_EVENT_BYTES + _TAIL:
            self._partial = self._partial[:MAX_EVENT_BYTES] + self._partial[-_TAIL:]
        self._offset, self._tail = self._offset + len(chunk), (self._tail + chunk[-_TAIL:])[-_TAIL:]
        if len(chunk) == _CHUNK:
            return True
        if replaced or (chunk and _is_whole(self._partial)):
            self._push(self._partial, self._offset, now)
            self._partial = b""
        if replaced:
            log.info("%s was rotated; following the next file.", self._path)
            self._go_on_with(self._family.after(os.fstat(self._file.fileno()).st_mtime_ns))
            self._mark_start()
            return True
        lane.drained_at = now
        return bool(chunk)

    def end(self) -> None:
        if self._partial.strip():
            log.warning("%s, line %d is unfinished, and is left for later.", self._path, self._line)

    def lag(self) -> dict[Lane, int]:
        try:
            return {self.lanes[0]: max(0, self._path.stat().st_size - self._offset)}
        except OSError:
            return {self.lanes[0]: 0}

    def trouble(self) -> str | None:
        return None

    def close(self) -> None:
        self._file.close()

    def _open(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: only a regular file can be followed")
        try:
            self._file = path.open("rb", buffering=0)
        except OSError as error:
            raise InputError(f"{path}: cannot follow it: {error.strerror}") from None
        self._offset, self._line, self._partial, self._tail = 0, 1, b"", b""
        self._identity = identity_of(self._file.fileno(), 0)

    def _go_on_with(self, path: Path) -> None:
        self.close()
        self._open(path)

    def _mark_start(self) -> None:
        self.lanes[0].skip_to((0, 1, self._identity, b""))

    def _start_again(self) -> bool:
        """The file no longer holds what was read. A copy beside it may hold the rest."""
        partial = self._partial
        position = (
            self._offset - len(partial),
            self._line,
            self._identity,
            self._tail[: -len(partial) or None],
        )
        self._go_on_with(self._path)
        if not self._resume(position, time.time()) and partial:
            self._push(partial, 0, time.time())
        return True

    def _resume(self, position: Position, at: float) -> bool:
        offset, line, _, tail = position
        found = self._family.holder(position)
        if found is None:
            self.gaps.append(
                f"{self._path} was truncated or replaced, and no file beside it holds what came "
                f"after line {line}. It is read from its start. Send again what it has lost."
            )
            self._mark_start()
            return False
        # Any file holds nothing, so only the time says whether one was filled and copied since.
        self._go_on_with(
            self._family.after(int(at * 1e9)) if not offset and found == self._path else found
        )
        self._offset, self._line, self._tail = self._file.seek(offset), line, tail
        self._identity = identity_of(self._file.fileno(), offset)
        return True

    def _push(self, line: bytes, end: int, now: float) -> None:
        if self._line == 1:
            self._identity = identity_of(self._file.fileno(), end)
        if event := line.removeprefix(codecs.BOM_UTF8).strip():
            position = end, self._line, self._identity, line[-_TAIL:] if end else b""
            self.lanes[0].push(event, position, self._arrival, now)

    def _replaced(self) -> bool:
        try:
            named = self._path.stat()
        except OSError:  # between the two steps of a rotation
            return False
        if os.path.samestat(named, os.fstat(self._file.fileno())):
            return False
        # Until a newer file has something, the writer may still be using this one.
        written = os.fstat(self._file.fileno()).st_mtime_ns
        return named.st_size > 0 or self._family.after(written) != self._path


def _is_whole(line: bytes) -> bool:
    """A finished JSON object need not wait for its newline."""
    try:
        return isinstance(msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8)), dict)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
