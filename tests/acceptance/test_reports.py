"""Reports, opened from a file in a real Chromium that may fetch nothing else."""

import csv
import io
import json
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.detectors.histogram import histogram
from tests.support.inputs.cases import PATH, noisy
from tests.support.programs.broker import ROOT
from tests.support.running import cli, lines, write_config, write_lines
from tests.support.web import MARKUP, browsing, charted, drawn, fits

NAME = f"</script><!--{MARKUP}"


@contextmanager
def reported(folder, *arguments):
    """The page, and the result that the same run printed."""
    path = folder / "report.html"
    result = json.loads(cli(*arguments, "--format=json", "--report", path).stdout)
    assert str(folder) not in path.read_text()
    with browsing(path.as_uri(), viewport={"width": 360, "height": 740}) as page:
        page.goto(path.as_uri())
        expect(page.locator("h1")).to_be_visible()
        yield page, result
        assert fits(page)
        assert page.locator("img").count() == 0


def table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.mark.parametrize(
    "options", [[], ["--group-by=b", "--having=count > 0"]], ids=["", "groups"]
)
def test_match(tmp_path, options):
    rows = [("a", NAME, NAME, 1.7e9, 1200), (NAME, "c", "PAYS", 1.7e9 + 60, 1100.5)]
    edges = table(tmp_path / "e.csv", [("source", "target", "type", "time", NAME), *rows])
    arguments = "--edges", edges, "--template=a-->b-->c", "--within=1h", *options
    with reported(tmp_path, "match", *arguments) as (page, result):
        expect(page.locator("h2.sentence")).to_contain_text(result["matches"][0]["summary"])
        assert all("inside" in drawn(page)[node] for node in ("a", NAME, "c"))
        expect(page.get_by_role("cell", name="1,100.50")).to_be_visible()


def test_a_short_id_is_not_broken_beside_a_long_list(tmp_path):
    group = "--template=(a)-->(b)", "--group-by=b", "--having=count > 9"
    with reported(tmp_path, "match", "--edges", ROOT / "configs/rules/payments.csv", *group) as at:
        heights = at[0].locator("td bdi").evaluate_all("(all) => all.map((e) => e.offsetHeight)")
        assert len(set(heights)) == 1


@pytest.mark.parametrize("method", ["local", "uniform", "global"])
def test_score(tmp_path, method):
    ids = ["a", "b", "c", "d", NAME]
    nodes = table(
        tmp_path / "n.csv", [("id", "load"), *zip(ids, [0, 0.1, 0.2, 0.3, 1], strict=True)]
    )
    edges = table(tmp_path / "e.csv", [("from", "to"), *zip(ids, [*ids[1:], "a"], strict=True)])
    arguments = "--nodes", nodes, "--edges", edges, "--template=a-b", f"--method={method}"
    with reported(tmp_path, "score", *arguments) as (page, result):
        picture = drawn(page)
        assert [key for key in sorted(ids) if "inside" in picture.get(key, ())] == result[
            "matches"
        ][0]["nodes"]
        assert "unexpected" in picture[NAME, "a"]
        expect(page.locator("h2.sentence").first).to_contain_text(f"{NAME} is most to blame")
        assert sum(bar["y"] or 0 for bar in charted(page)[""]) == 5


@pytest.mark.parametrize("files", [("edges", "counts"), ("edges", "counts", "nodes")])
def test_scan(tmp_path, files):
    given = [f"--{name}={ROOT}/configs/ny_leukemia/{name}.csv" for name in files]
    with reported(tmp_path, "scan", *given, "--replicates=19", "--top=2") as (page, result):
        inside = [key for key, classes in drawn(page).items() if "inside" in classes]
        assert sorted(inside) == sorted(result["clusters"][0]["nodes"])
        expect(page.get_by_text("The cluster on the map")).to_have_count(2 * ("nodes" in files))


@pytest.mark.slow
def test_a_study_is_drawn_on_its_outlines(tmp_path):
    files = {
        "counts": "cases.csv",
        "population": "population.csv",
        "boundaries": "districts.geojson",
    }
    given = [f"--{option}={ROOT}/configs/study/{name}" for option, name in files.items()]
    options = "--column=id=district", "--strata=age", "--over-time", "--period=3mo", "--top=2"
    with reported(tmp_path, "scan", *given, *options, "--replicates=39") as (page, result):
        overview, (first, second) = page.locator(".map").first, result["clusters"]
        expect(overview.locator("svg > path.area")).to_have_count(48)
        for kind, cluster in ("significant", first), ("chance", second):
            members = overview.locator(f"g.{kind} path:not(.border)")
            assert members.evaluate_all("(all) => all.map((p) => p.node.id)") == cluster["nodes"]
        hottest = overview.locator("g.significant path.risk-5").first
        hottest.dispatch_event("pointerover")
        expect(page.locator(".hover").first).to_contain_text("a ratio of")
        assert len(charted(page)["Observed"]) == 16
        expect(page.get_by_text(first["cases"][0])).to_be_visible()


def test_backtest(tmp_path):
    events = write_lines(tmp_path / "e.jsonl", PATH + noisy(range(60), outbreak=[57]))
    config = write_config(tmp_path, detectors=[{"name": NAME, "scan": {"stream": "cases"}}])
    labels = table(tmp_path / "l.csv", [("node", "start"), ("c", 57 * 86400)])
    options = "--trials=5", "--labels", labels
    with reported(tmp_path, "backtest", config, events, *options) as (page, result):
        expect(page.locator("h3 + .scrolls tbody tr").first).to_contain_text("1 day")
        found = [100 * row["planted"][2]["found"] for row in result["results"]]
        assert charted(page)["Size 5, 1 long"] == found
        expect(page.locator("h2")).to_have_text(NAME)


def test_replay(tmp_path):
    places = [
        (node, NAME if node == "c" else node.upper(), x, 0) for x, node in enumerate("abcdef")
    ]
    nodes = table(tmp_path / "n.csv", [("id", "name", "x", "y"), *places])
    events = write_lines(tmp_path / "e.jsonl", PATH + noisy(range(60), outbreak=[50, 51]))
    scan = {"name": "flu", "scan": {"stream": "cases"}}
    config = write_config(tmp_path, graph={"nodes": nodes}, detectors=[scan])
    path, replay = tmp_path / "r.html", ("replay", config, events)
    assert cli(*replay, "--report", path).stdout == (plain := cli(*replay).stdout)
    rows = list(csv.DictReader(io.StringIO(cli(*replay, "--format=csv").stdout)))
    assert [r["incident"] for r in rows] == [*dict.fromkeys(a["incident"] for a in lines(plain))]
    row = max(rows, key=lambda row: float(row["score"]))
    began, last = parse_time(row["began"]), parse_time(row["last"])
    counts = [e for e in lines(events.read_text()) if e.get("node") in row["nodes"].split(";")]
    total = sum(e["value"] for e in counts if began <= e["time"] < last + 86400)
    assert float(row["observed"]) == total
    assert f"{NAME} (c)" in cli(*replay, "--format=table").stdout
    with browsing(path.as_uri(), viewport={"width": 360, "height": 740}) as page:
        page.goto(path.as_uri())
        expect(page.locator("code")).to_have_text("graphvigil replay graphvigil.yaml e.jsonl")
        expect(page.locator(".facts").first).to_contain_text("1970-01-01")
        expect(page.locator("tbody").first).to_contain_text(NAME)
        assert page.locator(".map").first.locator("svg > path.dot").count() == 6
        assert sum(filter(None, charted(page)["Observed during the cluster"])) == total
        assert fits(page)
        assert page.locator("img").count() == 0


def test_a_group_says_that_it_shows_only_some_edges_and_is_painted_for_print(tmp_path):
    edges = table(tmp_path / "e.csv", [("source", "target"), *((n, "hub") for n in range(30))])
    group = "--template=(a)-->(b)", "--group-by=b", "--having=count > 9"
    with reported(tmp_path, "match", "--edges", edges, *group) as (page, _):
        expect(page.get_by_text("Only the edges of the first 20 of its 30 matches")).to_be_visible()
        expect(page.locator("code")).to_contain_text("--group-by b --having 'count > 9'")
        page.emulate_media(media="print")
        lower_half_is_painted = """(c) => c.getContext('2d')
            .getImageData(0, c.height / 2, c.width, c.height / 2).data.some(Boolean)"""
        assert page.locator("canvas.printed").evaluate(lower_half_is_painted)


@pytest.mark.parametrize("threshold", [-1, 0, 0.25, 0.5, 0.93, 1, 2])
def test_no_bar_of_a_histogram_lies_across_its_threshold(threshold):
    scores = np.arange(21) / 20
    bars = histogram(scores, threshold=threshold)
    middles, counts = np.convolve(bars["edges"], [0.5, 0.5], "valid"), np.array(bars["counts"])
    assert (counts[middles > threshold].sum(), counts.sum()) == ((scores > threshold).sum(), 21)


def test_a_report_cannot_overwrite_a_table(tmp_path):
    refusal = cli("scan", "--report", tmp_path / "counts.csv", code=2)
    assert "must be an .html file" in refusal.stderr
