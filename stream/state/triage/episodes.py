"""The stored episodes.

Each incident's row in `register` names its episode. A row of `episodes` only sums up those rows,
so that episodes can be filtered and ranked quickly, and `refresh` writes it anew when they change.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from graphvigil.stream.alerts import SEVERITIES, Alert
from graphvigil.stream.errors import UnknownError
from graphvigil.stream.state.store import Store, Transaction
from graphvigil.stream.state.triage.lists import has, packed, rows_among, unpacked

Order = Literal["rank", "newest"]
_ORDERS = {
    "rank": "firing DESC, severity DESC, agreeing DESC, number DESC",
    "newest": "number DESC",
}
_LISTED = (
    *("episode", "number", "severity", "incident_count", "open_count", "acknowledged", "opened"),
    *("time", "lead", "detectors", "kinds", "tags"),
)
_CONDITIONS = {
    "episode": "episode = ?",
    "is_open": "firing = ?",
    "acknowledged": "(acknowledged IS NOT NULL) = ?",
    "min_severity": "severity >= ?",
    "tag": has("tags"),
    "detector": has("detectors"),
    "kind": has("kinds"),
    "node": """episode IN
        (SELECT episode FROM register JOIN members USING (incident) WHERE node = ?)""",
}
_NODES_LISTED = 20


class _Part(NamedTuple):
    """One row of an episode's summary: counts and times for those of its incidents that share a
    detector, kind and severity. An episode is a group of related incidents."""

    detector: str
    kind: str
    severity: int
    first: int
    incidents: int
    open: int
    acknowledged: int
    acknowledged_at: str | None
    opened: str
    time: str


_PARTS = """SELECT episode, detector, kind, severity, min(number), count(*),
    count(nullif(status, 'resolved')), count(acknowledged), max(acknowledged), min(opened),
    max(time) FROM register WHERE episode IN (...) GROUP BY episode, detector, kind, severity"""


def merge(db: Transaction, alerts: Iterable[Alert]) -> None:
    """Move the incidents of some alerts' `merged_episodes` to those alerts' own episodes."""
    pairs = [(alert.episode, former) for alert in alerts for former in alert.merged_episodes]
    db.executemany("UPDATE register SET episode = ? WHERE episode = ?", pairs)
    db.executemany("UPDATE merged_episodes SET heir = ? WHERE heir = ?", pairs)
    heirs: dict[str | None, str | None] = {}
    for heir, former in reversed(pairs):
        heirs[former] = heirs.get(heir, heir)
    db.executemany(
        "INSERT INTO merged_episodes VALUES (?, ?) ON CONFLICT DO NOTHING", heirs.items()
    )


def refresh(db: Transaction, episodes: Collection[str]) -> None:
    """Recompute the summary rows of some episodes (groups of related incidents) from their
    incidents, and delete those that have none."""
    parts = defaultdict[str, list[_Part]](list)
    for episode, *sums in rows_among(db, _PARTS, episodes):
        parts[episode].append(_Part(*sums))
    query = "SELECT number, incident, tags FROM register WHERE number IN (...)"
    numbers = (part.first for own in parts.values() for part in own)
    firsts = {number: (name, tags) for number, name, tags in rows_among(db, query, numbers)}
    db.executemany("DELETE FROM episodes WHERE episode = ?", [(name,) for name in episodes])
    db.executemany(
        f"INSERT INTO episodes ({', '.join(_LISTED)}, firing, agreeing) VALUES (?{', ?' * 13})",
        [_summed(name, own, firsts) for name, own in parts.items()],
    )


def current(store: Store, episode: str) -> str:
    """Return an episode's id, or that of the episode into which it has merged."""
    query = """SELECT episode FROM episodes
        WHERE episode = coalesce((SELECT heir FROM merged_episodes WHERE episode = ?1), ?1)"""
    if not (rows := store.rows(query, episode)):
        raise UnknownError(f"there is no episode `{episode}`")
    return str(rows[0][0])


def page(
    store: Store, order: Order, offset: int, limit: int, **wanted: Any
) -> list[dict[str, Any]]:
    """Return some episodes, each with the summary and the first nodes of its lead incident.
    `wanted` holds filters, under the keys of `_CONDITIONS`, and None passes any value."""
    where, values = _where(wanted)
    query = f"SELECT {', '.join(_LISTED)} FROM episodes WHERE {where} ORDER BY {_ORDERS[order]}"
    rows = store.rows(f"{query} LIMIT ? OFFSET ?", *values, limit, offset)
    entries = [dict(zip(_LISTED, row, strict=True)) for row in rows]
    query = "SELECT incident, detector, summary, nodes FROM register WHERE incident IN (...)"
    leads = {row[0]: row[1:] for row in rows_among(store, query, (e["lead"] for e in entries))}
    for entry in entries:
        entry["detector"], entry["summary"], nodes = leads[entry["lead"]]
        entry["nodes"] = msgspec.json.decode(nodes)[:_NODES_LISTED]
        entry["severity"] = SEVERITIES[entry["severity"]]
        entry["status"] = "firing" if entry["open_count"] else "resolved"
        entry |= {key: unpacked(entry[key]) for key in ("detectors", "kinds", "tags")}
    return entries


def count_open(store: Store, **wanted: Any) -> int:
    """Count the open episodes that pass the filters in `wanted`."""
    where, values = _where(wanted)
    return int(
        store.rows(f"SELECT count(*) FROM episodes WHERE firing = 1 AND {where}", *values)[0][0]
    )


def _where(wanted: Mapping[str, Any]) -> tuple[str, list[object]]:
    given = {key: value for key, value in wanted.items() if value is not None}
    given |= {key: packed([given[key]]) for key in given.keys() & {"tag", "detector", "kind"}}
    given |= {key: int(given[key]) for key in given.keys() & {"is_open"}}
    given |= {key: SEVERITIES.index(given[key]) for key in given.keys() & {"min_severity"}}
    return " AND ".join(["TRUE", *map(_CONDITIONS.__getitem__, given)]), list(given.values())


def _summed(
    episode: str, parts: list[_Part], firsts: Mapping[int, tuple[str, str]]
) -> tuple[Any, ...]:
    """Build the database row that sums up an episode, a group of related incidents, from the
    subtotals of its incidents in `parts`. Its lead incident is the first of its most severe
    ones."""
    parts.sort(key=lambda part: part.first)
    lead = max(parts, key=lambda part: part.severity)
    seen = all(part.acknowledged == part.incidents for part in parts)
    detectors, still_open = dict.fromkeys(p.detector for p in parts), sum(p.open for p in parts)
    return (
        *(episode, parts[0].first, lead.severity, sum(p.incidents for p in parts), still_open),
        max(part.acknowledged_at or "" for part in parts) if seen else None,
        *(min(p.opened for p in parts), max(p.time for p in parts), firsts[lead.first][0]),
        *(packed(detectors), packed(sorted({part.kind for part in parts}))),
        packed(sorted({tag for part in parts for tag in unpacked(firsts[part.first][1])})),
        *(int(still_open > 0), len(detectors)),
    )
