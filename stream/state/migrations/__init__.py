"""Brings a state of an earlier format up to the present one, a format at a time.

A migration works on tables and plain data, never on the working classes, and so stays right when
those change. It runs in one transaction, on either database: the store translates its statements
as it does all others. Formats 1 and 2 were only ever stored in SQLite, and use its own features.
"""

import logging
import shutil
import time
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
_NAP = 0.05


def migrate(
    store: Store, check: Callable[[], object], pause: Callable[[], None] = lambda: None
) -> None:
    """Migrate a state if it is old. `check` raises unless the result opens, and nothing is
    committed until it has passed. Of a folder, a copy is kept until then too.

    Only the leader may migrate a shared state, so this waits until an earlier release has stopped
    leading. It calls `pause` meanwhile.
    """
    copy = store.folder / "before-migration" if store.folder else None
    if store.format < FORMAT and not store.lead():
        log.info("The state has an earlier format. It is migrated once its leader has stopped.")
        while store.format < FORMAT and not store.lead():
            pause()
            time.sleep(_NAP)
    if (old := store.format) < FORMAT:
        log.info("Migrating the state from format %d to %d.", old, FORMAT)
        if copy:
            shutil.rmtree(copy, ignore_errors=True)
            back_up(store, copy)
        with store.transaction() as db:
            store.begin_migration(db, FORMAT)
            for number in range(old, FORMAT):
                with store.decoding():
                    MIGRATIONS[number](store, db)
            check()
    if copy:
        (copy.parent / SUBSCRIPTIONS_FILE).unlink(missing_ok=True)
        shutil.rmtree(copy, ignore_errors=True)
