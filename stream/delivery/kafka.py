"""Publishes alerts to a Kafka topic, keyed by incident so that each incident stays in order."""

from kafka.errors import KafkaError, MessageSizeTooLargeError

from stream import kafka
from stream.alerts import Alert
from stream.delivery.courier import RefusedError, UndeliveredError
from stream.settings.connections import KafkaOutput


class KafkaReceiver:
    def __init__(self, settings: KafkaOutput) -> None:
        self._settings = settings
        self._producer = kafka.producer(
            settings, settings.topic, request_timeout_ms=5000, delivery_timeout_ms=kafka.TIMEOUT_MS
        )

    def deliver(self, alert: Alert) -> None:
        topic = self._settings.topic
        try:
            sent = self._producer.send(topic, alert.json(), alert.incident.encode())
            sent.get(timeout=2 * kafka.TIMEOUT_MS / 1000)
        except MessageSizeTooLargeError:
            raise RefusedError(f"it is too large for the topic `{topic}`") from None
        except KafkaError as error:
            place = f"`{topic}` on {kafka.where(self._settings)}"
            raise UndeliveredError(f"cannot write to {place}: {error}") from None

    def close(self) -> None:
        self._producer.close(timeout=1)
