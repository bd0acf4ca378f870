"""`graphvigil test`."""

import json

import pytest

from tests.support.running import cli, write_config

BIG = {"template": "(a)-[p]->(b) where p.amount > 100", "alert": "any-match", "within": "1h"}
FAN_IN = BIG | {"template": "(a)-[p]->(b)", "group_by": ["b"], "having": "count(distinct a) >= 3"}
DETECTORS = [{"name": "big", "subgraph": BIG}, {"name": "fan-in", "subgraph": FAN_IN}]
PAYMENT = {"time": "5m", "source": "x", "target": "y", "attrs": {"amount": 500}}


@pytest.fixture
def run(tmp_path):
    def tested(code=0, *, options=(), settings=None, text=None, **test):
        config = write_config(tmp_path, **{"detectors": DETECTORS} | (settings or {}))
        whole = {"name": "t", "detectors": ["big"], "events": [PAYMENT], "alerts": []} | test
        (tmp_path / "t.yaml").write_text(text or json.dumps({"tests": [whole]}, indent=1))
        result = cli("test", config, tmp_path / "t.yaml", *options, code=code)
        return " ".join((result.stderr if code == 2 else result.stdout).split())

    return tested


def test_a_test_that_holds_passes_and_leaves_no_state(run, tmp_path):
    edges = [{"source": "x", "attrs": {"amount": 500.0}}]
    alert = {"nodes": ["y", "x"], "time": "5m", "evidence": {"matches": [{"edges": edges}]}}
    assert run(alerts=[alert]) == "ok t 1 passed, 0 failed"
    assert not (tmp_path / "state").exists()


def test_each_kind_of_difference_is_told(run):
    assert 'unexpected: big firing at 2024-01-01T00:05:00Z on ["x", "y"]: x → y' in run(1)
    assert "missing: big firing" in run(1, alerts=[{}, {}])
    told = run(1, alerts=[{"nodes": ["x", "z"], "evidence": {"match_count": 2, "mach": 1}}])
    assert "t.yaml, line 3)" in told
    assert 'nodes: expected ["x", "z"], got ["x", "y"]' in told
    assert "evidence.match_count: expected 2, got 1" in told
    assert "evidence.mach: expected 1, but there is only" in told


def test_a_vague_expectation_does_not_take_the_alert_that_a_precise_one_needs(run):
    events = [PAYMENT, PAYMENT | {"source": "z"}]
    for nodes in ("x, y", "z, y"):
        run(events=events, alerts=[{}, {"nodes": nodes}])


def test_repeats_are_numbered_and_spaced(run):
    events = [{"repeat": 3, "every": "10m", "source": "$n", "target": 7}]
    alert = {"detector": "fan-in", "nodes": [1, 2, 3, 7], "time": "20m"}
    run(detectors=None, events=events, alerts=[alert | {"evidence": {"group": {"b": 7}}}])
    run(detectors=None, events=[events[0] | {"every": "31m"}])


@pytest.mark.parametrize("until", ["2h", "400d"])
def test_until_lets_time_pass_and_other_statuses_count_once_expected(run, until):
    alerts = [{}, {"status": "resolved", "time": "1h5m"}]
    run(until=until, alerts=alerts)
    run(until=until, alerts=alerts[:1])
    assert "missing: big resolved" in run(1, until="1h", alerts=alerts)


def test_times_are_in_the_configured_zone(run):
    text = """
    tests:
      - name: t
        start: 2024-07-01 08:00:00
        events: [{time: 1h, source: x, target: y, attrs: {amount: 500, note: "${NOT_SET}"}}]
        alerts: [{detector: big, time: 2024-07-01T07:00:00Z}]
    """
    run(text=text, settings={"timezone": "Europe/Paris"})


def test_files_and_the_starting_graph_are_read_but_no_history(run, tmp_path):
    (tmp_path / "nodes.csv").write_text("id,label\nx,mule\n")
    for name in ("edges", "old"):
        (tmp_path / f"{name}.csv").write_text(f"source,target,time\nx,{name},2024-03-01\n")
    rule = {"name": "big", "subgraph": BIG | {"template": "(a:mule)-->(b)"}}
    settings = {"detectors": [rule], "graph": {"nodes": "nodes.csv"}, "history": "old.csv"}
    run(settings=settings, events=[], files=["edges.csv"], alerts=[{"nodes": ["x", "edges"]}])


def test_health_explains_a_failure_and_can_be_expected(run):
    events = [PAYMENT | {"attrs": {"amuont": 500}}]
    assert "note: big:" in run(1, events=events, alerts=[{}])
    run(events=events, alerts=[{"kind": "health", "evidence": {"problem": "never_matches"}}])


def test_run_chooses_tests_by_name(run):
    assert "no test has 'u'" in run(2, options=["--run", "u"])
    run(options=["--run", "t"], alerts=[{}])


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ({"alerts": None}, "tests[0].alerts: this key is required"),
        ({"alerts": [{"node": ["x"]}]}, "the nearest known one is `nodes`"),
        ({"alerts": [{"detector": "fan-in"}]}, "`fan-in` is not among the detectors: big"),
        ({"detectors": None, "alerts": [{}]}, "name the alert's `detector`"),
        ({"detectors": ["bog"]}, "`bog` is not among the detectors: big, fan-in"),
        ({"events": []}, "needs `events` or `files`"),
        ({"events": [PAYMENT | {"amount": 1}]}, "line 9: tests[0].events[0]: unknown key `amount`"),
        ({"events": [{"source": "x"}]}, "t.yaml, line 9: "),
        ({"events": [PAYMENT | {"op": "egde"}]}, "`op` is one of"),
        ({"events": [PAYMENT | {"time": 5}]}, "5 needs a unit"),
        ({"events": [PAYMENT | {"time": "soon"}]}, "events[0]: "),
        ({"events": [PAYMENT | {"time": "9000y"}]}, "t.yaml, line 9: "),
        ({"events": [PAYMENT | {"repeat": 0}]}, "`repeat` is a whole number"),
        ({"events": [PAYMENT | {"every": "1s"}]}, "`every` goes with `repeat`"),
        ({"until": "1m"}, "before the last event"),
        ({"files": ["absent.csv"]}, "absent.csv"),
        ({"text": "[]"}, "a `tests` list"),
        ({"text": "tests: ["}, "t.yaml, line"),
    ],
)
def test_a_mistake_is_refused_with_its_place(run, test, message):
    assert message in run(2, **test)
