"""A JSON-lines file, followed as it grows and through its rotation.

A position is the end of a line, the line's number, the file's inode and the line's last bytes. So
after a restart the place is found again in a file that was moved or copied, and not in another.
"""

import codecs
import logging
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from stream.errors import InputError
from stream.events import MAX_EVENT_BYTES
from stream.sources.base import Mark
from stream.sources.merge import Lane, Position

log = logging.getLogger(__name__)

_CHUNK = 1 << 18
_TAIL = 64


class FileSource:
    def __init__(self, path: Path, lane: Lane, marks: Mapping[str, Mark]) -> None:
        self._path, self.lanes, self.gaps = path, [lane], list[str]()
        self._arrival = 0.0
        self._offset, self._line, self._partial, self._tail = 0, 1, b"", b""
        self._rotated: list[Path] = []
        """Files that were rotated away while the service was down, and are still to be read."""
        self._open(path)
        if mark := marks.get(lane.key):
            lane.front = mark.front
            self._resume(mark.position)
        else:
            lane.skip_to((0, 1, self._inode, b""))

    def read(self, *, only_empty: bool) -> bool:
        lane = self.lanes[0]
        if only_empty and lane.waiting:
            return False
        now = time.time()
        self._arrival = max(self._arrival, now)
        if not _ends_with(self._file.fileno(), self._offset, self._tail):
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
        if replaced:
            log.info("%s was rotated; following the next file.", self._path)
            self._go_on_with(self._rotated.pop(0) if self._rotated else self._path)
            return True
        if chunk and _is_whole(self._partial):
            self.end()
        lane.drained_at = now
        return bool(chunk)

    def end(self) -> None:
        self._push(self._partial, self._offset, time.time())
        self._partial = b""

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
        self._inode = str(os.fstat(self._file.fileno()).st_ino)
        self._offset, self._line, self._partial, self._tail = 0, 1, b"", b""

    def _go_on_with(self, path: Path) -> None:
        self.end()
        self.close()
        self._open(path)
        self.lanes[0].skip_to((0, 1, self._inode, b""))

    def _start_again(self) -> bool:
        """The file no longer holds what was read. A copy beside it may hold the rest."""
        position = self._offset, self._line, self._inode, self._tail
        partial, self._partial = self._partial, b""
        self.close()
        self._open(self._path)
        if self._resume(position):
            self._partial = partial
        elif partial:
            self._push(partial, 0, time.time())
        return True

    def _resume(self, position: Position) -> bool:
        offset, line, inode, tail = position
        siblings = [self._path]
        with suppress(OSError):
            siblings += [p for p in self._path.parent.iterdir() if p != self._path and p.is_file()]
        # A file of another name counts only as the very same one, or if its name says so.
        family = [p for p in siblings if p.name.startswith(self._path.stem)]
        same = [p for p in siblings if _stat(p)[0] == inode]
        found = next((p for p in [*same, self._path, *family] if _holds(p, offset, tail)), None)
        if found is None:
            self.gaps.append(
                f"{self._path} was truncated or replaced, and no file beside it holds what "
                f"came after line {line}. It is read from its start. "
                "Send again any events that it has lost."
            )
            self.lanes[0].skip_to((0, 1, self._inode, b""))
            return False
        if found != self._path:
            series = [p for p in family if p != self._path and _series(p) == _series(found)]
            later = [p for p in series if _stat(p)[1] > _stat(found)[1]]
            self._rotated = sorted(later, key=lambda path: _stat(path)[1])
            self.close()
            self._open(found)
        self._offset, self._line, self._tail = self._file.seek(offset), line, tail
        return True

    def _push(self, line: bytes, end: int, now: float) -> None:
        if event := line.removeprefix(codecs.BOM_UTF8).strip():
            position = end, self._line, self._inode, line[-_TAIL:] if end else b""
            self.lanes[0].push(event, position, self._arrival, now)

    def _replaced(self) -> bool:
        try:
            named = self._path.stat()
        except OSError:  # between the two steps of a rotation
            return False
        # Until the new file has something, the writer may still be using the old one.
        return not os.path.samestat(named, os.fstat(self._file.fileno())) and named.st_size > 0


def _series(path: Path) -> str:
    """Rotated files differ in their numbers alone."""
    return "".join(c for c in path.name if not c.isdecimal())


def _stat(path: Path) -> tuple[str, int]:
    try:
        return str(path.stat().st_ino), path.stat().st_mtime_ns
    except OSError:
        return "", 0


def _ends_with(descriptor: int, offset: int, tail: bytes) -> bool:
    return os.pread(descriptor, len(tail), offset - len(tail)) == tail


def _holds(path: Path, offset: int, tail: bytes) -> bool:
    try:
        with path.open("rb") as file:
            return _ends_with(file.fileno(), offset, tail)
    except OSError:
        return False


def _is_whole(line: bytes) -> bool:
    """A finished JSON object need not wait for its newline."""
    try:
        return isinstance(msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8)), dict)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
