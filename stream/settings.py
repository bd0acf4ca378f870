"""The configuration, as checked values. docs/configuration.md describes each key."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, SecretStr

from scanstats.clusters import MAX_SIZE
from scoring.attributes import Attribute, Category, Number
from scoring.matching import MAX_MATCHES
from scoring.neighbourhoods import MAX_NEIGHBOURHOOD
from scoring.templates import Template, template_from
from stream.times import DAY, WEEK, Periods, parse_duration, parse_time


def _beside_file(path: Path, info: pydantic.ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "")) / path.expanduser()


def _address(text: object) -> tuple[str, int]:
    host, _, port = str(text).rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise ValueError(f"{text!r} is not an address such as 127.0.0.1:9464")
    return host.strip("[]") or "127.0.0.1", int(port)


def _listed(value: object) -> object:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _unless_none(value: object) -> object:
    return None if value is False or str(value).lower() in ("none", "off") else value


def _template(value: Any) -> Template:
    return template_from(value if hasattr(value, "edges") else str(value))


def _server(text: str) -> str:
    if "/" in text or not text or (":" in text and not text.rpartition(":")[2].isdecimal()):
        raise ValueError(f"{text!r} is not a broker's address such as 127.0.0.1:9092")
    return text


Optional = BeforeValidator(_unless_none)
Duration = Annotated[float, BeforeValidator(parse_duration), Field(le=36500 * DAY)]
Span = Annotated[Duration, Field(gt=0)]
File = Annotated[Path, AfterValidator(_beside_file)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Names = Annotated[list[Name], BeforeValidator(_listed), Field(min_length=1)]
Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        """A key that is left empty counts as absent, unless it is one that can be turned off."""
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise UnknownKeyError(str(key), list(cls.model_fields))
        return {k: v for k, v in given.items() if v is not None or k in ("http", "max_size")}

    def _one_of(self, *keys: str) -> Self:
        if sum(getattr(self, key) is not None for key in keys) != 1:
            raise ValueError(f"give exactly one of {' and '.join(f'`{key}`' for key in keys)}")
        return self


class UnknownKeyError(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        nearest = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0)[0]
        super().__init__(f"unknown key `{key}`; the nearest known one is `{nearest}`")
        self.key = key


class Broker(Section):
    """The keys are kafka-python's."""

    bootstrap_servers: Annotated[
        list[Annotated[str, AfterValidator(_server)]], BeforeValidator(_listed), Field(min_length=1)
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


class KafkaInput(Broker):
    topics: Annotated[list[Topic], BeforeValidator(_listed), Field(min_length=1)]
    group_id: Name = "graphvigil"


class KafkaOutput(Broker):
    topic: Topic


class Source(Section):
    kafka: KafkaInput | None = None
    file: File | None = None

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        return self._one_of("kafka", "file")


class Subscription(Section):
    name: Name
    detectors: Names | None = None
    kafka: KafkaOutput


def _declared(given: object) -> tuple[Attribute, ...]:
    if not isinstance(given, dict) or not given:
        raise ValueError("write attributes like {load: [0, 1], team: category}")
    return tuple(_attribute(str(name), scale) for name, scale in given.items())


def _attribute(name: str, scale: Any) -> Attribute:
    if scale == "category":
        return Category(name, (name,))
    try:
        low, high = (float(bound) for bound in ([] if isinstance(scale, str) else scale))
    except (TypeError, ValueError):
        raise ValueError(f"`{name}` must be `category` or a range such as [0, 1]") from None
    if not -1e100 <= low < high <= 1e100:
        raise ValueError(f"the range of `{name}` must run from a lower to a higher number")
    return Number(name, (low, high))


class GraphSettings(Section):
    nodes: File | None = None
    edges: File | None = None
    attributes: Annotated[tuple[Attribute, ...], PlainValidator(_declared)] | None = None
    edge_ttl: Annotated[Span | None, Optional] = None


class ScoreSettings(Section):
    template: Annotated[Template, PlainValidator(_template)]
    c: float = Field(100.0, gt=0)
    deviations: float = Field(3.0, ge=0)
    max_neighbourhood: int = Field(MAX_NEIGHBOURHOOD, ge=10, le=5000)
    max_matches: int = Field(MAX_MATCHES, ge=1, le=100_000_000)


class SubgraphSettings(ScoreSettings):
    every: Span = 10.0
    threshold: float | None = None
    alert: Literal["outliers", "any-match"] = "outliers"


class ScanSettings(Section):
    stream: Name
    statistic: Literal["poisson", "kulldorff"] = "poisson"
    period: Annotated[Span, Field(ge=0.1)] = DAY
    origin: Annotated[float, BeforeValidator(lambda value: parse_time(str(value)))] | None = None
    grace: Duration | None = None
    max_size: Annotated[Annotated[int, Field(ge=1)] | None, Optional] = MAX_SIZE
    recurrence: Span | None = None

    @property
    def alpha(self) -> float:
        """The chance of a false alarm in one period."""
        return self.period / self.recurrence if self.recurrence else 0.01

    @property
    def periods(self) -> Periods:
        monday = 4 * DAY if self.period % WEEK == 0 else 0.0
        return Periods(self.period, monday if self.origin is None else self.origin)

    @pydantic.model_validator(mode="after")
    def _rarer_than_always(self) -> Self:
        if self.alpha >= 1:
            raise ValueError("`recurrence` is a duration, and must be longer than `period`")
        return self


class DetectorSettings(Section):
    name: Name
    subgraph: SubgraphSettings | None = None
    scan: ScanSettings | None = None

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        return self._one_of("subgraph", "scan")


class Settings(Section):
    detectors: list[DetectorSettings] = Field(min_length=1)
    state: File = Field(Path("state"), validate_default=True)
    http: Annotated[Annotated[tuple[str, int], PlainValidator(_address)] | None, Optional] = (
        "127.0.0.1",
        9464,
    )
    grace: Duration = 10.0
    horizon: Span = 30 * DAY
    sources: list[Source] = []
    graph: GraphSettings = GraphSettings()
    subscriptions: list[Subscription] = []

    @property
    def streams(self) -> list[str]:
        return list(dict.fromkeys(d.scan.stream for d in self.detectors if d.scan))

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        detectors = [detector.name for detector in self.detectors]
        inputs = [
            (frozenset(s.kafka.bootstrap_servers), topic)
            for s in self.sources
            if s.kafka
            for topic in s.kafka.topics
        ]
        _no_repeats("two detectors are named", detectors)
        _no_repeats("two subscriptions are named", [s.name for s in self.subscriptions])
        _no_repeats("two sources read", [s.file.resolve() for s in self.sources if s.file])
        for servers in {servers for servers, _ in inputs}:
            _no_repeats("two sources read", [topic for s, topic in inputs if s == servers])
        for subscription in self.subscriptions:
            name, kafka = subscription.name, subscription.kafka
            if unknown := set(subscription.detectors or ()) - set(detectors):
                raise ValueError(f"subscription `{name}` names no known detector: `{min(unknown)}`")
            if (frozenset(kafka.bootstrap_servers), kafka.topic) in inputs:
                raise ValueError(f"subscription `{name}` writes to `{kafka.topic}`, a source topic")
        return self


def _no_repeats(complaint: str, items: list[Any]) -> None:
    for i, item in enumerate(items):
        if item in items[:i]:
            raise ValueError(f"{complaint} `{item}`")
