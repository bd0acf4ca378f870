"""The figures of alerts, of `why` and of the watch list, against a recount of the input."""

import csv
import json
import math

import numpy as np
import pytest
from scipy import stats

from graphvigil.runtime.dates import parse_time
from graphvigil.runtime.progress import quietly
from graphvigil.stream.detectors.scan.analysis.explaining import Review
from graphvigil.stream.detectors.scan.analysis.record import record_of
from graphvigil.stream.detectors.scan.analysis.scanner import Scanner
from graphvigil.stream.detectors.scan.reading import Amendment
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.times import DAY
from graphvigil.stream.state import encoding
from tests.support.inputs.cases import PATH, noisy
from tests.support.inputs.streams import GRID, IDS, PATCH, readings, steady, watch
from tests.support.running import cli, until_idle, write_lines


def day_of(time):
    return round(parse_time(time) / DAY)


@pytest.mark.parametrize("seed", range(3))
def test_every_figure_is_a_recount_and_nothing_is_back_while_it_is_high(seed):
    random, counts = np.random.default_rng(seed), steady(52, 6)
    late = random.poisson(0.5, counts.shape) * (seed == 2) * 1.0
    counts[25:40, PATCH] += random.poisson(30 * random.random((15, 3))) * (
        random.random((15, 1)) < 0.7
    )
    alerts = watch(counts, late=late)[0]

    def recount(alert, node, first, end):
        arrived = min(end, day_of(alert.time) - 2)
        return counts[first:end, int(node)].sum() + late[first:arrived, int(node)].sum()

    assert any("outcome" in alert.evidence for alert in alerts)
    for alert, evidence in ((a, a.evidence) for a in alerts if "merged_into" not in a.evidence):
        if alert.status != "resolved":
            days = (first := day_of(evidence["period_start"])), first + evidence["window"]
            assert evidence["observed"] == sum(
                recount(alert, n, *days) for n in evidence["by_node"]
            )
            continue
        days = day_of(alert.time) - evidence["window"], day_of(alert.time)
        observed, expected = evidence["observed"], evidence["expected"]
        assert observed == sum(recount(alert, node, *days) for node in alert.nodes)
        assert evidence["outcome"] != "back" or stats.poisson.sf(observed - 1, expected) > 0.005
        totals, until = evidence["total_by_node"], day_of(evidence["total_until"])
        own = {node: recount(alert, node, day_of(totals[node]["from"]), until) for node in totals}
        assert own == {node: totals[node]["observed"] for node in totals}
        assert evidence["total_observed"] == sum(own.values())


def revised(counts, late):
    """The alerts and the scanner, given the amendments that come in each period."""
    settings = ScanSettings(stream="cases", recurrence="1000d", window=7)
    scanner, alerts = Scanner.new("d", settings), []
    for reading in readings(counts):
        reading.amendments.extend(late.get(reading.period, ()))
        alerts += scanner.step(settings, reading, quietly)[0]
    return alerts, scanner


@pytest.mark.parametrize(
    ("days", "was", "now"),
    [(4, 150, math.nan), (4, math.nan, 150), (4, 0, 150), (20, 150, math.nan)],
)
def test_an_incident_expects_counts_only_of_the_periods_that_have_one_in_the_end(days, was, now):
    counts, end = steady(52 + days), 40 + days
    counts[40:end, 14], counts[end - 2, 14] = 150, was
    alerts = revised(counts, {end: [Amendment(end - 2, "14", np.nan_to_num(was), now)]})[0]
    (totals,) = (a.evidence["total_by_node"]["14"] for a in alerts if a.status == "resolved")
    known = days - math.isnan(now)
    assert totals["observed"] == 150 * known
    usual = counts[:40, 14].mean()
    assert totals["expected"] == pytest.approx(usual * known, abs=usual / 2)


def test_why_says_that_a_count_is_missing_though_it_had_alerted():
    counts = steady(42)
    counts[40, 14] = 150
    alerts, scanner = revised(counts, {41: [Amendment(40, "14", 150, math.nan)]})
    assert "14" in alerts[0].nodes
    answer = Review(scanner, ScanSettings(stream="cases", window=7), 40 * DAY).why("14")
    assert answer["summary"].startswith("The count of the period from 1970-02-10 is missing.")


def test_the_table_measures_a_rise_of_all_nodes_against_the_usual_level(tmp_path):
    counts = steady(75)
    counts[40:65] = np.random.default_rng(1).poisson(60, (25, len(IDS)))
    events = [{"op": "edge", "source": IDS[a], "target": IDS[b], "time": 0} for a, b in GRID]
    events += [
        {"op": "count", "stream": "cases", "node": node, "time": day * DAY, "value": value}
        for day, row in enumerate(counts.tolist())
        for node, value in zip(IDS, row, strict=True)
    ]
    config = tmp_path / "graphvigil.yaml"
    config.write_text("detectors: [{name: d, scan: {stream: cases, recurrence: 1000d}}]")
    printed = cli("replay", config, write_lines(tmp_path / "e.jsonl", events), "--format=csv")
    (row,) = (r for r in csv.DictReader(printed.stdout.splitlines()) if r["status"] != "merged")
    assert float(row["observed"]) == pytest.approx(counts[40:65].sum(), rel=0.05)
    assert float(row["observed"]) / float(row["expected"]) == pytest.approx(3, rel=0.05)


def test_why_says_how_many_more_would_have_alerted_and_changes_nothing():
    counts, settings = steady(26), ScanSettings(stream="cases")
    scanner = watch(counts)[2]
    before = encoding.encode(record_of(scanner))
    answer = Review(scanner, settings, None).why("14")
    assert answer["observed"] == counts[-1, 14]
    assert answer["score"] < answer["threshold"]
    assert Review(scanner, settings, 20 * DAY).why("14")["observed"] == counts[20, 14]
    assert "not closed" in Review(scanner, settings, 30 * DAY).why("14")["summary"]
    assert encoding.encode(record_of(scanner)) == before

    counts[-1, 14] += answer["more_needed"] + 2
    assert any("14" in alert.nodes for alert in watch(counts)[0])
    counts[-1, 14] -= 4
    alerts, _, scanner = watch(counts)
    assert not any("14" in alert.nodes for alert in alerts)
    listed = Review(scanner, settings, None).watchlist()[0]
    assert "14" in listed["nodes"]
    assert 5 <= listed["recurrence_periods"] < 100


def test_the_command_explains_a_past_period_from_files_and_from_a_state(tmp_path, location):
    events = PATH + noisy(range(26))
    detectors = [
        {"name": "cases", "scan": {"stream": "cases"}},
        {"name": "pairs", "subgraph": {"template": "(a)--(b)", "alert": "any-match"}},
        {"name": "odd", "subgraph": {"template": "(a)--(b)"}},
    ]
    file = write_lines(tmp_path / "e.jsonl", events)
    until_idle(tmp_path, state=location, sources=[{"file": file}], detectors=detectors)
    why = "why", tmp_path / "graphvigil.yaml", "--time=1970-01-24"
    answer = json.loads(cli(*why, file, "--node=c", "--format=json").stdout)
    scan, rule, outliers = answer["detectors"]
    own = (e for e in events if e.get("node") == "c" and e["time"] // DAY == 23)
    assert scan["observed"] == sum(event["value"] for event in own)
    assert rule["matches"] == outliers["matches"] == 2
    assert rule["detector"] == "pairs"
    stored, *others = json.loads(cli(*why, "--node=c", "--format=json").stdout)["detectors"]
    assert others == [rule, outliers]
    for figure in ("period_start", "observed", "expected", "score"):  # the thresholds have moved
        assert stored[figure] == scan[figure]
    assert f"cases: {stored['summary']}" in cli(*why, "--node=c").stdout
    cli(*why, file, "--node=nobody", code=2)
