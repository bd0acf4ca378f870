"""Finds a followed file's content again, after it was moved, copied or rotated."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from graphvigil.stream.sources.partitions.positions import Position

HEAD = 1024
"""A file is known by its inode, and by up to this much of its first line."""


def identity_of(descriptor: int, offset: int) -> str:
    """Return an open file's identity: its inode and a checksum of its first line. Only bytes before
    `offset` count, since the line may be unfinished."""
    head = os.pread(descriptor, min(HEAD, offset), 0).partition(b"\n")[0]
    return f"{os.fstat(descriptor).st_ino} {crc32(head)}"


def ends_with(descriptor: int, offset: int, tail: bytes) -> bool:
    """Whether a file has these bytes just before an offset."""
    return os.pread(descriptor, len(tail), offset - len(tail)) == tail


class RotatedFiles:
    """A log file and its rotated copies, such as log.jsonl.1 or log-2020-03-02.jsonl. The files of
    `others` sources never count as copies."""

    def __init__(self, path: Path, others: Collection[Path]) -> None:
        self._path, self._others = path, {other.resolve() for other in others}
        name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
        self._named = re.compile(rf"{name}[._-]([\dT._-]+|old|bak)|{stem}[._-][\dT._-]+{suffix}")

    def holder(self, position: Position) -> Path | None:
        """Return the file whose content matches a stored position: the same inode, or else a copy.
        None if no file does."""
        offset, _, identity, tail = position
        inode, head = identity.split()
        siblings = self._siblings()
        same = [p for p, stat in siblings.items() if str(stat.st_ino) == inode]
        copies = [p for p in siblings if offset and self._named.fullmatch(p.name)]
        for path in [*same, self._path, *copies]:
            with suppress(OSError), path.open("rb") as file:
                number = file.fileno()
                if (
                    ends_with(number, offset, tail)
                    and identity_of(number, offset).split()[1] == head
                ):
                    return path
        return None

    def after(self, nanoseconds: int) -> Path:
        """Return the oldest rotated copy that was modified after a time, or else the live file."""
        later = {
            path: stat.st_mtime_ns
            for path, stat in self._siblings().items()
            if self._named.fullmatch(path.name) and stat.st_mtime_ns > nanoseconds
        }
        return min(later, key=later.__getitem__, default=self._path)

    def _siblings(self) -> dict[Path, os.stat_result]:
        found = {}
        with suppress(OSError):
            for path in self._path.parent.iterdir():
                with suppress(OSError):
                    if path.is_file() and (
                        path == self._path or path.resolve() not in self._others
                    ):
                        found[path] = path.stat()
        return found
