"""Several mappings of one record, and labels that are taken away, as `replay` shows them."""

import pytest

from graphvigil import Monitor
from graphvigil.scoring.attributes import LABEL
from graphvigil.stream.events.columns import batch_of, events_of
from graphvigil.stream.events.schema import Node, encode
from graphvigil.stream.settings.connections import EventMapping
from graphvigil.stream.sources.decoding.mappings import suffixes_of
from tests.support.engines import edges_of, engine_of, engine_of_state
from tests.support.running import cli, lines, until_idle, write_config, write_lines

SHARED_DEVICE = {"template": "(a)-[:USES]->(d)<-[:USES]-(b)", "alert": "any-match", "within": "1d"}
BLOCKED = {"template": "(a:blocked)-->(b)", "alert": "any-match", "within": "1h"}


def edge(kind, target, when=None, **ids):
    fields = {"source": "payer", "target": target, "time": "ts", **ids}
    return {"op": "edge", "set": {"type": kind}, "fields": fields, "when": when or {}}


def payment(number, payer, **fields):
    record = {"id": number, "ts": 60 * number, "payer": payer, "payee": "shop", "device": "d"}
    return record | {"state": "paid"} | fields


def replayed(folder, records, subgraph, *mappings):
    file = write_lines(folder / "log.jsonl", records)
    sources, detectors = [{"file": file, "map": mappings}], [{"name": "d", "subgraph": subgraph}]
    config = write_config(folder, sources=sources, detectors=detectors)
    return [a for a in lines(cli("replay", config, file).stdout) if a["status"] == "firing"]


@pytest.mark.parametrize("name", ["event_id", "key"])
def test_two_mappings_of_one_record_both_make_their_edge(tmp_path, name):
    mappings = edge("USES", "device", **{name: "id"}), edge("PAYS", "payee", **{name: "id"})
    records = [payment(0, "a"), payment(1, "b"), payment(1, "b")]
    for number, ordered in enumerate([mappings, mappings[::-1]]):
        (folder := tmp_path / str(number)).mkdir()
        (alert,) = replayed(folder, records, SHARED_DEVICE, *ordered)
        assert sorted(alert["nodes"]) == ["a", "b", "d"]


def test_a_later_record_replaces_or_removes_all_the_edges_of_its_key(tmp_path):
    paid, ids = {"state": "paid"}, {"key": "id", "event_id": "ts"}
    removal = {"op": "remove_edge", "fields": {"time": "ts", **ids}, "when": {"state": "void"}}
    mappings = [edge("PAYS", "payee", paid, **ids), edge("USES", "device", paid, **ids), removal]
    records = [payment(0, "a"), payment(1, "b"), payment(0, "c", ts=120)]
    file = write_lines(tmp_path / "log.jsonl", [*records, payment(1, "b", ts=180, state="void")])
    detectors = [{"name": "d", "subgraph": SHARED_DEVICE}]
    until_idle(tmp_path, sources=[{"file": file, "map": mappings}], detectors=detectors)
    assert edges_of(engine_of_state(tmp_path / "state").graph) == {("c", "shop"), ("c", "d")}


def test_only_mappings_that_would_clash_get_a_suffix():
    def count(stream):
        return {"op": "count", "fields": {"node": "payee", "key": "id"}, "set": {"stream": stream}}

    mappings = [
        edge("A", "payee", {"state": "pending"}, key="id"),
        edge("B", "payee", {"state": "paid"}, key="id"),
        edge("C", "device", key="id"),
        edge("D", "device", {"state": "paid"}, key="id"),
        edge("E", "device", key="other"),
        *map(count, "sts"),
    ]
    found = [own.get("key") for own in suffixes_of([EventMapping(**m) for m in mappings])]
    assert found == [None, None, " (2)", " (3)", None, None, None, " (2)"]


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize(("later", "alerts"), [({"label": None}, 0), ({"label": []}, 0), ({}, 1)])
def test_a_null_label_is_taken_away_and_an_absent_one_stays(tmp_path, mapped, later, alerts):
    records = [
        {"op": "node", "time": 0, "id": "a", "label": "blocked"},
        {"op": "node", "time": 60, "id": "a", **later},
        {"op": "edge", "time": 120, "source": "a", "target": "b"},
    ]
    names = {"node": ("time", "id", "label"), "edge": ("time", "source", "target")}
    mappings = [
        {"op": op, "when": {"op": op}, "fields": {name: name for name in own}}
        for op, own in names.items()
    ]
    assert len(replayed(tmp_path, records, BLOCKED, *mappings * mapped)) == alerts


def test_a_null_label_leaves_the_live_graph():
    monitor = Monitor({"detectors": [{"name": "d", "subgraph": {"template": "triangle"}}]})
    for time, label in enumerate(["blocked", None]):
        monitor.feed([{"op": "node", "time": time, "id": "a", "label": label}])
        graph = engine_of(monitor).graph
        assert graph.given(LABEL, graph.numbers["a"]) == label


def test_an_event_without_a_label_is_sent_without_one_beside_others_that_have_one():
    batch = batch_of([Node("a", "host"), Node("b"), Node("c", None)])
    sent = lines("\n".join(encode(event).decode() for event in events_of(batch)))
    assert [event.get("label", "absent") for event in sent] == ["host", "absent", None]
