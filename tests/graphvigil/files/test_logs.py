"""A system's own JSON records, outside the service."""

import json
from pathlib import Path

import pytest

from graphvigil import InputError
from graphvigil.files.config import load_settings
from tests.support.inputs.tables import events
from tests.support.running import cli, lines, write_config, write_lines

RING = [("10.0.0.1", "10.0.0.2"), ("10.0.0.2", "10.0.0.3"), ("10.0.0.3", "10.0.0.1")]
ZEEK = [{"ts": 1e9, "id.orig_h": a, "id.resp_h": b, "id.resp_p": 22} for a, b in RING]
NESTED = [{"timestamp": 1e12, "source": {"ip": a}, "destination": {"ip": b}} for a, b in RING]
SURICATA = [
    {"timestamp": "2001-09-09T03:46:40.000000+0200", "event_type": kind, **ends}
    for a, b in RING
    for kind, ends in [
        ("stats", {}),
        ("dns", {"src_ip": a, "dest_ip": b}),
        ("flow", {"src_ip": a, "dest_ip": b, "flow": {"bytes_toserver": 9}}),
    ]
]
TRIANGLES = [{"name": "t", "subgraph": {"template": "triangle", "alert": "any-match"}}]
MAP = [{"op": "edge", "fields": {"source": "id.orig_h", "target": "id.resp_h", "time": "ts"}}]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def initialised(records, *options):
    cli("init", path := write_lines(Path("log.json"), records), *options)
    return events(path, sources=load_settings(Path("graphvigil.yaml")).sources)


@pytest.mark.parametrize(
    ("records", "attrs"),
    [(ZEEK, {"id_resp_p": 22}), (NESTED, None), (SURICATA, {"flow_bytes_toserver": 9})],
)
def test_init_writes_the_map(records, attrs):
    edges = [(e.source, e.target, e.time, e.attrs) for e in initialised(records)]
    assert edges == [(a, b, 1e9, attrs) for a, b in RING]


def test_init_maps_counts_by_the_users_names():
    records = [{"day": "2001-09-09", "ward": "a", "ill": 3, "age": age} for age in ("all", "old")]
    options = ["--column=node=ward", "--column=count=ill", "--where=age=all"]
    assert (
        "--column time=day"
        in cli("init", write_lines(Path("x.json"), records), *options, code=2).stderr
    )
    (count,) = initialised(records, *options, "--column=time=day")
    assert (count.node, count.value, count.time) == ("a", 3, 999993600)


def test_a_topics_map_applies_to_a_dump_of_it(tmp_path):
    kafka = {"bootstrap_servers": "127.0.0.1:9", "topics": ["flows"]}
    other = [{"op": "count", "fields": {"node": "ward"}}]
    sources = [{"file": "wards.json", "map": other}, {"kafka": kafka, "map": MAP}]
    dump = write_lines(tmp_path / "dump.json", ZEEK)
    config = write_config(tmp_path, detectors=TRIANGLES, sources=sources)
    assert len(lines(cli("replay", config, dump).stdout)) == 1
    result = json.loads(cli("backtest", config, dump, "--format=json").stdout)
    assert result["results"][0]["incidents"] == 1
    config = write_config(tmp_path, detectors=TRIANGLES, sources=sources, history=[str(dump)])
    assert len(lines(cli("replay", config, write_lines(Path("none.jsonl"), [])).stdout)) == 1


def test_records_that_no_map_or_several_maps_fit_are_refused():
    path = write_lines(Path("dump.json"), ZEEK)
    with pytest.raises(InputError, match="need a source with a `map`"):
        events(path)
    back = [{"op": "edge", "fields": {"source": "id.resp_h", "target": "id.orig_h"}}]
    with pytest.raises(InputError, match="several sources"):
        events(path, sources=[{"file": "a", "map": MAP}, {"file": "b", "map": back}])
