"""The rule book of configs/rules stated in SQL, and real graphs dressed up with its columns.

The public data sets have sources, targets and times, and `amlsim` has amounts. The other columns
are drawn from hashes, so that every rule fires on them.
"""

from itertools import pairwise

from tests.support.programs.broker import ROOT

BOOK = ROOT / "configs/rules"
SOURCES = {"payments": "amlsim", "flows": "darpa", "logins": "uci_messages"}
DRESSED = {
    "payments": """
        SELECT renamed(source) AS source, renamed(target) AS target, time + draw(n, 86400) AS time,
            CASE draw(-n, 20) WHEN 0 THEN round(amount::DOUBLE * 20, -3)
                ELSE round(amount::DOUBLE * 20, 2) END AS amount
        FROM raw""",
    "flows": """
        SELECT source, target, time + draw(source || target, 60) AS time,
            CASE draw(target || source, 5) WHEN 0 THEN draw(n, 1024)
                ELSE [22, 80, 80, 80, 80, 123, 443, 443, 445, 3389][1 + draw(source, 10)]
            END AS port,
            draw(-n, 10000000) AS bytes
        FROM raw""",
    "logins": """
        SELECT ['', '', '', '', 'svc-', 'SVC_'][1 + draw(source, 6)] || source AS source,
            'host-' || target AS target, time,
            CASE WHEN draw(n, 100) < 2 THEN 'GRANT' WHEN draw(n, 100) < 12 THEN 'REVOKE'
                WHEN draw(n, 100) < 55 THEN 'LOGIN' ELSE 'FAILED_LOGIN' END AS type,
            '10.0.0.' || draw(source || '.', 8) AS address,
            CASE draw(-n, 100) WHEN 0 THEN 'BR' ELSE 'FR' END AS country
        FROM raw""",
}
_MACROS = """
    CREATE MACRO draw(seed, below) AS (md5_number_lower(seed::TEXT) % below::UBIGINT)::BIGINT;
    CREATE MACRO renamed(id) AS
        CASE id WHEN '216' THEN 'mule-1' WHEN '5431' THEN 'mule-2' ELSE id END;
    CREATE MACRO inside(id) AS regexp_matches(id, '^(010|172.0(1[6-9]|2.|3[01])|192.168)\\.');
"""


def dress(db, book, folder):
    """Make the table `edges` for one of the books, from the folder of its data set."""
    db.execute("SET enable_progress_bar = false;" + _MACROS)
    db.execute(
        "CREATE TABLE raw AS SELECT * REPLACE (time::BIGINT AS time), row_number() OVER () AS n "
        "FROM read_csv(?, all_varchar = true)",
        [str(folder / "edges.csv.gz")],
    )
    db.execute(f"CREATE TABLE edges AS FROM ({DRESSED[book]}) ORDER BY ALL")


def _edges(key, where, having="true"):
    """A rule of one edge. In `having`, the window `w` is the group's last `within`."""
    return (
        f"SELECT {key} AS key, time, {having} AS met FROM edges e "
        f"WHERE source != target AND {where} "
        "WINDOW w AS (PARTITION BY key ORDER BY time RANGE $within PRECEDING)"
    )


def _path(length, where, *, ring=False):
    """The FROM and WHERE of a path through distinct nodes, in order of time."""
    e = [f"e{i}" for i in range(length)]
    joins = "".join(
        f" JOIN edges {b} ON {b}.source = {a}.target AND {b}.time >= {a}.time"
        f" AND {b}.time <= e0.time + $within"
        for a, b in pairwise(e)
    )
    nodes = [f"{edge}.source" for edge in e] + [f"{e[-1]}.target"] * (not ring)
    apart = [f"{a} != {b}" for i, a in enumerate(nodes) for b in nodes[:i]]
    closed = [f"{e[-1]}.target = e0.source"] * ring
    return f"FROM edges e0{joins} WHERE {' AND '.join([*apart, *closed, where])}"


def _ring(length):
    large = " AND ".join(f"e{i}.amount >= 1000" for i in range(length))
    nodes = ", ".join(f"e{i}.source" for i in range(length))
    path = _path(length, large, ring=True)
    return f"SELECT list_sort([{nodes}]) AS key, e{length - 1}.time, true AS met {path}"


def _layers(length):
    large = [f"e{i}.amount >= 5000" for i in range(length)]
    kept = [f"e{i + 1}.amount BETWEEN 0.9 * e{i}.amount AND e{i}.amount" for i in range(length - 1)]
    path = _path(length, " AND ".join(large + kept))
    return f"SELECT [e0.source] AS key, e{length - 1}.time, true AS met {path}"


_WINDOW = "OVER (PARTITION BY key ORDER BY e1.time RANGE $within PRECEDING)"
_PAIR = "list_sort([source, target])"
_OUTWARD = "inside(source) AND NOT inside(target)"
_BEGUN = "(SELECT min(time) FROM edges)"
_BEACONS = f"""
    WITH calls AS (
        SELECT [source, target] AS key, time, time - lag(time) OVER (PARTITION BY key ORDER BY time)
            AS gap
        FROM edges WHERE {_OUTWARD} AND port != 123
    ), summed AS (
        SELECT key, time, sum(coalesce(gap, 0) * coalesce(gap, 0)) OVER w AS squares,
            max(time) FILTER (gap IS NULL OR gap > $within) OVER w AS born
        FROM calls WINDOW w AS (PARTITION BY key ORDER BY time)
    ), moments AS (  -- each call, its leaving the window, and the group's coming of age
        SELECT key, time::DOUBLE AS moment, time, squares, born FROM summed
        UNION ALL SELECT DISTINCT key, time + $within + 0.5, NULL, NULL, NULL FROM calls
        UNION ALL SELECT DISTINCT key, born + $within, NULL, NULL, NULL FROM summed
    ), windows AS (
        SELECT key, moment, max(born) OVER w AS born, count(time) OVER w - 1 AS gaps,
            (max(time) OVER w - min(time) OVER w) / gaps AS mean,
            (max(squares) OVER w - min(squares) OVER w - gaps * mean * mean) / (gaps - 1)
                AS variance
        FROM moments WINDOW w AS (PARTITION BY key ORDER BY moment RANGE $within PRECEDING)
    )
    SELECT key, floor(moment) AS time, true AS met FROM windows
    WHERE moment >= born + $within AND gaps >= 9 AND mean >= 10 AND variance <= 0.01 * mean * mean
    AND moment <= (SELECT max(time) FROM edges)"""
MATCHES = {
    "ring": " UNION ALL ".join(map(_ring, (3, 4, 5))),
    "layering": " UNION ALL ".join(map(_layers, (3, 4))),
    "pass-through": "SELECT [e0.target] AS key, e1.time, true AS met "
    + _path(2, "e0.amount >= 10000 AND e1.amount BETWEEN 0.9 * e0.amount AND e0.amount"),
    "scatter-gather": "SELECT [e0.source, e1.target] AS key, e1.time, "
    f"count(DISTINCT e0.target) {_WINDOW} >= 3 AS met "
    + _path(2, "e0.amount >= 1000 AND e1.amount >= 1000"),
    "fan-in": _edges(
        "[target]",
        "amount < 5000",
        "count(DISTINCT source) OVER w >= 10 AND sum(amount) OVER w >= 10000",
    ),
    "fan-out": _edges(
        "[source]",
        "amount > 0",
        "count(DISTINCT target) OVER w >= 10 AND sum(amount) OVER w >= 10000",
    ),
    "structuring": _edges("[source]", "amount >= 9000 AND amount < 10000", "count() OVER w >= 3"),
    "round-at-night": _edges(
        "[source]",
        "amount > 0 AND amount % 1000 = 0 AND time % 86400 < 5 * 3600",
        "count() OVER w >= 2",
    ),
    "dormant-account": _edges(
        "[source]",
        f"amount >= 10000 AND time - 90 * 86400 >= {_BEGUN} AND NOT EXISTS ("
        "FROM (SELECT rowid AS row, unnest([source, target]) AS node, time FROM edges "
        "WHERE amount > 0 AND source != target) o WHERE o.node = e.source AND o.row != e.rowid "
        "AND o.time BETWEEN e.time - 90 * 86400 AND e.time)",
    ),
    "watched-payee": _edges(_PAIR, "amount > 0 AND target IN ('mule-1', 'mule-2')"),
    "self-payment": "SELECT [source] AS key, time, true AS met FROM edges "
    "WHERE source = target AND amount >= 1000",
    "host-sweep": _edges(
        "[source, port::TEXT]", "inside(target)", "count(DISTINCT target) OVER w >= 20"
    ),
    "port-scan": _edges("[source, target]", "inside(target)", "count(DISTINCT port) OVER w >= 100"),
    "pivot": "SELECT DISTINCT [e0.target] AS key, e1.time, true AS met "
    + _path(
        2,
        "e0.port IN (22, 3389) AND e1.port IN (22, 445, 3389) "
        "AND NOT inside(e0.source) AND inside(e0.target) AND inside(e1.target)",
    ),
    "beacon": _BEACONS,
    "exfiltration": _edges(
        "[source, target]", f"{_OUTWARD} AND bytes > 0", "sum(bytes) OVER w >= 1e9"
    ),
    "brute-force": _edges("[source]", "type = 'FAILED_LOGIN'", "count() OVER w >= 10"),
    "guessed-password": "SELECT [e0.source, e0.target] AS key, e1.time, "
    f"count(DISTINCT e0.rowid) {_WINDOW} >= 5 AS met "
    "FROM edges e0 JOIN edges e1 USING (source, target) WHERE e0.type = 'FAILED_LOGIN' "
    "AND e1.type = 'LOGIN' AND e1.time BETWEEN e0.time AND e0.time + $within",
    "password-spray": _edges(
        "[address]", "type = 'FAILED_LOGIN'", "count(DISTINCT source) OVER w >= 10"
    ),
    "two-countries": _edges("[source]", "type = 'LOGIN'", "count(DISTINCT country) OVER w >= 2"),
    "service-on-new-host": _edges(
        _PAIR,
        "type = 'LOGIN' AND lower(source[:4]) IN ('svc-', 'svc_') "
        f"AND time - 30 * 86400 >= {_BEGUN} "
        "AND NOT EXISTS (FROM edges o WHERE o.type = 'LOGIN' AND o.source = e.source "
        "AND o.target = e.target AND o.rowid != e.rowid "
        "AND o.time BETWEEN e.time - 30 * 86400 AND e.time)",
    ),
    "privilege-kept": "SELECT key, time + 8 * 3600 AS time, met FROM ("
    + _edges(
        _PAIR,
        "type = 'GRANT' AND time + 8 * 3600 < (SELECT max(time) FROM edges) "
        "AND NOT EXISTS (FROM edges o WHERE o.type = 'REVOKE' AND o.source = e.source "
        "AND o.target = e.target AND o.time BETWEEN e.time AND e.time + 8 * 3600)",
    )
    + ")",
}
"""By rule, a query for its matches: each one's group, its time, and whether the group then meets
`having`. A rule without `group_by` has the match's sorted nodes for its group."""


def incidents(db, rule):
    """Each incident of a rule as its group and the time at which it fires. A group's matches are
    one run until `within`, or a longer wait, passes without any. A run fires at the first match
    that meets `having`."""
    within, wait = rule.options.within, rule.options.not_followed_by
    pause = max(within, wait.within if wait else 0)
    query = f"""
        WITH matches AS ({MATCHES[rule.name]}),
        moments AS (SELECT key, time, bool_or(met) AS met FROM matches GROUP BY ALL),
        gaps AS (
            SELECT *, time - lag(time) OVER (PARTITION BY key ORDER BY time) AS gap FROM moments
        ),
        runs AS (
            SELECT *, count() FILTER (gap > {pause}) OVER (PARTITION BY key ORDER BY time)
                AS run
            FROM gaps
        )
        SELECT key, min(time) FROM runs WHERE met GROUP BY key, run"""
    rows = db.sql(query.replace("$within", f"{within:.0f}")).fetchall()
    return sorted((tuple(key), time) for key, time in rows)
