"""A health department's own files, from `init` to the alerts and the console."""

import csv
import json
import re

from playwright.sync_api import expect

from tests.support.outside import data
from tests.support.programs.broker import ROOT
from tests.support.running import cli, eventually
from tests.support.web import MARKUP, browsing, serving

STUDY = ROOT / "configs/study"


def test_meningococcal_cases_give_the_alerts_of_their_counts(tmp_path):
    folder, alerts = data("meningococcal"), {}
    for name in ("cases", "counts"):
        table, config = folder / f"{name}.csv", tmp_path / f"{name}.yaml"
        cli("init", table, folder / "edges.csv", folder / "nodes.csv", "-o", config)
        assert re.search("period: (1w|7d)", config.read_text())  # It is a rare disease.
        printed = cli("replay", config, table).stdout
        alerts[name] = [json.loads(line) for line in printed.splitlines()]
        assert "serogroup" not in printed
    with (folder / "cases.csv").open() as file:
        places = {row["case_id"]: row["district"] for row in csv.DictReader(file)}
    clusters = [alert for alert in alerts["cases"] if alert["kind"] == "cluster"]
    assert clusters
    named = {}  # A resolved alert lists the cases of its whole incident.
    for alert in clusters:
        evidence, nodes = alert["evidence"], set(alert["nodes"])
        named.setdefault(alert["incident"], set()).update(nodes)
        nodes = named[alert["incident"]] if alert["status"] == "resolved" else nodes
        cases, _, _ = (evidence.pop(key) for key in ("cases", "new_cases", "case_count"))
        assert {places[case] for case in cases} <= nodes
        assert alert["status"] == "resolved" or len(cases) >= evidence["observed"] > 0
    assert alerts["cases"] == alerts["counts"]


def test_init_makes_a_graph_of_boundaries_or_of_coordinates(tmp_path):
    boundaries = "--boundaries", STUDY / "districts.geojson", "--column=id=district"
    cli("init", STUDY / "cases.csv", *boundaries, "-o", tmp_path / "a.yaml")
    assert "117 adjacencies" in cli("check", tmp_path / "a.yaml").stderr
    folder = data("nyc_fever")
    cli("init", folder / "NYCfever.cas", folder / "NYCfever.geo", "-o", tmp_path / "b.yaml")
    assert "near_neighbours: true" in (tmp_path / "b.yaml").read_text()
    graph = {"nodes": str(folder / "NYCfever.geo"), "near_neighbours": True}
    with serving(tmp_path, graph=graph, detectors=[{"name": "d", "scan": {"stream": "s"}}]) as api:
        assert api.get("node", id="11418")["degree"] >= 5
        assert api.get("boundaries")["outlines"] == {}


def test_the_console_draws_the_outlines_and_lists_the_cases(tmp_path):
    settings = {
        "columns": {"id": "district"},
        "graph": {"boundaries": str(STUDY / "districts.geojson")},
        "detectors": [{"name": "d", "scan": {"stream": "flu"}}],
    }
    count = {"op": "count", "stream": "flu", "time": "2020-03-01"}
    events = [count | {"node": f"D{n:02}", "value": 1, "baseline": 1} for n in range(1, 49)]
    for node in ("D05", "D09", "D40"):
        events += [
            count | {"node": node, "key": f"{node}-{n}{MARKUP * (not n)}"} for n in range(15)
        ]
    with serving(tmp_path, **settings) as api, browsing(api.url) as page:
        api.post([*events, {"op": "heartbeat", "time": "2020-03-02"}])
        eventually(lambda: len(api.get("incidents")["incidents"]) == 2)
        page.goto(api.url)
        expect(page.locator(".map svg > path.area")).to_have_count(48)
        expect(page.locator(".map g.significant")).to_have_count(2)
        expect(page.locator(".incidents li").last).to_contain_text("2 on the map")
        expect(page.locator(".incidents li").first).to_be_in_viewport()
        page.locator(".incidents a", has_text="D05").click()
        expect(page.get_by_text("30 cases")).to_be_visible()
        expect(page.get_by_text(f"D09-0{MARKUP}")).to_be_visible()
        expect(page.locator(".map g.significant path.risk-5")).to_have_count(2)
