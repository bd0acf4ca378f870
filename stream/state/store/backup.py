"""Copies a state into a backup folder, or from one store into another."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from graphvigil.stream.errors import InputError
from graphvigil.stream.state.store.base import Store
from graphvigil.stream.state.store.sqlite import FILE, SqliteStore
from graphvigil.stream.state.store.tables import BULKY, TABLES

SUBSCRIPTIONS_FILE = "subscriptions.json"
"""Where a state folder of format 1 or 2 keeps the subscriptions that the API has made."""


def back_up(store: Store, target: Path) -> None:
    """Copy a state's last commit into a folder, which is then a state folder itself. The database
    file gets its name only once it is whole."""
    if (target / FILE).exists():
        raise InputError(f"{target} holds a state already; name a new folder")
    draft = target / "partial"
    try:
        target.mkdir(0o700, parents=True, exist_ok=True)
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(0o700)
        if isinstance(store, SqliteStore):
            store.copy_file(draft / FILE)
            if (subscriptions := store.folder / SUBSCRIPTIONS_FILE).exists():
                Path(shutil.copy(subscriptions, draft)).rename(target / SUBSCRIPTIONS_FILE)
        else:
            with closing(SqliteStore(draft, owner=True)) as backup:
                copy_rows(store, backup)
        (draft / FILE).rename(target / FILE)
    except OSError as error:
        raise InputError(f"{target}: {error.strerror}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def copy_rows(source: Store, target: Store) -> None:
    """Copy one commit of a state of the present format into an empty state, all or nothing."""
    with source.snapshot(), target.transaction() as db:
        if any(db.execute(f"SELECT 1 FROM {table} LIMIT 1") for table in TABLES):
            raise InputError(f"{target.name} holds a state already; name an empty one")
        for table in TABLES:
            for page in _pages(source, table):
                db.executemany(f"INSERT INTO {table} VALUES ({_marks(len(page[0]))})", page)


def _pages(store: Store, table: str) -> Iterator[list[Any]]:
    """The rows of a table in the order of its key, a few megabytes at a time."""
    width = 2 if "PRIMARY KEY (" in TABLES[table] else 1
    key = ", ".join(column.split()[0] for column in TABLES[table][1:].split(",")[:width])
    order = f"ORDER BY {key} LIMIT {8 if table in BULKY else 1000}"
    page = store.rows(f"SELECT * FROM {table} {order}")
    while page:
        yield page
        later = f"SELECT * FROM {table} WHERE ({key}) > ({_marks(width)}) {order}"
        page = store.rows(later, *page[-1][:width])


def _marks(count: int) -> str:
    return ", ".join("?" * count)
