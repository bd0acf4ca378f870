"""The SQLite database in the state folder: its tables, its one owner, and its failures."""

import fcntl
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from graphvigil.stream.errors import InputError

FORMAT = 3
FILE = "state.db"
_APPLICATION = 0x67766967
_TABLES = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
CREATE TABLE checkpoint (part INTEGER, piece INTEGER, checksum INTEGER, data BLOB,
    PRIMARY KEY (part, piece));
CREATE TABLE journal (number INTEGER PRIMARY KEY, checksum INTEGER, data BLOB);
CREATE TABLE archive (start INTEGER PRIMARY KEY, stop INTEGER, earliest REAL, latest REAL,
    place REAL, arrived REAL, ops INTEGER, size INTEGER, checksum INTEGER, data BLOB);
CREATE TABLE incidents (detector TEXT, kind TEXT, data BLOB, PRIMARY KEY (detector, kind));
CREATE TABLE positions (key TEXT PRIMARY KEY, data BLOB);
CREATE TABLE memory (key BLOB, part TEXT, data BLOB, expires REAL, PRIMARY KEY (key, part))
    WITHOUT ROWID;
CREATE INDEX memory_to_drop ON memory (expires) WHERE expires IS NOT NULL;
CREATE TABLE alerts (number INTEGER PRIMARY KEY AUTOINCREMENT, at REAL, incident TEXT, data BLOB,
    about BLOB);
CREATE INDEX alerts_by_incident ON alerts (incident);
CREATE TABLE register (number INTEGER PRIMARY KEY, incident TEXT UNIQUE, alert INTEGER, at REAL,
    detector TEXT, kind TEXT, status TEXT, opened TEXT, time TEXT, score REAL, summary TEXT,
    acknowledged TEXT, note TEXT, node_count INTEGER, nodes TEXT, evidence BLOB, picture BLOB,
    verdict TEXT, merged_into TEXT);
CREATE INDEX register_open ON register (alert) WHERE status != 'resolved';
CREATE VIEW open_incidents AS SELECT alert FROM register WHERE status != 'resolved';
CREATE INDEX register_judged ON register (detector, verdict, kind) WHERE verdict IS NOT NULL;
CREATE INDEX register_merged ON register (merged_into) WHERE merged_into IS NOT NULL;
CREATE TABLE notes (number INTEGER PRIMARY KEY, incident TEXT, at REAL, action TEXT, author TEXT,
    note TEXT, verdict TEXT);
CREATE INDEX notes_by_incident ON notes (incident);
CREATE TABLE members (node TEXT, incident TEXT, PRIMARY KEY (node, incident)) WITHOUT ROWID;
CREATE INDEX members_by_incident ON members (incident);
CREATE TABLE courses (incident TEXT, start REAL, observed REAL, expected REAL, raised INTEGER,
    PRIMARY KEY (incident, start)) WITHOUT ROWID;
CREATE TABLE inbox (number INTEGER PRIMARY KEY AUTOINCREMENT, at REAL, events INTEGER, data BLOB);
CREATE TABLE rejected (number INTEGER PRIMARY KEY AUTOINCREMENT, at REAL, source TEXT, place BLOB,
    reason TEXT, event BLOB, parts BLOB, retry INTEGER DEFAULT 0, key BLOB, memo BLOB);
CREATE INDEX rejected_to_retry ON rejected (number) WHERE retry;
CREATE TABLE readers (name TEXT PRIMARY KEY, position INTEGER);
CREATE TABLE told (name TEXT, incident TEXT, PRIMARY KEY (name, incident));
CREATE TABLE parked (name TEXT, alert INTEGER, reason TEXT, retry INTEGER DEFAULT 0,
    PRIMARY KEY (name, alert));
COMMIT;
"""


class StateError(InputError):
    """The state cannot be read or written, so the service must stop."""


class InUseError(StateError):
    """Another process holds the state."""


class Store:
    """The database, safe from any thread. Only the service is the `owner`; commands may look in
    beside it. Only the owner writes, and through one connection."""

    def __init__(self, folder: Path, *, owner: bool) -> None:
        self.folder, self._lock, self._read_lock = folder, threading.RLock(), threading.Lock()
        self._writing: int | None = None
        """The thread whose transaction is open."""
        self._claim = self._claimed() if owner else None
        path = folder / FILE
        if not owner and not path.is_file():
            raise StateError(f"{folder} holds no state yet; `graphvigil run` makes it")
        with self._explained():
            self._db, self._reader = (
                sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
                for _ in range(2)
            )
        try:
            self._prepare(owner)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """A transaction: all or nothing, and on the disk once it has ended."""
        with self._lock, self._explained():
            self._db.execute("BEGIN IMMEDIATE")
            try:
                self._writing = threading.get_ident()
                yield self._db
                self._db.execute("COMMIT")
            finally:
                self._writing = None
                if self._db.in_transaction:
                    self._db.execute("ROLLBACK")

    def rows(self, query: str, *values: object) -> list[Any]:
        """The result of a query. It neither waits for another's transaction nor holds one up."""
        if self._writing == threading.get_ident():
            return self._db.execute(query, values).fetchall()
        with self._read_lock, self._explained():
            return self._reader.execute(query, values).fetchall()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Within it, all queries see the same commit. It is for a command, which has one thread."""
        self.rows("BEGIN")
        try:
            yield
        finally:
            self._reader.rollback()

    @property
    def format(self) -> int:
        """The number of the format that it is in."""
        return int(self.rows("SELECT * FROM pragma_user_version")[0][0])

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Around the reading of records, any of which that does not fit is damage."""
        try:
            yield
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, zlib.error) as error:
            raise self.damaged(error) from None

    def damaged(self, cause: object) -> StateError:
        """The error for a state that cannot be trusted."""
        return StateError(
            f"the state in {self.folder} is damaged ({cause}). Put a backup in its place, or move "
            "the folder away to start again from the beginning of the sources"
        )

    def back_up(self, target: Path) -> None:
        """Copy the last commit into a folder. The file has its name only once it is whole."""
        partial = target / f"{FILE}.partial"
        if (target / FILE).exists():
            raise InputError(f"{target} holds a state already; name a new folder")
        try:
            target.mkdir(0o700, parents=True, exist_ok=True)
            partial.unlink(missing_ok=True)
            with closing(sqlite3.connect(partial)) as copy:
                self._db.backup(copy)
                if (verdict := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                    raise self.damaged(verdict.splitlines()[-1])
            partial.rename(target / FILE)
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"{target}: {getattr(error, 'strerror', None) or error}") from None

    def close(self) -> None:
        """Close it, and let another service have it."""
        with self._lock, self._read_lock:
            self._reader.close()
            self._db.close()
        if self._claim is not None:
            os.close(self._claim)

    def _claimed(self) -> int:
        """The system lifts the lock however the process ends."""
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            claim = os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise StateError(f"{self.folder}: cannot use it for state: {error.strerror}") from None
        try:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(claim)
            raise InUseError(
                f"another graphvigil is using {self.folder}; stop it, or use another `state`"
            ) from None
        return claim

    def _prepare(self, owner: bool) -> None:
        application, version = self.rows(
            "SELECT * FROM pragma_application_id, pragma_user_version"
        )[0]
        blank = not self.rows("SELECT 1 FROM sqlite_master")
        used = self._claim is not None and os.fstat(self._claim).st_size
        if (blank and (used or not owner)) or (not blank and application != _APPLICATION):
            raise self.damaged(f"{FILE} is empty or gone" if blank else "it is another program's")
        if version > FORMAT:
            raise StateError(
                f"the state in {self.folder} has format {version}, from a newer graphvigil. "
                f"This one reads up to format {FORMAT}; upgrade it"
            )
        with self._explained():
            # Without the last two, macOS leaves a commit in the disk's own cache.
            for setting in ("synchronous = FULL", "fullfsync = ON", "checkpoint_fullfsync = ON"):
                self._db.execute(f"PRAGMA {setting}")
            self._reader.execute("PRAGMA query_only = ON")
            if self._claim is None:
                return
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA journal_size_limit = 67108864")
            # Some builds would write zeros over each old checkpoint as it is deleted.
            self._db.execute("PRAGMA secure_delete = FAST")
            if blank:
                self._db.executescript(_TABLES)
            os.pwrite(self._claim, b"This folder holds a graphvigil state.\n", 0)
        # The archive may take minutes to read, and each segment is checked whenever it is.
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'archive'"
        for (table,) in self.rows(tables):
            if (verdict := self.rows("SELECT * FROM pragma_quick_check(?)", table)[0][0]) != "ok":
                raise self.damaged(verdict.splitlines()[-1])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            if type(error) is sqlite3.DatabaseError or "no such" in str(error):
                raise self.damaged(error) from None
            raise StateError(
                f"cannot write the state in {self.folder} ({error}). If the disk is full, make "
                "room and start again: nothing is lost, as reading goes on from the last commit"
            ) from None
