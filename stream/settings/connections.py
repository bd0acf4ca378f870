"""Where events come from, and the brokers and clusters to connect to."""

from typing import Annotated, Literal, Self, get_args

import msgspec
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from graphvigil.stream.events.schema import OTHER_TIMES, Event
from graphvigil.stream.settings.base import (
    File,
    JustUrl,
    Name,
    Section,
    Span,
    UnknownKeyError,
    Url,
    listed,
)


def _server(text: str) -> str:
    if (
        {"/", "@"} & set(text)
        or not text
        or (":" in text and not text.rpartition(":")[2].isdecimal())
    ):
        shown = text.rpartition("@")[2]  # without any password
        raise ValueError(f"{shown!r} is not a broker's address such as 127.0.0.1:9092")
    return text


Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class Broker(Section):
    """The settings of a connection to a Kafka cluster, under kafka-python's names."""

    bootstrap_servers: Annotated[
        list[Annotated[str, AfterValidator(_server)]], BeforeValidator(listed), Field(min_length=1)
    ]
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    ssl_cafile: File | None = None
    ssl_certfile: File | None = None
    ssl_keyfile: File | None = None
    ssl_password: SecretStr | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    sasl_plain_username: str | None = None
    sasl_plain_password: SecretStr | None = None

    @pydantic.model_validator(mode="after")
    def _fits_protocol(self) -> Self:
        for key in Broker.model_fields:
            layer, given = key.partition("_")[0].upper(), getattr(self, key) is not None
            if layer in ("SSL", "SASL") and given and layer not in self.security_protocol:
                raise ValueError(f"`{key}` needs a `security_protocol` with {layer}")
            if layer == "SASL" and not given and layer in self.security_protocol:
                raise ValueError(f"{self.security_protocol} needs `{key}`")
        return self


class SchemaRegistry(Section):
    """A schema registry with Confluent's API."""

    url: Url
    username: str | None = None
    password: SecretStr | None = None
    ssl_cafile: File | None = None

    @pydantic.model_validator(mode="after")
    def _whole_login(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("`username` and `password` go together")
        return self


Schemas = Annotated[SchemaRegistry, JustUrl] | None


class KafkaInput(Broker):
    """The `kafka` section of a source: a cluster, and the topics to read from it."""

    topics: Annotated[list[Topic], BeforeValidator(listed), Field(min_length=1)]
    group_id: Name = "graphvigil"
    schema_registry: Schemas = None


class KafkaOutput(Broker):
    """A Kafka cluster, and the topic to write to."""

    topic: Topic


def as_compared(value: object) -> str:
    """Convert a value to text, with booleans in lower case, so that a source's `when` filter can be
    compared with a record's field."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _texts(given: object) -> object:
    return list(map(as_compared, given if isinstance(given, list) else [given]))


class EventMapping(Section):
    """One rule of a source's `map`: which input records it applies to, and how their fields become
    an event's."""

    op: Literal["node", "edge", "count", "remove_node", "remove_edge", "heartbeat"]
    fields: dict[str, Name] = Field({})
    set: dict[str, int | float | str] = Field({})
    attrs: dict[Name, Name] = Field({})
    when: dict[Name, Annotated[list[str], BeforeValidator(_texts)]] = Field({})
    table: Name | None = None
    primary_key: Annotated[list[Name], BeforeValidator(listed)] = Field([])
    time_unit: Literal["s", "ms", "us", "ns", "d"] = "s"
    local_time: bool | None = None

    @pydantic.model_validator(mode="after")
    def _fits_op(self) -> Self:
        kind = next(kind for kind in get_args(Event) if kind.op == self.op)
        fields = (field for field in msgspec.structs.fields(kind) if field.name not in OTHER_TIMES)
        known = {field.name: field.required for field in fields}
        if self.op == "remove_edge" and "key" not in {*self.fields, *self.set}:
            known |= {"source": True, "target": True}
        named = {*self.fields, *self.set}
        for name in named - (known.keys() - {"attrs", "count"}):
            raise UnknownKeyError(name, [key for key in known if key not in ("attrs", "count")])
        for name in sorted(
            name for name, required in known.items() if required and name not in named
        ):
            raise ValueError(f"`{self.op}` needs `{name}` among its `fields`")
        if self.attrs and "attrs" not in known:
            raise ValueError("only `node` and `edge` have `attrs`")
        return self


class SourceSettings(Section):
    """The settings of one input, a file or Kafka topics, and of how its records are converted to
    events."""

    kafka: KafkaInput | None = None
    file: File | None = None
    map: Annotated[
        list[EventMapping], BeforeValidator(lambda v: [v] if isinstance(v, dict) else v)
    ] = Field([])
    each: Name | None = None
    debezium: bool = False
    expect_every: Span | None = None
    schema_registry: Schemas = None

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.debezium and not self.map:
            raise ValueError("`debezium` needs a `map` from its tables' rows to events")
        if self.each and self.debezium:
            raise ValueError("`each` does not go with `debezium`")
        for rule in self.map if self.debezium else ():
            if "event_id" in rule.fields or (rule.op == "count" and "time" not in rule.fields):
                raise ValueError(
                    "with `debezium`, a count needs its `time`, and no rule an `event_id`"
                )
        if not self.debezium and any(rule.table or rule.primary_key for rule in self.map):
            raise ValueError("`primary_key` or `table` goes with `debezium: true`")
        if self.schema_registry and (not self.kafka or self.kafka.schema_registry):
            raise ValueError("a `schema_registry` goes with `kafka`, and is given once")
        return self._one_of("kafka", "file")


class DeadLetterSettings(Section):
    """The `dead_letters` section: the Kafka topic to which rejected input records are forwarded."""

    kafka: KafkaOutput


class Compute(Section):
    """The `compute` section: the Dask cluster, if any, that does heavy work."""

    dask: Name | None = None
