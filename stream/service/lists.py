"""Follows the files of watch lists, and reads one again, aside, when it has changed."""

import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from graphvigil.scoring.patterns.lists import WatchList
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.lists import Lists, ReadList

log = logging.getLogger(__name__)

LOOK_EVERY = 1.0
"""A file is read once it is the same at two looks, which are so many seconds apart."""
_PATIENCE = 60.0
"""After so many seconds a file that failed is tried again, and one that never rests is reported."""

_Stamp = tuple[int, ...]


class _File:
    """A list's file, and the last whole list that it has held."""

    def __init__(
        self, path: Path, column: str | None, read: ReadList, entries: WatchList | None
    ) -> None:
        self.source, self.entries, self.problem = (path, column), entries, ""
        self.reading: Future[None] | None = None
        self._path, self._read = path, read
        self._seen = self._tried = self._stamp()
        self._rested_at = self._tried_at = time.monotonic()
        self._ends_its_lines = False

    def due(self) -> bool:
        """Look at the file, and return whether it should be read now."""
        stamp, now = self._stamp(), time.monotonic()
        rests, self._seen = stamp == self._seen, stamp
        if rests:
            self._rested_at = now
        elif now > self._rested_at + _PATIENCE:
            self.problem = f"{self._path}: it keeps changing, so it is never whole"
        again = bool(self.problem) and now > self._tried_at + _PATIENCE
        return rests and (stamp != self._tried or again)

    def load(self) -> None:
        """Read a watch list's entries from its file. If the file cannot be read or seems half
        written, keep the former entries and set `problem` to the reason."""
        self._tried, self._tried_at = self._stamp(), time.monotonic()
        try:
            entries, last = self._read(*self.source), self._last_byte()
        except (InputError, OSError) as error:
            self.problem = str(error)
            return
        if self.entries is not None and self._stamp() != self._tried:
            return
        cut = not last or (self._ends_its_lines and last != b"\n")
        if cut and self.entries is not None and not entries.covers(self.entries):
            ends = "ends in the middle of a line" if last else "is empty"
            self.problem = (
                f"{self._path}: it {ends}, so it seems half written. If it is whole, end it with "
                "a line break"
            )
        else:
            self.entries, self.problem, self._ends_its_lines = entries, "", last == b"\n"

    def _stamp(self) -> _Stamp:
        try:
            about = self._file().stat()
        except OSError:
            return ()
        return about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns

    def _last_byte(self) -> bytes:
        with self._file().open("rb") as file:
            file.seek(max(0, file.seek(0, 2) - 1))
            return file.read(1)

    def _file(self) -> Path:
        """The path, without a workbook's `#sheet`."""
        path = self._path
        return path if path.exists() else path.with_name(path.name.partition("#")[0] or path.name)


class ListFiles:
    """Loads the watch lists that a configuration keeps in files, and rereads a file when it
    changes. Without the function `read`, no file is read and the lists stay as they were given."""

    def __init__(self, read: ReadList | None) -> None:
        self._read, self._files, self._looked_at = read, dict[str, _File](), -math.inf
        self._opened = self._files
        self._reader = ThreadPoolExecutor(1, "lists")

    @property
    def trouble(self) -> str | None:
        """Why some lists are not what their files hold, or None if they all are."""
        problems = [(name, file.problem) for name, file in self._files.items() if file.problem]
        return " ".join(f"The list `{n}` stays as it was: {why}." for n, why in problems) or None

    def close(self) -> None:
        """Stop reading watch list files in the background, and cancel the reads that have not
        begun."""
        self._reader.shutdown(wait=False, cancel_futures=True)

    def opened(self, settings: Settings, former: Lists) -> Settings:
        """Return the settings with their watch lists read from their files, which `follow` then
        watches. A list whose file fails keeps its `former` entries; without those this raises
        `InputError`."""
        self._opened = {}
        for name, given in settings.lists.items():
            if given.file and self._read:
                file = self._files.get(name)
                if not file or file.source != (given.file, given.column):
                    file = _File(given.file, given.column, self._read, former.get(name))
                    file.load()
                    if file.entries is None:
                        raise InputError(f"lists.{name}: {file.problem}")
                self._opened[name] = file
        return settings.with_lists({name: file.entries for name, file in self._opened.items()})

    def forget(self) -> None:
        """Forget the cached watch list files, so that all are read again. This is needed after
        another service may have been the leader."""
        self._files = {}

    def follow(self) -> None:
        """Start watching for changes the watch list files that the last call of `opened` read."""
        self._files = self._opened

    def changes(self, settings: Settings) -> Settings | None:
        """Poll the watch lists' files, and reread changed ones in the background. Return the
        settings with any new entries, or None if there are none."""
        if time.monotonic() > self._looked_at + LOOK_EVERY:
            self._looked_at = time.monotonic()
            for file in self._files.values():
                if file.reading and file.reading.done():
                    file.reading = file.reading.result()
                if not file.reading and file.due():
                    file.reading = self._reader.submit(file.load)
        lists = settings.lists
        new = {n: f.entries for n, f in self._files.items() if f.entries != lists[n].entries}
        return settings.with_lists(new) if new else None
