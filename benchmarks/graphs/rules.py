"""Rules: against SQL, beside floods, over a long stream, and a hundred at once."""

import gc
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import duckdb
import msgspec
import numpy as np

from benchmarks.common import timed
from graphvigil.api import loading
from graphvigil.files.config import checked
from graphvigil.files.inputs import Input, Inputs
from graphvigil.stream.config import Settings
from graphvigil.stream.driver import Driver
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.batch import EDGE, Batch
from graphvigil.stream.events.columns import events_of
from tests.support.outside import DATA

RING = {"template": "(a)-[*3..5]->(a)", "within": "30d", "in_order": True}
SWEEP = {
    "template": "(a)-->(b)",
    "within": "1m",
    "group_by": ["a"],
    "having": "count(distinct b) >= 20",
}
_INSIDE = '[cidr("172.16.0.0/16"), cidr("192.168.0.0/16")]'
PIVOT = {
    "template": f"(a)-->(b)-->(c) where a.id not in {_INSIDE} and b.id in {_INSIDE}",
    "within": "5m",
    "in_order": True,
    "group_by": ["b"],
}
INWARD = PIVOT | {"template": f"{PIVOT['template']} and c.id in {_INSIDE}"}
IDLE = {"template": "(a)-[:NONE]->(b)", "within": "1m"}
"""A configuration needs a detector, and this one is given no edge."""


def settings_of(*rules, **more):
    detectors = [
        {"name": f"rule-{n}", "subgraph": rule | {"alert": "any-match"}}
        for n, rule in enumerate(rules)
    ]
    return checked(Settings, {"detectors": detectors, **more})


def applied(engine, batches):
    """Run some batches through an engine. Returns the CPU time."""

    def work():
        for detector in engine.detectors:
            while job := engine.start(detector):
                engine.finish(detector, job(lambda *_: None))
        return True

    with timed() as spent:
        for batch in batches:
            batch["place"][:] = batch["time"]
            engine.apply(batch, batch["time"][-1], batch["time"][-1], time.time(), work)
        engine.flush(time.time(), idle=True)
        work()
    return spent.cpu


def cycles_by_sql(db, length):
    """Each ring once, from the transfer that is first by time and then by row."""
    e = [f"e{i}" for i in range(length)]
    joins = " ".join(
        f"JOIN edges {b} ON {b}.source = {a}.target AND {b}.time >= {a}.time "
        f"AND {b}.time <= e0.time + 30 * 86400"
        for a, b in pairwise(e)
    )
    apart = " AND ".join(f"{a}.source != {b}.source" for i, a in enumerate(e) for b in e[:i])
    rows = ", ".join(f"{a}.rowid" for a in e)
    query = f"SELECT count(DISTINCT list_sort([{rows}])) FROM edges e0 {joins}"
    return db.sql(f"{query} WHERE {e[-1]}.target = e0.source AND {apart}").fetchall()[0][0]


def cycles():
    path, db = DATA / "amlsim" / "edges.csv.gz", duckdb.connect(config={"threads": 1})
    db.execute("CREATE TABLE edges AS FROM read_csv(?)", [str(path)])
    settings, ours, theirs = settings_of(RING), [], []
    whole = list(Input(path, settings).batches())
    for _ in range(3):
        with timed() as spent:
            counts = [cycles_by_sql(db, length) for length in (3, 4, 5)]
        theirs.append(spent.cpu)
        ours.append(applied(engine := Engine(settings), whole))
        assert engine.detectors["rule-0"].matches == sum(counts) == 452
    edges = sum(map(len, whole))
    print(f"DuckDB {min(theirs):.2f} s; the engine, with its alerts, {min(ours):.2f} s")
    print(f"ratio {min(ours) / min(theirs):.2f}; {edges / min(ours):,.0f} edges a second")


def replayed(settings, path):
    driver, alerts = Driver(Engine(settings)), []
    with timed() as spent:
        inputs = Inputs([path], settings)
        loading.replay(driver, inputs, lambda: alerts.append(len(driver.take().alerts)))
    return inputs.total / spent.cpu, sum(alerts)


def floods():
    table, idle = DATA / "darpa" / "edges.csv.gz", settings_of(IDLE)
    replayed(settings_of(SWEEP, PIVOT), DATA / "amlsim" / "edges.csv.gz")
    with tempfile.TemporaryDirectory() as folder:
        with (lines := Path(folder, "flows.jsonl")).open("wb") as file:
            for batch in Input(table, idle).batches():
                file.write(msgspec.json.Encoder().encode_lines(events_of(batch)))
        rate, _ = replayed(settings_of(SWEEP, PIVOT), lines)
        print(f"JSON lines, any pivot, Python's default garbage collector: {rate:,.0f} a second")
        gc.freeze()  # as every command does
        gc.set_threshold(50_000)
        for form, path in (("JSON lines", lines), ("table", table)):
            bare, _ = replayed(idle, path)
            print(f"{form}: {bare:,.0f} events a second without the rules")
            for what, pivot in (("any pivot", PIVOT), ("a pivot that reaches inward", INWARD)):
                rate, alerts = replayed(settings_of(SWEEP, pivot), path)
                print(f"  with {what}: {rate:,.0f}, ratio {rate / bare:.2f}; {alerts:,} alerts")


def traffic(first, batches, types=1, size=20_000):
    """100 edges a second among 5,000 nodes at a time, of which one is new each second."""
    random = np.random.default_rng(first)
    for number in range(first, first + batches):
        times = 1.6e9 + (number * size + np.arange(size)) / 100
        ends = (times - 1.6e9).astype(int) + random.integers(5000, size=(2, size))
        nodes, codes = np.unique(ends, return_inverse=True)
        batch = Batch.blank(size, EDGE, [*map(str, nodes), *(f"T{n}" for n in range(types))])
        (batch["node"][:], batch["target"][:]), batch["time"][:] = codes.reshape(2, -1), times
        batch["type"][:] = len(nodes) + random.integers(types, size=size)
        yield batch


def endurance():
    fan_in = SWEEP | {"within": "5m", "group_by": ["b"], "having": "count(distinct a) >= 20"}
    ring = RING | {"within": "1m"}
    engine = Engine(settings_of(ring, fan_in, graph={"edge_ttl": "10m"}, horizon="10m"))
    applied(engine, list(traffic(0, 2)))
    for part in range(10):
        cpu = applied(engine, list(traffic(2 + 15 * part, 15)))
        stored = len(msgspec.msgpack.encode([d.record() for d in engine.detectors], enc_hook=_raw))
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
        print(
            f"{(part + 1) * 300_000:>9,} edges: {cpu / 0.3:.2f} µs an edge, the rules hold "
            f"{stored / 1e6:.1f} MB, the process {resident / 1e6:.0f} MB"
        )


def _raw(array):
    return array.tobytes()


def many():
    def rule(number):
        return {"template": f"(a)-[:T{number}*3]->(a)", "within": "1m", "in_order": True}

    def cost(rules, types):
        engine = Engine(settings_of(*map(rule, rules), graph={"edge_ttl": "10m"}))
        applied(engine, list(traffic(0, 1, 100)))
        return applied(engine, list(traffic(1, 15, types))) / 0.3

    cost([0], 1)
    one = cost([0], 1)
    print(f"one rule: {one:.2f} µs an edge")
    for what, spent in [
        ("100 rules, of which the edges touch one", cost(range(100), 1)),
        ("100 rules, each touched by a hundredth of the edges", cost(range(100), 100)),
        ("10 rules, each touched by every edge", cost([0] * 10, 1)),
    ]:
        print(f"{what}: {spent:.2f} µs an edge, ratio {spent / one:.2f}")
