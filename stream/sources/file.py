"""A JSON-lines file, followed as it grows."""

import codecs
import logging
import os
import time
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec

from stream.errors import InputError
from stream.events import MAX_EVENT_BYTES
from stream.sources.merge import Lane

log = logging.getLogger(__name__)

_CHUNK = 1 << 18


class FileSource:
    def __init__(self, path: Path, zone: ZoneInfo | None = None) -> None:
        self._path = path
        self.lanes = [Lane(str(path), zone=zone)]
        self._arrival = 0.0
        self._open()

    def _open(self) -> None:
        if self._path.exists() and not self._path.is_file():
            raise InputError(f"{self._path}: only a regular file can be followed")
        try:
            self._file = self._path.open("rb", buffering=0)
        except OSError as error:
            raise InputError(f"{self._path}: cannot follow it: {error.strerror}") from None
        self._offset, self._line, self._partial = 0, 1, b""

    def read(self, *, only_empty: bool) -> bool:
        lane = self.lanes[0]
        if only_empty and lane.waiting:
            return False
        now = time.time()
        self._arrival = max(self._arrival, now)
        replaced = self._replaced()
        chunk = self._file.read(_CHUNK)
        self._offset += len(chunk)
        *lines, partial = (self._partial + chunk).split(b"\n")
        self._partial = partial[: MAX_EVENT_BYTES + 1]
        for line in lines:
            self._push(line, now)
            self._line += 1
        if len(chunk) == _CHUNK:
            return True
        if replaced:
            log.warning("%s was rotated or truncated; following it from its start.", self._path)
            self.end()
            self.close()
            self._open()
            return True
        if chunk and _is_whole(self._partial):
            self.end()
        lane.drained_at = now
        return bool(chunk)

    def end(self) -> None:
        self._push(self._partial, time.time())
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

    def _push(self, line: bytes, now: float) -> None:
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            self.lanes[0].push(line, self._line, self._arrival, now)

    def _replaced(self) -> bool:
        try:
            named = self._path.stat()
        except OSError:  # between the two steps of a rotation
            return False
        if os.path.samestat(named, os.fstat(self._file.fileno())):
            return named.st_size < self._offset
        return named.st_size > 0  # until then, the writer may still be using the old file


def _is_whole(line: bytes) -> bool:
    """A finished JSON object need not wait for its newline."""
    try:
        return isinstance(msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8)), dict)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
