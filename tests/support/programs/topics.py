"""Writes to a topic of the real broker, and names it as a source."""

import json

from kafka import KafkaProducer


def source(broker, *topics, **options):
    return [{"kafka": {"bootstrap_servers": broker.address, "topics": topics, **options}}]


def produce(broker, topic, events, partition=None, **options):
    with KafkaProducer(bootstrap_servers=broker.address, linger_ms=50, **options) as producer:
        encoded = (e if isinstance(e, bytes | None) else json.dumps(e).encode() for e in events)
        for sent in [producer.send(topic, e, b"key", partition=partition) for e in encoded]:
            sent.get(60)
