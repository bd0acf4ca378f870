"""Sums up the alerts of a run as one entry for each incident, and prints alerts for people."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast
from zoneinfo import ZoneInfo

from graphvigil.reports.printing import print_csv, print_table
from graphvigil.runtime.dates import parse_time
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import course_of
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.times import format_last, format_local

if TYPE_CHECKING:
    from graphvigil.stream.detectors.scan.detector import ScanDetector

log = logging.getLogger(__name__)

Entry = dict[str, Any]
_CSV = (
    *("incident", "detector", "kind", "status", "outcome", "raised", "began", "last", "resolved"),
    *("score", "observed", "expected", "nodes", "names", "cases", "summary"),
)
_NAMED = 6
"""The most nodes that a row of a table names."""


class RunIncidents:
    """Collects the alerts of a replay and sums them up by incident. The engine must have `shown`
    set, so that it keeps graph drawings and each cluster's counts over time."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._alerts = engine, defaultdict[str, list[Alert]](list)

    def note(self, alert: Alert) -> None:
        """Add an alert to those of its incident. Only the incident's latest graph drawing is
        kept."""
        own = self._alerts[alert.incident]
        if own and alert.status != "resolved":
            own[-1].picture = None
        own.append(alert)

    def entries(self) -> list[Entry]:
        """Return the incidents in the order in which they fired, with times as people read them."""
        return [self._entry(alerts) for alerts in self._alerts.values()]

    def _entry(self, alerts: list[Alert]) -> Entry:
        graph, zone = self._engine.graph, self._engine.settings.timezone
        first, last = alerts[0], alerts[-1]
        notice = next((alert for alert in alerts[::-1] if alert.status != "resolved"), last)
        nodes = sorted({node for alert in alerts for node in alert.nodes})
        names = (graph.names.given(graph.numbers[n]) if n in graph.numbers else None for n in nodes)
        status = "merged" if "merged_into" in last.evidence else "resolved"
        cases = (case for alert in alerts for case in alert.evidence.get("cases", ()))
        return {
            "incident": first.incident,
            "detector": first.detector,
            "kind": first.kind,
            "status": status if last.status == "resolved" else "open",
            "outcome": last.evidence.get("outcome"),
            "raised": _local(first.raised or first.time, zone),
            "began": _local(notice.evidence.get("began") or first.time, zone),
            "last": _local(notice.time, zone),
            "resolved": _local(last.time, zone) if last.status == "resolved" else None,
            "score": max(alert.score for alert in alerts),
            "nodes": nodes,
            "names": {node: name for node, name in zip(nodes, names, strict=True) if name},
            "cases": list(dict.fromkeys(cases)),
            "summary": notice.summary,
            "evidence": notice.evidence,
            "picture": notice.picture,
            "alerts": [[_local(a.raised or a.time, zone), a.status, a.summary] for a in alerts],
            **self._course(first),
        }

    def _course(self, alert: Alert) -> Entry:
        """Return the observed and expected counts by period of an alert's cluster, with the totals
        and the first and last dates of its elevated periods. The result is empty for other
        incidents."""
        detector = self._engine.detectors[alert.detector]
        points = sorted(detector.courses.get(alert.incident, {}).values(), key=lambda p: p.start)
        starts = [point.start for point in points if point.raised]
        if not starts:  # only a scan has any
            return {}
        course, periods = course_of(points), cast("ScanDetector", detector).periods
        return {
            "course": course,
            "observed": course["total_observed"],
            "expected": course["total_expected"],
            "began": format_local(starts[0], periods.zone),
            "last": format_last(periods.start(periods.holding(starts[-1]) + 1), periods),
        }


def print_incidents(entries: list[Entry], form: str) -> None:
    """Print a row for each finding, as a `table` or as `csv`, and warn of health incidents."""
    _warn_of((e["detector"], e["summary"]) for e in entries if e["kind"] == "health")
    entries = [entry for entry in entries if entry["kind"] != "health"]
    if form == "csv":
        return print_csv(_CSV, ([_cell(entry, key) for key in _CSV] for entry in entries))
    plain = "raised", "status", "detector", "began", "last"
    rows = (
        [
            *(entry[key] for key in plain),
            f"{entry['observed']:.10g}" if "course" in entry else "-",
            f"{entry['expected']:.1f}" if "course" in entry else "-",
            _named(entry["nodes"], entry["names"]) if "course" in entry else entry["summary"],
        ]
        for entry in entries
    )
    print_table([*plain, "observed", "expected", "what"], rows)


def print_alerts(
    alerts: Collection[Alert], form: str, zone: ZoneInfo | None, names: Mapping[str, str]
) -> None:
    """Print a row for each alert, as a `table` or as `csv`. `names` are the nodes' by id.
    A health alert is a warning instead."""
    _warn_of(
        (a.detector, a.summary) for a in alerts if a.kind == "health" and a.status != "resolved"
    )
    alerts = [alert for alert in alerts if alert.kind != "health"]
    header = ["time", "status", "detector", "incident", "summary"]
    rows = [[_local(a.time, zone), a.status, a.detector, a.incident, a.summary] for a in alerts]
    for row, alert in zip(rows, alerts, strict=True):
        if form == "csv":
            lists = alert.nodes, [names.get(node, "") for node in alert.nodes]
            row += map(";".join, (*lists, alert.evidence.get("new_cases", ())))
        else:
            row[3] = row[3][:8]
            row.append(_named(alert.nodes, names))
    if form == "csv":
        print_csv([*header, "nodes", "names", "new_cases"], rows)
    elif rows:
        print_table([*header, "nodes"], rows)


def _warn_of(problems: Iterable[tuple[str, str]]) -> None:
    for detector, summary in dict.fromkeys(problems):
        log.warning("%s: %s", detector, summary)


def _cell(entry: Entry, key: str) -> Any:
    value = entry.get(key)
    if key == "names":
        value = [entry["names"].get(node, "") for node in entry["nodes"]] if value else []
    return ";".join(value) if isinstance(value, list) else value


def _named(nodes: list[str], names: Mapping[str, str]) -> str:
    shown = (f"{names[node]} ({node})" if node in names else node for node in nodes[:_NAMED])
    return ", ".join(shown) + f" and {len(nodes) - _NAMED} more" * (len(nodes) > _NAMED)


def _local(time: str, zone: ZoneInfo | None) -> str:
    return format_local(parse_time(time), zone)
