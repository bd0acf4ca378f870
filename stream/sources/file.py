"""A JSON-lines file, followed as it grows and through its rotation."""

import codecs
import logging
import os
import time
from collections.abc import Collection, Sequence
from itertools import repeat
from pathlib import Path

import msgspec
import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.decoding import MAX_EVENT_BYTES
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.partitions.partition import RecordPartition, Records
from graphvigil.stream.sources.partitions.positions import Committed, Position
from graphvigil.stream.sources.rotation import RotatedFiles, ends_with, identity_of

log = logging.getLogger(__name__)

_CHUNK = 1 << 20
_TAIL = 1024


class FileSource(Source):
    """A source that follows one growing file of JSON lines.

    `unnamed` holds the committed positions of files that the configuration no longer names. One of
    them may be this file's, if the state or the file has moved.
    """

    def __init__(
        self,
        path: Path,
        partition: RecordPartition,
        family: RotatedFiles,
        committed: Committed | None,
        unnamed: Collection[Committed],
    ) -> None:
        super().__init__()
        self._path, self._family, self._partition = path, family, partition
        self.partitions, self._arrival = [partition], 0.0
        self._offset, self._line, self._partial, self._tail = 0, 1, b"", b""
        self._open(path)
        fitting = [c for c in unnamed if c.position.offset and family.holder(c.position)]
        if last := max(filter(None, [committed, *fitting]), key=lambda c: c.at, default=None):
            partition.resume(last)
            self._resume(last.position, last.at)
        else:
            self._mark_start()

    def read(self, *, only_empty: bool) -> bool:
        """Read the next chunk, or go on to the next file of a rotation."""
        if only_empty and self._partition.waiting:
            return False
        now = time.time()
        self._arrival = max(self._arrival, now)
        if not ends_with(self._file.fileno(), self._offset, self._tail):
            return self._start_again()
        replaced, chunk = self._replaced(), self._file.read(_CHUNK)
        *lines, partial = chunk.split(b"\n")
        if lines:
            ends = self._offset - 1 + np.cumsum(np.fromiter(map(len, lines), np.int64) + 1)
            lines[0] = self._partial + lines[0]
            self._push(lines, ends, now)
            self._partial, self._line = b"", self._line + len(lines)
        self._partial += partial
        if len(self._partial) > MAX_EVENT_BYTES + _TAIL:
            self._partial = self._partial[:MAX_EVENT_BYTES] + self._partial[-_TAIL:]
        self._offset, self._tail = self._offset + len(chunk), (self._tail + chunk[-_TAIL:])[-_TAIL:]
        if len(chunk) == _CHUNK:
            return True
        if replaced or (chunk and _is_whole(self._partial)):
            self._push([self._partial], np.array([self._offset]), now)
            self._partial = b""
        if replaced:
            log.info("%s was rotated; following the next file.", self._path)
            self._go_on_with(self._family.after(os.fstat(self._file.fileno()).st_mtime_ns))
            self._mark_start()
            return True
        self._partition.drained(now)
        return bool(chunk)

    def gone(self) -> str | None:
        """Return a reason if no file exists under the followed name."""
        try:
            self._path.stat()
        except OSError as error:
            return f"the file is gone ({error.strerror})"
        return None

    def end(self) -> None:
        """Warn if the file ends in a line that is still being written."""
        if self._partial.strip():
            log.warning("%s, line %d is unfinished, and is left for later.", self._path, self._line)

    def lag(self) -> dict[RecordPartition, int]:
        """Return the number of bytes in the file that are not yet read."""
        try:
            return {self._partition: max(0, self._path.stat().st_size - self._offset)}
        except OSError:
            return {self._partition: 0}

    def close(self) -> None:
        """Close the file."""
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
        self._partition.skip_to(Position(0, 1, self._identity), time.time())

    def _start_again(self) -> bool:
        """Recover from a file that was truncated or overwritten, by going on in a rotated copy that
        has the unread lines, or else from the file's start."""
        partial = self._partial
        position = Position(
            self._offset - len(partial),
            self._line,
            self._identity,
            self._tail[: -len(partial) or None],
        )
        self._go_on_with(self._path)
        if not self._resume(position, time.time()) and partial:
            self._push([partial], np.zeros(1, int), time.time())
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

    def _push(self, lines: list[bytes], ends: Array, now: float) -> None:
        """Push the lines that are not blank into the partition. `ends` has each line's end in
        bytes."""
        if self._line == 1:
            self._identity = identity_of(self._file.fileno(), int(ends[0]))
        first, identity, (events, places) = self._line, self._identity, filled_lines(lines)

        def position(index: int) -> Position:
            at = places[index]
            return Position(
                int(ends[at]), first + at, identity, lines[at][-_TAIL:] * bool(ends[at])
            )

        if events:
            self._partition.push(Records(events, position, self._arrival), now)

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


def filled_lines(lines: list[bytes]) -> tuple[list[bytes], Sequence[int]]:
    """Return the lines that are not blank, stripped, and the index that each had in `lines`."""
    stripped = list(map(bytes.strip, map(bytes.removeprefix, lines, repeat(codecs.BOM_UTF8))))
    if all(stripped):
        return stripped, range(len(lines))
    return list(filter(None, stripped)), [at for at, line in enumerate(stripped) if line]


def _is_whole(line: bytes) -> bool:
    """Whether a line is a complete JSON object, and so need not wait for its newline."""
    try:
        return isinstance(msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8)), dict)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
