"""What every Kafka client here shares: its settings, and naming why it cannot connect."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaError

from graphvigil.stream.errors import InputError
from graphvigil.stream.kafka.internals import Connections, Consumer
from graphvigil.stream.settings.connections import Broker

TIMEOUT_MS = 10_000


def where(broker: Broker) -> str:
    """Return the words by which messages name a Kafka cluster."""
    return f"the Kafka broker at {', '.join(broker.bootstrap_servers)}"


def consumer(broker: Broker, **options: Any) -> Consumer:
    """Connect a consumer that never skips records, commits offsets or reads uncommitted records by
    itself. It polls whole batches, for `batches.split`."""
    options = {"isolation_level": "read_committed", **_options(broker), **options}
    with _connecting(broker):
        return Consumer(auto_offset_reset="none", enable_auto_commit=False, **options)


def producer(broker: Broker, topic: str, **options: Any) -> KafkaProducer:
    """A producer for an existing topic, which keeps order and waits for all replicas."""
    probe = consumer(broker)
    try:
        partitions_of(probe, broker, topic)
    finally:
        probe.close()
    with _connecting(broker):
        return KafkaProducer(**_options(broker), max_block_ms=TIMEOUT_MS, **options)


def partitions_of(client: Consumer, broker: Broker, topic: str) -> list[int]:
    """The numbers of a topic's partitions. Raises `InputError` if there is no such topic."""
    with _connecting(broker):
        partitions = sorted(client.partitions_for_topic(topic))
    if not partitions:
        raise InputError(
            f"the topic `{topic}` does not exist on {where(broker)}, or this user may not see it"
        )
    return partitions


def _options(broker: Broker) -> dict[str, Any]:
    password = broker.sasl_plain_password
    return {
        "bootstrap_servers": broker.bootstrap_servers,
        "kafka_client": Connections,
        "client_id": "graphvigil",
        "bootstrap_timeout_ms": TIMEOUT_MS,
        "reconnect_backoff_max_ms": 2000,
        "metrics_enabled": False,
        "security_protocol": broker.security_protocol,
        "ssl_context": _tls(broker) if "SSL" in broker.security_protocol else None,
        "sasl_mechanism": broker.sasl_mechanism,
        "sasl_plain_username": broker.sasl_plain_username,
        "sasl_plain_password": password and password.get_secret_value(),
    }


def _tls(broker: Broker) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=broker.ssl_cafile)
        if broker.ssl_certfile:
            password = broker.ssl_password.get_secret_value() if broker.ssl_password else ""
            context.load_cert_chain(broker.ssl_certfile, broker.ssl_keyfile, password)
    except OSError as error:
        files = filter(None, (broker.ssl_cafile, broker.ssl_certfile, broker.ssl_keyfile))
        raise InputError(
            f"cannot load the TLS files {', '.join(map(str, files))}: {error}"
        ) from None
    return context


class _LastComplaint(logging.Handler):
    """A log handler that keeps the last cause of a lost connection. kafka-python retries until a
    timeout, and gives the real cause only to its log. That timeout may cut its last attempt short,
    so an attempt that timed out does not replace an earlier cause."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        cause = record.getMessage().partition("Connection lost: ")[2]
        timed_out = "Timeout" in cause or "TimedOut" in cause
        if not cause or (timed_out and self.text):
            return
        if "ECONNREFUSED" in cause:
            self.text = "the connection was refused"
        elif "disconnected" in cause or "Invalid frame" in cause or "RequestTimedOut" in cause:
            self.text = "it gave no proper answer; check `security_protocol` and the credentials"
        elif "AuthenticationFailed" in cause:
            self.text = "it refused the login; check `security_protocol` and the credentials"
        else:
            self.text = cause.removeprefix("KafkaConnectionError: ")


@contextmanager
def _connecting(broker: Broker) -> Iterator[None]:
    complaint, library = _LastComplaint(logging.WARNING), logging.getLogger("kafka")
    library.addHandler(complaint)
    try:
        yield
    except (KafkaError, OSError) as error:
        raise InputError(f"cannot reach {where(broker)}: {complaint.text or error}") from None
    finally:
        library.removeHandler(complaint)
