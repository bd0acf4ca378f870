"""The model of the whole configuration file, with the checks that span its sections."""

import logging
from functools import cache
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self
from zoneinfo import ZoneInfo

import pydantic
from pydantic import BeforeValidator, Field, PlainValidator

from graphvigil.runtime.dates import WallTime
from graphvigil.stream.detectors import registry
from graphvigil.stream.events.times import DAY, WEEK
from graphvigil.stream.settings.access import HOW_TO_MAKE_A_TOKEN, NamedToken, TlsSettings, Token
from graphvigil.stream.settings.alerts import AlertSettings
from graphvigil.stream.settings.base import Duration, File, Name, Optional, Section, Span
from graphvigil.stream.settings.connections import (
    Compute,
    DeadLetterSettings,
    KafkaOutput,
    SourceSettings,
)
from graphvigil.stream.settings.graph import GraphSettings
from graphvigil.stream.settings.ignoring import NOBODY, Ignore
from graphvigil.stream.settings.lists import Lists, ListsSettings
from graphvigil.stream.settings.state import StateLocation
from graphvigil.stream.settings.subscriptions import Subscription
from graphvigil.stream.settings.tables import TableSettings

if TYPE_CHECKING:
    from graphvigil.stream.detectors.scan.settings import ScanSettings

log = logging.getLogger(__name__)


def _address(text: object) -> tuple[str, int]:
    host, _, port = str(text).rpartition(":")
    if "/" in host or not (port.isdecimal() and int(port) < 65536):
        raise ValueError(f"{text!r} is not an address such as 127.0.0.1:9464; write only HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach that host."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class DetectorSettings(AlertSettings):
    """One entry of the configuration's `detectors`: a name, and a section of options under a key
    that gives the kind of detector, such as `scan`."""

    model_config = pydantic.ConfigDict(extra="allow")
    name: Name
    ignore: Ignore = NOBODY

    @property
    def key(self) -> str:
        """The configuration key that gives the kind of detector, such as `scan` or `subgraph`."""
        return next(iter(self.model_extra or ()))

    @property
    def options(self) -> Any:
        """The settings specific to this kind of detector, such as its `scan` section."""
        return getattr(self, self.key)

    @property
    def method(self) -> str:
        """The detection method, as the manual names it: `rule`, `outlier` or `scan`."""
        if self.key != "subgraph":
            return self.key
        return "outlier" if self.options.scored else "rule"

    @property
    def lists(self) -> Lists:
        """The watch lists that the detector's conditions refer to, by name."""
        return getattr(self.options, "lists", {})

    def given(self, zone: ZoneInfo | None, lists: Lists) -> Self:
        """Return the settings with a time zone and watch lists bound to the detector's graph
        pattern. Those of any but a `subgraph` detector are returned unchanged."""
        if self.key != "subgraph":
            return self
        try:
            return self.model_copy(update={self.key: self.options.given(zone, lists)})
        except ValueError as error:
            raise ValueError(f"in `{self.name}`, {error}") from None

    @classmethod
    def known_keys(cls) -> list[str]:
        """Return the keys that a detector's entry accepts: the common ones, and one for each kind
        of detector."""
        return [*cls.model_fields, *registry.keys()]

    @pydantic.model_validator(mode="after")
    def _one_kind(self, info: pydantic.ValidationInfo) -> Self:
        given = self.model_extra or {}
        if len(given) != 1:
            raise ValueError(
                f"give exactly one of {' and '.join(map('`{}`'.format, registry.keys()))}"
            )
        given |= _under_a_key(next(registry.kinds(self.key)).Options).validate_python(
            given, context=info.context
        )
        return self


@cache
def _under_a_key(section: type[Section]) -> pydantic.TypeAdapter[dict[str, Any]]:
    """Build a validator for `{key: section}`, so that the path in a validation error includes the
    key."""
    return pydantic.TypeAdapter(dict[str, section], config={"hide_input_in_errors": True})  # type: ignore[valid-type]


class ArchiveSettings(Section):
    """The `archive` section of the configuration: the most bytes that stored past events may
    take."""

    max_size: pydantic.ByteSize = Field(default=pydantic.ByteSize(10 * 1000**3), ge=100_000)


class Settings(TableSettings, ListsSettings):
    """A whole configuration."""

    detectors: list[DetectorSettings] = Field(min_length=1)
    state: StateLocation = Field(Path("state"), validate_default=True)
    http: Annotated[Annotated[tuple[str, int], PlainValidator(_address)] | None, Optional] = (
        "127.0.0.1",
        9464,
    )
    token: Token | None = None
    tokens: list[NamedToken] = Field([])
    tls: TlsSettings | None = None
    grace: Duration = 10.0
    horizon: Span = 30 * DAY
    archive: ArchiveSettings = ArchiveSettings()
    history: Annotated[list[File], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = (
        Field([])
    )
    sources: list[SourceSettings] = Field([])
    graph: GraphSettings = GraphSettings()
    subscriptions: list[Subscription] = Field([])
    dead_letters: DeadLetterSettings | None = None
    retention: Span = 90 * DAY
    compute: Compute = Compute()

    @property
    def scans(self) -> list["ScanSettings"]:
        """The settings of each configured scan-statistic detector."""
        return [detector.options for detector in self.detectors if detector.key == "scan"]

    @property
    def streams(self) -> list[str]:
        """The distinct names of the streams of counts that the scan detectors read."""
        return list(dict.fromkeys(name for scan in self.scans for name in scan.counted_streams))

    @property
    def all_tokens(self) -> list[NamedToken]:
        """All API tokens: the named `tokens`, and any single `token` as an admin token with an
        empty name."""
        unnamed = self.token and NamedToken.model_construct(name="", token=self.token, role="admin")
        return [*self.tokens, unnamed] if unnamed else self.tokens

    def recorded(self) -> dict[str, Any]:
        """Return the settings that affect detection, as plain data to store with the state. They
        hold no secret."""
        read = {"detectors", "graph", "grace", "horizon", "archive", "timezone"}
        unread = {"nodes", "edges", "boundaries", "near_neighbours"}
        plain = self.model_dump(
            mode="json", include=read, exclude={"graph": unread}, exclude_unset=True
        )
        lists = {name: {"entries": entries or ()} for name, entries in self.listed.items()}
        return plain | ({"lists": lists} if lists else {})

    def with_lists(self, changed: Lists) -> Self:
        """Return a copy of the configuration in which the `changed` watch lists have their new
        entries."""
        new = {n: self.lists[n].model_copy(update={"entries": e}) for n, e in changed.items()}
        detectors = [d.given(self.timezone, {**self.listed, **changed}) for d in self.detectors]
        return self.model_copy(update={"lists": self.lists | new, "detectors": detectors})

    @pydantic.field_validator("detectors")
    @classmethod
    def _zoned(
        cls, detectors: list[DetectorSettings], info: pydantic.ValidationInfo
    ) -> list[DetectorSettings]:
        zone = info.data.get("timezone")
        lists = {name: each.entries for name, each in info.data.get("lists", {}).items()}
        return [
            d.model_copy(update={d.key: d.options.model_copy(update={"timezone": zone})})
            if getattr(d.options, "timezone", True) is None
            else d.given(zone, lists)
            for d in detectors
        ]

    @pydantic.field_validator("detectors")
    @classmethod
    def _weekly(
        cls, detectors: list[DetectorSettings], info: pydantic.ValidationInfo
    ) -> list[DetectorSettings]:
        """If `weeks` is `mmwr` (US epidemiological weeks), start on Sunday each scan whose period
        is whole weeks and that sets no `origin`."""
        sunday = {"origin": WallTime(3 * DAY)} if info.data.get("weeks") == "mmwr" else {}
        return [
            d.model_copy(update={"scan": d.options.model_copy(update=sunday)})
            if sunday
            and d.key == "scan"
            and d.options.origin is None
            and d.options.period % WEEK == 0
            else d
            for d in detectors
        ]

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.http and not (self.all_tokens or is_loopback(self.http[0])):
            raise ValueError(f"`http` on {self.http[0]} needs a `token`; {HOW_TO_MAKE_A_TOKEN}")
        if len({each.token for each in self.all_tokens}) < len(self.all_tokens):
            raise ValueError(f"two tokens are the same; {HOW_TO_MAKE_A_TOKEN}")
        detectors = [detector.name for detector in self.detectors]
        inputs, files = self._topics, self._files
        _no_repeats("two detectors are named", detectors)
        _no_repeats("two subscriptions are named", [s.name for s in self.subscriptions])
        _no_repeats("two sources read", files)
        for servers in {servers for servers, _ in inputs}:
            _no_repeats("two sources read", [topic for s, topic in inputs if s == servers])
        for subscription in self.subscriptions:
            self.check_subscription(subscription)
        self._check_output(self.dead_letters.kafka if self.dead_letters else None)
        if "graphvigil" in detectors:
            raise ValueError("the detector name `graphvigil` is kept for the service's own alerts")
        return self

    def check_subscription(self, subscription: Subscription) -> None:
        """Raises `ValueError` if a subscription does not fit the detectors or the sources."""
        name, known = subscription.name, {"graphvigil", *(d.name for d in self.detectors)}
        if unknown := set(subscription.detectors or ()) - known:
            raise ValueError(f"subscription `{name}` names no known detector: `{min(unknown)}`")
        for tag in sorted(
            set(subscription.tags or ()).difference(*(d.tags for d in self.detectors))
        ):
            log.warning(
                "Subscription `%s` asks for the tag `%s`, which no detector has.", name, tag
            )
        if subscription.file and subscription.file.resolve() in self._files:
            raise ValueError(f"subscription `{name}` writes to {subscription.file}, a source")
        self._check_output(subscription.kafka)

    def _check_output(self, kafka: KafkaOutput | None) -> None:
        if kafka and (frozenset(kafka.bootstrap_servers), kafka.topic) in self._topics:
            raise ValueError(f"the topic `{kafka.topic}` is both read and written to")

    @property
    def _topics(self) -> list[tuple[frozenset[str], str]]:
        read = (source.kafka for source in self.sources if source.kafka)
        return [(frozenset(kafka.bootstrap_servers), t) for kafka in read for t in kafka.topics]

    @property
    def _files(self) -> list[Path]:
        return [source.file.resolve() for source in self.sources if source.file]


def _no_repeats(complaint: str, items: list[Any]) -> None:
    for i, item in enumerate(items):
        if item in items[:i]:
            raise ValueError(f"{complaint} `{item}`")
