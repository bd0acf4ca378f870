"""Writes events to a Kafka topic so that the service gets the same result from them, however many
partitions the topic has."""

import math
import time
from collections.abc import Iterable
from itertools import islice

import numpy as np
from kafka import TopicPartition
from kafka.errors import AuthorizationError, KafkaError

from graphvigil.stream import kafka
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.schema import Count, Event, Heartbeat, Node, RemoveNode, encode
from graphvigil.stream.kafka.batches import ORDER, ORDER_HEADER, split
from graphvigil.stream.settings.connections import Broker

_IN_FLIGHT = 10_000


def key_of(event: Event) -> bytes:
    """Return the Kafka key for an event. Events about one node or one pair share a key, and so keep
    their order."""
    if isinstance(event, Node | RemoveNode):
        return str(event.id).encode()
    if isinstance(event, Count):
        return str(event.node).encode()
    if isinstance(event, Heartbeat):
        return (event.stream or "").encode()
    if event.source is None:
        return str(event.key).encode()
    return encode(sorted((str(event.source), str(event.target))))


def front_of(broker: Broker, topic: str) -> float:
    """Return the latest event time that `send` has written to a topic, by its partitions' last
    records."""
    front, deadline = -math.inf, time.time() + kafka.TIMEOUT_MS / 1000
    reader = kafka.consumer(broker, fetch_max_wait_ms=20)
    try:
        partitions = [TopicPartition(topic, n) for n in kafka.partitions_of(reader, broker, topic)]
        starts, ends = reader.beginning_offsets(partitions), reader.end_offsets(partitions)
        reader.assign(partitions)
        for partition in partitions:
            reader.seek(partition, max(starts[partition], ends[partition] - 1))
        while time.time() < deadline and any(reader.position(p) < ends[p] for p in partitions):
            for polled in reader.poll(100).values():
                sent = (run.orders for run in split(polled, 0) if run.orders is not None)
                front = max([front, *(float(orders["time"].max()) for orders in sent)])
    except AuthorizationError:
        pass  # a user who may only write
    finally:
        reader.close()
    return front


def publish(broker: Broker, topic: str, events: Iterable[tuple[float, Event]]) -> int:
    """Send events to a Kafka topic, and return how many once the broker has acknowledged them all.

    Each event is given with the watermark at that event, and carries that and a sequence number in
    a header. Merging by time alone could not tell whether an edge came before or after the removal
    of its node at the same time in another partition.
    """
    producer = kafka.producer(
        broker, topic, delivery_timeout_ms=60_000, linger_ms=20, batch_size=1 << 18
    )
    sent, first, events = 0, time.time_ns(), iter(events)
    try:
        front = front_of(broker, topic)
        while some := list(islice(events, _IN_FLIGHT)):
            reached, own = zip(*some, strict=True)
            orders = np.empty(len(some), ORDER)
            orders["time"] = np.fmax.accumulate([front, *reached])[1:]
            orders["number"] = first + sent + np.arange(len(some))
            futures = [
                producer.send(
                    topic, encode(event), key_of(event), [(ORDER_HEADER, order.tobytes())]
                )
                for event, order in zip(own, orders, strict=True)
            ]
            for future in futures:
                future.get()
            front, sent = float(orders["time"][-1]), sent + len(some)
    except KafkaError as error:
        raise InputError(
            f"cannot write to `{topic}` on {kafka.where(broker)} after {sent} events: {error}. "
            "It is safe to send the same files again"
        ) from None
    finally:
        producer.close(timeout=1)
    return sent
