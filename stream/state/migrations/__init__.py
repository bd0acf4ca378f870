"""Brings a state of an earlier format up to the present one, a format at a time.

A migration works on tables and plain data, never on the working classes, and so stays right when
those change. It runs in one transaction.
"""

import logging
import shutil
from collections.abc import Callable

from graphvigil.stream.state.migrations import format_1, format_2
from graphvigil.stream.state.store import FORMAT, Store, Transaction
from graphvigil.stream.state.store.backup import SUBSCRIPTIONS_FILE, back_up

log = logging.getLogger(__name__)

MIGRATIONS: dict[int, Callable[[Store, Transaction], None]] = {
    1: format_1.migrate,
    2: format_2.migrate,
}
"""By the format that each starts from."""


def migrate(store: Store, check: Callable[[], object]) -> None:
    """Migrate a state if it is old. `check` raises unless the result opens, and until it has
    passed and all has been committed, a copy of the old state is kept."""
    if not store.folder:
        return  # the earlier formats were stored only in folders
    copy = store.folder / "before-migration"
    if (old := store.format) < FORMAT:
        log.info("Migrating the state from format %d to %d.", old, FORMAT)
        shutil.rmtree(copy, ignore_errors=True)
        back_up(store, copy)
        with store.transaction() as db:
            for number in range(old, FORMAT):
                with store.decoding():
                    MIGRATIONS[number](store, db)
                db.execute(f"PRAGMA user_version = {number + 1}")
            check()
    (store.folder / SUBSCRIPTIONS_FILE).unlink(missing_ok=True)
    shutil.rmtree(copy, ignore_errors=True)
