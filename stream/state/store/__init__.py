"""The store: the database that holds a state, behind one narrow interface.

`base` has the interface and `tables` the schema. Statements are written once, in the SQL that
SQLite and PostgreSQL share, with `?` or `?1` for their values.
"""

from pathlib import Path

from graphvigil.stream.state.store.base import (
    InUseError,
    NoStateError,
    StateError,
    Store,
    Transaction,
)
from graphvigil.stream.state.store.sqlite import SqliteStore
from graphvigil.stream.state.store.tables import FORMAT

__all__ = [
    "FORMAT",
    "InUseError",
    "NoStateError",
    "StateError",
    "Store",
    "Transaction",
    "open_store",
]


def open_store(location: Path, *, owner: bool) -> Store:
    """Open the store that the setting `state` names.

    A service opens it as an `owner`, which creates an absent state. A command that only looks at
    the state is no owner, and can run beside the service.
    """
    return SqliteStore(location, owner=owner)
