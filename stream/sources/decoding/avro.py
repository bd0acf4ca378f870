"""Makes JSON of Avro records, each by the schema that it was written with."""

from collections.abc import Callable
from io import BytesIO
from typing import Any

import fastavro
import msgspec
from fastavro.read import LOGICAL_READERS

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.decoding import FRAME, MAX_EVENT_BYTES
from graphvigil.stream.sources.decoding.debezium.columns import LOCAL_TIMES
from graphvigil.stream.sources.decoding.mappings import local_time

_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode

for _name, _unit in LOCAL_TIMES.items():
    for _kind in ("int", "long"):
        LOGICAL_READERS[f"{_kind}-{_name}"] = lambda n, *_, unit=_unit: local_time(n, unit)


def reader(schemas: list[str], debezium: bool) -> Callable[[bytes], bytes]:
    """What reads the framed records of the last of some schemas, which may refer to the others.

    Decimals become numbers, dates and times ISO 8601, and bytes base64.
    """
    named: dict[str, Any] = {}
    try:
        for text in schemas:
            plain = msgspec.json.decode(text)
            schema = fastavro.parse_schema(_with_times(plain) if debezium else plain, named)
    except Exception as error:  # the library has no common kind for these
        raise EventError(f"{type(error).__name__}: {error!s:.200}") from None
    read = fastavro.schemaless_reader

    def as_json(raw: bytes) -> bytes:
        if len(raw) > MAX_EVENT_BYTES:
            raise EventError(f"the event is larger than {MAX_EVENT_BYTES:,} bytes")
        (source := BytesIO(raw)).seek(FRAME)
        try:
            text = _encode(read(source, schema, None))
        except Exception as error:
            raise EventError(f"it is not Avro of its schema ({type(error).__name__})") from None
        if source.tell() < len(raw):
            raise EventError("it is not Avro of its schema (bytes are left over)")
        return text

    return as_json


def _with_times(schema: Any) -> Any:
    """Debezium names its dates and times in `connect.name`, which Avro knows nothing of."""
    if isinstance(schema, list):
        return list(map(_with_times, schema))
    if not isinstance(schema, dict):
        return schema
    inner = {key: _with_times(schema[key]) for key in ("type", "fields") if key in schema}
    name = schema.get("connect.name")
    return schema | inner | ({"logicalType": name} if name in LOCAL_TIMES else {})
