"""Small invented inputs, in `awkward/`, each of which stands for a way to misread one."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from graphvigil.files.config import load_settings
from tests.support.inputs.tables import day, events
from tests.support.programs.broker import ROOT
from tests.support.running import COMMAND, cli, lines

AWKWARD = Path(__file__).parent / "awkward"
SCAN = "scan --edges edges.csv --counts counts.csv --replicates 0 --top 1"


@pytest.fixture
def enter(tmp_path, monkeypatch):
    def into(case):
        monkeypatch.chdir(shutil.copytree(AWKWARD / case, tmp_path / case))

    return into


def result_of(command):
    return json.loads(cli(*command.split(), "--format=json").stdout)


@pytest.mark.parametrize(
    ("case", "command", "named"),
    [
        ("strata-summed", f"{SCAN} --time 2020-W05", ["`age`", "--where age=all", "--strata age"]),
        ("strata-summed", f"{SCAN} --strata age", ["--where age!=all"]),
        ("strata-with-baselines", "replay c.yaml counts.csv", ["`age`", "--where", "--strata"]),
        ("year-week-summed", SCAN, ["3 times", "--time"]),
        ("week-numbers", "init edges.csv mmwr.csv", ["--weeks mmwr"]),
        ("week-numbers", "init edges.csv weeks.csv", ["--weeks iso"]),
        ("cumulative-scan", f"{SCAN} --time 2020-03-30", ["--cumulative"]),
        ("cumulative-scan", "init edges.csv counts.csv", ["--cumulative"]),
        ("empty-id-row", f"{SCAN} --column node=fips", ["line 3", "--where fips!="]),
        ("edge-list-no-header", "init graph.gal", ["GAL"]),
    ],
)
def test_a_refusal_names_the_cause_and_the_option(enter, case, command, named):
    enter(case)
    message = cli(*command.split(), code=2).stderr.splitlines()[-1]
    assert [words for words in named if words not in message] == []


@pytest.mark.parametrize(
    ("case", "options", "node", "observed", "expected"),
    [
        ("strata-summed", "--time 2020-W05 --where age=all", "a", 30, None),
        ("strata-summed", "--time 2020-W05 --where age!=all --strata age", "a", 30, None),
        ("year-week-summed", "--time 2020-W01", "a", 9, None),
        ("cumulative-scan", "--time 2020-03-30 --cumulative", "a", 10, 17 / 4),
        ("zero-population", "", "c", 11, 21 * 1000 / 2004),
        ("empty-id-row", "--column node=fips --where fips!=", "a", 4, 6 / 4),
        ("population-column", "--column population=pop2020", "a", 9, None),
        ("excel-encodings", "--counts ansi.csv", "Köln", 9, 5),
        ("excel-encodings", "--counts unicode.txt", "Köln", 9, 5),
    ],
)
def test_a_scan_finds_the_right_cluster(enter, case, options, node, observed, expected):
    enter(case)
    (best,) = result_of(f"{SCAN} {options}")["clusters"]
    assert (best["nodes"], best["observed"]) == ([node], observed)
    assert expected is None or best["expected"] == pytest.approx(expected, rel=0.01)


def test_init_takes_step_numbers_for_days_and_says_so(enter):
    enter("step-numbers")
    assert "--time-unit d, as the times are step numbers" in cli("init", "edges.csv").stderr
    assert 'time_unit: "d"' in Path("graphvigil.yaml").read_text()


def test_a_node_with_cases_but_no_population_is_named(enter):
    enter("zero-population")
    assert "no population, and take no part: 'a'" in cli(*SCAN.split()).stderr


@pytest.mark.parametrize(
    ("case", "command", "alerts"),
    [
        ("year-week-replayed", "c.yaml counts.csv", 0),
        ("replay-ignores-map", "config.yaml flows.json", 1),
        ("strata-with-baselines", "c.yaml counts.csv --strata age", 0),
        ("denominator-of-next-period", "c.yaml nodes.csv counts.csv", 0),
    ],
)
def test_a_replay_raises_the_right_alerts(enter, case, command, alerts):
    enter(case)
    assert len(lines(cli("replay", *command.split()).stdout)) == alerts


@pytest.mark.parametrize(
    ("case", "name", "clean", "said"),
    [
        ("stray-later-date", "events.jsonl", "clean.jsonl", "dated too far ahead"),
        ("stray-old-date", "counts.csv", "clean.csv", "is ready"),
        ("event-timestamp-key", "events.jsonl", "../stray-later-date/clean.jsonl", "is ready"),
    ],
)
def test_an_outbreak_alerts_as_it_does_in_the_clean_file(enter, case, name, clean, said):
    enter(case)
    paths = name, AWKWARD / case / clean
    awkward, right = (cli("replay", "config.yaml", "edges.csv", path) for path in paths)
    assert lines(awkward.stdout) == lines(right.stdout) != []
    assert said in awkward.stderr


@pytest.mark.parametrize(
    ("case", "arguments", "days"),
    [
        ("week-numbers", "mmwr.csv --weeks mmwr", ["2014-12-21", "2014-12-28"]),
        ("week-numbers", "weeks.csv --weeks iso", ["2020-03-16", "2020-03-23"]),
        ("step-numbers", "edges.csv --time-unit d", ["1970-01-02", "1970-01-31"]),
        ("zeek-tsv", "conn.log", ["2020-09-13T12:26:40.500000Z", "2020-09-13T12:26:41.500000Z"]),
        ("replay-ignores-map", "flows.json", ["2020-09-13T12:26:40Z", "2020-09-13T12:26:42Z"]),
    ],
)
def test_init_writes_what_it_takes_to_read_the_times(enter, case, arguments, days):
    enter(case)
    cli("init", *arguments.split())
    settings = load_settings(Path("graphvigil.yaml"))
    written = {key: getattr(settings, key) for key in ("weeks", "time_unit", "sources")}
    read = events(Path(arguments.split()[0]), **written)
    assert [day(read[0]), day(read[-1])] == days


@pytest.mark.parametrize(
    "name", ["plain.txt", "snap.txt", "spaces.txt", "out.konect", "graph.mtx", "graph.gexf"]
)
def test_an_edge_list_has_its_triangle(enter, name):
    enter("edge-list-no-header")
    result = result_of(f"score --nodes nodes.csv --edges {name} --template triangle")
    assert [match["nodes"] for match in result["matches"]] == [["1", "2", "3"]]


def test_a_node_has_each_label_of_a_neo4j_export(enter):
    enter("neo4j-multi-label")
    roles = ["source=:START_ID", "target=:END_ID", "id=pid:ID", "label=:LABEL"]
    command = "score --nodes nodes.csv --edges edges.csv --template a:Person-b:Person-c:Person-a"
    assert result_of(" --column ".join([command, *roles]))["match_count"] == 1


def test_json_is_read_behind_a_schema_registrys_five_bytes(enter):
    enter("kafka-registry-framing")
    assert [edge.target for edge in events(Path("events.jsonl"))] == ["b", "c"]


def test_each_row_of_a_line_list_is_a_case_at_its_node(enter):
    enter("line-list")
    cli("init", "edges.csv", "cases.csv")
    assert load_settings(Path("graphvigil.yaml")).streams == ["cases"]
    cases = [(count.node, count.value) for count in events(Path("cases.csv"))]
    assert cases == [("a", 1), ("a", 1), ("b", 1)]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("form", ["padded", "blank", "mixed", "untyped"])
def test_graphml_in_its_looser_forms(enter, form):
    enter("graphml-forms")
    result = result_of(f"score --nodes {form}.graphml --edges {form}.graphml --template a-b")
    assert result["match_count"] == 1


@pytest.mark.slow
def test_output_is_utf_8_in_any_locale(enter):
    enter("ascii-locale")
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    paths = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    printed = subprocess.check_output(
        [*COMMAND, *SCAN.split(), "--format=csv"], env=os.environ | locale | {"PYTHONPATH": paths}
    )
    assert "1,Zoë,".encode() in printed
