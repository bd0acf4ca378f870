"""Migrates a service's saved state from format 2 to format 3: the database's tables, the
partitions' watermarks, and the detectors."""

import math
import re
import sys
import time
from typing import Any

import msgspec
import numpy as np

from graphvigil.stream.alerts import episode_of
from graphvigil.stream.state import encoding, subscriptions
from graphvigil.stream.state.checkpoint import Checkpoints
from graphvigil.stream.state.migrations.format_2_scan import migrate_scan
from graphvigil.stream.state.store import Store, Transaction

Plain = dict[str, Any]
_QUOTED = re.compile(r""""[^"]*"|'[^']*'|`[^`]*`""")
_TABLES = """
CREATE TABLE archive (start INTEGER PRIMARY KEY, stop INTEGER, earliest REAL, latest REAL,
    place REAL, arrived REAL, ops INTEGER, size INTEGER, checksum INTEGER, data BLOB);
CREATE TABLE subscriptions (name TEXT PRIMARY KEY, number INTEGER, data BLOB);
CREATE TABLE changes (number INTEGER PRIMARY KEY, at REAL, author TEXT, operation TEXT,
    subject TEXT);
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER);
INSERT INTO counters SELECT name, max(seq) FROM sqlite_sequence GROUP BY name;
INSERT INTO counters SELECT 'notes', coalesce(max(number), 0) FROM notes;
INSERT INTO counters SELECT 'journal', coalesce(max(number), 0) FROM journal;
INSERT INTO counters SELECT 'covered', coalesce(min(number) - 1, 0) FROM journal;
DROP INDEX rejected_to_retry;
CREATE INDEX rejected_to_retry ON rejected (number) WHERE retry = 1;
DROP TABLE incidents;
CREATE TABLE incidents (name TEXT PRIMARY KEY, detector TEXT, kind TEXT, data BLOB);
CREATE TABLE last_opened (detector TEXT, kind TEXT, time REAL, serial INTEGER,
    PRIMARY KEY (detector, kind));
CREATE TABLE silences (number INTEGER PRIMARY KEY, detector TEXT, node TEXT, tag TEXT, starts REAL,
    ends REAL, author TEXT, reason TEXT, ended_by TEXT);
CREATE TABLE held (name TEXT, alert INTEGER, stage TEXT, episode TEXT, status TEXT,
    PRIMARY KEY (name, alert));
ALTER TABLE register ADD COLUMN episode TEXT;
ALTER TABLE register ADD COLUMN severity INTEGER;
ALTER TABLE register ADD COLUMN tags TEXT;
ALTER TABLE register ADD COLUMN description TEXT;
ALTER TABLE register ADD COLUMN runbook TEXT;
CREATE INDEX register_by_episode
    ON register (episode, detector, kind, severity, status, acknowledged, opened, time);
CREATE TABLE episodes (number INTEGER PRIMARY KEY, episode TEXT UNIQUE, firing INTEGER,
    severity INTEGER, agreeing INTEGER, incident_count INTEGER, open_count INTEGER,
    acknowledged TEXT, opened TEXT, time TEXT, lead TEXT, detectors TEXT, kinds TEXT, tags TEXT);
CREATE INDEX episodes_by_rank ON episodes (firing, severity, agreeing, number);
CREATE TABLE merged_episodes (episode TEXT PRIMARY KEY, heir TEXT);
CREATE INDEX merged_episodes_by_heir ON merged_episodes (heir);
"""
_LONE_EPISODES = """INSERT INTO episodes SELECT number, episode, status != 'resolved', severity,
    1, 1, status != 'resolved', acknowledged, opened, time, incident,
    char(10) || json_quote(detector) || char(10), char(10) || json_quote(kind) || char(10), tags
    FROM register"""


def migrate(store: Store, db: Transaction) -> None:
    """Migrate a state's tables, subscriptions and checkpoint from format 2 to format 3. The event
    archive starts empty."""
    incidents = db.execute("SELECT * FROM incidents")
    for statement in _TABLES.split(";"):
        db.execute(statement)
    for detector, kind, data in incidents:
        _migrate_incidents(db, detector, kind, msgspec.msgpack.decode(data))
    for plain in subscriptions.of_format_2(store.folder) if store.folder else ():
        row = plain["name"], *db.numbers("subscriptions"), msgspec.json.encode(plain)
        db.execute("INSERT INTO subscriptions VALUES (?, ?, ?)", row)
    if db.execute("SELECT 1 FROM memory WHERE length(key) = 16 LIMIT 1"):  # Debezium's rows
        db.execute("INSERT INTO memory VALUES (?, '', x'', NULL)", (b"unordered",))
    _migrate_positions(db)
    _add_episodes(db)
    if (engine := Checkpoints(store).read()) is not None:
        _migrate_engine(engine)
        db.execute("DELETE FROM checkpoint")
        draft = Checkpoints(store).draft(engine)
        draft.write(db, math.inf)
        draft.adopt(db)


def _migrate_incidents(db: Transaction, detector: str, kind: str, record: Plain) -> None:
    """Split a format 2 record of open incidents into one table row for each. The service's own
    incidents were stored together under an empty detector name."""
    for owner, own in ({detector: record} if detector else record["incidents"]).items():
        key = owner, kind if detector else "service"
        rows = [(each["name"], *key, encoding.encode(each)) for each in own["open"]]
        db.executemany("INSERT INTO incidents VALUES (?, ?, ?, ?)", rows)
        if own["last_opened"]:
            db.execute("INSERT INTO last_opened VALUES (?, ?, ?, ?)", (*key, *own["last_opened"]))


def _add_episodes(db: Transaction) -> None:
    """Make each incident an episode of its own, with the severity `warning` and no tags."""
    rows = [(episode_of(name), name) for (name,) in db.execute("SELECT incident FROM register")]
    update = "UPDATE register SET episode = ?, severity = 1, tags = char(10) WHERE incident = ?"
    db.executemany(update, rows)
    db.execute(_LONE_EPISODES)


def _migrate_engine(engine: Plain) -> None:
    """Convert the engine's record. Format 2 did not store when event ids and removals arrived, so
    they count as having arrived now."""
    now, graph = time.time(), engine["graph"]
    lost_until = max(graph["changed_at"], -sys.float_info.max) if graph["ids"] else -math.inf
    engine["archive"] = {"start": 0, "end": 0, "lost_until": lost_until, "overflow": (now, 0)}
    engine["archive"]["starting"], engine["episodes"] = 0, {"members": [], "count": 0}
    engine["tidy_at"], engine["removals"] = (engine["tidy_at"], -math.inf), [(now, -math.inf)]
    for entry in engine["settings"]["detectors"]:
        for key in {"template", "having"} & entry.get("subgraph", {}).keys():
            entry["subgraph"][key] = _QUOTED.sub(_escaped, entry["subgraph"][key])
    for run in engine["admission"]["event_ids"]:
        run["until"] = now
    for detector in engine["detectors"]["running"].values():
        state = detector["state"]
        if detector["stored_as"] == "rule":
            _migrate_rule(state, engine["reached"], engine["now"])
        elif detector["stored_as"] == "scan":
            migrate_scan(state, engine["complete"])
        elif detector["stored_as"] == "subgraph":
            if state["health"]:
                state["health"]["matched"] = math.inf
            state["blindness"] = None
            if narrowing := state["narrowing"]:
                narrowing |= {"unarchived": narrowing.pop("arrived"), "stop": 0}
                _migrate_follower(narrowing["follower"])


def _escaped(quoted: re.Match[str]) -> str:
    """Double the backslashes between quotes, which stood for themselves and now begin escapes."""
    return quoted[0] if quoted[0][0] == "`" else quoted[0].replace("\\", "\\\\")


def _migrate_rule(rule: Plain, reached: float, now: float) -> None:
    """Convert a rule detector's stored state from format 2 to format 3, in place. An ongoing run of
    matches is taken to have begun at the event time `reached`."""
    until, closing, ended = rule["flush"]
    rule["flush"], rule["now"] = (until, reached if closing else None, False, ended), now
    rule["refresh_at"] = math.inf
    rule["pending"], rule["backfill"] = rule["pending"] or closing, None
    rule["streaks"] = rule.pop("episodes")
    for streak in rule["streaks"]:
        streak |= {"first": reached, "opened": reached, "ends": -math.inf, "totals": {}}
    if rule["health"]:
        rule["health"]["matched"] = math.inf
    if rule["follower"]:
        _migrate_follower(rule["follower"])


def _migrate_matcher(matcher: Plain) -> None:
    """Convert a rule matcher's tables from format 2 to format 3, in place. Its groups of matches
    count as old enough for any `having`, and its hub nodes as having had a flood of edges."""

    def add(table: Plain, **fills: Any) -> None:
        size = len(next(iter(table.values())))
        table |= {name: np.full(size, fill) for name, fill in fills.items()}

    nodes, groups = matcher["nodes"], matcher["groups"]
    add(nodes, spent_until=-math.inf)
    nodes["flooded_until"] = nodes["busy_until"]
    add(groups, born=-math.inf, leaving=math.inf, answered=0)
    del groups["examples"]
    for table in (groups, matcher["members"]):
        table["streak"] = table.pop("episode")
    # Only a rule with `having` has groups and matches; any other's are in no group's list.
    add(matcher["matches"], dropped=not len(groups["key"]), ordinal=0, stage=0, due=0.0)
    add(matcher["members"], until=math.inf)
    matcher |= {"origin": (math.inf, -math.inf), "absent": [], "answers": []}


def _migrate_follower(follower: Plain) -> None:
    """Convert the stored state of a rule's matcher and its archive position from format 2 to format
    3, in place. Queued events with equal times get sequence numbers that keep them in order."""
    matcher, until = follower["matcher"], follower.pop("seeded_until")
    events, matcher["disturbed"] = matcher["events"], -math.inf
    events["serial"] = serials = events["serial"].copy()
    for row in np.flatnonzero(events["at"][1:] == events["at"][:-1]).tolist():
        serials[row + 1] = serials[row + 1] if serials[row + 1] >= 0 else serials[row]
    _migrate_matcher(matcher)
    follower["spellings"] = []
    rereading = {"stretches": [], "slices": [], "loaded": until, "until": until, "events": 0}
    follower |= {"position": 0, "rereading": None if until is None else rereading}


def _migrate_positions(db: Transaction) -> None:
    """Give each partition a watermark, from its time and its usual step between events."""
    for key, data in db.execute("SELECT * FROM positions"):
        committed = msgspec.msgpack.decode(data)
        step = committed.pop("pace")["step"]
        committed["watermark"] = {
            "time": committed["front"][0],
            "heartbeat": math.inf,
            "present": -math.inf,
            "events": 0,
            "moves": int(step > 0),
            "pace": step / 4 if step else 5400.0,
            "paced": 64 if step else 1,
            "times": [0.0] * 64,
            "senders": [0] * 64,
            "steps": [step] * 32,
        }
        db.execute("REPLACE INTO positions VALUES (?, ?)", (key, encoding.encode(committed)))
