"""The base class of the configuration's sections, and the types of value that they share."""

import difflib
import os
import re
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import pydantic
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    SecretStr,
)

from graphvigil.stream.events.times import DAY, parse_duration


def beside_file(path: Path, info: pydantic.ValidationInfo) -> Path:
    """Resolve a path in the configuration against the folder of the configuration's file."""
    return Path((info.context or {}).get("folder", "")) / os.path.expanduser(path)  # noqa: PTH111


def listed(value: object) -> object:
    """Split text at its commas into a list. Any other value is returned as it is."""
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _unless_none(value: object) -> object:
    return None if value is False or str(value).lower() in ("none", "off") else value


def _zone(name: object) -> ZoneInfo:
    try:
        return name if isinstance(name, ZoneInfo) else ZoneInfo(str(name))
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone's name, such as Europe/Paris") from None


def _url(secret: SecretStr) -> SecretStr:
    try:
        parts = urlsplit(secret.get_secret_value())
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound:
        raise ValueError("this is not an address such as https://example.org/hook")
    return secret


def _under_url(given: object) -> object:
    return {"url": given} if isinstance(given, str | list) else given


Url = Annotated[SecretStr, AfterValidator(_url)]
JustUrl = BeforeValidator(_under_url)
Zone = Annotated[ZoneInfo, PlainValidator(_zone), PlainSerializer(str)]
Optional = BeforeValidator(_unless_none)
Duration = Annotated[float, BeforeValidator(parse_duration), Field(le=36500 * DAY)]
Span = Annotated[Duration, Field(gt=0)]
File = Annotated[Path, AfterValidator(beside_file)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Names = Annotated[list[Name], BeforeValidator(listed), Field(min_length=1)]


class Section(pydantic.BaseModel):
    """A part of the configuration, in which an unknown key is an error."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @classmethod
    def known_keys(cls) -> list[str]:
        """Return the keys that this section accepts."""
        return list(cls.model_fields)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        """Refuse unknown keys, and drop those left empty, except for keys that an empty value turns
        off."""
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.known_keys():
                raise UnknownKeyError(str(key), cls.known_keys())
        return {
            k: v for k, v in given.items() if v is not None or k in ("http", "max_size", "hubs")
        }

    def agrees_with(self, other: Self, *keys: str) -> bool:
        """Whether this configuration section and `other` have the same value for each of the
        settings named in `keys`."""
        wanted = set(keys)
        return self.model_dump(mode="json", include=wanted) == other.model_dump(
            mode="json", include=wanted
        )

    def _one_of(self, *keys: str) -> Self:
        if sum(getattr(self, key) is not None for key in keys) != 1:
            raise ValueError(f"give exactly one of {' and '.join(f'`{key}`' for key in keys)}")
        return self


class UnknownKeyError(ValueError):
    """A key that its section does not have."""

    def __init__(self, key: str, known: list[str]) -> None:
        # A slip such as `secret:VALUE` makes a key of a secret.
        key = re.sub(r"(?s)(?<=\w)[^\w -].*", "…", key)
        nearest = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0)[0]
        super().__init__(f"unknown key `{key}`; the nearest known one is `{nearest}`")
        self.key = key
