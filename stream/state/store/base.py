"""The interface of the store, which every read and write of a state passes, and its errors."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from graphvigil.stream.errors import InputError
from graphvigil.stream.state.store.tables import FORMAT

LEASE = 5
"""The seconds after a leader's last sign of life at which another service may take over."""


class StateError(InputError):
    """The database that holds the service's persistent state cannot be read or written."""


class NoStateError(StateError):
    """No service has created the state yet."""


class InUseError(StateError):
    """Another process holds the state."""


class UnavailableError(StateError):
    """The state cannot be used for now. A transaction that raises this may have been stored."""


class DeposedError(UnavailableError):
    """A service that is not the leader has tried to do the leader's work."""

    def __str__(self) -> str:
        return "another service leads now"


class Transaction(ABC):
    """An open transaction of the store. It is the only one, so nothing changes beside it."""

    @abstractmethod
    def execute(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Run one SQL statement, and return its rows."""

    @abstractmethod
    def executemany(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Run one SQL statement for each row of values, in order."""

    def numbers(self, counter: str, count: int = 1) -> range:
        """Draw the next `count` numbers of a named counter. They start at 1 and never recur."""
        if not count:
            return range(0)
        self.execute(
            """INSERT INTO counters VALUES (?, ?)
            ON CONFLICT (name) DO UPDATE SET value = counters.value + excluded.value""",
            (counter, count),
        )
        ((last,),) = self.execute("SELECT value FROM counters WHERE name = ?", (counter,))
        return range(last - count + 1, last + 1)

    def set_counter(self, counter: str, value: int) -> None:
        """Give a named counter a value."""
        self.execute(
            """INSERT INTO counters VALUES (?, ?)
            ON CONFLICT (name) DO UPDATE SET value = excluded.value""",
            (counter, value),
        )


class Store(ABC):
    """The interface to the database, SQLite or PostgreSQL, that holds the service's persistent
    state. Any thread may use it."""

    name: str
    """Where the state is, for messages. It holds no secret."""
    folder: Path | None = None
    """The state's folder, if it is on the local disk."""
    shared = False
    """Whether several services can use the state, of which one leads."""

    @abstractmethod
    def transaction(self, *, any_member: bool = False) -> AbstractContextManager[Transaction]:
        """Open a transaction, which is stored whole and durably when the block ends, or not at
        all. Transactions run one after another.

        It raises `DeposedError` unless this service leads, or it is for `any_member`.
        """

    @abstractmethod
    def rows(self, query: str, *values: object) -> list[Any]:
        """Return the rows of a query. It sees the calling thread's open transaction or snapshot,
        and otherwise the last commit. It neither waits for a transaction nor holds one up."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]:
        """Within the block, all queries of the calling thread see the same commit. A block within
        another sees the outer one's."""

    @property
    @abstractmethod
    def format(self) -> int:
        """The number of the format in which the state is stored."""

    @abstractmethod
    def begin_migration(self, db: Transaction, to_format: int) -> None:
        """Prepare the open transaction `db` for a migration, which may take long: when it commits,
        the database's format version becomes `to_format`."""

    @abstractmethod
    def close(self) -> None:
        """Close the database, and let another service have the state."""

    @property
    def leading(self) -> bool:
        """Whether this service leads, as far as it knows. The owner of a folder always does."""
        return True

    def lead(self) -> bool:
        """Become the leader unless another service is. Return whether this one now leads."""
        return True

    def resign(self) -> None:  # noqa: B027
        """Let another service lead at once."""

    def counter(self, name: str) -> int:
        """Return a named counter's value, such as the last number drawn from it, or 0."""
        return sum(n for (n,) in self.rows("SELECT value FROM counters WHERE name = ?", name))

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Within the block, a stored record that cannot be decoded is reported as damage."""
        try:
            yield
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, zlib.error) as error:
            raise self.damaged(error) from None

    def damaged(self, cause: object) -> StateError:
        """Make the error for a state that cannot be trusted."""
        return StateError(
            f"the state in {self.name} is damaged ({cause}). Move it away, and restore a backup "
            "or start again from the beginning of the sources"
        )

    def refuse_if_newer(self, stored_format: int) -> None:
        """Raise `StateError` if the state's format is from a later release."""
        if stored_format > FORMAT:
            raise StateError(
                f"the state in {self.name} has format {stored_format}, from a newer graphvigil. "
                f"This one reads up to format {FORMAT}; upgrade it"
            )
