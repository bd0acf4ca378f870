"""The subscriptions made through the API. They hold secrets, so they stay out of the database."""

import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import pydantic

from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.subscriptions import Subscription
from graphvigil.stream.state.store import StateError

FILE = "subscriptions.json"


def read(folder: Path) -> list[Subscription]:
    """The subscriptions that the API has made in a state folder."""
    try:
        return pydantic.TypeAdapter(list[Subscription]).validate_json((folder / FILE).read_bytes())
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "it is damaged")
        raise StateError(f"{folder / FILE}: {cause}; restore it from a backup") from None


def encoded(subscriptions: Iterable[Subscription]) -> bytes:
    """Some subscriptions as JSON, secrets and all."""
    plain = [subscription.model_dump(exclude_none=True) for subscription in subscriptions]
    try:
        reveal = pydantic.SecretStr.get_secret_value
        return json.dumps(plain, default=reveal, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise InputError("some text holds half of a surrogate pair") from None


def write(folder: Path, subscriptions: Iterable[Subscription]) -> None:
    """Whole or not at all, and for its owner's eyes only."""
    try:
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            path = Path(draft, FILE)
            path.touch(0o600)
            path.write_bytes(encoded(subscriptions))
            _sync(path)
            path.replace(folder / FILE)
        _sync(folder)
    except OSError as error:
        raise StateError(f"cannot write {folder / FILE}: {error.strerror}") from None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
