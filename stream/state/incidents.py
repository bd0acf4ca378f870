"""One row for each incident, open or past, as people look them up; its nodes, and its course."""

import sqlite3
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Point
from graphvigil.stream.events.times import format_time
from graphvigil.stream.state import notes
from graphvigil.stream.state.store import Store

_LISTED = (
    *("number", "incident", "detector", "kind", "status", "opened", "time", "score", "summary"),
    *("node_count", "nodes", "acknowledged", "note", "verdict", "merged_into"),
)
_OPEN = "status != 'resolved'"
_CONDITIONS = {
    "kind": "kind = ?",
    "detector": "detector = ?",
    "acknowledged": "(acknowledged IS NOT NULL) = ?",
    "verdict": "coalesce(verdict, 'none') = ?",
    "node": "incident IN (SELECT incident FROM members WHERE node = ?)",
    "before": "number < ?",
}
_HISTORY = 100
_encode, _decode = msgspec.json.encode, msgspec.json.decode


def note(db: sqlite3.Connection, number: int | None, alert: Alert, nodes: list[str]) -> None:
    """Bring an incident up to date with an alert, whose number is given, and all of its nodes.

    A resolved incident keeps the words, the evidence and the picture of its last notice.
    """
    row: dict[str, Any] = {"alert": number, "at": time.time(), "status": alert.status}
    row |= {"time": alert.time, "merged_into": alert.evidence.get("merged_into")}
    ending = list(row)
    row |= {"score": alert.score, "summary": alert.summary, "nodes": _encode(nodes).decode()}
    row |= {"node_count": len(nodes), "evidence": _encode(alert.evidence)}
    row |= {"picture": _encode(alert.picture)}
    changed = ending if alert.status == "resolved" else list(row)
    row |= {"number": number, "incident": alert.incident, "opened": alert.evidence["opened"]}
    row |= {"detector": alert.detector, "kind": alert.kind}
    db.execute(
        f"""INSERT INTO register ({", ".join(row)}) VALUES (:{", :".join(row)})
        ON CONFLICT (incident) DO UPDATE SET {", ".join(f"{key} = :{key}" for key in changed)}""",
        row,
    )
    members = filter(None, (*nodes, alert.evidence.get("blamed")))
    db.executemany(
        "INSERT OR IGNORE INTO members VALUES (?, ?)", ((node, alert.incident) for node in members)
    )


def trace(db: sqlite3.Connection, courses: Mapping[str, Mapping[float, Point]]) -> None:
    """Store some periods of some incidents, in place of what was known of those periods."""
    rows = ((name, *point) for name, points in courses.items() for point in points.values())
    db.executemany("REPLACE INTO courses VALUES (?, ?, ?, ?, ?)", rows)


def prune(db: sqlite3.Connection, before: float) -> None:
    """Delete the resolved incidents with no verdict, and no alert or note since that time."""
    old = "FROM register WHERE at < ? AND status = 'resolved' AND verdict IS NULL"
    for table in ("notes", "members", "courses"):
        db.execute(f"DELETE FROM {table} WHERE incident IN (SELECT incident {old})", (before,))
    db.execute(f"DELETE {old}", (before,))


def page(store: Store, limit: int, is_open: bool | None, **wanted: object) -> list[dict[str, Any]]:
    """Some incidents, the newest first. `wanted` has keys of `_CONDITIONS`, and None for any."""
    where, values = _where(is_open, wanted)
    query = f"SELECT {', '.join(_LISTED)} FROM register WHERE {where} ORDER BY number DESC LIMIT ?"
    return [_entry(row) for row in store.rows(query, *values, limit)]


def count_open(store: Store, **wanted: object) -> int:
    """How many of the open incidents are as `wanted`."""
    where, values = _where(True, wanted)
    return int(store.rows(f"SELECT count(*) FROM register WHERE {where}", *values)[0][0])


def whole(store: Store, incident: str) -> dict[str, Any] | None:
    """An incident, with its evidence and all that has happened to it."""
    query = f"SELECT evidence, picture, {', '.join(_LISTED)} FROM register WHERE incident = ?"
    for evidence, picture, *row in store.rows(query, incident):
        query = "SELECT incident FROM register WHERE merged_into = ? ORDER BY number"
        return _entry(row) | {
            "evidence": _decode(evidence),
            "picture": _decode(picture),
            "history": _history(store, incident),
            "notes": notes.of(store, incident),
            "course": _course(store, incident),
            "absorbed": [other for (other,) in store.rows(query, incident)],
        }
    return None


def members(store: Store) -> list[str]:
    """Every node that has been in an incident, or been blamed by one."""
    return [node for (node,) in store.rows("SELECT DISTINCT node FROM members")]


def _where(is_open: bool | None, wanted: Mapping[str, object]) -> tuple[str, list[object]]:
    given = {_CONDITIONS[key]: value for key, value in wanted.items() if value is not None}
    status = {None: "TRUE", True: _OPEN, False: f"NOT {_OPEN}"}[is_open]
    return " AND ".join([status, *given]), list(given.values())


def _entry(row: list[Any]) -> dict[str, Any]:
    entry = dict(zip(_LISTED, row, strict=True))
    return entry | {"nodes": _decode(entry["nodes"])}


def _history(store: Store, incident: str) -> list[dict[str, Any]]:
    query = "SELECT at, data FROM alerts WHERE incident = ? ORDER BY number DESC LIMIT ?"
    alerts = ((at, _decode(data)) for at, data in store.rows(query, incident, _HISTORY))
    return [
        alert | {"at": format_time(at), "merged_into": alert["evidence"].get("merged_into")}
        for at, alert in alerts
    ]


def _course(store: Store, incident: str) -> dict[str, Any] | None:
    query = f"SELECT {', '.join(Point._fields)} FROM courses WHERE incident = ? ORDER BY start"
    if not (points := [Point(*row) for row in store.rows(query, incident)]):
        return None
    raised = [point for point in points if point.raised and point.observed is not None]
    observed = sum(point.observed or 0 for point in raised)
    expected = round(sum(point.expected for point in raised), 6)
    return {
        "periods": [format_time(point.start) for point in points],
        "observed": [point.observed for point in points],
        "expected": [point.expected for point in points],
        "raised": [bool(point.raised) for point in points],
        "total_observed": observed,
        "total_expected": expected,
        "ratio": round(observed / expected, 6) if expected > 0 else None,
        "node_count": store.rows("SELECT count(*) FROM members WHERE incident = ?", incident)[0][0],
    }
