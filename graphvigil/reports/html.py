"""Writes a result as one self-contained HTML page, which the console's own scripts draw."""

import base64
import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from html import escape
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from graphvigil.api.scan import Scanned
from graphvigil.files.starting import outlines_of
from graphvigil.files.studies.nodes import ScanData
from graphvigil.reports.incidents import Entry
from graphvigil.scanstats.clusters import Cluster, Scan
from graphvigil.scanstats.intervals import Interval
from graphvigil.scanstats.nodes import coordinates_among
from graphvigil.scoring.rules.grouping.streaks import EXAMPLES
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.histogram import histogram
from graphvigil.stream.detectors.outliers.listing import Listing
from graphvigil.stream.detectors.outliers.picture import of_match
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.times import format_duration, format_local
from graphvigil.stream.graph import pictures
from graphvigil.stream.web.console import FOLDER

_DRAWN = 5
_INCIDENTS_DRAWN = 30
_LISTED = 200
_STATUSES = "open", "resolved", "merged"
_DURATIONS = "period", "recurrence", "grace", "within", "every"
_MAPPED = 100_000
_IMPORT = re.compile(r'(?<= from ")\./(\w+\.js)')
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="content-security-policy"
  content="default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'">
<title>{title}</title>
<!-- This page holds Chart.js, @kurkle/color and Cytoscape.js, under these licences:

{licences}
-->
<style>{style}</style>
</head>
<body class="report">
<main><noscript>This report needs JavaScript.</noscript></main>
<script type="application/json" id="report">{data}</script>
{libraries}
<script type="importmap">{modules}</script>
<script type="module">import "report.js";</script>
</body>
</html>
"""


def write_score(path: Path, asked: str, query: Listing, result: dict[str, Any]) -> None:
    """Write the HTML report of `graphvigil score`, with the command line `asked`. The top matches
    that are drawn share no node, or they would all show the same fault."""
    result, slots = result | {"matches": result["matches"][:_LISTED]}, query.scorer.matches.slots
    drawn, taken = list[dict[str, Any]](), set[str]()
    for slot, entry in zip(query.ranked(slots, _LISTED), result["matches"], strict=False):
        if len(drawn) < _DRAWN and taken.isdisjoint(entry["nodes"]) and entry["score"] > 0:
            taken.update(entry["nodes"])
            match = entry | query.explain(slot)
            picture = of_match(query.live, query.values, match)
            drawn.append({"match": match, "picture": picture})
    title = f"Top matches of {query.settings.template.text}"
    scores = histogram(query.scorer.scores[slots], threshold=result["threshold"])
    _write(path, "score", title, asked, result=result, drawn=drawn, histogram=scores)


def write_match(
    path: Path, asked: str, template: str, times: list[float], result: dict[str, Any]
) -> None:
    """Write the report of `match`: the first few matches or groups drawn, and a list of more.
    `times` has those of the first and the last edge."""
    result = result | {"matches": result["matches"][:_LISTED]}
    period = _period(min(times), max(times), None) if times else None
    data = {"result": result, "period": period, "examples": EXAMPLES}
    _write(path, "match", f"Matches of {template}", asked, **data)


def write_replay(path: Path, asked: str, engine: Engine, began: float, all_: list[Entry]) -> None:
    """Write the HTML report of `graphvigil replay`: a list of the incidents, a map, and how each
    developed over time.

    Of too many, the open ones are kept first, and then the strongest.
    """
    settings, graph = engine.settings, engine.graph
    found = [entry for entry in all_ if entry["kind"] != "health"]
    numbered = (entry | {"number": number} for number, entry in enumerate(found, 1))
    ranked = sorted(numbered, key=lambda e: (_STATUSES.index(e["status"]), -e["score"]))
    for entry in ranked[_INCIDENTS_DRAWN:]:
        entry |= {"picture": None, "course": None, "evidence": None, "cases": [], "alerts": []}
    located = coordinates_among(graph.columns)[0] and len(graph.numbers) <= _MAPPED
    nodes = graph.numbers.items() if located else ()
    places = [{"id": node, **pictures.facts_of(graph, number, ())} for node, number in nodes]
    data = {
        "incidents": ranked[:_LISTED],
        "counts": Counter(entry["status"] for entry in found),
        "problems": [entry for entry in all_ if entry["kind"] == "health"][:_LISTED],
        "warming": [d.name for d in engine.detectors if d.status()["state"] == "warming-up"],
        "places": [place for place in places if "at" in place],
        "boundaries": outlines_of(settings),
        "zone": str(settings.timezone or "UTC"),
        "period": _period(began, engine.clock.reached, settings.timezone),
    }
    _write(path, "replay", "Incidents", asked, **data, **_configured(settings))


def _period(first: float, last: float, zone: ZoneInfo | None) -> str | None:
    if not -np.inf < first <= last < np.inf:
        return None
    return f"{format_local(first, zone)} to {format_local(last, zone)}"


def _configured(settings: Settings) -> dict[str, Any]:
    """Describe a configuration's detectors by their plain keys, and name its `history` files."""
    detectors = {}
    for detector in settings.detectors:
        given = detector.options.model_dump(mode="json", exclude_unset=True).items()
        plain = ((key, value) for key, value in given if isinstance(value, str | int | float))
        detectors[detector.name] = ", ".join(
            f"{key}: {format_duration(float(value)) if key in _DURATIONS else value}"
            for key, value in plain
        )
    return {"detectors": detectors, "history": [file.name for file in settings.history]}


def write_scan(path: Path, asked: str, nodes: ScanData, found: Scanned) -> None:
    """Write the report of `scan`: a map if the nodes have coordinates, and the first few
    clusters."""
    drawn, places = [], None
    if scan := found.scan:
        drawn = [_cluster(nodes, scan, cluster) for cluster in found.clusters[:_DRAWN]]
        places = _places(nodes, scan, found.clusters)
    boundaries = nodes.areas.outlines() if nodes.areas and nodes.areas.are_polygons else None
    data: dict[str, Any] = {
        "result": found.result,
        "drawn": drawn,
        "places": places,
        "boundaries": boundaries,
    }
    data |= {"period": nodes.span, "last_days": nodes.last_days}
    _write(path, "scan", "Clusters", asked, **data)


def _facts(nodes: ScanData, node: int) -> dict[str, Any]:
    return {
        "name": nodes.names.get(nodes.ids[node]),
        **pictures.place_of(nodes.whole.columns, node),
    }


def _cluster(nodes: ScanData, scan: Scan, cluster: Cluster) -> pictures.Picture:
    """Build the picture of one cluster. In a scan over time, add its counts in every period."""
    amounts, facts = scan.amounts(cluster.interval), partial(_facts, nodes)
    picture = pictures.of_cluster(nodes.graph, nodes.ids, cluster.nodes.tolist(), *amounts, facts)
    if nodes.labels:
        observed, expected = (
            cells.reshape(nodes.shape)[:, cluster.nodes].sum(axis=1).round(6).tolist()
            for cells in (scan.statistic.observed, scan.statistic.expected)
        )
        picture["series"] = {"periods": nodes.labels, "observed": observed, "expected": expected}
    return picture


def _places(nodes: ScanData, scan: Scan, clusters: Sequence[Cluster]) -> list[Any] | None:
    """List the nodes to draw on the map, with their counts; None if no map can be drawn. A
    cluster's members have the counts of its interval."""
    if not coordinates_among(nodes.columns)[0] or len(nodes.ids) > _MAPPED:
        return None
    observed, expected = scan.amounts(Interval(0, scan.intervals.periods))
    for cluster in reversed(clusters):
        own = (amounts[cluster.nodes] for amounts in scan.amounts(cluster.interval))
        observed[cluster.nodes], expected[cluster.nodes] = own
    expected = expected.round(6) * scan.statistic.rates
    places = [
        {"id": node, **_facts(nodes, at), "observed": count, "expected": mean}
        for at, (node, count, mean) in enumerate(
            zip(nodes.ids, observed.tolist(), expected.tolist(), strict=True)
        )
    ]
    return [place for place in places if "at" in place] or None


def write_backtest(
    path: Path, asked: str, settings: Settings, span: tuple[float, float], result: dict[str, Any]
) -> None:
    """Write the report of `backtest`, whose history ran from one time of `span` to the other."""
    data = {"result": result, "period": _period(*span, settings.timezone)}
    _write(path, "backtest", "Backtest", asked, **data, **_configured(settings))


def _write(path: Path, kind: str, title: str, asked: str, **data: Any) -> None:
    """Write a report as one self-contained HTML file, with its data, scripts and styles inlined.
    `asked` is the command line, which heads the page."""
    carried = msgspec.json.encode({"kind": kind, "title": title, "asked": asked, **data})
    vendor = FOLDER / "vendor"
    page = _PAGE.format(
        title=escape(title),
        licences="\n".join(map(_text, sorted(vendor.glob("*.LICENSE")))),
        style=_text(FOLDER / "console.css"),
        data=carried.decode().replace("<", "\\u003c"),
        libraries="\n".join(f"<script>{_text(js)}</script>" for js in sorted(vendor.glob("*.js"))),
        modules=json.dumps({"imports": _modules("report.js")}),
    )
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _modules(name: str) -> dict[str, str]:
    """Return a script and all that it imports, as data URLs by name, for the page's import map."""
    source = _text(FOLDER / name)
    encoded = base64.b64encode(_IMPORT.sub(r"\1", source).encode()).decode()
    modules = {name: f"data:text/javascript;charset=utf-8;base64,{encoded}"}
    for imported in _IMPORT.findall(source):
        modules |= _modules(imported)
    return modules


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8")
