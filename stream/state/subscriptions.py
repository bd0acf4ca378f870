"""The subscriptions that were made through the API, stored with their secrets."""

import json
from operator import methodcaller
from pathlib import Path

import pydantic

from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.subscriptions import Subscription
from graphvigil.stream.state.store import StateError, Store, Transaction
from graphvigil.stream.state.store.backup import SUBSCRIPTIONS_FILE


def read(store: Store) -> list[Subscription]:
    """Return the subscriptions that the API has made, the oldest first."""
    try:
        if store.folder and store.format < 3:
            return [Subscription.model_validate(plain) for plain in of_format_2(store.folder)]
        rows = store.rows("SELECT data FROM subscriptions ORDER BY number")
        return [Subscription.model_validate_json(data) for (data,) in rows]
    except pydantic.ValidationError:
        raise store.damaged("a subscription cannot be read") from None


def add(db: Transaction, subscription: Subscription) -> None:
    """Store a subscription under a name that no stored one has."""
    plain, reveal = subscription.model_dump(exclude_none=True), methodcaller("get_secret_value")
    try:
        data = json.dumps(plain, default=reveal, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise InputError("some text holds half of a surrogate pair") from None
    row = subscription.name, *db.numbers("subscriptions"), data
    db.execute("INSERT INTO subscriptions VALUES (?, ?, ?)", row)


def delete(db: Transaction, name: str) -> None:
    """Delete the subscription of that name, if there is one."""
    db.execute("DELETE FROM subscriptions WHERE name = ?", (name,))


def of_format_2(folder: Path) -> list[dict[str, object]]:
    """Return as plain data the subscriptions that formats 1 and 2 kept in a file of their own."""
    path = folder / SUBSCRIPTIONS_FILE
    try:
        return pydantic.TypeAdapter(list[dict[str, object]]).validate_json(path.read_bytes())
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "it is damaged")
        raise StateError(f"{path}: {cause}; restore it from a backup") from None
