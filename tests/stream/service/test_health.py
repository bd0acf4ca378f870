"""The problems `rejecting`, `silent` and `full` on a made-up clock, and then in a real service."""

import json
import math
import random
import re
from contextlib import closing

import pytest
from kafka import KafkaProducer

from graphvigil.stream.archive import archive
from graphvigil.stream.config import Settings
from graphvigil.stream.delivery.subscriber import wanted
from graphvigil.stream.driver import Driver
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.service import feeds, rejecting
from graphvigil.stream.service.health import ServiceHealth
from graphvigil.stream.service.snapshot import snapshot_of
from graphvigil.stream.settings.subscriptions import Filters
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.decoding.decoders import decoder_for
from graphvigil.stream.sources.partitions.partition import RecordPartition, Records
from graphvigil.stream.sources.partitions.positions import Position
from graphvigil.stream.state.commit import Committer, stored_health
from graphvigil.stream.state.memory import open_memory
from graphvigil.stream.state.outbox import About, Stored
from graphvigil.stream.state.store import open_store
from tests.support.hook import Hook
from tests.support.running import (
    cli,
    eventually,
    get,
    in_process,
    lines,
    spawn,
    until_idle,
    write_config,
    write_lines,
)
from tests.support.web import Api

RULE = {"name": "rule", "subgraph": {"template": "(a)-[:X]->(b)", "alert": "any-match"}}
SCAN = {"name": "scan", "scan": {"stream": "cases", "period": "1d"}}
EDGE = {"op": "edge", "source": "a", "target": "b"}
COUNT = {"op": "count", "node": "a", "stream": "cases"}
IN_MS = EDGE | {"time": 1704067200000}
MAP = {"op": "edge", "when": {"action": "deny"}, "fields": {"source": "src", "target": "dst"}}
DENY = {"action": "deny", "src": "a", "dst": "b"}
ALLOW = DENY | {"action": "allow"}
RENAMED = {"verdict": "deny", "src": "a", "dst": "b"}
TUESDAY_AT_TEN = 1709632800.0


class Watched:
    """Sources named `a` and `b`, an engine and its health, a second at a time."""

    def __init__(self, store):
        self.store, self.now, self.alerts = store, TUESDAY_AT_TEN, []
        self.gone = None

    def start(self, settings=None, **options):
        """As after a restart, but with an empty graph. `options` are those of the source `a`."""
        given = [{"file": "a", **options}, {"file": "b"}]
        settings = Settings(**{"detectors": [RULE, SCAN], "sources": given} | (settings or {}))
        self.engine, self.sources = Engine(settings), {}
        for name, own in zip("ab", settings.sources, strict=True):
            partition = RecordPartition(name, name, settings, decoder_for(own, None), lambda _: {})
            self.sources[name] = Source(partition)
            self.sources[name].settings = own
        self.sources["a"].trouble = lambda: self.gone
        self.driver = Driver(self.engine)
        self.driver.follow(list(self.sources.values()))
        self.health = ServiceHealth(stored_health(self.store), open_memory(self.store))
        self.health.feeds.follow(self.driver.sources, None)
        return self

    def stop(self):
        pending = self.driver.take()
        pending.alerts = self.alerts
        pending.notes += self.health.feeds.notes(self.now, at_once=True)
        Committer(self.store).commit(self.engine, pending, self.health.incidents)

    def run(self, seconds, every=1, *, listening=True, **given):
        """Each source is given a list of records, or a function that makes one, so often.
        Returns for each alert the second, the status and the problem."""
        told = []
        for second in range(1, seconds + 1):
            self.now += 1
            for name, records in given.items() if second % every == 0 else ():
                values = [
                    json.dumps(r).encode() for r in (records() if callable(records) else records)
                ]
                chunk = Records(values, lambda _: Position(0, 0, ""), self.now)
                self.sources[name].partitions[0].push(chunk, self.now)
            if second % every == 0 and given:
                self.driver.turn(self.now, ended=True)
            for partition in self.driver.partitions * listening:
                partition.drained(self.now)
            self.alerts += (alerts := self.health.report(self.now, self.engine, {}))
            told += [(second, a.status, a.evidence.get("problem")) for a in alerts]
        return told

    @property
    def conditions(self):
        snapshot = snapshot_of(self.engine, self.health, None)
        return [snapshot.status(name, self.now)["condition"] for name in ("rule", "scan")]


@pytest.fixture
def watched(tmp_path, monkeypatch):
    monkeypatch.setattr(feeds, "YEAR", 1e10)  # The store drops what has expired by the real clock.
    with closing(open_store(tmp_path / "state", owner=True)) as store:
        yield Watched(store)


def fires(second, problem):
    return [(pytest.approx(second, abs=1), "firing", problem)]


def resolves(second):
    return [(pytest.approx(second, abs=1), "resolved", None)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "good", "bad", "reason"),
    [
        ({}, [EDGE], [IN_MS], "is it in milliseconds?"),
        ({}, [EDGE], [EDGE, "x", IN_MS, EDGE | {"time": 1704067299000}], "in milliseconds?"),
        ({"map": MAP}, [DENY], [{"action": "deny", "from": "a", "dst": "b"}], "has no `src`"),
        ({"map": MAP}, [DENY], [ALLOW], "applies to the record's `action`"),
        ({"map": MAP}, [DENY], [RENAMED] * 4 + [DENY], "a record without `action`"),
        ({"map": MAP}, [ALLOW] * 20 + [DENY], [RENAMED], "a record without `action`"),
        ({"map": MAP}, [ALLOW] * 20 + [DENY], [ALLOW] * 20 + [{"action": "deny"}], "no `src`"),
    ],
)
def test_a_source_that_turns_bad_is_rejecting_until_it_is_mended(
    watched, options, good, bad, reason
):
    assert watched.start(**options).run(120, a=good, b=[COUNT]) == []
    assert watched.conditions == ["watching", "warming-up"]
    assert watched.run(200, a=bad, b=[COUNT]) == fires(31, "rejecting")
    [alert] = watched.alerts
    assert reason in alert.evidence["reason"] in alert.summary
    assert (alert.evidence["source"], alert.evidence["detectors"]) == ("a", ["rule"])
    assert watched.conditions == ["rejecting", "warming-up"]
    assert watched.run(60, a=good, b=[COUNT]) == resolves(31)
    assert watched.conditions == ["watching", "warming-up"]


@pytest.mark.parametrize(("options", "record"), [({}, IN_MS), ({"map": MAP}, ALLOW)])
def test_a_source_that_has_never_given_anything_usable_starves_every_detector(
    watched, options, record
):
    watched.start(**options).run(1, a=[record])
    assert watched.run(60) == fires(30, "rejecting")
    assert watched.conditions == ["rejecting", "rejecting"]


def test_debezium_is_rejecting_for_an_unread_table_but_not_for_heartbeats(watched):
    watched.start(debezium=True, map=MAP | {"table": "links"})
    assert watched.run(60, a=[{"ts_ms": 5}]) == []
    row = {"op": "c", "after": DENY, "source": {"table": "ties", "ts_ms": 5}}
    assert watched.run(60, a=[row]) == fires(31, "rejecting")
    assert "reads the table `ties`" in watched.alerts[0].summary


def test_a_sparse_source_is_rejecting_at_its_third_bad_record(watched):
    assert watched.start().run(1200, every=120, a=[EDGE]) == []
    assert watched.run(600, every=120, a=[IN_MS]) == fires(360, "rejecting")


@pytest.mark.slow
@pytest.mark.parametrize("place", [0, 500, 999])
def test_one_bad_line_in_a_thousand_is_no_incident(watched, place):
    watched.start().run(1, a=[EDGE] * place + ["x"] + [EDGE] * (999 - place))
    assert watched.run(3600) == []


def test_a_short_burst_of_bad_records_is_no_incident(watched):
    assert watched.start().run(10, a=[EDGE]) + watched.run(10, a=["x"]) == []
    assert watched.run(120, a=[EDGE]) == []


@pytest.mark.slow
@pytest.mark.parametrize(("share", "statuses"), [(0.2, []), (0.55, ["firing"]), (0.8, ["firing"])])
def test_a_source_that_always_loses_some_does_not_flap(watched, share, statuses):
    draw = random.Random(0).random
    told = watched.start().run(1500, a=lambda: ["x" if draw() < share else EDGE for _ in range(3)])
    assert [status for _, status, _ in told] == statuses


def test_a_map_that_filters_may_pass_over_everything_for_a_while(watched):
    assert watched.start(map=MAP).run(5, a=[ALLOW] * 50) + watched.run(1, a=[DENY]) == []
    assert watched.run(200, a=[ALLOW] * 50) == []
    assert watched.run(40, a=[DENY, ALLOW, ALLOW] * 200) + watched.run(100, a=[ALLOW]) == []


def test_a_dead_source_beside_a_live_one_is_silent(watched):
    for _ in range(6):
        assert watched.start().run(0) + watched.run(120, every=120, b=[COUNT]) == []
        watched.stop()
        watched.now += 1000
    assert watched.start().run(400, a=[EDGE]) == fires(300, "silent")
    assert watched.alerts[0].summary.startswith("Nothing comes from b: it has been quiet for 5 min")
    assert watched.conditions == ["watching", "silent"]
    assert watched.run(1, a=[EDGE], b=[COUNT]) == resolves(1)


def test_time_in_which_the_service_does_not_read_is_no_silence(watched):
    watched.start(expect_every="20s").run(1, a=[EDGE])
    watched.now += 3600
    assert watched.run(10) + watched.run(600, listening=False) == []
    assert watched.run(60) == fires(31, "silent")


def test_a_source_that_is_gone_for_half_a_minute_is_silent(watched):
    watched.start().run(1, a=[EDGE])
    for watched.gone, seconds in ("it is gone", 20), (None, 1):
        assert watched.run(seconds) == []
    watched.gone = "it is gone"
    assert watched.run(100) == fires(30, "silent")
    watched.gone = None
    assert watched.run(100) == resolves(1)


def test_open_incidents_outlive_a_restart(watched):
    watched.start(expect_every="20s").run(1, a=[IN_MS])
    assert watched.run(60) == fires(30, "rejecting") + fires(50, "silent")
    watched.stop()
    assert watched.start(expect_every="20s").conditions == ["rejecting", "rejecting"]
    assert watched.run(4000) == []
    assert watched.run(60, a=[EDGE]) == resolves(1) + resolves(31)


def test_a_new_map_starts_with_no_habit(watched):
    assert watched.start(map=MAP | {"when": {}}).run(2, a=[DENY, ALLOW] * 100) == []
    watched.stop()
    assert watched.start(map=MAP).run(100, a=[ALLOW] * 9 + [DENY]) == []


def test_the_graph_is_full_from_90_percent_until_it_is_below_85(watched):
    edges = [EDGE | {"target": n} for n in range(90)]
    removals = [edge | {"op": "remove_edge"} for edge in edges]
    assert watched.start({"graph": {"max_edges": 100}}).run(1, a=edges[:89]) == []
    assert watched.run(1, a=edges) == fires(1, "full")
    assert watched.alerts[0].summary == (
        "`graph.max_edges` is 90% used: 90 of 100. At the limit, new edges are set aside."
    )
    assert watched.conditions == ["full", "full"]
    assert watched.run(1, a=removals[:5]) == []
    assert watched.run(1, a=removals[:6]) == resolves(1)


def bulky(watched):
    """Makes edges of the present, which take about 10 kB of the archive each time."""
    draw = random.Random(0)
    return lambda: [
        EDGE | {"time": watched.now, "attrs": {"memo": draw.randbytes(100).hex()}}
        for _ in range(100)
    ]


def test_the_archive_is_full_for_as_long_as_it_cannot_hold_the_horizon(watched, monkeypatch):
    monkeypatch.setattr(archive, "SEGMENT", 300)
    watched.start({"archive": {"max_size": "100kB"}, "horizon": "10m"})
    assert watched.run(100, a=bulky(watched)) == fires(9, "full")
    assert watched.engine.archive.size <= 100_000
    assert watched.alerts[0].evidence["limit"] == "archive.max_size"
    assert watched.alerts[0].summary.endswith("events leave the archive before their `horizon`.")
    assert watched.conditions == ["full", "full"]
    assert watched.run(700, a=[EDGE]) == resolves(594)


def test_a_higher_limit_resolves_a_full_archive(watched, monkeypatch):
    monkeypatch.setattr(archive, "SEGMENT", 300)
    watched.start({"archive": {"max_size": "100kB"}}).run(30, a=bulky(watched))
    larger = Settings(detectors=[RULE, SCAN], archive={"max_size": "1MB"})
    watched.driver.configure(larger, None)
    assert watched.run(1) == resolves(1)


def test_an_archive_that_drops_only_what_is_past_the_horizon_is_not_full(watched, monkeypatch):
    monkeypatch.setattr(archive, "SEGMENT", 100)
    prompt = [RULE | {"subgraph": RULE["subgraph"] | {"every": "1s"}}]
    limits = {"archive": {"max_size": "100kB"}, "horizon": "5s", "grace": 0}
    watched.start({"detectors": prompt, **limits})
    monkeypatch.setattr(type(watched.engine.detectors["rule"]), "reach", math.inf)
    assert watched.run(100, a=bulky(watched)) == []
    assert watched.engine.archive.start > 0
    assert 85_000 < watched.engine.archive.size <= 100_000


def test_the_time_that_the_service_was_down_is_no_lag(watched):
    def restarted(seconds_down):
        watched.now += seconds_down
        stored = {name: incidents.record() for name, incidents in health.incidents.items()}
        started = watched.now
        return ServiceHealth(stored, None, lambda: started)

    def after(seconds):
        watched.now += seconds
        lags = snapshot_of(engine, health, None).lags(watched.now)
        told = health.report(watched.now, engine, lags)
        return lags["rule"], [(alert.status, alert.evidence.get("problem")) for alert in told]

    engine, health = watched.start().engine, watched.health
    engine.detectors["rule"].waiting_since = watched.now
    health = restarted(3600)
    assert (after(1), after(30)) == ((1, []), (31, [("firing", "behind")]))
    health = restarted(60)
    assert after(1)[1] == []
    engine.detectors["rule"].waiting_since = math.inf
    assert after(1) == (0, [("resolved", None)])


def test_a_subscription_to_a_detector_hears_of_what_starves_it(watched):
    watched.start().run(1, a=[EDGE])
    watched.run(40, a=[IN_MS])
    stored = Stored(1, watched.alerts[0], About(set(), []))
    names = "rule", "scan", "graphvigil"
    assert [wanted(Filters(detectors=[name]), stored) for name in names] == [True, False, True]


@pytest.mark.parametrize(
    ("options", "records", "message"),
    [
        ({}, [IN_MS] * 3, "3 records were set aside. The commonest reason: the time"),
        ({}, ["x", EDGE, IN_MS, IN_MS], "3 of the 4 records .* in milliseconds"),
        ({"map": MAP}, [RENAMED] * 2, "None of the 2 records was used.* without `action`"),
        ({}, [COUNT], "None of the 1 records was used.* no detector scans the stream 'cases'"),
        ({}, [EDGE, IN_MS], None),
        ({"map": MAP}, [ALLOW, ALLOW, DENY], None),
        ({}, [], None),
    ],
)
def test_a_run_fails_if_it_could_not_use_its_input(tmp_path, options, records, message):
    file = write_lines(tmp_path / "events.jsonl", records)
    settings = {"detectors": [RULE], "sources": [{"file": file, **options}]}
    failure = until_idle(tmp_path, **settings)[0].usage.failure([])
    replayed = cli("replay", tmp_path / "graphvigil.yaml", file, code=int(bool(message)))
    assert (
        re.search(message, failure) and re.search(message, replayed.stderr)
        if message
        else not failure
    )
    assert until_idle(tmp_path, **settings)[0].usage.failure([]) is None


@pytest.mark.slow
def test_a_run_over_times_in_milliseconds_raises_rejecting_and_exits_with_1(tmp_path):
    file = write_lines(tmp_path / "events.jsonl", [IN_MS] * 63)
    config = write_config(tmp_path, detectors=[RULE], sources=[{"file": file}])
    result = spawn("run", config, "--exit-when-idle", code=1)
    [alert] = lines(result.stdout)
    assert (alert["evidence"]["problem"], "milliseconds" in alert["summary"]) == ("rejecting", True)
    assert "error: 63 of the 63 records were set aside" in result.stderr
    write_lines(file, [EDGE])
    assert [a["status"] for a in lines(spawn("run", config, "--exit-when-idle").stdout)] == [
        "resolved"
    ]


@pytest.fixture
def hasty(monkeypatch):
    for module in (feeds, rejecting):
        monkeypatch.setattr(module, "LASTING", 1.0)


def condition(service):
    return Api(service.url).get("detectors")["detectors"][0]["condition"]


def told(alerts):
    return [alert.evidence.get("problem", alert.status) for alert in alerts]


@pytest.mark.slow
def test_a_followed_file_that_turns_bad_and_is_then_deleted(tmp_path, hasty):
    file = write_lines(tmp_path / "events.jsonl", [EDGE] * 10)
    with Hook() as hook:
        subscription = {"name": "s", "webhook": hook.url, "detectors": ["rule"]}
        settings = {"sources": [{"file": file}], "subscriptions": [subscription]}
        with in_process(tmp_path, detectors=[RULE], http="127.0.0.1:0", **settings) as running:
            service, alerts = running
            eventually(lambda: condition(service) == "watching")
            write_lines(file, [IN_MS] * 100)
            eventually(lambda: condition(service) == "rejecting")
            metric = f'graphvigil_source_problem{{problem="rejecting",source="{file}"}} 1.0'
            assert metric in get(f"{service.url}/metrics")[1]
            write_lines(file, [EDGE] * 10)
            eventually(lambda: condition(service) == "watching")
            file.unlink()
            eventually(lambda: condition(service) == "silent")
            write_lines(file, [EDGE])
            eventually(lambda: len(hook.taken) == len(alerts) == 4)
            assert condition(service) == "watching"
    assert told(alerts) == ["rejecting", "resolved", "silent", "resolved"]


def test_each_topic_of_a_broker_is_watched_apart(broker, tmp_path, hasty):
    def produce(topic, events):
        with KafkaProducer(bootstrap_servers=broker.address) as producer:
            for event in events:
                producer.send(topic, json.dumps(event).encode())

    def problems():
        firing = Api(service.url).get("incidents", open=True)["incidents"]
        named = {alert.incident: alert.evidence for alert in reversed(alerts)}
        return {(e["problem"], e["source"]) for i in firing if (e := named.get(i["incident"]))}

    topics = bad, dead = broker.topic(3), broker.topic(1)
    source = {"kafka": {"bootstrap_servers": broker.address, "topics": topics}, "expect_every": 2}
    settings = {"detectors": [RULE], "sources": [source], "http": "127.0.0.1:0"}
    with in_process(tmp_path, **settings) as (service, alerts):
        broken = {("rejecting", bad), ("silent", dead)}
        eventually(lambda: produce(bad, [IN_MS] * 9) or problems() == broken)
        assert condition(service) == "rejecting"
        eventually(lambda: [produce(topic, [EDGE] * 9) for topic in topics] and not problems())
