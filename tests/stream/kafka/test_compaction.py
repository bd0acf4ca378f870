"""Our reader on what a real broker keeps of compacted, transactional and compressed topics."""

import json
import random
from contextlib import closing

import pytest
from kafka import KafkaProducer, TopicPartition
from kafka.admin import ConfigResource
from kafka.record import MemoryRecords

from graphvigil.stream import kafka
from graphvigil.stream.kafka.batches import split
from graphvigil.stream.settings.connections import Broker
from tests.support.inputs.events import LOOPS, triangle
from tests.support.monitors import fired
from tests.support.programs.topics import source
from tests.support.running import eventually, until_idle

EAGER = {"segment_ms": 50, "delete_retention_ms": 0, "min_cleanable_dirty_ratio": 0}


def transact(producer, topic, records, commit=True):
    producer.begin_transaction()
    for key, value in records:
        producer.send(topic, value, key)
    producer.flush()
    producer.commit_transaction() if commit else producer.abort_transaction()


def transactional(broker, name, **options):
    producer = KafkaProducer(bootstrap_servers=broker.address, transactional_id=name, **options)
    producer.init_transactions()
    return producer


def compact_until_a_marker_is_emptied(broker, topic):
    """The cleaner keeps the header of a marker that is all that is left of a producer, as after
    a restart in mid-transaction. It spares the newest segment, so this keeps writing."""
    with transactional(broker, f"{topic}-restarted") as crashed:
        crashed.begin_transaction()
        crashed.send(topic, b"aborted", b"0").get(60)
        transactional(broker, f"{topic}-restarted").close()

    def emptied():
        producer.send(topic, b'{"op": "heartbeat"}', b"filler").get(60)
        for segment in broker.folder.glob(f"data/{topic}-0/*.log"):
            try:
                batches = list(iter(MemoryRecords(segment.read_bytes()).next_batch, None))
            except FileNotFoundError:
                continue
            if any(batch.is_control_batch and not batch.records_count for batch in batches):
                return True
        return False

    with KafkaProducer(bootstrap_servers=broker.address) as producer:
        eventually(emptied, 60)


def read(broker, topic, start=0):
    partition, found = TopicPartition(topic, 0), []
    settings = Broker(bootstrap_servers=broker.address)
    with closing(kafka.consumer(settings, fetch_max_wait_ms=20)) as consumer:
        consumer.assign([partition])
        consumer.seek(partition, start)
        end = consumer.end_offsets([partition])[partition]
        while consumer.position(partition) < end:
            for batches in consumer.poll(100).values():
                for run in split(batches, start):
                    assert not run.faults
                    columns = run.offsets.tolist(), run.timestamps.tolist(), run.keys, run.values
                    found += zip(*columns, strict=True)
    return found


def test_the_service_reads_past_a_marker_that_compaction_has_emptied(broker, tmp_path):
    topic = broker.topic(1, cleanup_policy="compact", **EAGER)
    for name in ("replaced", "kept"):
        records = [(bytes([n]), json.dumps(e).encode()) for n, e in enumerate(triangle(name))]
        with transactional(broker, f"{topic}-{name}") as producer:
            transact(producer, topic, records)
    compact_until_a_marker_is_emptied(broker, topic)
    alerts = until_idle(tmp_path, sources=source(broker, topic), detectors=LOOPS)[1]
    assert fired(alerts) == ["kept"]


@pytest.mark.parametrize("codec", ["uncompressed", "gzip", "snappy", "lz4", "zstd"])
def test_each_keys_last_committed_record_is_read_before_and_after_compaction(broker, codec):
    """The broker compresses by itself. The library's reader is the twin until markers are emptied,
    which it cannot get past."""
    topic, draw, committed = broker.topic(1, compression_type=codec, **EAGER), random.Random(0), []
    with transactional(broker, topic, linger_ms=1000, batch_size=500_000) as producer:
        for commit in (True, False, False, True, True, False, True):
            keys = [b"%d" % draw.randrange(300) for _ in range(100)]
            records = [(key, draw.randbytes(8) * draw.randrange(200)) for key in keys]
            transact(producer, topic, records, commit)
            committed += records * commit
    eventually(lambda: len(read(broker, topic)) == len(committed))  # once the last marker is there
    before = read(broker, topic)
    assert [record[2:] for record in before] == committed
    assert set(before) < {(r.offset, r.timestamp, r.key, r.value) for r in broker.read(topic)}

    with broker.admin() as admin:
        policy = ConfigResource("topic", topic, {"cleanup.policy": "compact"})
        admin.alter_configs([policy])
    compact_until_a_marker_is_emptied(broker, topic)
    last = sorted({record[2]: record for record in before}.values())
    eventually(lambda: [r for r in read(broker, topic) if r[2] != b"filler"] == last)
    start = last[len(last) // 2][0] + 1
    later = [r for r in read(broker, topic, start) if r[2] != b"filler"]
    assert later == [record for record in last if record[0] >= start]
