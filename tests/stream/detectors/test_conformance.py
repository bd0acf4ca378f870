"""What every kind of detector must do. A new kind adds its settings to `VARIETIES`."""

import random
import time
from functools import partial

import pytest

from graphvigil import Monitor
from graphvigil.stream.archive import archive
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors import registry
from graphvigil.stream.state import encoding
from graphvigil.stream.state.recovery import Recovery
from tests.support import toy
from tests.support.durable import NOW, Durable, SlowJobs
from tests.support.engines import engine_of
from tests.support.inputs.events import random_events
from tests.support.running import get, in_process, until_idle, write_lines
from tests.support.web import Api

MODEL = "set S\nconstrain(S is connected and |S| < 4)\nmaximize berk_jones(S)\nInfer S"
RULE = {"every": 2, "alert": "any-match"}
FAN_IN = {"template": "(a)-->(b)", "within": 4, "group_by": ["b"]}
VARIETIES = {
    "outliers": {"subgraph": {"template": "triangle", "every": 2, "deviations": 1}},
    "narrowed": {
        "subgraph": {"template": "a-->b-->c", "every": 2, "deviations": 1},
        "ignore": "n3",
    },
    "any-match": {"subgraph": {"template": "triangle", "every": 2, "alert": "any-match"}},
    "ring": {"subgraph": RULE | {"template": "(a)-[*2..4]->(a)", "within": 9, "in_order": True}},
    "fan-in": {"subgraph": RULE | FAN_IN | {"having": "count(distinct a) > 2"}, "ignore": ["n3"]},
    "stream": {"scan": {"stream": "cases", "period": 2, "origin": 1, "recurrence": 20}},
    "edges": {"scan": {"count": "edges", "period": 3, "recurrence": 30}},
    "new-peers": {"scan": {"count": "new-peers", "period": 3, "model": {"text": MODEL}}},
    "toy": {"chatter": {"limit": 2}},
}
every_variety = pytest.mark.parametrize("variety", VARIETIES)


@pytest.fixture(autouse=True)
def _with_the_toy(monkeypatch):
    monkeypatch.setattr(registry, "KINDS", [*registry.KINDS, toy.KIND])


def config_of(variety, **graph):
    shared = {"timezone": "Europe/Paris", "horizon": 40, "grace": 5}
    detectors = [{"name": "d", **VARIETIES[variety]}]
    return shared | {"graph": {"edge_ttl": 30, **graph}, "detectors": detectors}


def stream(seed, count=600):
    """All kinds of event, in disorder within the grace time, with a burst near the end."""
    events = list(random_events(random.Random(seed), [f"n{i}" for i in range(12)], count, 100))
    time = events[-80]["time"]
    burst = [{"op": "count", "time": time, "node": "n1", "stream": "cases", "value": 40}]
    burst += [{"op": "edge", "time": time, "source": "n1", "target": f"x{i}"} for i in range(30)]
    return [*events[:-80], *burst, *events[-80:]]


def story(alerts):
    return [(a.id, a.status, a.nodes, round(a.score, 6)) for a in alerts]


def run(folder, settings, events, size, disturb=lambda durable: [], **options):
    alerts = []
    with Durable(folder, settings, **options) as durable:
        for at in range(0, len(events), size):
            durable.feed(events[at : at + size], at)
            alerts += durable.commit() + disturb(durable)
        durable.settle()
        durable.driver.flush(NOW, idle=True)
        durable.settle()
        return story(alerts + durable.commit())


def restarts(seed, faithful=True):
    draw = random.Random(seed)

    def disturb(durable):
        alerts = durable.checkpoint() if draw.random() < 0.3 else []
        if draw.random() < 0.3:
            durable.restart()
            assert durable.recovered.faithful or not faithful
        return alerts

    return disturb


def test_every_kind_has_a_variety():
    made = {type(engine_of(Monitor(config_of(variety))).detectors["d"]) for variety in VARIETIES}
    assert made == set(registry.kinds())


@pytest.mark.slow
@every_variety
@pytest.mark.parametrize("graph", [{}, {"derived": {"every": 7}}], ids=["given", "derived"])
def test_restored_at_any_step_it_goes_on_as_if_undisturbed(variety, graph, tmp_path):
    settings, events = Settings(**config_of(variety, **graph)), stream(len(graph))
    expected = run(tmp_path / "calm", settings, events, 15)
    assert expected or variety == "new-peers"
    jobs = partial(SlowJobs, 0, patient=True)
    assert run(tmp_path / "killed", settings, events, 15, restarts(0), jobs=jobs) == expected


@pytest.mark.slow
@every_variety
@pytest.mark.parametrize("kept", [True, False], ids=["journal-kept", "overtaken"])
def test_a_standby_that_takes_over_goes_on_as_if_undisturbed(variety, kept, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "SEGMENT", 50)
    settings, events = Settings(**config_of(variety)), stream(4)
    draw, standbys = random.Random(1), []

    def disturb(durable):
        durable.store.shared = kept
        if not standbys:
            standbys.append(Recovery(durable.store, None, eager=True))
        alerts = durable.checkpoint() if draw.random() < 0.3 else []
        if draw.random() < 0.6:
            standbys[0].advance()
        if draw.random() < 0.15:
            durable.restart(standbys.pop())
            assert durable.recovered.faithful
        return alerts

    expected, jobs = run(tmp_path / "calm", settings, events, 15), partial(SlowJobs, 0, True)
    assert run(tmp_path / "standby", settings, events, 15, disturb, jobs=jobs) == expected


@pytest.mark.slow
@every_variety
def test_what_it_finds_depends_on_neither_batches_nor_partitions(variety, tmp_path):
    settings, events = Settings(**config_of(variety)), stream(2)
    events = [e for e in events if e["op"] != "remove_node"]  # whose order only `send` can keep
    stories = [run(tmp_path / str(size), settings, events, size) for size in (1, 37, 10**6)]
    assert stories[0] == stories[1] == stories[2]
    events.sort(key=lambda event: event["time"])
    one, three = (run(tmp_path / f"p{n}", settings, events, 50, partitions=n) for n in (1, 3))
    assert one == three


@pytest.mark.slow
@every_variety
def test_behind_its_input_and_killed_it_tells_each_incident_in_order(variety, tmp_path):
    settings, events = Settings(**config_of(variety)), stream(3)
    jobs = partial(SlowJobs, 1, patient=False)
    told = run(tmp_path / "behind", settings, events, 60, restarts(1, faithful=False), jobs=jobs)
    assert len({alert_id for alert_id, *_ in told}) == len(told)
    if "subgraph" not in VARIETIES[variety]:  # whose ticks may merge
        assert told == run(tmp_path / "calm", settings, events, 60)


@pytest.mark.slow
@every_variety
def test_fed_an_event_at_a_time_it_alerts_at_the_same_event_whether_or_not_they_wait(variety):
    waiting, prompt = Monitor(config_of(variety)), Monitor(config_of(variety))
    for event in stream(5, 300):
        assert waiting.feed(event) == prompt.feed(iter([event]))
    assert waiting.finish() == prompt.finish()


@every_variety
def test_its_record_stays_as_it_was_while_it_goes_on(variety):
    monitor, events = Monitor(config_of(variety)), stream(4)
    monitor.feed(events[:400])
    record = engine_of(monitor).record()
    before = encoding.encode(record)
    monitor.feed(events[400:])
    assert encoding.encode(record) == before


@pytest.mark.slow
@every_variety
def test_it_holds_no_more_for_nodes_that_come_and_go_than_for_those_that_stay(variety, monkeypatch):

    def size(renamed):
        monitor = Monitor(config_of(variety))
        for generation in range(8):
            monkeypatch.setattr(time, "time", lambda passed=100 * generation: NOW + passed)
            names = [f"{generation * renamed}-{i}-{'x' * 200}" for i in range(30)]
            events = list(random_events(random.Random(generation), names, 100, 100))
            events += [{"op": "remove_node", "time": 30, "id": name} for name in names]
            monitor.feed([event | {"time": event["time"] + 100 * generation} for event in events])
        return len(encoding.encode(engine_of(monitor).record()))

    assert size(renamed=True) < 1.1 * size(renamed=False) + 30_000


@pytest.mark.slow
@every_variety
def test_it_runs_in_the_service_and_shows_in_the_api_and_the_metrics(variety, tmp_path):
    file = write_lines(tmp_path / "events.jsonl", stream(0))
    settings = config_of(variety) | {"sources": [{"file": file}], "http": "127.0.0.1:0"}
    until_idle(tmp_path, **settings)
    statuses = []
    for _ in range(2):
        with in_process(tmp_path, **settings) as (service, _):
            api = Api(service.url)
            (status,) = api.get("detectors")["detectors"]
            assert api.get("detectors/d").items() >= status.items()
            assert len(
                api.get("incidents", open=True, detector="d", kind=None)["incidents"]
            ) == status["open"] + len(status["problems"])
            metrics = get(f"{service.url}/metrics")[1]
        detector = service.engine.detectors["d"]
        assert status.items() >= (detector.status() | {"kind": detector.kind, "lag": 0}).items()
        assert 'graphvigil_detector_lag_seconds{detector="d"} 0.0' in metrics
        assert all(f"graphvigil_{measure.name}" in metrics for measure in detector.measures())
        statuses.append(status)
    assert statuses[0] == statuses[1]
