"""What happens to a source while the service is down, or under its feet."""

import os
import shutil
from contextlib import closing

import pytest
from kafka import TopicPartition

from graphvigil import InputError
from graphvigil.stream.config import Settings
from graphvigil.stream.sources.decoding.decoders import unmapped
from graphvigil.stream.sources.file import FileSource
from graphvigil.stream.sources.partitions.partition import RecordPartition
from graphvigil.stream.sources.rotation import RotatedFiles
from tests.support.engines import counts_held
from tests.support.inputs.events import LOOPS, triangle
from tests.support.monitors import fired
from tests.support.programs.topics import produce, source
from tests.support.running import eventually, in_process, until_idle, write_lines


def read(folder, **options):
    alerts = until_idle(folder, sources=[{"file": "log.jsonl"}], detectors=LOOPS, **options)[1]
    problems = [a["summary"] for a in alerts if (a["kind"], a["status"]) == ("health", "firing")]
    return fired(a for a in alerts if a["kind"] == "subgraph"), problems


@pytest.mark.parametrize("rotate", [os.rename, shutil.copy])
def test_files_that_were_rotated_meanwhile_are_read_in_turn(rotate, tmp_path):
    file = write_lines(tmp_path / "log.jsonl", triangle("first"))
    assert read(tmp_path) == (["first"], [])
    for age, name in ((2, "second"), (1, "third")):
        rotate(write_lines(file, triangle(name)), tmp_path / f"log.jsonl.{age}")
        os.utime(tmp_path / f"log.jsonl.{age}", (1e9 - age, 1e9 - age))
        file.write_text("")
    write_lines(file, triangle("fourth"))
    assert read(tmp_path) == (["fourth", "second", "third"], [])
    assert read(tmp_path) == ([], [])


def test_a_file_that_was_truncated_meanwhile_is_a_health_alert(tmp_path):
    file = write_lines(tmp_path / "log.jsonl", triangle("first"))
    read(tmp_path)
    file.write_text("")
    write_lines(file, triangle("a-longer-second"))
    names, (problem,) = read(tmp_path)
    assert (names, "truncated" in problem) == (["a-longer-second"], True)
    assert read(tmp_path) == ([], [])


def test_a_file_that_is_truncated_while_it_is_followed_is_a_health_alert(tmp_path):
    file = write_lines(tmp_path / "log.jsonl", triangle("first"))
    with in_process(tmp_path, sources=[{"file": file}], detectors=LOOPS) as (_, alerts):
        eventually(lambda: alerts)
        file.write_text("")
        eventually(lambda: len(alerts) == 2)
        write_lines(file, triangle("second"))
        eventually(lambda: len(alerts) == 3)
    assert [alert.kind for alert in alerts] == ["subgraph", "health", "subgraph"]


@pytest.mark.parametrize("loss", ["retention has removed 3 unread", "was recreated"])
def test_lost_records_stop_the_service_until_the_gap_is_accepted(loss, broker, tmp_path):
    topic = broker.topic(1)
    settings = {"sources": source(broker, topic), "detectors": LOOPS}
    produce(broker, topic, triangle("first"))
    until_idle(tmp_path, **settings)
    with broker.admin() as admin:
        if "retention" in loss:
            produce(broker, topic, triangle("lost"))
            admin.delete_records({TopicPartition(topic, 0): 6})
        else:
            admin.delete_topics([topic])
            eventually(lambda: topic not in admin.list_topics())
            broker.topic(1, topic)
    produce(broker, topic, triangle("last") * 2)
    with pytest.raises(InputError, match=f"{loss}.*--accept-gaps"):
        until_idle(tmp_path, **settings)
    health, last = until_idle(tmp_path, accept_gaps=True, **settings)[1]
    assert (loss in health["summary"], fired([last])) == (True, ["last"])
    assert not until_idle(tmp_path, **settings)[1]


def total(folder, *names, **options):
    """All that the files have counted, over all runs."""
    sources, scan = [{"file": name} for name in names], [{"name": "d", "scan": {"stream": "s"}}]
    running, alerts = until_idle(folder, sources=sources, detectors=scan, **options)
    assert not alerts
    return sum(
        sum(counts.values()) for counts in counts_held(running.engine.detectors["d"]).values()
    )


def counts(*values):
    return [{"value": value, "op": "count", "node": "n" * 200, "time": 0} for value in values]


def test_a_source_does_not_take_the_rotations_of_another(tmp_path):
    names = "log.jsonl", "log-2.jsonl", "log2.jsonl"
    for turn in (1, 2):
        for name in names:
            write_lines(tmp_path / name, counts(1))
            if turn == 2:
                (tmp_path / name).rename(tmp_path / f"{name}.1")
                write_lines(tmp_path / name, counts(10))
        found = total(tmp_path, *names)
    assert found == 36


@pytest.mark.parametrize("first", [[], [1, 2]])
def test_a_file_that_was_copied_emptied_and_filled_again_is_not_mistaken(first, tmp_path):
    file = write_lines(tmp_path / "log.jsonl", counts(*first))
    total(tmp_path, file.name)
    shutil.copy(write_lines(file, counts(3)), tmp_path / "log.jsonl.1")
    file.write_text("")
    write_lines(file, counts(4, 2, 5))
    assert total(tmp_path, file.name) == sum(first) + 14


def test_a_state_or_a_file_that_has_moved_is_not_read_again(tmp_path):
    file = write_lines(tmp_path / "log.jsonl", counts(1))
    total(tmp_path, file.name)
    shutil.move(tmp_path / "state", tmp_path / "deep/er")
    write_lines(file, counts(2)).rename(tmp_path / "new.jsonl")
    assert total(tmp_path, "new.jsonl", state="deep/er") == 3
    shutil.move(tmp_path / "deep/er", tmp_path / "state")
    (tmp_path / "new.jsonl").rename(file)
    assert total(tmp_path, file.name) == 3


def test_two_rotations_between_two_reads_skip_nothing(tmp_path):
    file = write_lines(tmp_path / "log.jsonl", counts(1))
    partition = RecordPartition("log", "log", Settings(detectors=LOOPS), unmapped(None), dict)
    with closing(FileSource(file, partition, RotatedFiles(file, []), None, [])) as followed:
        for age, value in ((2, 2), (1, 3)):
            os.utime(file.rename(tmp_path / f"log.jsonl.{age}"), (1e9 - age, 1e9 - age))
            write_lines(file, counts(value))
        while followed.read(only_empty=False):
            pass
    assert [value for batch in partition.waiting for value in batch["value"] if value > 0] == [
        1,
        2,
        3,
    ]
