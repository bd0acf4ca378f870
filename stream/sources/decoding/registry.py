"""Reads Avro and JSON records whose schemas are in a schema registry with Confluent's API. Such a
record starts with a frame of a few bytes, which names its schema."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any
from urllib.parse import quote
from uuid import UUID

import msgspec

from graphvigil.stream.errors import EventError, InputError
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.events.decoding import frame_of
from graphvigil.stream.http import Client
from graphvigil.stream.settings.connections import SchemaRegistry
from graphvigil.stream.sources.partitions.partition import Decoder, Records

log = logging.getLogger(__name__)

Reader = Callable[[bytes], bytes]
"""Turns the bytes after a record's frame into JSON, or raises `EventError`."""
PATIENCE = 30.0
"""A registry that is starting, or lags behind its leader, may deny a schema for this long."""
_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_RETRY_WAITS = 1.0
_MOST_REFERENCES = 200
_BY_NUMBER, _BY_GUID = "/schemas/ids/", "/schemas/guids/"


class _Reference(msgspec.Struct):
    subject: str
    version: int


class _Schema(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _UnknownError(Exception):
    """The registry says that it has no such schema."""


class SchemaReader:
    """Turns records into JSON by the schemas of one schema registry.

    A thread fetches each schema when it is first needed, and keeps trying while the registry is
    down. With `debezium`, keys are read too, and Debezium's types of time.
    """

    def __init__(self, settings: SchemaRegistry, *, debezium: bool = False) -> None:
        try:
            from graphvigil.stream.sources.decoding import avro
        except ImportError:
            raise InputError(
                "`schema_registry` needs fastavro: pip install 'graphvigil[avro]'"
            ) from None
        self._avro, self._debezium, self._settings = avro, debezium, settings
        self._client = Client(settings.url.get_secret_value().rstrip("/"))
        self._readers: dict[bytes, Reader] = {}
        self._wanted: dict[bytes, float | None] = {}
        """The frames whose schemas are being fetched, each with the time since when the registry
        has denied having it."""
        self._denied: set[bytes] = set()
        self._asked, self._closing = threading.Event(), threading.Event()
        self._fetched = threading.Condition()
        self.trouble: str | None = None
        """The reason why records are waiting for the registry, or None."""
        self._thread = threading.Thread(target=self._work, name="schema-registry", daemon=True)

    def before(self, decoder: Decoder) -> Decoder:
        """Wrap a JSON decoder so that it accepts records in a schema registry's wire format. Their
        schemas must already have been fetched with `ready`."""

        def decode(records: Records, now: float) -> Batch:
            if records.retried:
                self._ask_again(records)
            keys = records.keys
            if self._debezium and keys:
                keys = self._unframed(keys, records.faults)
            values = self._unframed(records.values, records.faults)
            return decoder(replace(records, values=values, keys=keys), now)

        return decode

    def ready(self, records: Records, wait: float = 0.0) -> bool:
        """Whether the schemas of all the records have been fetched, within `wait` seconds. Missing
        ones are requested."""
        frames = self._frames(records)
        with self._fetched:
            for frame in frames - self._readers.keys() - self._wanted.keys():
                self._wanted[frame] = None
                self._asked.set()
            if self._wanted and self._thread.ident is None:
                self._thread.start()
            return self._fetched.wait_for(lambda: frames <= self._readers.keys(), wait)

    def close(self) -> None:
        """Stop the thread that fetches schemas."""
        self._closing.set()
        self._asked.set()

    def _frames(self, records: Records) -> set[bytes]:
        framed = chain(records.values, (self._debezium and records.keys) or ())
        return set(map(frame_of, framed)) - {b""}

    def _unframed(self, records: Sequence[bytes | None], faults: dict[int, str]) -> list[Any]:
        """Convert records in a schema registry's wire format to JSON. A record without a schema id
        stays as it is. So does an unreadable one, whose error is added to `faults`."""
        plain, readers, absent = list(records), self._readers, self._not_there
        for index, raw in enumerate(plain):
            if raw and (frame := frame_of(raw)):
                try:
                    plain[index] = readers.get(frame, absent)(raw[len(frame) :])
                except EventError as error:
                    faults.setdefault(index, str(error))
        return plain

    def _ask_again(self, records: Records) -> None:
        """Request once more the denied schemas of a retried record. Only the first record to need a
        schema waits for it."""
        with self._fetched:
            for frame in self._frames(records) & self._denied:
                self._denied.remove(frame)
                del self._readers[frame]
            wait = _RETRY_WAITS * self._frames(records).isdisjoint(self._wanted)
        self.ready(records, wait)

    def _not_there(self, raw: bytes) -> bytes:
        raise EventError(f"the schema registry at {self._client.host} did not give its schema")

    def _work(self) -> None:
        pause = _PAUSE
        while self._asked.wait(pause if self._wanted else None) or self._wanted:
            self._asked.clear()
            if self._closing.is_set():
                break
            trouble = self._fetch_wanted()
            if trouble and not self.trouble:
                log.warning("Reading waits, as %s.", trouble)
            self.trouble, pause = trouble, min(2 * pause, _LONGEST_PAUSE) if trouble else _PAUSE
        self._client.close()

    def _fetch_wanted(self) -> str | None:
        trouble = None
        for frame, denied_since in list(self._wanted.items()):
            schema_id = UUID(bytes=frame[1:]) if frame[0] else int.from_bytes(frame)
            now, denied = time.monotonic(), set[bytes]()
            try:
                reader = self._reader(schema_id)
            except ConnectionError as error:
                with self._fetched:
                    self._wanted = dict.fromkeys(self._wanted)
                return f"the schema registry is not answering: {error}"
            except _UnknownError:
                denial = f"the schema registry at {self._client.host} has no schema {schema_id}"
                self._wanted[frame] = denied_since = denied_since or now
                if now < denied_since + PATIENCE:
                    trouble = denial
                    continue
                reader, denied = _refusing(denial), {frame}
            with self._fetched:
                self._denied |= denied
                self._readers[frame] = reader
                del self._wanted[frame]
                self._fetched.notify_all()
        return trouble

    def _reader(self, schema_id: int | UUID) -> Reader:
        if isinstance(schema_id, int) and schema_id >= 2**31:
            return _refusing("it starts with a zero byte, but not with the id of a schema")
        schema = self._get(f"{_BY_GUID if isinstance(schema_id, UUID) else _BY_NUMBER}{schema_id}")
        if schema.schema_type == "JSON":
            return lambda raw: raw
        if schema.schema_type not in (None, "AVRO"):
            return _refusing(f"its schema is {schema.schema_type:.20}, and not Avro or JSON")
        try:
            return self._avro.reader(self._with_references(schema, set()), self._debezium)
        except EventError as error:
            return _refusing(f"its schema, {schema_id}, cannot be used: {error}")

    def _with_references(self, schema: _Schema, seen: set[str]) -> list[str]:
        """Return the texts of a schema and of all that it refers to, each before the schemas that
        need it."""
        texts = []
        for reference in schema.references or ():
            path = f"/subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
            if len(seen) > _MOST_REFERENCES:
                raise EventError(f"it refers to more than {_MOST_REFERENCES} others")
            if path not in seen:
                seen.add(path)
                texts += self._with_references(self._get(path), seen)
        return [*texts, schema.schema]

    def _get(self, path: str) -> _Schema:
        """Fetch one schema. Raises `_UnknownError` if the registry says that it has none, and
        `ConnectionError` for any other answer."""
        settings = self._settings
        login = settings.password and (settings.username, settings.password.get_secret_value())
        trusted = str(settings.ssl_cafile) if settings.ssl_cafile else True
        with self._client.request("GET", path, auth=login, verify=trusted) as answer:
            status, body = answer.status_code, answer.content
        if status == 404 and path.startswith(_BY_GUID):  # many registries lack this part of the API
            raise _UnknownError
        try:
            if status == 200:
                return msgspec.json.decode(body, type=_Schema)
            code = msgspec.json.decode(body, type=dict).get("error_code")
            if status == 404 and code in (40401, 40402, 40403):
                raise _UnknownError
        except msgspec.DecodeError:
            pass
        advice = "the credentials" if status in (401, 403) else "the `url`"
        raise ConnectionError(
            f"{self._client.host} answered {status}, with no schema"
            + f"; check {advice}" * (status < 500)
        )


def _refusing(reason: str) -> Reader:
    def refuse(raw: bytes) -> bytes:
        raise EventError(reason)

    return refuse
