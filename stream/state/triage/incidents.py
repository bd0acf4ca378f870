"""The stored incidents, one row each.

The table `register` has every incident, open or past, as people look it up, with its nodes in
`members` and its counts by period in `courses`. The table `incidents` has the open ones as their
detectors knew them at their last alerts.
"""

import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from graphvigil.stream.alerts import SEVERITIES, Alert
from graphvigil.stream.detectors.incidents import (
    IncidentRecord,
    Incidents,
    IncidentsRecord,
    Point,
    course_of,
)
from graphvigil.stream.events.times import format_time
from graphvigil.stream.records import converted
from graphvigil.stream.state import encoding
from graphvigil.stream.state.store import Store, Transaction
from graphvigil.stream.state.triage import episodes, notes
from graphvigil.stream.state.triage.lists import has, packed, rows_among, unpacked
from graphvigil.stream.state.triage.silences import Silence

_LISTED = (
    *("number", "incident", "detector", "kind", "status", "opened", "time", "score", "summary"),
    *("node_count", "nodes", "acknowledged", "note", "verdict", "merged_into"),
    *("episode", "severity", "tags", "description", "runbook"),
)
_OPEN = "status != 'resolved'"
_CONDITIONS = {
    "kind": "kind = ?",
    "detector": "detector = ?",
    "acknowledged": "(acknowledged IS NOT NULL) = ?",
    "verdict": "coalesce(verdict, 'none') = ?",
    "node": "incident IN (SELECT incident FROM members WHERE node = ?)",
    "before": "number < ?",
    "episode": "episode = ?",
    "min_severity": "severity >= ?",
    "tag": has("tags"),
}
_HISTORY, _OF_AN_EPISODE = 100, 200
_encode, _decode = msgspec.json.encode, msgspec.json.decode
_DESCRIPTION = "score", "summary", "nodes", "node_count", "evidence", "picture"
_SETTINGS = "severity", "tags", "description", "runbook"
_UNLESS_RESOLVED = (
    "{0} = CASE excluded.status WHEN 'resolved' THEN register.{0} ELSE excluded.{0} END"
)
_NOTE = f"""INSERT INTO register (number, alert, at, incident, detector, kind, opened, status, time,
    merged_into, {", ".join((*_DESCRIPTION, "episode", *_SETTINGS))}, acknowledged)
    VALUES ({", ".join("?" * 21)},
    (SELECT acknowledged FROM episodes WHERE episode = ?17 AND severity >= ?18))
    ON CONFLICT (incident) DO UPDATE SET alert = excluded.alert, at = excluded.at,
    status = excluded.status, time = excluded.time, merged_into = excluded.merged_into,
    episode = excluded.episode,
    {", ".join(map(_UNLESS_RESOLVED.format, (*_DESCRIPTION, *_SETTINGS)))}"""
"""A new incident of an acknowledged episode is acknowledged too, unless it is more severe."""


class NumberedAlert(NamedTuple):
    """A stored alert with its sequence number among all alerts, and all nodes of its incident."""

    number: int
    alert: Alert
    nodes: list[str]


def note(db: Transaction, notices: list[NumberedAlert]) -> None:
    """Bring the incidents and their episodes up to date with some alerts.

    A resolved incident keeps the summary, the evidence and the picture of its previous alert.
    """
    rows, members, now = [], list[tuple[str, str]](), time.time()
    for number, alert, nodes in notices:
        evidence = alert.evidence
        identity = alert.incident, alert.detector, alert.kind, evidence["opened"]
        status = alert.status, alert.time, evidence.get("merged_into")
        words = alert.score, alert.summary, _encode(nodes).decode(), len(nodes)
        shown = _encode(evidence), _encode(alert.picture)
        given = alert.episode, alert.rank, packed(alert.tags), alert.description, alert.runbook
        rows.append((number, number, now, *identity, *status, *words, *shown, *given))
        members += ((node, alert.incident) for node in (*nodes, evidence.get("blamed")) if node)
    alerts = [notice.alert for notice in notices]
    query = "SELECT episode FROM register WHERE incident IN (...)"
    changed = {name for (name,) in rows_among(db, query, {alert.incident for alert in alerts})}
    changed.update(name for alert in alerts for name in (alert.episode, *alert.merged_episodes))
    db.executemany(_NOTE, rows)
    db.executemany("INSERT INTO members VALUES (?, ?) ON CONFLICT DO NOTHING", members)
    episodes.merge(db, alerts)
    episodes.refresh(db, changed)


def refresh(db: Transaction, states: Collection[Alert]) -> None:
    """Update the stored score, summary, evidence and nodes of some incidents that have changed
    without raising an alert."""
    db.executemany(
        "UPDATE register SET score = ?, summary = ?, evidence = ? WHERE incident = ?",
        [(each.score, each.summary, _encode(each.evidence), each.incident) for each in states],
    )
    members = [(node, each.incident) for each in states for node in each.nodes]
    db.executemany("INSERT INTO members VALUES (?, ?) ON CONFLICT DO NOTHING", members)


def trace(db: Transaction, courses: Mapping[str, Mapping[float, Point]]) -> None:
    """Store the observed and expected counts by period of some incidents, replacing any stored for
    the same periods."""
    db.executemany(
        """INSERT INTO courses VALUES (?, ?, ?, ?, ?) ON CONFLICT (incident, start) DO UPDATE
        SET observed = excluded.observed, expected = excluded.expected, raised = excluded.raised""",
        (
            (name, point.start, point.observed, point.expected, int(point.raised))
            for name, points in courses.items()
            for point in points.values()
        ),
    )


def store_open(db: Transaction, kind: str, incidents: Incidents, names: Collection[str]) -> None:
    """Bring the rows of the named incidents up to date, for one detector and `kind`: write those
    that are among the open `incidents`, and delete the others."""
    owner, named = (incidents.detector, kind), [(name, incidents.named(name)) for name in names]
    db.executemany(
        "DELETE FROM incidents WHERE name = ? AND detector = ? AND kind = ?",
        [(name, *owner) for name, incident in named if not incident],
    )
    db.executemany(
        """INSERT INTO incidents VALUES (?, ?, ?, ?)
        ON CONFLICT (name) DO UPDATE SET data = excluded.data""",
        [(name, *owner, encoding.encode(each.record())) for name, each in named if each],
    )
    if incidents.last_opened:
        db.execute(
            """INSERT INTO last_opened VALUES (?, ?, ?, ?) ON CONFLICT (detector, kind)
            DO UPDATE SET time = excluded.time, serial = excluded.serial""",
            (*owner, *incidents.last_opened),
        )


def stored_open(store: Store, kind: str | None = None) -> dict[tuple[str, str], IncidentsRecord]:
    """Return the open incidents of one `kind` or of all, by detector and kind, the oldest first."""
    wanted = "WHERE kind = coalesce(?, kind)"
    openings = store.rows(f"SELECT * FROM last_opened {wanted}", kind)
    stored = {(row[0], row[1]): IncidentsRecord([], (row[2], row[3])) for row in openings}
    with store.decoding():
        for _, detector, its_kind, data in store.rows(f"SELECT * FROM incidents {wanted}", kind):
            owner = stored.setdefault((detector, its_kind), IncidentsRecord([], None))
            owner.open.append(converted(encoding.decode(data), IncidentRecord))
    for record in stored.values():
        record.open.sort(key=lambda incident: (incident.opened, incident.name))
    return stored


def prune(db: Transaction, before: float) -> None:
    """Delete the incidents of resolved episodes that have no verdict, and whose last alert or note
    is from `before` a time."""
    old = """FROM register WHERE at < ? AND verdict IS NULL
        AND episode IN (SELECT episode FROM episodes WHERE firing = 0)"""
    changed = [name for (name,) in db.execute(f"SELECT DISTINCT episode {old}", (before,))]
    for table in ("notes", "members", "courses"):
        db.execute(f"DELETE FROM {table} WHERE incident IN (SELECT incident {old})", (before,))
    db.execute(f"DELETE {old}", (before,))
    episodes.refresh(db, changed)
    db.execute(
        """DELETE FROM merged_episodes
        WHERE NOT EXISTS (SELECT 1 FROM episodes WHERE episodes.episode = heir)"""
    )


def page(store: Store, limit: int, is_open: bool | None, **wanted: object) -> list[dict[str, Any]]:
    """Return up to `limit` incidents, the newest first. `wanted` holds filters, under the keys of
    `_CONDITIONS`, and None passes any value."""
    where, values = _where(is_open, wanted)
    query = f"SELECT {', '.join(_LISTED)} FROM register WHERE {where} ORDER BY number DESC LIMIT ?"
    return [_entry(row) for row in store.rows(query, *values, limit)]


def count_open(store: Store, **wanted: object) -> int:
    """Count the open incidents that pass the filters in `wanted`."""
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
            "history": _history(store, "incident = ?", incident, _HISTORY),
            "notes": notes.of_incident(store, incident),
            "course": _course(store, incident),
            "absorbed": [other for (other,) in store.rows(query, incident)],
        }
    return None


def of_episode(store: Store, episode: str) -> dict[str, Any]:
    """Return the `incidents`, the `pictures` by incident, the `timeline` and the `notes` of an
    episode. Of very many incidents, the open and the severe ones are given."""
    query = f"""SELECT picture, {", ".join(_LISTED)} FROM register WHERE number IN (
        SELECT number FROM register WHERE episode = ?
        ORDER BY {_OPEN} DESC, severity DESC, number LIMIT {_OF_AN_EPISODE})
        ORDER BY {_OPEN} DESC, severity DESC, number"""
    found = [(_entry(row), picture) for picture, *row in store.rows(query, episode)]
    own = "incident IN (SELECT incident FROM register WHERE episode = ?)"
    return {
        "incidents": [entry for entry, _ in found],
        "pictures": {entry["incident"]: _decode(picture) for entry, picture in found},
        "timeline": _history(store, own, episode, _OF_AN_EPISODE),
        "notes": notes.of_episode(store, episode),
    }


def open_in(
    store: Store, names: Collection[str]
) -> Iterator[tuple[str, str, list[str], list[str]]]:
    """Yield the episode, the detector, the tags and the nodes of each open incident of some
    episodes."""
    query = (
        f"SELECT episode, detector, tags, nodes FROM register WHERE episode IN (...) AND {_OPEN}"
    )
    for episode, detector, tags, nodes in rows_among(store, query, names):
        yield episode, detector, unpacked(tags), _decode(nodes)


def count_covered(store: Store, silence: Silence) -> int:
    """Count the open incidents that fit a silence."""
    wanted = {"detector": silence.detector, "tag": silence.tag, "node": silence.node}
    where, values = _where(True, wanted)
    facts = f"detector, tags, {'nodes' if silence.node else 'NULL'}"
    query = f"SELECT {facts}, count(*) FROM register WHERE {where} GROUP BY detector, tags"
    return sum(
        count * silence.covers(detector, unpacked(tags), _decode(nodes or "[]"))
        for detector, tags, nodes, count in store.rows(
            query + ", nodes" * bool(silence.node), *values
        )
    )


def members(store: Store) -> list[str]:
    """Every node that has been in an incident, or been blamed by one."""
    return [node for (node,) in store.rows("SELECT DISTINCT node FROM members")]


def _where(is_open: bool | None, wanted: Mapping[str, Any]) -> tuple[str, list[object]]:
    given = {key: value for key, value in wanted.items() if value is not None}
    given |= {key: packed([given[key]]) for key in given.keys() & {"tag"}}
    given |= {key: SEVERITIES.index(given[key]) for key in given.keys() & {"min_severity"}}
    status = {None: "TRUE", True: _OPEN, False: f"NOT {_OPEN}"}[is_open]
    return " AND ".join([status, *map(_CONDITIONS.__getitem__, given)]), list(given.values())


def _entry(row: list[Any]) -> dict[str, Any]:
    entry = dict(zip(_LISTED, row, strict=True))
    entry["severity"], entry["tags"] = SEVERITIES[entry["severity"]], unpacked(entry["tags"])
    return entry | {"nodes": _decode(entry["nodes"])}


def _history(store: Store, condition: str, name: str, limit: int) -> list[dict[str, Any]]:
    query = f"SELECT at, data FROM alerts WHERE {condition} ORDER BY number DESC LIMIT ?"
    alerts = ((at, _decode(data)) for at, data in store.rows(query, name, limit))
    return [
        alert | {"at": format_time(at), "merged_into": alert["evidence"].get("merged_into")}
        for at, alert in alerts
    ]


def _course(store: Store, incident: str) -> dict[str, Any] | None:
    query = f"SELECT {', '.join(Point._fields)} FROM courses WHERE incident = ? ORDER BY start"
    if not (points := [Point(*row) for row in store.rows(query, incident)]):
        return None
    nodes = store.rows("SELECT count(*) FROM members WHERE incident = ?", incident)[0][0]
    return course_of(points) | {"node_count": nodes}
