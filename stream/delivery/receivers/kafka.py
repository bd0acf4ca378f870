"""Publishes alerts to a Kafka topic, keyed by incident so that each incident stays in order."""

from typing import Any

from kafka.errors import KafkaError, KafkaTimeoutError, MessageSizeTooLargeError

from graphvigil.stream import kafka
from graphvigil.stream.alerts import Alert
from graphvigil.stream.delivery.receivers.base import Receiver, RefusedError, UndeliveredError
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.connections import KafkaOutput


class KafkaReceiver(Receiver):
    def __init__(self, settings: KafkaOutput) -> None:
        self._settings = settings
        self._producer: Any = None

    def deliver(self, alert: Alert) -> None:
        self.send(alert.json(), alert.incident.encode(), [])

    def send(self, value: bytes, key: bytes | None, headers: list[tuple[str, bytes]]) -> None:
        settings, topic = self._settings, self._settings.topic
        try:
            self._producer = self._producer or kafka.producer(
                settings, topic, request_timeout_ms=5000, delivery_timeout_ms=kafka.TIMEOUT_MS
            )
            self._producer.send(topic, value, key, headers).get(timeout=2 * kafka.TIMEOUT_MS / 1000)
        except MessageSizeTooLargeError:
            raise RefusedError(f"it is too large for the topic `{topic}`") from None
        except InputError as error:
            raise UndeliveredError(str(error)) from None
        except KafkaError as error:
            if not error.retriable and not isinstance(error, KafkaTimeoutError):
                self.close()  # a producer does not recover from every error
            raise UndeliveredError(
                f"cannot write to `{topic}` on {kafka.where(settings)}: {error}"
            ) from None

    def close(self) -> None:
        if self._producer:
            self._producer.close(timeout=1)
        self._producer = None
