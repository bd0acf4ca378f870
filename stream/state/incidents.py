"""One row for each incident, open or past, as people look them up."""

import sqlite3
import time
from typing import Any

import msgspec

from graphvigil.stream.alerts import Alert
from graphvigil.stream.events.times import format_time
from graphvigil.stream.state.store import Store

_LISTED = (
    *("number", "incident", "detector", "kind", "status", "opened", "time", "score", "summary"),
    *("node_count", "nodes", "acknowledged", "note"),
)
_CONDITIONS = {
    "open": "(status != 'resolved') = ?",
    "kind": "kind = ?",
    "detector": "detector = ?",
    "acknowledged": "(acknowledged IS NOT NULL) = ?",
    "node": "? IN (SELECT value FROM json_each(nodes))",
    "before": "number < ?",
}
_HISTORY = 100
_encode, _decode = msgspec.json.encode, msgspec.json.decode


def note(db: sqlite3.Connection, number: int | None, alert: Alert, nodes: list[str]) -> None:
    """A resolved incident keeps the words, the evidence and the picture of its last notice."""
    row: dict[str, Any] = {"alert": number, "at": time.time()}
    row |= {"status": alert.status, "time": alert.time}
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


def page(store: Store, limit: int, **wanted: object) -> list[dict[str, Any]]:
    """The newest first. `wanted` has keys of `_CONDITIONS`, and None for any."""
    given = {_CONDITIONS[key]: value for key, value in wanted.items() if value is not None}
    query = f"""SELECT {", ".join(_LISTED)} FROM register WHERE {" AND ".join(given) or "TRUE"}
        ORDER BY number DESC LIMIT ?"""
    return [_entry(row) for row in store.rows(query, *given.values(), limit)]


def whole(store: Store, incident: str) -> dict[str, Any] | None:
    query = f"SELECT evidence, picture, {', '.join(_LISTED)} FROM register WHERE incident = ?"
    for evidence, picture, *row in store.rows(query, incident):
        query = "SELECT data FROM alerts WHERE incident = ? ORDER BY number DESC LIMIT ?"
        alerts = [_decode(data) for (data,) in store.rows(query, incident, _HISTORY)]
        return _entry(row) | {
            "evidence": _decode(evidence),
            "picture": _decode(picture),
            "history": [a | {"merged_into": a["evidence"].get("merged_into")} for a in alerts],
        }
    return None


def acknowledge(store: Store, incident: str, note: str | None) -> None:
    """With no note, not even an empty one, it is taken back."""
    at = None if note is None else format_time(round(time.time()))
    with store.transaction() as db:
        query = "UPDATE register SET acknowledged = ?, note = ? WHERE incident = ?"
        db.execute(query, (at, note, incident))


def _entry(row: list[Any]) -> dict[str, Any]:
    entry = dict(zip(_LISTED, row, strict=True))
    return entry | {"nodes": _decode(entry["nodes"])}
