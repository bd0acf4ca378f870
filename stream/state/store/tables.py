"""The tables of a state, in SQLite's spelling, and the number of their format."""

FORMAT = 3

TABLES = {
    "counters": "(name TEXT PRIMARY KEY, value INTEGER)",
    "checkpoint": """(part INTEGER, piece INTEGER, checksum INTEGER, data BLOB,
        PRIMARY KEY (part, piece))""",
    "journal": "(number INTEGER PRIMARY KEY, checksum INTEGER, data BLOB)",
    "archive": """(start INTEGER PRIMARY KEY, stop INTEGER, earliest REAL, latest REAL,
        place REAL, arrived REAL, ops INTEGER, size INTEGER, checksum INTEGER, data BLOB)""",
    "incidents": "(name TEXT PRIMARY KEY, detector TEXT, kind TEXT, data BLOB)",
    "last_opened": """(detector TEXT, kind TEXT, time REAL, serial INTEGER,
        PRIMARY KEY (detector, kind))""",
    "positions": "(key TEXT PRIMARY KEY, data BLOB)",
    "memory": """(key BLOB, part TEXT, data BLOB, expires REAL, PRIMARY KEY (key, part))
        WITHOUT ROWID""",
    "alerts": "(number INTEGER PRIMARY KEY, at REAL, incident TEXT, data BLOB, about BLOB)",
    "register": """(number INTEGER PRIMARY KEY, incident TEXT UNIQUE, alert INTEGER, at REAL,
        detector TEXT, kind TEXT, status TEXT, opened TEXT, time TEXT, score REAL, summary TEXT,
        acknowledged TEXT, note TEXT, node_count INTEGER, nodes TEXT, evidence BLOB, picture BLOB,
        verdict TEXT, merged_into TEXT, episode TEXT, severity INTEGER, tags TEXT, description TEXT,
        runbook TEXT)""",
    "episodes": """(number INTEGER PRIMARY KEY, episode TEXT UNIQUE, firing INTEGER,
        severity INTEGER, agreeing INTEGER, incident_count INTEGER, open_count INTEGER,
        acknowledged TEXT, opened TEXT, time TEXT, lead TEXT, detectors TEXT, kinds TEXT,
        tags TEXT)""",
    "merged_episodes": "(episode TEXT PRIMARY KEY, heir TEXT)",
    "silences": """(number INTEGER PRIMARY KEY, detector TEXT, node TEXT, tag TEXT, starts REAL,
        ends REAL, author TEXT, reason TEXT, ended_by TEXT)""",
    "notes": """(number INTEGER PRIMARY KEY, incident TEXT, at REAL, action TEXT, author TEXT,
        note TEXT, verdict TEXT)""",
    "members": "(node TEXT, incident TEXT, PRIMARY KEY (node, incident)) WITHOUT ROWID",
    "courses": """(incident TEXT, start REAL, observed REAL, expected REAL, raised INTEGER,
        PRIMARY KEY (incident, start)) WITHOUT ROWID""",
    "inbox": "(number INTEGER PRIMARY KEY, at REAL, events INTEGER, data BLOB)",
    "rejected": """(number INTEGER PRIMARY KEY, at REAL, source TEXT, place BLOB, reason TEXT,
        event BLOB, parts BLOB, retry INTEGER DEFAULT 0, key BLOB, memo BLOB)""",
    "subscriptions": "(name TEXT PRIMARY KEY, number INTEGER, data BLOB)",
    "changes": "(number INTEGER PRIMARY KEY, at REAL, author TEXT, operation TEXT, subject TEXT)",
    "readers": "(name TEXT PRIMARY KEY, position INTEGER)",
    "told": "(name TEXT, incident TEXT, PRIMARY KEY (name, incident))",
    "held": """(name TEXT, alert INTEGER, stage TEXT, episode TEXT, status TEXT,
        PRIMARY KEY (name, alert))""",
    "parked": """(name TEXT, alert INTEGER, reason TEXT, retry INTEGER DEFAULT 0,
        PRIMARY KEY (name, alert))""",
}
"""The columns of each table, by its name. Its primary key is the first one, or the first two."""
BULKY = "checkpoint", "journal", "archive", "inbox"
"""The tables in which the `data` of one row can take megabytes."""

SCHEMA = [
    *(f"CREATE TABLE {name} {columns}" for name, columns in TABLES.items()),
    "CREATE INDEX memory_to_drop ON memory (expires) WHERE expires IS NOT NULL",
    "CREATE INDEX alerts_by_incident ON alerts (incident)",
    "CREATE INDEX register_open ON register (alert) WHERE status != 'resolved'",
    "CREATE VIEW open_incidents AS SELECT alert FROM register WHERE status != 'resolved'",
    "CREATE INDEX register_judged ON register (detector, verdict, kind) WHERE verdict IS NOT NULL",
    "CREATE INDEX register_merged ON register (merged_into) WHERE merged_into IS NOT NULL",
    """CREATE INDEX register_by_episode
        ON register (episode, detector, kind, severity, status, acknowledged, opened, time)""",
    "CREATE INDEX episodes_by_rank ON episodes (firing, severity, agreeing, number)",
    "CREATE INDEX merged_episodes_by_heir ON merged_episodes (heir)",
    "CREATE INDEX notes_by_incident ON notes (incident)",
    "CREATE INDEX members_by_incident ON members (incident)",
    "CREATE INDEX rejected_to_retry ON rejected (number) WHERE retry = 1",
]
"""The statements that create an empty state."""
