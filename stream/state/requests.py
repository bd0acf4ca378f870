"""Requests of the commands `rejected` and `parked` to retry or drop stored records and alerts.

Two connections that write to one database can, rarely, corrupt it under SQLite before 3.51.3. So
with a state in a folder, a command leaves its request in a file for the folder's owner.
"""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from tempfile import NamedTemporaryFile
from typing import Literal

import msgspec

from graphvigil.stream.records import Record
from graphvigil.stream.state.store import InUseError, StateError, Store, open_store

Action = Literal["retry rejected", "retry parked", "drop parked"]
_SUFFIX, _LOAD = ".request", "pending.load"
_PATIENCE, _NAP = 10.0, 0.05
_STATEMENTS = {
    "retry rejected": "UPDATE rejected SET retry = 1 WHERE number > ? AND number <= ?",
    "retry parked": "UPDATE parked SET retry = 1 WHERE alert > ? AND alert <= ?",
    "drop parked": "DELETE FROM parked WHERE alert > ? AND alert <= ?",
}


class Request(Record):
    """A request to retry or drop the stored rejected records, or the alerts that a destination
    refused, whose numbers are above `after` and at most `last`."""

    action: Action
    after: int
    last: int


def submit(store: Store, request: Request) -> None:
    """Carry out a request, or if a service owns the folder, wait a little for it to do so."""
    if not (folder := store.folder):
        return _apply(store, request)
    draft = folder / f"{time.time_ns()}-{os.getpid()}"
    try:
        draft.write_bytes(msgspec.json.encode(request))
        draft.chmod(0o644)  # the service may be another user
        path = draft.rename(draft.with_suffix(_SUFFIX))
    except OSError as error:
        raise StateError(f"cannot write to {folder}: {error.strerror}") from None
    deadline = time.monotonic() + _PATIENCE
    while path.exists() and time.monotonic() < deadline:
        with suppress(InUseError), closing(open_store(folder, owner=True)) as owned:
            return carry_out(owned)
        time.sleep(_NAP)


def carry_out(store: Store) -> None:
    """Carry out the requests that wait in the state's folder, in order."""
    for path in sorted(store.folder.glob(f"*{_SUFFIX}") if store.folder else ()):
        with suppress(msgspec.DecodeError):  # a power cut can leave one empty
            _apply(store, msgspec.json.decode(path.read_bytes(), type=Request))
        path.unlink()


def _apply(store: Store, request: Request) -> None:
    with store.transaction(any_member=True) as db:
        db.execute(_STATEMENTS[request.action], (request.after, request.last))


class PendingLoad:
    """Stores the one batch of events that `graphvigil load` has left for the service to apply.

    With a state folder it is a file, since two writers can corrupt a database of an older SQLite.
    Otherwise it is a row of the database.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._path = store, store.folder and store.folder / _LOAD

    def waits(self) -> bool:
        """Whether the events of a `graphvigil load` are waiting for the service."""
        if self._path:
            return self._path.exists()
        return bool(self._store.rows("SELECT 1 FROM memory WHERE key = ?", _LOAD.encode()))

    def read(self) -> bytes | None:
        """Return the encoded events that `graphvigil load` has left for the service, or None."""
        if not self._path:
            rows = self._store.rows("SELECT data FROM memory WHERE key = ?", _LOAD.encode())
            return bytes(rows[0][0]) if rows else None
        with self._explained(), suppress(FileNotFoundError):
            return self._path.read_bytes()
        return None

    def offer(self, data: bytes) -> None:
        """Store a load whole and durably, unless another already waits."""
        if not self._path:
            with self._store.transaction(any_member=True) as db:
                statement = "INSERT INTO memory VALUES (?, '', ?, NULL) ON CONFLICT DO NOTHING"
                db.execute(statement, (_LOAD.encode(), data))
            return
        with self._explained(), NamedTemporaryFile(dir=self._path.parent) as draft:
            draft.write(data)
            draft.flush()
            os.fchmod(draft.fileno(), 0o644)  # the service may be another user
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, self._path)

    def delete(self) -> None:
        """Delete the stored events of a `graphvigil load`, so that the next load can be stored."""
        if self._path:
            with self._explained():
                return self._path.unlink(missing_ok=True)
        with self._store.transaction() as db:
            db.execute("DELETE FROM memory WHERE key = ?", (_LOAD.encode(),))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StateError(f"cannot use {self._path}: {error.strerror}") from None
