"""Publishing events to a real broker."""

import struct

import numpy as np
import pytest

from graphvigil.stream.errors import InputError
from graphvigil.stream.events.schema import Count, Node, encode
from graphvigil.stream.settings.connections import Broker
from graphvigil.stream.sources.publish import publish


def sent(broker, topic, events):
    return publish(Broker(bootstrap_servers=broker.address), topic, [(0.0, e) for e in events])


@pytest.mark.slow
@pytest.mark.parametrize(("count", "limit"), [(25_000, 10**6), (600, 10_000)])
def test_every_event_arrives_once_and_in_order_whatever_a_topic_takes_at_once(broker, count, limit):
    topic = broker.topic(max_message_bytes=limit)
    events = [Count(n % 50, "s", n, time=0.0) for n in range(count)]
    assert sent(broker, topic, events) == count
    records = broker.read(topic)
    numbers = [struct.unpack(">dq", record.headers[0][1])[1] for record in records]
    assert [records[i].value for i in np.argsort(numbers)] == list(map(encode, events))
    for partition in range(3):
        own = [n for n, r in zip(numbers, records, strict=True) if r.partition == partition]
        assert own
        assert own == sorted(own)


@pytest.mark.slow
def test_one_event_that_a_topic_refuses_is_an_error(broker):
    events = [Node(n, attrs={"text": "x" * (20_000 if n == 37 else 1)}) for n in range(60)]
    with pytest.raises(InputError, match=r"cannot write.*TooLarge"):
        sent(broker, broker.topic(1, max_message_bytes=10_000), events)
