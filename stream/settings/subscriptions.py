"""The settings of subscriptions: the receivers of alerts, and the filters on what each gets."""

from typing import Annotated, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from standardwebhooks import Webhook

from graphvigil.stream.alerts import Kind, Status
from graphvigil.stream.events.columns import composed
from graphvigil.stream.settings.base import File, JustUrl, Name, Names, Section, Span, Url, listed
from graphvigil.stream.settings.connections import KafkaOutput


def _signing_key(secret: SecretStr) -> SecretStr:
    try:
        Webhook(secret.get_secret_value())
    except Exception:  # the library has no common kind for these
        raise ValueError(
            "a secret is base64, perhaps after `whsec_`; `openssl rand -base64 32` makes one"
        ) from None
    return secret


class WebhookSettings(Section):
    """An address to post alerts to."""

    url: Url
    secret: Annotated[SecretStr, AfterValidator(_signing_key)] | None = None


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
    nodes: Annotated[Names, AfterValidator(composed)] | None = None
    labels: Names | None = None


class Subscription(Filters):
    """One receiver, and the alerts that go to it."""

    name: Annotated[Name, Field(pattern=r"\S")]
    kafka: KafkaOutput | None = None
    webhook: Annotated[WebhookSettings, JustUrl] | None = None
    alertmanager: Annotated[AlertmanagerSettings, JustUrl] | None = None
    apprise: Annotated[AppriseSettings, JustUrl] | None = None
    file: File | None = None

    @pydantic.model_validator(mode="after")
    def _one_receiver(self) -> Self:
        if self.alertmanager and self.statuses:
            raise ValueError("Alertmanager needs every status, so leave out `statuses`")
        return self._one_of("kafka", "webhook", "alertmanager", "apprise", "file")
