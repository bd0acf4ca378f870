"""From format 1 to format 2: the tables, the engine, the graph and the journal."""

import math
import sys
from typing import Any
from zlib import crc32

import msgspec
import numpy as np

from graphvigil.runtime.arrays import Array, Times
from graphvigil.runtime.dates import parse_time
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.digests import digests
from graphvigil.stream.events.record import record_of
from graphvigil.stream.events.schema import Event
from graphvigil.stream.state import encoding, journal
from graphvigil.stream.state.checkpoint import Checkpoints, content
from graphvigil.stream.state.migrations.format_1_scan import scan_from
from graphvigil.stream.state.migrations.format_1_subgraph import subgraph_from
from graphvigil.stream.state.store import Store, Transaction

Plain = dict[str, Any]
_TYPES = ("|b1", "|i1", "|u1", "<i4", "<i8", "<u8", "<f8")
_TEXT = 2.0**1000
_NO_PACE = {"step": 0.0, "longest": 0.0, "steps": 0.0}
_TRIAGE = """
ALTER TABLE register ADD COLUMN verdict TEXT;
ALTER TABLE register ADD COLUMN merged_into TEXT;
CREATE INDEX register_judged ON register (detector, verdict, kind) WHERE verdict IS NOT NULL;
CREATE INDEX register_merged ON register (merged_into) WHERE merged_into IS NOT NULL;
CREATE TABLE notes (number INTEGER PRIMARY KEY, incident TEXT, at REAL, action TEXT, author TEXT,
    note TEXT, verdict TEXT);
CREATE INDEX notes_by_incident ON notes (incident);
CREATE TABLE members (node TEXT, incident TEXT, PRIMARY KEY (node, incident)) WITHOUT ROWID;
CREATE INDEX members_by_incident ON members (incident);
CREATE TABLE courses (incident TEXT, start REAL, observed REAL, expected REAL, raised INTEGER,
    PRIMARY KEY (incident, start)) WITHOUT ROWID;
"""


def migrate(store: Store, db: Transaction) -> None:
    """Migrate a state's tables, checkpoint and journal from format 1 to format 2. Alerts and their
    delivery positions stay as they are."""
    _add_memory(db)
    _add_triage(db)
    _migrate_tables(db)
    if not (structure := content(store, 0)):
        return
    saved = _with_arrays(msgspec.msgpack.decode(structure), store, {})
    entries = journal.entries(store, 0, sys.maxsize)
    steps = [encoding.encode(_steps(entry["steps"], saved)) for _, entry in entries]
    record = _engine(saved)
    db.execute("DELETE FROM checkpoint")
    db.execute("DELETE FROM journal")
    draft = Checkpoints(store).draft(record)
    draft.write(db, math.inf)
    draft.adopt(db)
    db.executemany("INSERT INTO journal VALUES (NULL, ?, ?)", [(crc32(s), s) for s in steps])


def _add_memory(db: Transaction) -> None:
    """Add format 2's storage for decoder state: the `memory` table, and two columns of `rejected`.
    The database rows read so far are unknown, so only the partitions that were read are marked."""
    db.execute("ALTER TABLE rejected ADD COLUMN key BLOB")
    db.execute("ALTER TABLE rejected ADD COLUMN memo BLOB")
    db.execute(
        """CREATE TABLE memory (key BLOB, part TEXT, data BLOB, expires REAL,
        PRIMARY KEY (key, part)) WITHOUT ROWID"""
    )
    db.execute("CREATE INDEX memory_to_drop ON memory (expires) WHERE expires IS NOT NULL")
    for name, data in db.execute("SELECT * FROM positions"):
        if msgspec.msgpack.decode(data)["position"][0]:
            db.execute("INSERT INTO memory VALUES (?, ?, x'', NULL)", (b"inherited", name))


def _add_triage(db: Transaction) -> None:
    """Add format 2's tables for notes, verdicts and incidents' nodes. An acknowledgement becomes
    the first note. An incident's nodes, and the incident that it merged into, are gathered from its
    row and its remaining alerts."""
    for statement in _TRIAGE.split(";"):
        db.execute(statement)
    query = "SELECT incident, acknowledged, note FROM register WHERE acknowledged IS NOT NULL"
    for incident, at, note in db.execute(query):
        row = incident, float(parse_time(at)), note or ""
        db.execute("INSERT INTO notes VALUES (NULL, ?, ?, 'acknowledged', '', ?, NULL)", row)
    decode = msgspec.json.decode

    def gather(incident: str, nodes: list[str], evidence: Plain) -> None:
        rows = [(node, incident) for node in (*nodes, evidence.get("blamed")) if node]
        db.executemany("INSERT OR IGNORE INTO members VALUES (?, ?)", rows)
        if heir := evidence.get("merged_into"):
            db.execute("UPDATE register SET merged_into = ? WHERE incident = ?", (heir, incident))

    for incident, nodes, evidence in db.execute("SELECT incident, nodes, evidence FROM register"):
        gather(incident, decode(nodes), decode(evidence))
    query = "SELECT incident, data, about FROM alerts JOIN register USING (incident)"
    for incident, data, about in db.execute(query):
        alert = decode(data)
        gather(incident, alert["nodes"] + decode(about)["more_nodes"], alert["evidence"])


def _migrate_tables(db: Transaction) -> None:
    db.execute("ALTER TABLE positions RENAME COLUMN lane TO key")
    for key, data in db.execute("SELECT * FROM positions"):
        committed = msgspec.msgpack.decode(data) | {"pace": _NO_PACE}
        db.execute("REPLACE INTO positions VALUES (?, ?)", (key, encoding.encode(committed)))
    for name, kind, data in db.execute("SELECT * FROM incidents"):
        record = _incidents(msgspec.msgpack.decode(data))
        record = record if name else {"incidents": {"graphvigil": record}}
        db.execute("REPLACE INTO incidents VALUES (?, ?, ?)", (name, kind, encoding.encode(record)))
    posted = db.execute("SELECT * FROM inbox")
    numbered = db.execute("SELECT * FROM sqlite_sequence WHERE name = 'inbox'")
    db.execute("DROP TABLE inbox")
    db.execute(
        """CREATE TABLE inbox (number INTEGER PRIMARY KEY AUTOINCREMENT, at REAL, events INTEGER,
        data BLOB)"""
    )
    db.executemany("INSERT INTO sqlite_sequence VALUES (?, ?)", numbered)
    rows = [(number, at, msgspec.msgpack.encode([event])) for number, at, event in posted]
    db.executemany("INSERT INTO inbox VALUES (?, ?, 1, ?)", rows)


def _with_arrays(plain: Any, store: Store, arrays: dict[int, Array]) -> Any:
    """Return decoded format 1 data with each array reference replaced by the array, read from the
    checkpoint. A reference is a list of a part number, a type and a shape."""
    if isinstance(plain, dict):
        return {key: _with_arrays(value, store, arrays) for key, value in plain.items()}
    if not isinstance(plain, list) or not plain or isinstance(plain[0], str):
        return plain
    if len(plain) == 3 and isinstance(plain[1], str) and plain[1] in _TYPES:
        if plain[0] not in arrays:
            arrays[plain[0]] = encoding.array_of(content(store, plain[0]), *plain[1:])
        return arrays[plain[0]]
    return [_with_arrays(item, store, arrays) for item in plain]


def _engine(saved: Plain) -> Plain:
    memory, graph = saved["memory"], _graph(saved["graph"], saved["memory"]["changed_at"])
    numbers = {node: number for number, node in enumerate(graph["ids"]) if node}
    options = {entry["name"]: entry for entry in saved["settings"]["detectors"]}
    running = {}
    for name, old in saved["subgraphs"].items():
        stored_as, state = subgraph_from(old, options[name]["subgraph"], saved)
        running[name] = _detector(stored_as, old["incidents"], old["health"], state)
    for name, old in saved["scans"].items():
        incidents = old["analyst"]["incidents"]
        state = scan_from(old, options[name]["scan"], saved["settings"], numbers)
        running[name] = _detector("scan", incidents, old["health"], state)
    runs = [(until, ids) for until, ids in sorted(memory["event_ids"].items()) if ids]
    return {
        "settings": saved["settings"],
        **memory["clock"],
        "tidy_at": memory["tidy_at"],
        "admission": {
            "event_ids": [{"digests": np.unique(digests(ids)), "until": at} for at, ids in runs]
        },
        "graph": graph,
        "derived": saved["traffic"] and _derived(saved["traffic"], numbers),
        "detectors": {
            "running": running,
            "retired": [(*key, last) for key, last in memory["retired"].items()],
        },
    }


def _detector(stored_as: str, incidents: Plain, health: Plain, state: Plain) -> Plain:
    told = {"incidents": _incidents(incidents), "health": _incidents(health)}
    return {"stored_as": stored_as, **told, "state": state}


def _incidents(old: Plain) -> Plain:
    still_open = [incident | {"keys": None} for incident in old["open"]]
    return {"open": still_open, "last_opened": old["last_opened"]}


def _graph(old: Plain, changed_at: float) -> Plain:
    named, nothing = np.array(list(old["names"]), np.int64), np.empty(0, np.int64)
    spelt = {name: code for code, name in enumerate(dict.fromkeys(old["names"].values()))}
    named_at = np.maximum(old["named_at"], old["counted_at"])
    named_at[[*old["spare"], *range(len(old["ids"]), len(named_at))]] = np.nan
    return {
        "ids": old["ids"],
        "attributes": {name: _column(*column) for name, column in old["attributes"].items()},
        "declared": _column(old["declared"][0], old["declared"][1], {}),
        "names": {
            "nodes": named,
            "values": np.zeros(len(named)),
            "times": np.full(len(named), -math.inf),
            "codes": np.array([spelt[name] for name in old["names"].values()], np.int32),
            "texts": list(spelt),
        },
        "counted_at": old["counted_at"],
        "named_at": named_at,
        "counts_since": old["counts_since"],
        "changed_at": changed_at,
        "edges": old["edges"] | {"keyed": (nothing, nothing, np.empty(0))},
    }


def _column(values: Array, times: Times, texts: dict[float, str]) -> Plain:
    """Convert a node attribute's column from format 1 to format 2. Format 1 kept every text's code,
    but only the first thousand texts, so the others become an ellipsis."""
    column: Plain = {"nodes": None, "values": values, "times": times, "codes": None, "texts": []}
    if (worded := values >= _TEXT).any():
        used, places = np.unique(values[worded], return_inverse=True)
        codes = np.full(len(values), -1, np.int32)
        codes[worded] = places
        column |= {"codes": codes, "texts": [texts.get(code, "…") for code in used.tolist()]}
    return column


def _derived(old: Plain, numbers: dict[str, int]) -> Plain:
    traffic = np.zeros((max(numbers.values(), default=-1) + 1, 2))
    for end, name in enumerate(("sent", "received")):
        for node, count in old[name].items():
            if node in numbers:
                traffic[numbers[node], end] = count
    due = old["due"] if math.isfinite(old["due"]) else -math.inf
    return {"traffic": traffic, "due": due, "refreshed": old["refreshed"]}


def _steps(old: list[Plain], saved: Plain) -> list[Plain]:
    """Convert the engine operations in one entry of the recovery journal from storage format 1 to
    format 2. Format 1 ran every detector job as soon as it was due, so the new operations set no
    limit on the number of jobs."""
    names = [entry["name"] for entry in saved["settings"]["detectors"]]
    clock, steps = saved["memory"]["clock"], list[Plain]()
    for step in old:
        if step["type"] == "tick":
            now = steps[-1]["now"] if steps else clock["now"]
            steps.append({"type": "flush", "now": now, "idle": step.get("waive_grace", False)})
            step = {"events": [], "places": [], "complete": -math.inf, "quiet_until": -math.inf}
            step["now"] = now
        batch = batch_of(msgspec.convert(step["events"], list[Event | None]))
        batch["place"][:] = step["places"]
        steps.append(
            {
                "type": "apply",
                "batch": record_of(batch),
                "complete": step["complete"],
                "until": max([step["quiet_until"], *step["places"]]),
                "now": step["now"],
                "jobs": dict.fromkeys(names, sys.maxsize),
            }
        )
    return steps
