"""What happens to a source while the service is down, or under its feet."""

import os
import shutil

import pytest
from kafka import TopicPartition

from graphvigil import InputError
from tests.stream.test_kafka import LOOPS, fired, produce, source, triangle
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
    assert [a["kind"] for a in until_idle(tmp_path, **settings)[1]] == ["health"]  # resolved
