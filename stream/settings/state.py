"""The setting `state`: a local folder, or the address of a PostgreSQL database."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import pydantic

from graphvigil.stream.settings.base import beside_file

_SCHEMA = "graphvigil"
_URL = re.compile(r"postgres(?:ql)?://(?P<user>[^@/]*@)?(?P<place>[^@?]*)(?:\?(?P<query>[^@]*))?")


@dataclass(frozen=True)
class DatabaseUrl:
    """The address of the PostgreSQL database and schema that hold the service's state. Only
    `for_libpq` includes the password."""

    place: str
    """The server, the database and any other schema than the default, for messages."""
    schema: str
    for_libpq: str = field(repr=False)

    def __str__(self) -> str:
        return self.place


def _database_url(text: str) -> DatabaseUrl:
    """Parse a libpq connection URI, which may also have the parameter `schema`. One in which a part
    of the password could be taken for the server's name is refused, since errors show that name."""
    found = _URL.fullmatch(text)
    if not found or re.search(
        r":(?!\d*(,|$))", re.sub(r"\[.*?]", "", found["place"].split("/")[0])
    ):
        raise ValueError(
            "a database is given as postgresql://USER:PASSWORD@HOST:PORT/NAME; "
            "in the password write @ as %40 and / as %2F"
        )
    options = (found["query"] or "").split("&")
    named = [each for each in options if each.startswith("schema=")]
    schema = named[-1].removeprefix("schema=") if named else _SCHEMA
    if not re.fullmatch(r"[A-Za-z_][\w-]{0,62}", schema, re.ASCII):
        raise ValueError("a `schema` is named with up to 63 letters, digits, `_` and `-`")
    query = "&".join(each for each in options if each not in named)
    return DatabaseUrl(
        f"postgresql://{found['place']}{f'?schema={schema}' * (schema != _SCHEMA)}",
        schema,
        f"postgresql://{found['user'] or ''}{found['place']}{f'?{query}' * bool(query)}",
    )


def _location(given: object, info: pydantic.ValidationInfo) -> Path | DatabaseUrl:
    if isinstance(given, DatabaseUrl):
        return given
    if not isinstance(given, str | Path):
        raise ValueError("this is a folder, or an address such as postgresql://HOST/NAME")
    if isinstance(given, str) and "://" in given:
        return _database_url(given)
    return beside_file(Path(given), info)


StateLocation = Annotated[
    Path | DatabaseUrl, pydantic.PlainValidator(_location), pydantic.PlainSerializer(str)
]
