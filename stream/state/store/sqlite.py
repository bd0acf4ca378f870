"""A store in a SQLite file in a local folder, which one service owns at a time."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from graphvigil.stream.errors import InputError
from graphvigil.stream.state.store.base import (
    InUseError,
    NoStateError,
    StateError,
    Store,
    Transaction,
)
from graphvigil.stream.state.store.tables import FORMAT, SCHEMA

FILE = "state.db"
_APPLICATION = 0x67766967
_PRIVATE = 0o600
"""The mode of the database's files, since they hold the secrets of the API's subscriptions."""


class _Connection(Transaction):
    """One connection to the SQLite file."""

    def __init__(self, path: Path) -> None:
        self.db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        self.lock = threading.RLock()
        self.thread: int | None = None
        """The thread that has a transaction open on it."""

    def execute(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        return self.db.execute(statement, values).fetchall()

    def executemany(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self.db.executemany(statement, rows)

    @contextmanager
    def transaction(self, begin: str) -> Iterator[None]:
        with self.lock:
            self.db.execute(begin)
            try:
                self.thread = threading.get_ident()
                yield
                self.db.execute("COMMIT")
            finally:
                self.thread = None
                if self.db.in_transaction:
                    self.db.execute("ROLLBACK")


class SqliteStore(Store):
    """The SQLite database in a state folder. Only the `owner` writes, through one connection."""

    folder: Path

    def __init__(self, folder: Path, *, owner: bool) -> None:
        self.folder, self.name, path = folder, str(folder), folder / FILE
        self._claim = self._claimed() if owner else None
        if not owner and not path.is_file():
            raise NoStateError(f"{folder} holds no state yet; `graphvigil run` makes it")
        with self._explained():
            if owner:
                _make_private(path)
            self._writer, self._reader, self._snapshots = (_Connection(path) for _ in range(3))
        try:
            self._prepare(owner)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self, *, any_member: bool = False) -> Iterator[Transaction]:
        """Open a transaction, which is on the disk once the block has ended."""
        with self._explained(), self._writer.transaction("BEGIN IMMEDIATE"):
            yield self._writer

    def rows(self, query: str, *values: object) -> list[Any]:
        """Return the rows of a query, as the calling thread sees the state."""
        own = (c for c in (self._writer, self._snapshots) if c.thread == threading.get_ident())
        with (connection := next(own, self._reader)).lock, self._explained():
            return connection.execute(query, values)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Within the block, all queries of the calling thread see the same commit."""
        nested = self._snapshots.thread == threading.get_ident()
        with self._explained(), nullcontext() if nested else self._snapshots.transaction("BEGIN"):
            yield

    @property
    def format(self) -> int:
        """The number of the format in which the state is stored."""
        return int(self.rows("SELECT * FROM pragma_user_version")[0][0])

    def begin_migration(self, db: Transaction, to_format: int) -> None:
        """Set the database's format version to `to_format` within `db`, the transaction that
        migrates it."""
        db.execute(f"PRAGMA user_version = {to_format}")

    def copy_file(self, target: Path) -> None:
        """Copy the last commit, in whatever format it is, into a new SQLite file, and check it."""
        try:
            _make_private(target)
            with closing(sqlite3.connect(target)) as copy, self._snapshots.lock:
                self._snapshots.db.backup(copy)
                if (verdict := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                    raise self.damaged(verdict.splitlines()[-1])
        except sqlite3.Error as error:
            raise InputError(f"{target.parent}: {error}") from None

    def close(self) -> None:
        """Close the database, and let another service have the folder."""
        for connection in (self._reader, self._snapshots, self._writer):
            with connection.lock:
                connection.db.close()
        if self._claim is not None:
            os.close(self._claim)

    def _claimed(self) -> int:
        """Lock the folder for this process. The system lifts the lock however the process ends."""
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
        """Check that the file is a sound state, and create the tables if it is a new one."""
        application, version = self.rows(
            "SELECT * FROM pragma_application_id, pragma_user_version"
        )[0]
        blank = not self.rows("SELECT 1 FROM sqlite_master")
        used = self._claim is not None and os.fstat(self._claim).st_size
        if (blank and (used or not owner)) or (not blank and application != _APPLICATION):
            raise self.damaged(f"{FILE} is empty or gone" if blank else "it is another program's")
        self.refuse_if_newer(version)
        with self._explained():
            # Without the last two, macOS leaves a commit in the disk's own cache.
            for setting in ("synchronous = FULL", "fullfsync = ON", "checkpoint_fullfsync = ON"):
                self._writer.execute(f"PRAGMA {setting}")
            for reader in (self._reader, self._snapshots):
                reader.execute("PRAGMA query_only = ON")
            if self._claim is None:
                return
            self._writer.execute("PRAGMA journal_mode = WAL")
            self._writer.execute("PRAGMA journal_size_limit = 67108864")
            # Some builds would write zeros over each old checkpoint as it is deleted.
            self._writer.execute("PRAGMA secure_delete = FAST")
            if blank:
                marks = f"PRAGMA application_id = {_APPLICATION}", f"PRAGMA user_version = {FORMAT}"
                with self.transaction() as db:
                    for statement in (*marks, *SCHEMA):
                        db.execute(statement)
            os.pwrite(self._claim, b"This folder holds a graphvigil state.\n", 0)
        # The archive may take minutes to read, and each segment is checked whenever it is.
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'archive'"
        for (table,) in self.rows(tables):
            if (verdict := self.rows("SELECT * FROM pragma_quick_check(?)", table)[0][0]) != "ok":
                raise self.damaged(verdict.splitlines()[-1])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn the errors of SQLite and of the disk into a `StateError` that says what to do."""
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            if type(error) is sqlite3.DatabaseError or "no such" in str(error):
                raise self.damaged(error) from None
            raise StateError(
                f"cannot write the state in {self.folder} ({error}). If the disk is full, make "
                "room and start again: nothing is lost, as reading goes on from the last commit"
            ) from None


def _make_private(path: Path) -> None:
    """Create a database's file if it is absent, and let only its owner read it and its log."""
    with suppress(FileExistsError):
        path.touch(_PRIVATE, exist_ok=False)
    for suffix in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError, PermissionError):  # another user's file is theirs to guard
            Path(f"{path}{suffix}").chmod(_PRIVATE)
