"""Posts each alert as JSON, or as the user's own `body`, signed as Standard Webhooks asks."""

from datetime import UTC, datetime

from standardwebhooks import Webhook

from graphvigil.stream.alerts import Alert
from graphvigil.stream.delivery.receivers.base import Receiver
from graphvigil.stream.delivery.receivers.posting import post
from graphvigil.stream.http import Client
from graphvigil.stream.settings.bodies import filled
from graphvigil.stream.settings.subscriptions import WebhookSettings


class WebhookReceiver(Receiver):
    """A URL to post alerts to."""

    def __init__(self, settings: WebhookSettings) -> None:
        self._client = Client(settings.url.get_secret_value())
        self._signer = settings.secret and Webhook(settings.secret.get_secret_value())
        self._headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        self._body, self.pages = settings.body, settings.pages

    def deliver(self, alert: Alert) -> None:
        """Post one alert, signed if there is a secret."""
        body = alert.json() if self._body is None else filled(self._body.get_secret_value(), alert)
        now = datetime.now(UTC)
        headers = {"webhook-id": alert.id, "webhook-timestamp": str(int(now.timestamp()))}
        if self._signer:
            headers["webhook-signature"] = self._signer.sign(alert.id, now, body.decode())
        post(self._client, body, self._headers | headers)

    def close(self) -> None:
        """Close the connection."""
        self._client.close()
