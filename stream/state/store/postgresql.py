"""A store in a schema of a PostgreSQL database, which any number of services may share.

The one row of the table `lease` orders all writes, and says who leads:

- Every transaction first locks that row, so transactions run one after another, as in SQLite.
- A service becomes the leader by raising the row's `epoch`, once the row has expired.
- A leader's transaction fails unless the epoch is still its own, and renews the lease as it ends.
  So a leader that was frozen or cut off can never commit after another has taken over.
- Whoever waits for the lock ends the session of a holder that has been silent for a whole lease.

Only the database's clock is read.
"""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from graphvigil.stream.settings.state import DatabaseUrl
from graphvigil.stream.state.store.base import (
    LEASE,
    DeposedError,
    NoStateError,
    StateError,
    Store,
    Transaction,
    UnavailableError,
)
from graphvigil.stream.state.store.connection import Connection
from graphvigil.stream.state.store.tables import BULKY, FORMAT, SCHEMA

_RENEW_EVERY, _LONGEST_WAIT = 1.0, 60.0
_BEGIN = """BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '250ms';
    SELECT epoch FROM lease FOR UPDATE; SET LOCAL lock_timeout = 0"""
_RENEW = f"UPDATE lease SET expires = clock_timestamp() + interval '{LEASE} s'"
_MIGRATING = "graphvigil migrating"
_EVICT = f"""SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE relation = 'lease'::regclass AND mode = 'RowShareLock' AND datname = current_database()
    AND application_name != '{_MIGRATING}'
    AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '{LEASE} s'"""


class PostgresStore(Store):
    """The state in PostgreSQL. An `owner` creates it if it is absent."""

    shared = True

    def __init__(self, url: DatabaseUrl, *, owner: bool) -> None:
        try:
            given: dict[str, Any] = conninfo_to_dict(url.for_libpq)
        except (psycopg.Error, ValueError):  # their messages quote the address
            raise StateError("`state` is not a valid PostgreSQL connection URI") from None
        self.name, self._schema = url.place, url.schema
        member = f"graphvigil {socket.gethostname()[:40]}:{os.getpid()}"
        parameters = {"application_name": member, **given, "client_encoding": "UTF8"}
        setup = f"""SET search_path = "{url.schema}"; SET statement_timeout = 0;
            SET lock_timeout = 0; SET idle_in_transaction_session_timeout = '5min'"""
        self._connections = [Connection(parameters, setup, self.name) for _ in range(3)]
        self._writer, self._reader, self._snapshots = self._connections
        self._epoch: int | None = None
        """The epoch of the lease, while this service believes that it leads."""
        self._closing = threading.Event()
        try:
            self._prepare(owner)
        except BaseException:
            self.close()
            raise
        if owner:
            threading.Thread(target=self._keep_lease, name="lease", daemon=True).start()

    @contextmanager
    def transaction(self, *, any_member: bool = False) -> Iterator[Transaction]:
        """Open a transaction. Unless it is for `any_member`, it checks and renews the lease."""
        with self._writer.lock:
            epoch = self._begin()
            with self._writer.transaction():
                if not any_member and epoch != self._epoch:
                    self._epoch = None
                    raise DeposedError
                yield self._writer
                self._writer.script("COMMIT" if any_member else f"{_RENEW}; COMMIT")

    def rows(self, query: str, *values: object) -> list[Any]:
        """Return the rows of a query, as the calling thread sees the state."""
        for connection in (self._writer, self._snapshots):
            if connection.thread == threading.get_ident():
                return connection.execute(query, values)
        with self._reader.lock:
            return _afresh(self._reader, lambda: self._reader.execute(query, values))

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Within the block, all queries of the calling thread see the same commit."""
        with (connection := self._snapshots).lock:
            if connection.thread:
                yield
                return
            begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
            _afresh(connection, lambda: connection.script(begin))
            with connection.transaction():
                yield

    @property
    def format(self) -> int:
        """The number of the format in which the state is stored."""
        return int(self.rows("SELECT format FROM lease")[0][0])

    def begin_migration(self, db: Transaction, to_format: int) -> None:
        """Have a transaction leave the state in another format. It may be silent for longer than a
        lease, so it goes by a name that keeps others from ending it."""
        db.execute(f"SET LOCAL application_name = '{_MIGRATING}'")
        db.execute("UPDATE lease SET format = ?", (to_format,))

    @property
    def leading(self) -> bool:
        """Whether this service held the lease at its last transaction."""
        return self._epoch is not None

    def lead(self) -> bool:
        """Take the lease if it has expired. Return whether this service now leads."""
        if not self.leading and self._vacant():
            with self._writer.lock:
                with self.transaction(any_member=True) as db:
                    taken = self._vacant() and db.execute(
                        f"{_RENEW}, epoch = epoch + 1 RETURNING epoch"
                    )
                self._epoch = taken[0][0] if taken else None
        return self.leading

    def resign(self) -> None:
        """Give up the lease. If the database is away, the lease soon expires instead."""
        with self._writer.lock, suppress(StateError):
            epoch, self._epoch = self._epoch, None
            if epoch is not None:
                with self.transaction(any_member=True) as db:
                    db.execute("UPDATE lease SET expires = '-infinity' WHERE epoch = ?", (epoch,))

    def close(self) -> None:
        """Give up the lease, and close the connections."""
        self._closing.set()
        self.resign()
        for connection in self._connections:
            connection.close()

    def _vacant(self) -> bool:
        """Whether the leader's lease has expired. Raises `StateError` if the state's format is too
        new for this release."""
        ((expired, stored),) = self.rows("SELECT expires < clock_timestamp(), format FROM lease")
        self.refuse_if_newer(stored)
        return bool(expired)

    def _begin(self) -> int:
        """Begin a write transaction by locking the row that holds the leader's lease, and return
        the lease's epoch, a number that rises with each new leader."""
        writer, deadline = self._writer, time.monotonic() + _LONGEST_WAIT
        while time.monotonic() < deadline:
            try:
                return int(_afresh(writer, lambda: writer.script(_BEGIN))[0][0])
            except TimeoutError:
                writer.roll_back()
                writer.script(_EVICT)
            except StateError:
                writer.roll_back()
                raise
        raise UnavailableError(f"another session keeps the state in {self.name} locked")

    def _keep_lease(self) -> None:
        """Renew the lease between commits. The service's own thread reports any failure."""
        while not self._closing.wait(_RENEW_EVERY):
            with suppress(StateError):
                if self.leading:
                    with self.transaction():
                        pass

    def _prepare(self, owner: bool) -> None:
        """Check that the schema holds a state, and create the tables if it holds nothing."""
        if (encoding := self.rows("SHOW server_encoding")[0][0]) not in ("UTF8", "SQL_ASCII"):
            raise StateError(f"the database {self.name} has the encoding {encoding}, not UTF8")
        if owner and not self._tables():
            self._create()
        if not (tables := self._tables()):
            raise NoStateError(f"{self.name} holds no state yet; `graphvigil run` makes it")
        if "lease" not in tables:
            raise StateError(f"{self.name} holds another program's tables; name another `schema`")
        self.refuse_if_newer(self.format)

    def _tables(self) -> list[str]:
        query = "SELECT tablename FROM pg_tables WHERE schemaname = ?"
        return [name for (name,) in self.rows(query, self._schema)]

    def _create(self) -> None:
        """Create the state, unless another service has just done so."""
        db = self._writer
        lock = f"SELECT pg_advisory_xact_lock(hashtext('graphvigil {self._schema}'))"
        db.script(f"BEGIN ISOLATION LEVEL READ COMMITTED; {lock}")
        with db.transaction():
            if self._tables():
                return
            # `IF NOT EXISTS` would need the right to create a schema even where there is one.
            if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", self._schema):
                db.execute(f'CREATE SCHEMA "{self._schema}"')
            for statement in SCHEMA:
                db.execute(statement)
            for table in BULKY:  # to compress these would cost more time than it saves
                db.execute(f"ALTER TABLE {table} ALTER data SET STORAGE EXTERNAL")
            db.execute("CREATE TABLE lease (format INTEGER, epoch INTEGER, expires TIMESTAMPTZ)")
            db.execute("INSERT INTO lease VALUES (?, 0, '-infinity')", (FORMAT,))
            db.script("COMMIT")


def _afresh(connection: Connection, start: Callable[[], list[Any]]) -> list[Any]:
    """Run a query, or begin a transaction. If the server had ended the connection while it was
    idle, try once more on a new one."""
    if connection.connected:
        with suppress(UnavailableError):
            return start()
    return start()
