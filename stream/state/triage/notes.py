"""Stores people's notes, acknowledgements and verdicts on incidents, as a log that only grows.

An episode has no log of its own. What is done to it is entered under its lead incident.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from graphvigil.stream.errors import UnknownError
from graphvigil.stream.events.times import format_time
from graphvigil.stream.state.store import Store, Transaction
from graphvigil.stream.state.triage import episodes

Verdict = Literal["real", "false_alarm", "expected"]
Action = Literal["note", "acknowledged", "unacknowledged", "verdict"]
_FIELDS = ("number", "incident", "at", "action", "author", "note", "verdict")


class Remark(NamedTuple):
    """The author and the text that come with an action on an incident. Either may be empty."""

    author: str = ""
    note: str = ""


class _Standing(NamedTuple):
    acknowledged: str | None
    note: str | None
    verdict: Verdict | None


def add(store: Store, incident: str, remark: Remark) -> None:
    """Add a note to an incident."""
    with _changing(store, incident) as (db, _):
        _append(db, incident, "note", remark)


def acknowledge(store: Store, incident: str, remark: Remark) -> None:
    """Mark an incident as seen. To do so again only adds the note, if that is a new one."""
    with _changing(store, incident) as (db, was):
        if was.acknowledged and remark.note in ("", was.note):
            return
        query = "UPDATE register SET acknowledged = ?, note = ? WHERE incident = ?"
        at = was.acknowledged or format_time(round(time.time()))
        db.execute(query, (at, remark.note, incident))
        _append(db, incident, "note" if was.acknowledged else "acknowledged", remark)


def unacknowledge(store: Store, incident: str, remark: Remark) -> None:
    """Mark an acknowledged incident as unacknowledged again, and log that. The earlier
    acknowledgement's note stays in the incident's history."""
    with _changing(store, incident) as (db, was):
        if was.acknowledged:
            query = "UPDATE register SET acknowledged = NULL, note = NULL WHERE incident = ?"
            db.execute(query, (incident,))
            _append(db, incident, "unacknowledged", remark)


def judge(store: Store, incident: str, verdict: Verdict | None, remark: Remark) -> None:
    """Give an incident its verdict, or with None take that back."""
    with _changing(store, incident) as (db, was):
        if verdict != was.verdict or remark.note:
            db.execute("UPDATE register SET verdict = ? WHERE incident = ?", (verdict, incident))
            _append(db, incident, "verdict", remark, verdict)


def add_to_episode(store: Store, episode: str, remark: Remark) -> None:
    """Add a note to an episode."""
    with _changing_episode(store, episode) as (db, _, lead, _):
        _append(db, lead, "note", remark)


def acknowledge_episode(store: Store, episode: str, remark: Remark) -> None:
    """Mark all incidents of an episode as seen. To do so again only adds the note, if any."""
    with _changing_episode(store, episode) as (db, name, lead, acknowledged):
        db.execute(
            """UPDATE register SET acknowledged = ?, note = ?
            WHERE episode = ? AND acknowledged IS NULL""",
            (format_time(round(time.time())), remark.note, name),
        )
        if remark.note or not acknowledged:
            _append(db, lead, "note" if acknowledged else "acknowledged", remark)


def unacknowledge_episode(store: Store, episode: str, remark: Remark) -> None:
    """Take back the acknowledgements of all incidents of an episode."""
    with _changing_episode(store, episode) as (db, name, lead, _):
        seen = "WHERE episode = ? AND acknowledged IS NOT NULL"
        if db.execute(f"SELECT 1 FROM register {seen} LIMIT 1", (name,)):
            db.execute(f"UPDATE register SET acknowledged = NULL, note = NULL {seen}", (name,))
            _append(db, lead, "unacknowledged", remark)


def of_incident(store: Store, incident: str) -> list[dict[str, Any]]:
    """Return the log of an incident and of all that have merged into it, the newest entry first."""
    absorbed = """WITH RECURSIVE absorbed (name) AS (
        SELECT incident FROM register WHERE incident = ?
        UNION SELECT incident FROM register JOIN absorbed ON merged_into = name)
        SELECT name FROM absorbed"""
    return _entries(store, absorbed, incident)


def of_episode(store: Store, episode: str) -> list[dict[str, Any]]:
    """Return the log of all incidents of an episode, the newest entry first."""
    return _entries(store, "SELECT incident FROM register WHERE episode = ?", episode)


def verdicts(store: Store) -> dict[str, dict[Verdict, int]]:
    """Count the incidents that have each verdict, by detector. Health incidents are left out."""
    counts = defaultdict[str, dict[Verdict, int]](lambda: dict.fromkeys(get_args(Verdict), 0))
    query = """SELECT detector, verdict, count(*) FROM register
        WHERE verdict IS NOT NULL AND kind != 'health' GROUP BY detector, verdict"""
    for detector, verdict, count in store.rows(query):
        counts[detector][verdict] = count
    return counts


def labels(store: Store, verdict: Verdict, detector: str | None) -> Iterator[list[str]]:
    """Yield the incidents with a verdict as labelled examples: a row of name, node, start and end
    for each of their nodes. An open incident has no end, and a merged one takes the name of the
    incident that it merged into."""
    query = """SELECT incident, coalesce(merged_into, incident), opened, evidence,
        CASE WHEN status = 'resolved' THEN time ELSE '' END FROM register
        WHERE verdict = ?1 AND detector = coalesce(?2, detector) ORDER BY number"""
    for incident, name, opened, evidence, end in store.rows(query, verdict, detector):
        start = msgspec.json.decode(evidence).get("began", opened)
        nodes = store.rows("SELECT node FROM members WHERE incident = ? ORDER BY node", incident)
        yield from ([name, node, start, end] for (node,) in nodes)


@contextmanager
def _changing(store: Store, incident: str) -> Iterator[tuple[Transaction, _Standing]]:
    with store.transaction(any_member=True) as db:
        query = f"SELECT episode, {', '.join(_Standing._fields)} FROM register WHERE incident = ?"
        if not (rows := db.execute(query, (incident,))):
            raise UnknownError(f"there is no incident `{incident}`")
        yield db, _Standing(*rows[0][1:])
        episodes.refresh(db, rows[0][:1])


@contextmanager
def _changing_episode(store: Store, episode: str) -> Iterator[tuple[Transaction, str, str, bool]]:
    """Give a transaction, the episode's present id, its lead incident, and whether it is
    acknowledged."""
    with store.transaction(any_member=True) as db:
        name = episodes.current(store, episode)
        query = "SELECT lead, acknowledged FROM episodes WHERE episode = ?"
        ((lead, acknowledged),) = db.execute(query, (name,))
        yield db, name, lead, bool(acknowledged)
        episodes.refresh(db, [name])


def _entries(store: Store, incidents: str, name: str) -> list[dict[str, Any]]:
    """Return the log of the incidents that a query selects, the newest entry first."""
    query = f"SELECT {', '.join(_FIELDS)} FROM notes WHERE incident IN ({incidents})"
    rows = store.rows(f"{query} ORDER BY number DESC", name)
    entries = (dict(zip(_FIELDS, row, strict=True)) for row in rows)
    return [entry | {"at": format_time(entry["at"])} for entry in entries]


def _append(
    db: Transaction,
    incident: str,
    action: Action,
    remark: Remark,
    verdict: Verdict | None = None,
) -> None:
    """Add an entry to an incident's log, which starts the incident's retention anew."""
    now = time.time()
    row = *db.numbers("notes"), incident, now, action, remark.author, remark.note, verdict
    db.execute("INSERT INTO notes VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    db.execute("UPDATE register SET at = ? WHERE incident = ?", (now, incident))
