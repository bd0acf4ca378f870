"""`match --config`: a template's matches in the archive of a service, running or not."""

import gzip
import json
import random
from contextlib import closing
from pathlib import Path

import pytest

from graphvigil.stream.archive import archive
from graphvigil.stream.config import Settings
from graphvigil.stream.state.past import ArchiveReader
from graphvigil.stream.state.store import open_store
from tests.support.durable import Durable
from tests.support.running import cli, until_idle, write_config, write_lines
from tests.support.web import serving

OTHER = [{"name": "other", "subgraph": {"template": "(a)-[:X]->(b)", "alert": "any-match"}}]
RING = "--template", "(a:mule)-[:PAYS]->(b)-[:PAYS]->(c)-[:PAYS]->(a)", "--within", "1h"
FAN_IN = "--template", "(a)-[p]->(b)", "--group-by", "b", "--having", "sum(p.amount) > 900"
NOON = 900_000_000


def pays(source, target, time, **attrs):
    ends = {"source": source, "target": target}
    return {"op": "edge", "type": "PAYS", **ends, "time": NOON + time, "attrs": attrs}


def ring(name, time):
    return [pays(f"{name}{i}", f"{name}{(i + 1) % 3}", time + i, amount=7) for i in range(3)]


def mule(name, **more):
    return {"op": "node", "id": name, "label": "mule", **more}


def matched(*arguments):
    return json.loads(cli("match", *arguments, "--all", "--format=json").stdout)


def in_archive(folder, *arguments):
    return matched("--config", folder / "graphvigil.yaml", *arguments)


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(archive, "SEGMENT", 20)


@pytest.mark.parametrize("rule", [RING, (*RING, "--in-order", "--ignore=r3-1"), FAN_IN])
def test_it_lists_what_match_finds_in_the_sorted_events(tmp_path, small_segments, rule):
    draw = random.Random(0)
    edges = [edge for i in range(10) for edge in ring(f"r{i}-", i * 3e6)]
    edges += [pays(*draw.sample(range(40), 2), 1e5 * i + 9, amount=i) for i in range(300)]
    events = [mule(f"r{i}-0") for i in range(8)] + sorted(edges, key=lambda edge: edge["time"])
    wanted = matched("--edges", write_lines(tmp_path / "sorted.jsonl", events), *rule)
    assert wanted["match_count"] >= 7
    draw.shuffle(events)
    with serving(tmp_path, detectors=OTHER) as api:
        for first in range(0, len(events), 17):
            assert api.post(events[first : first + 17])["rejected"] == []
        assert in_archive(tmp_path, *rule) == wanted
    stored = (tmp_path / "state/state.db").read_bytes()
    assert in_archive(tmp_path, *rule) == wanted
    assert (tmp_path / "state/state.db").read_bytes() == stored


def test_a_backup_holds_the_archive(tmp_path):
    with serving(tmp_path, detectors=OTHER) as api:
        api.post([mule("r0"), *ring("r", 0)])
        cli("backup", tmp_path / "graphvigil.yaml", tmp_path / "copy")
        api.post([mule("s0"), *ring("s", 60)])
    with serving(tmp_path, detectors=OTHER, state="copy") as api:
        assert len(api.get("edges", id="r0")["edges"]) == 2
    assert [match["roles"]["a"] for match in in_archive(tmp_path, *RING)["matches"]] == ["r0"]


def bulk(first, count):
    """Edges of some 100 bytes each, which do not compress."""
    draw = random.Random(first)
    return [pays("x", "y", i, memo=draw.randbytes(100).hex()) for i in range(first, first + count)]


def test_nodes_keep_their_labels_and_values_when_those_events_have_left(tmp_path, small_segments):
    settings = {"detectors": OTHER, "archive": {"max_size": "100kB"}}
    nodes = [mule(f"{name}0", attrs={"risk": risk}, time=NOON) for name, risk in ("r9", "s1", "t9")]
    with Durable(tmp_path / "state", Settings(**settings)) as durable:
        durable.feed([*nodes, *ring("t", 0)])
        for first in range(10, 2010, 100):
            durable.feed(bulk(first, 100))
        durable.checkpoint()
        durable.feed(ring("r", 3000) + ring("s", 3000))
        durable.commit()
    config, template = write_config(tmp_path, **settings), f"{RING[1]} where a.risk > 5"
    result = cli("match", "--config", config, "--template", template, "--format=json")
    assert [match["roles"]["a"] for match in json.loads(result.stdout)["matches"]] == ["r0"]
    assert "Some events dated up to " in result.stderr


def test_the_service_may_rewrite_and_drop_segments_while_they_are_read(
    tmp_path, small_segments, caplog
):
    settings = Settings(detectors=OTHER, archive={"max_size": "100kB"})
    with (
        Durable(tmp_path, settings) as durable,
        closing(open_store(tmp_path, owner=False)) as store,
    ):
        for first, count in (0, 20), (20, 20), (40, 20), (60, 2), (62, 2):
            durable.feed(bulk(first, count))
            durable.commit()
        batches = ArchiveReader(store, ()).batches()
        read = [next(batches)]
        for first in range(100, 2100, 100):
            durable.feed(bulk(first, 100))
        durable.checkpoint()
        times = [time - NOON for batch in (*read, *batches) for time in batch["time"]]
    assert times == [*range(20), *range(40, 64)]
    assert "20 events left the archive before they could be read" in caplog.text


def test_an_archive_without_edges_has_no_match_and_says_why(tmp_path):
    until_idle(tmp_path, detectors=OTHER)
    result = cli("match", "--config", tmp_path / "graphvigil.yaml", *RING)
    assert (result.stdout, "holds no edge" in result.stderr) == ("0 matches.\n", True)


def test_what_cannot_be_searched_is_named(tmp_path):
    def refusal(*arguments):
        return cli("match", *RING, *arguments, code=2).stderr

    config = "--config", write_config(tmp_path, detectors=OTHER)
    assert "give one of --edges and --config" in refusal()
    assert "give one of --edges and --config" in refusal(*config, "--edges", "edges.csv")
    assert "reads no table" in refusal(*config, "--column", "source=payer")
    assert "holds no state yet" in refusal(*config)
    (tmp_path / "state").mkdir()
    sample = Path(__file__).parent / "format_2/rules/state/state.db.gz"
    (tmp_path / "state/state.db").write_bytes(gzip.decompress(sample.read_bytes()))
    assert "has no archive" in refusal(*config)
