"""Publishes alerts to a Kafka topic, keyed so that each incident or episode stays in order."""

from typing import Any

from kafka import errors

from graphvigil.stream import kafka
from graphvigil.stream.alerts import Alert
from graphvigil.stream.delivery.receivers.base import Receiver, RefusedError, UndeliveredError
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.connections import KafkaOutput

_REFUSALS = {
    errors.MessageSizeTooLargeError: "it is too large for",
    errors.RecordListTooLargeError: "it is too large for",
    errors.InvalidRecordError: "it is not a valid record for",
}
"""Kafka's errors that mean a message can never be sent. Any other failure may pass."""


class KafkaReceiver(Receiver):
    """A Kafka topic to publish to."""

    def __init__(self, settings: KafkaOutput) -> None:
        self._settings = settings
        self._producer: Any = None

    def deliver(self, alert: Alert) -> None:
        """Publish one alert."""
        key = (alert.incidents and alert.episode) or alert.incident
        self.send(alert.json(), key.encode(), [])

    def send(self, value: bytes, key: bytes | None, headers: list[tuple[str, bytes]]) -> None:
        """Publish one record and wait for the broker, or raise as `deliver` does."""
        settings, topic = self._settings, self._settings.topic
        try:
            self._producer = self._producer or kafka.producer(
                settings, topic, request_timeout_ms=5000, delivery_timeout_ms=kafka.TIMEOUT_MS
            )
            self._producer.send(topic, value, key, headers).get(timeout=2 * kafka.TIMEOUT_MS / 1000)
        except InputError as error:
            raise UndeliveredError(str(error)) from None
        except errors.KafkaError as error:
            if not error.retriable and not isinstance(error, errors.KafkaTimeoutError):
                self.close()  # an idempotent producer would fail every later message alike
            if refusal := _REFUSALS.get(type(error)):
                raise RefusedError(f"{refusal} the topic `{topic}`") from None
            raise UndeliveredError(
                f"cannot write to `{topic}` on {kafka.where(settings)}: {error}"
            ) from None

    def close(self) -> None:
        """Close the producer."""
        if self._producer:
            self._producer.close(timeout=1)
        self._producer = None
