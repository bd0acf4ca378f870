"""Each table in `cases/` gets one verdict from every command and Python function that reads it."""

import json
import logging
import re
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from click.testing import CliRunner

import graphvigil
from graphvigil.cli import main
from graphvigil.commands.service import send
from tests.support.running import cli, lines, write_config

CASES = Path(__file__).parent / "cases"
LARGE = "(a)-[p]->(b) where p.amount > 1000"
ANY = "(a)-->(b)"
STEPS = "step numbers"


@dataclass
class Case:
    """A table of edges if it has a `template`, and otherwise of counts."""

    path: str
    said: str = ""
    """A pattern for the warning, or for the refusal if there is no `found`."""
    found: str | None = None
    """The nodes of all the matches, or of the best cluster."""
    template: str | None = None
    total: float | None = None
    """The sum of the counts that are known."""
    options: dict = field(default_factory=dict)
    beside: dict = field(default_factory=lambda: {"edges": "edges.csv"})
    """The other files that go with counts, by their option."""
    over_time: bool = False
    within: str | None = None

    def __str__(self):
        return "-".join([self.path, *self.options, *filter(None, [self.within])])


def edges(path, template, found=None, said="", within=None, **options):
    return Case(path, said, found, template, options=options, beside={}, within=within)


def counts(path, found=None, total=None, said="", beside=None, over_time=False, **options):
    beside = beside or {"edges": "edges.csv"}
    return Case(path, said, found, None, total, options, beside, over_time)


AREAS, TIMED = {"boundaries": "areas.geojson"}, {"over_time": True}
SATSCAN = {"nodes": "x.geo", "population": "x.pop"}
PEOPLE = {"edges": "edges.csv", "population": "people.csv"}
ALL = [
    edges("currency/us.csv", LARGE, "a b"),
    edges("currency/de.csv", LARGE, "a b"),
    edges("dash-as-id/logons.csv", ANY, "10.0.0.5 ws1", "left out 5 of its 6 rows"),
    edges("empty-target/tx.csv", ANY, "0xa1 0xb2 0xc3", "left out 1 of its 3 rows"),
    edges(
        *("footers/flows.csv", ANY, "10.0.0.1 10.0.0.2 10.0.0.3", "the note 'Summary'"),
        columns={"source": "sa", "target": "da"},
    ),
    edges("hex-port/flows.csv", "(a)-[p]->(b) where p.dport < 1024", "a b c"),
    edges("month-first/tx.csv", ANY, said="--date-format %m/%d/%Y"),
    edges("month-first/tx.csv", ANY, "a b c", date_format="%m/%d/%Y"),
    edges("steps/edges.csv", "(a)-->(b) where a.id = 'n1'", "n1 n2", STEPS),
    edges("steps/edges.csv", ANY, said=f"{STEPS}.*--time-unit", within="1h"),
    edges("thousands/tx.csv", LARGE, said="'1,200'.*--decimal"),
    edges("thousands/tx.csv", LARGE, "a b c d", decimal="."),
    edges("zeek-values/conn.log", "(a)-[p]->(b) where p.local_orig = true", "10.0.0.1 10.0.0.2"),
    edges("zeek-values/http.log", ANY, "10.0.0.1 10.0.0.2 10.0.0.3 10.0.0.4"),
    counts("antimeridian/counts.csv", "a b", 45, beside=AREAS),
    counts("cas-covariates/x.cas", said="--column time=none", beside=SATSCAN),
    counts("cas-covariates/x.cas", "", 165, beside=SATSCAN, columns={"time": "none"}),
    counts("controls/counts.csv", "b", 59),
    counts(
        *("footers/deaths.txt", "a", 63, "passed over the note"),
        columns={"node": "County", "count": "Deaths"},
    ),
    counts("minus-99/counts.csv", said="line 3: `count` is -99.*--missing -99"),
    counts("minus-99/counts.csv", "a b c", 58, "1 of its 3 counts", missing=["-99"]),
    counts("minus-99/weeks.csv", said="--missing -99", **TIMED),
    counts("national-row/counts.csv", said="line 6: .*--where node!=Germany"),
    counts("national-row/counts.csv", "South", 202, where=["node!=Germany"]),
    counts("periods/quarters.csv", "a", 95, **TIMED),
    counts("periods/weeks.csv", "a", 95, **TIMED),
    counts("periods/slashes.csv", said="--weeks iso.*--date-format %Y/%m", **TIMED),
    counts("periods/slashes.csv", "a", 95, **TIMED, date_format="%Y/%m"),
    counts("sliver-border/counts.csv", "a b", 45, beside=AREAS),
    counts("steps/counts.csv", "n1", 95, **TIMED, time_unit="d"),
    counts("suppressed-part/counts.csv", "a", 120, "1 of its 6 counts", strata=["age"]),
    counts("suppressed-range/counts.csv", "a", 49, "The first is '1-4'"),
    counts("wide-population/counts.csv", "01001", 65, beside=PEOPLE, columns={"node": "FIPS"}),
    counts("yyyymm/counts.csv", said="--date-format %Y%m", **TIMED),
    counts("yyyymm/counts.csv", "a", 575, **TIMED, date_format="%Y%m"),
]


class Ways:
    """The ways in for one case. Each returns what it found, or None if it has nothing to show, and
    raises `InputError` for a refusal."""

    def __init__(self, case, folder, monkeypatch):
        self.case, self.folder, self._monkeypatch = case, folder, monkeypatch
        self.path, self.settings = CASES / case.path, {}
        self.beside = {option: self.path.with_name(name) for option, name in case.beside.items()}
        self.rule = {"template": case.template} | ({"within": case.within} if case.within else {})

    def _run(self, *arguments, **options):
        for key, given in (self.case.options | options).items():
            values = given if isinstance(given, list) else [given]
            values = map("=".join, given.items()) if isinstance(given, dict) else values
            name = "--" + {"columns": "column"}.get(key, key).replace("_", "-")
            arguments += tuple(name if v is True else f"{name}={v}" for v in values if v)
        return self._invoke(*arguments)

    def _invoke(self, *arguments):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        if result.exit_code:
            raise graphvigil.InputError(result.stderr.splitlines()[-1])
        return result.stdout

    def _config(self, **more):
        graph = dict(self.beside)
        scan = {"stream": "cases", "period": "1mo", "population": graph.pop("population", None)}
        kind = {"subgraph": self.rule | {"alert": "any-match"}} if self.case.template else None
        detectors = [{"name": "d", **(kind or {"scan": scan})}]
        return write_config(self.folder, graph=graph, detectors=detectors, **self.settings | more)

    def _alerted(self, alerts):
        if self.case.template:
            return {node for alert in alerts for node in alert["nodes"]}
        return None

    def _matched(self, result):
        return {node for match in result["matches"] for node in match["nodes"]}

    def _clustered(self, result):
        best = [cluster for cluster in result["clusters"][:1] if cluster["score"] > 1e-9]
        return {node for cluster in best for node in cluster["nodes"]}

    def match(self):
        said = self._run("match", "--all", edges=self.path, format="json", **self.rule)
        return self._matched(json.loads(said))

    def python_match(self):
        return self._matched(graphvigil.match(edges=self.path, **self.rule, **self.case.options))

    def _nodes(self):
        (path := self.folder / "nodes.csv").write_text("id,x\nz,1\n")
        return {"nodes": path, "edges": self.path}

    def score(self):
        self._run("score", "--template=a-b", **self._nodes())

    def python_score(self):
        graphvigil.score(template="a-b", **self._nodes(), **self.case.options)

    def _study(self):
        return {"counts": self.path, "over_time": self.case.over_time, **self.beside}

    def scan(self):
        said = self._run("scan", "--replicates=0", "--format=json", **self._study())
        return self._clustered(json.loads(said))

    def python_scan(self):
        return self._clustered(graphvigil.scan(replicates=0, **self._study(), **self.case.options))

    def init(self):
        self._run("init", self.path, *self.beside.values(), output=self.folder / "first.yaml")

    def replay(self):
        return self._alerted(lines(self._run("replay", self._config(), self.path)))

    def backtest(self):
        try:
            self._run("backtest", self._config(), self.path, "--trials=0")
        except graphvigil.InputError as error:
            if "still warming up" not in str(error):  # The table was read, but is too short.
                raise

    def load(self):
        return self._alerted(lines(self._run("load", self._config(), self.path)))

    def check(self):
        self._invoke("check", self._config(history=self.path, **self.case.options))

    def monitor(self):
        config = self._config(history=self.path, **self.case.options)
        return self._alerted(graphvigil.Monitor(config).finish())

    def send(self):
        sent = []

        def publish(broker, topic, events):
            sent.extend(event for _, event in events)
            return len(sent)

        self._monkeypatch.setattr(send, "publish", publish)
        kafka = {"bootstrap_servers": "127.0.0.1:9092", "topics": ["t"]}
        self._run("send", self._config(sources=[{"kafka": kafka}]), self.path)
        if not self.case.template:
            assert sum(event.value or 0 for event in sent) == self.case.total


def ways_for(case):
    ways = ["replay", "load", "check", "monitor", "send"]
    if case.within:  # which `init` and `score` do not have
        return [*ways, "match", "python_match"]
    if case.template:
        return [*ways, "init", "match", "python_match", "score", "python_score"]
    if case.found is not None and not case.over_time:  # A load, like a backtest, needs times.
        ways.remove("load")
    return [*ways, "init", "scan", "python_scan", *["backtest"] * case.over_time]


@pytest.mark.parametrize(
    ("case", "way"),
    [
        pytest.param(case, way, id=f"{case}-{way}", marks=[pytest.mark.slow] * (way == "load"))
        for case in ALL
        for way in ways_for(case)
    ],
)
def test_every_way_in_gives_the_same_verdict(case, way, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    read = getattr(Ways(case, tmp_path, monkeypatch), way)
    if case.found is None:
        with pytest.raises(graphvigil.InputError, match=case.said):
            read()
    else:
        assert read() in (None, set(case.found.split()))
        assert re.search(case.said, caplog.text)


@pytest.mark.parametrize("way", ["replay", "load", "monitor", "match", "python_match"])
def test_wrapped_records_give_their_chain(way, tmp_path, monkeypatch):
    ends = {"source": "userIdentity.arn", "target": "requestParameters.roleArn"}
    fields = ends | {"time": "eventTime"}
    ways = Ways(
        edges("wrapped-records/trail.json", "(a)-->(b)-->(c)", columns=fields),
        tmp_path,
        monkeypatch,
    )
    source = {"file": ways.path, "each": "Records", "map": [{"op": "edge", "fields": fields}]}
    ways.settings = {"sources": [source]}
    assert getattr(ways, way)() == {"role/admin", "role/dev", "user/u1"}


@pytest.mark.parametrize("way", ["replay", "load", "monitor"])
def test_dates_in_eight_digits_give_their_alert(way, tmp_path):
    path = CASES / "date-as-digits/events.jsonl"
    settings = {"detectors": [{"name": "d", "scan": {"stream": "cases"}}]}
    if way == "monitor":
        monitor = graphvigil.Monitor(settings)
        alerts = monitor.feed(lines(path.read_text())) + monitor.finish()
    else:
        alerts = lines(cli(way, write_config(tmp_path, **settings), path).stdout)
    assert alerts[0]["time"].startswith("2020-03-05")  # the end of 4 March


def test_nested_nodes_keep_their_attributes_in_python_and_in_a_configuration():
    path, rule = CASES / "nested-graphml/g.graphml", "a-b where a.load > 0.5"
    assert graphvigil.match(nodes=path, edges=path, template=rule)["match_count"] == 1
    detectors = [{"name": "d", "subgraph": {"template": rule, "alert": "any-match"}}]
    monitor = graphvigil.Monitor({"graph": {"nodes": path, "edges": path}, "detectors": detectors})
    assert [sorted(alert["nodes"]) for alert in monitor.finish()] == [["x", "y"]]
