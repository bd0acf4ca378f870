"""A connection to PostgreSQL that takes the SQL of SQLite, reconnects, and hides its password."""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import count
from typing import Any

import psycopg
from psycopg import errors

from graphvigil.stream.state.store.base import StateError, Transaction, UnavailableError

_TYPES = {"INTEGER": "BIGINT", "REAL": "FLOAT8", "BLOB": "BYTEA", "TEXT": 'TEXT COLLATE "C"'}
_TYPES["WITHOUT ROWID"] = ""
_DEFAULTS: dict[str, Any] = {"connect_timeout": 5, "tcp_user_timeout": 10_000}
_DEFAULTS |= {"keepalives_idle": 5, "keepalives_interval": 1, "keepalives_count": 5}
"""With these a cut network is noticed in seconds, where the system would take hours."""
_PASSING = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    errors.IdleInTransactionSessionTimeout,
    errors.ReadOnlySqlTransaction,
)
"""The errors of a database that is down, full, out of reach or changing its primary."""


class Connection(Transaction):
    """One connection, which is opened when it is needed. `setup` is run whenever it has been, and
    `place` names the state in errors. Whoever uses it must hold its `lock`."""

    def __init__(self, parameters: dict[str, Any], setup: str, place: str) -> None:
        self._parameters, self._setup, self._place = _DEFAULTS | parameters, setup, place
        self._db: psycopg.Connection[Any] | None = None
        self._closed, self.lock = False, threading.RLock()
        self.thread: int | None = None
        """The thread that has a transaction open on it."""

    def execute(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Run one SQL statement, and return its rows."""
        with self._cursor() as cursor:
            cursor.execute(_translated(statement), _escaped(values), binary=True)
            return list(map(_unescaped, cursor.fetchall())) if cursor.description else []

    def executemany(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Run one SQL statement for each row of values, without waiting for each answer."""
        if escaped := list(map(_escaped, rows)):
            with self._cursor() as cursor:
                cursor.executemany(_translated(statement), escaped)

    def script(self, statements: str) -> list[Any]:
        """Run several statements of PostgreSQL's own in one round trip. Return all their rows."""
        with self._cursor() as cursor:
            cursor.execute(statements, prepare=False)
            return [row for each in cursor.results() if each.description for row in each.fetchall()]

    @property
    def connected(self) -> bool:
        """Whether it was open when it was last used. The server may have ended it since."""
        return self._db is not None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Mark the transaction that has just begun as the calling thread's. It is rolled back
        unless the block commits it."""
        self.thread = threading.get_ident()
        try:
            yield
        finally:
            self.roll_back()
            self.thread = None

    def roll_back(self) -> None:
        """End any open transaction, and store nothing of it."""
        with suppress(psycopg.Error):
            if self._db:
                self._db.rollback()

    def close(self) -> None:
        """Close the connection to PostgreSQL for good, so that it does not reconnect."""
        with self.lock:
            self._closed = True
            self._disconnect()

    @contextmanager
    def _cursor(self) -> Iterator[psycopg.RawCursor[Any]]:
        """A cursor whose errors become a `StateError`. It never reconnects within a transaction,
        since the rest of that would then be committed alone."""
        if not self._db and (self._closed or self.thread):
            raise UnavailableError(f"the connection to {self._place} has ended")
        try:
            if not self._db:
                self._db = psycopg.connect(**self._parameters, autocommit=True)
                self._db.execute(self._setup)
            with psycopg.RawCursor(self._db) as cursor:
                yield cursor
        except errors.LockNotAvailable:
            raise TimeoutError from None
        except psycopg.Error as error:
            # An error's details can quote a row, and a row can hold a secret.
            cause = " ".join((error.diag.message_primary or str(error).split("\n")[0]).split())
            if isinstance(error, _PASSING) and not isinstance(error, errors.ProgramLimitExceeded):
                self._disconnect()
                raise UnavailableError(f"the database {self._place} is away: {cause}") from None
            raise StateError(f"cannot use the state in {self._place}: {cause}") from None

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
        self._db = None


@lru_cache(maxsize=1024)
def _translated(statement: str) -> str:
    """Spell the types and the placeholders of a SQLite statement as PostgreSQL does."""
    if statement.startswith(("CREATE TABLE", "ALTER TABLE")):
        statement = re.sub(rf"\b({'|'.join(_TYPES)})\b", lambda word: _TYPES[word[0]], statement)
    numbers = count(1)
    return re.sub(r"\?(\d*)", lambda mark: f"${mark[1] or next(numbers)}", statement)


def _escaped(values: Sequence[object]) -> list[object]:
    """PostgreSQL's text cannot hold U+0000, which a node's id can. So U+0000 and U+0001 are each
    stored as two characters, which keep the order of texts."""
    return [
        v.replace("\1", "\1\2").replace("\0", "\1\1") if isinstance(v, str) else v for v in values
    ]


def _unescaped(row: Sequence[object]) -> tuple[object, ...]:
    return tuple(
        v.replace("\1\1", "\0").replace("\1\2", "\1") if isinstance(v, str) else v for v in row
    )
