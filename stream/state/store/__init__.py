"""The store: the database that holds a state, behind one narrow interface.

`base` has the interface and `tables` the schema. Statements are written once, in the SQL that
SQLite and PostgreSQL share, with `?` or `?1` for their values.
"""

from importlib.util import find_spec
from pathlib import Path

from graphvigil.stream.settings.state import DatabaseUrl
from graphvigil.stream.state.store.base import (
    LEASE,
    DeposedError,
    InUseError,
    NoStateError,
    StateError,
    Store,
    Transaction,
    UnavailableError,
)
from graphvigil.stream.state.store.sqlite import SqliteStore
from graphvigil.stream.state.store.tables import FORMAT

__all__ = [
    "FORMAT",
    "LEASE",
    "DeposedError",
    "InUseError",
    "NoStateError",
    "StateError",
    "Store",
    "Transaction",
    "UnavailableError",
    "open_store",
]


def open_store(location: Path | DatabaseUrl, *, owner: bool) -> Store:
    """Open the store that the setting `state` names.

    A service opens it as an `owner`, which creates an absent state. A command that only looks at
    the state is no owner, and can run beside the service.
    """
    if isinstance(location, Path):
        return SqliteStore(location, owner=owner)
    if not find_spec("psycopg"):
        raise StateError(
            "a state in PostgreSQL needs an extra: pip install 'graphvigil[postgresql]'"
        )
    from graphvigil.stream.state.store.postgresql import PostgresStore

    return PostgresStore(location, owner=owner)
