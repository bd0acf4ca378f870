"""The settings of subscriptions: the receivers of alerts, and the filters on what each gets."""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, Secret, SecretStr
from standardwebhooks import Webhook

from graphvigil.stream.alerts import Kind, Severity, Status
from graphvigil.stream.events.columns import composed
from graphvigil.stream.settings.base import (
    Duration,
    File,
    JustUrl,
    Name,
    Names,
    Section,
    Span,
    Url,
    listed,
)
from graphvigil.stream.settings.bodies import template_from
from graphvigil.stream.settings.connections import KafkaOutput

_OWN_HEADERS = "host", "content-length", "transfer-encoding", "connection"
_CHAT_STORM = 10


def _signing_key(secret: SecretStr) -> SecretStr:
    try:
        Webhook(secret.get_secret_value())
    except Exception:  # the library has no common kind for these
        raise ValueError(
            "a secret is base64, perhaps after `whsec_`; `openssl rand -base64 32` makes one"
        ) from None
    return secret


def _header_value(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", secret.get_secret_value()):
        raise ValueError("a header's value is one line of ASCII, with no space at either end")
    if re.search(r"\{\{.*\}\}", secret.get_secret_value()):
        raise ValueError("placeholders are filled only in the `body`")
    return secret


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("this is not the name of a header")
    if name.lower() in _OWN_HEADERS or name.lower().startswith("webhook-"):
        raise ValueError(f"the service sets the header `{name}` itself")
    return name.lower()


class WebhookSettings(Section):
    """An address to post alerts to, and the form of the requests."""

    url: Url
    secret: Annotated[SecretStr, AfterValidator(_signing_key)] | None = None
    headers: dict[
        Annotated[str, AfterValidator(_header_name)],
        Annotated[SecretStr, AfterValidator(_header_value)],
    ] = Field({})
    body: Annotated[Secret[Any], BeforeValidator(template_from)] | None = None
    pages: bool = False
    """Whether the receiver wakes people, who are then told of no incident that is long over."""


class AlertmanagerSettings(Section):
    """The instances of one Alertmanager cluster."""

    url: Annotated[list[Url], BeforeValidator(listed), Field(min_length=1)]
    labels: dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str] = Field({})
    resend: Annotated[Span, Field(ge=1)] = 60.0


class AppriseSettings(Section):
    """Chat or e-mail targets, as an Apprise URL."""

    url: SecretStr


class Filters(Section):
    """Which alerts a subscription wants."""

    detectors: Names | None = None
    kinds: Annotated[list[Kind], BeforeValidator(listed), Field(min_length=1)] | None = None
    statuses: Annotated[list[Status], BeforeValidator(listed), Field(min_length=1)] | None = None
    min_score: float | None = None
    min_severity: Severity | None = None
    tags: Names | None = None
    nodes: Annotated[Names, AfterValidator(composed)] | None = None
    labels: Names | None = None


class GroupSettings(Section):
    """How a subscription batches related alerts into one message: how long the first waits for more
    alerts, and how often another may follow."""

    wait: Duration = 30.0
    every: Duration = 300.0


def _switched(given: object) -> object:
    return {} if given is True else None if given is False else given


def _storm(given: object) -> object:
    if given is False or given in ("none", "off"):
        return "none"
    if given is not None and not (str(given).isdecimal() and 1 <= int(str(given)) <= 100_000):
        raise ValueError("give a number of messages from 1 to 100000, or `none`")
    return given


class Pacing(NamedTuple):
    """A subscription's rate limits: whether related alerts are grouped into one message, and how
    many messages a minute count as an alert storm."""

    group: GroupSettings | None = None
    storm: int | None = None


class Subscription(Filters):
    """The settings of one destination for alerts, such as a webhook or a file, with the filters
    that choose its alerts."""

    name: Annotated[Name, Field(pattern=r"\S")]
    kafka: KafkaOutput | None = None
    webhook: Annotated[WebhookSettings, JustUrl] | None = None
    alertmanager: Annotated[AlertmanagerSettings, JustUrl] | None = None
    apprise: Annotated[AppriseSettings, JustUrl] | None = None
    file: File | None = None
    group: Annotated[GroupSettings | None, BeforeValidator(_switched)] = None
    storm: Annotated[int | Literal["none"] | None, BeforeValidator(_storm)] = None

    @property
    def pacing(self) -> Pacing:
        """The subscription's alert grouping and its `storm` limit in messages a minute. Only
        Apprise (chat) receivers have such a limit by default."""
        storm = self.storm or (_CHAT_STORM if self.apprise else None)
        return Pacing(self.group, None if storm == "none" else storm)

    @pydantic.model_validator(mode="after")
    def _one_receiver(self) -> Self:
        if self.alertmanager and self.statuses:
            raise ValueError("Alertmanager needs every status, so leave out `statuses`")
        if self.alertmanager and any(self.pacing):
            raise ValueError("Alertmanager groups alerts itself, so leave out `group` and `storm`")
        return self._one_of("kafka", "webhook", "alertmanager", "apprise", "file")
