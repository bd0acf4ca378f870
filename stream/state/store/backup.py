"""Copies a state into a backup folder."""

import shutil
from pathlib import Path

from graphvigil.stream.errors import InputError
from graphvigil.stream.state.store.base import Store
from graphvigil.stream.state.store.sqlite import FILE, SqliteStore

SUBSCRIPTIONS_FILE = "subscriptions.json"
"""Where a state folder of format 1 or 2 keeps the subscriptions that the API has made."""


def back_up(store: Store, target: Path) -> None:
    """Copy a state's last commit into a folder, which is then a state folder itself. The database
    file gets its name only once it is whole."""
    if (target / FILE).exists():
        raise InputError(f"{target} holds a state already; name a new folder")
    assert isinstance(store, SqliteStore)
    draft = target / "partial"
    try:
        target.mkdir(0o700, parents=True, exist_ok=True)
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(0o700)
        store.copy_file(draft / FILE)
        if (subscriptions := store.folder / SUBSCRIPTIONS_FILE).exists():
            Path(shutil.copy(subscriptions, draft)).rename(target / SUBSCRIPTIONS_FILE)
        (draft / FILE).rename(target / FILE)
    except OSError as error:
        raise InputError(f"{target}: {error.strerror}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
