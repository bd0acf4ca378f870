"""From format 2 to format 3: the archive, the partitions' watermarks, and the detectors."""

import math
import sqlite3

import msgspec

from graphvigil.stream.state import encoding
from graphvigil.stream.state.store import Store

_ARCHIVE = """CREATE TABLE archive (start INTEGER PRIMARY KEY, stop INTEGER, earliest REAL,
    latest REAL, place REAL, arrived REAL, ops INTEGER, size INTEGER, checksum INTEGER,
    data BLOB)"""


def migrate(store: Store, db: sqlite3.Connection) -> None:
    """Rewrite whatever format 3 stores otherwise. The archive starts empty."""
    db.execute(_ARCHIVE)
    _migrate_positions(db)


def _migrate_positions(db: sqlite3.Connection) -> None:
    """A partition keeps its time and its usual step, and knows no recent senders."""
    for key, data in db.execute("SELECT * FROM positions").fetchall():
        committed = msgspec.msgpack.decode(data)
        committed["watermark"] = {
            "time": committed["front"][0],
            "heartbeat": math.inf,
            "present": -math.inf,
            "events": 0,
            "moves": 0,
            "times": [0.0] * 64,
            "senders": [0] * 64,
            "steps": [committed.pop("pace")["step"]] * 8,
        }
        db.execute("REPLACE INTO positions VALUES (?, ?)", (key, encoding.encode(committed)))
