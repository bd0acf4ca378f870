"""The fast paths of a scan's counting, each held to a slow and obvious one."""

import random
from collections import defaultdict

import numpy as np
import pytest

from graphvigil.runtime.progress import quietly
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.scan.counting.entries import ENTRY, settled
from graphvigil.stream.detectors.scan.counting.missing_reports import MissingReports
from graphvigil.stream.detectors.scan.counting.peers import Peers
from graphvigil.stream.detectors.scan.counting.reporters import RECENT, REGULAR
from graphvigil.stream.detectors.scan.reading import Amendment, Reading
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.times import DAY
from tests.support.engines import batch


@pytest.mark.parametrize("size", [0, 1, 2, 8, 64, 700])
def test_a_settled_log_has_each_cells_last_total_and_the_sum_after_it(size):
    draw, entries = np.random.default_rng(size), np.zeros(size, ENTRY)
    for name, most in {
        "time": 5,
        "amount": 9,
        "node": 1 + size // 16,
        "part": 2,
        "field": 2,
    }.items():
        entries[name] = draw.integers(most, size=size)
    entries["replaces"] = draw.random(size) < 0.2
    cells = defaultdict(dict)
    for time, amount, *cell, replaces in sorted(entries.tolist(), key=lambda entry: entry[0]):
        own = cells[*cell]
        if replaces:
            own.clear()
        own[replaces] = time, amount + own.get(replaces, (0, 0))[1]
    wanted = [(*n, *cell, kind) for cell, own in cells.items() for kind, n in own.items()]
    assert sorted(found := settled(entries).tolist()) == sorted(wanted)
    assert found == sorted(found, key=lambda entry: not entry[-1])


def slow_absent(readings):
    """Yield the nodes that are missing in each period, from a tuple for each reporter."""
    known, usual = {}, 1.0

    def note(node, period, count):
        last, streak, _ = known.get(node, (-np.inf, 0, 0))
        if period > last:
            known[node] = period, streak + 1 if period == last + 1 else 1, count

    for reading in readings:
        known = {node: own for node, own in known.items() if own[0] >= reading.period - RECENT}
        for late in reading.amendments:
            note(late.node, late.period, late.after)
        regulars = [node for node, own in known.items() if own[1] >= REGULAR]
        absent = {node for node in regulars if node not in reading.counts}
        share, weight = len(absent) / max(1, len(regulars)), sum(known[n][2] for n in absent)
        for node, count in reading.counts.items():
            note(node, reading.period, count)
        missing = reading.counts and len(absent) > 1 and weight > 25 and share > 0.2 + 2 * usual
        usual = usual if missing or not reading.counts else max(share, 0.9 * usual)
        yield absent if missing else set()


def test_the_missing_reporters_are_those_that_a_tuple_for_each_gives():
    draw, readings = random.Random(0), []
    for period in range(600):
        nodes = [f"{period // 100}-{node}" for node in range(12)]
        heard = nodes[: draw.choice([12] * 12 + [0, 3, 11])]
        late = sorted((period - draw.choice([1, 1, 2, 12]), draw.choice(nodes)) for _ in range(3))
        amendments = [Amendment(*each, 0, draw.randrange(9)) for each in late]
        counts = {node: draw.randrange(9) for node in heard}
        readings.append(Reading(period, counts, {}, [], np.empty((0, 2)), amendments=amendments))
    reports, found = MissingReports(DAY), []
    for reading in readings:
        found.append(set(reports.checked(reading).absent))
        reports = MissingReports(DAY, reports.record()) if reading.period % 7 == 0 else reports
    assert found == list(slow_absent(readings))
    assert sum(map(bool, found)) > 3
    assert len(reports.record().reporters) <= 24


def test_the_new_peers_are_those_that_a_dictionary_of_pairs_gives():
    draw, ids, peers, last_met = random.Random(0), list("abcdefghijkl"), Peers(True, 30), {}
    for period in range(150):
        pairs = sorted({tuple(draw.sample(range(len(ids)), 2)) for _ in range(3)})
        wanted = dict.fromkeys((node for node, _ in pairs), 0)
        for pair in pairs:
            wanted[pair[0]] += last_met.get(frozenset(pair), -np.inf) < period - 30
        last_met |= dict.fromkeys(map(frozenset, pairs), period)
        assert dict(zip(*peers.count(ids, *np.array(pairs).T, period), strict=True)) == wanted


def fed(engine, events, time):
    events = batch([event | {"time": time} for event in events])
    events["place"][:] = time
    engine.apply(events, time, time, time, lambda: True)


def test_a_job_has_the_ids_of_its_period_though_the_nodes_have_gone_since():
    detectors = [{"name": "d", "scan": {"count": "peers", "period": "1m"}}]
    engine = Engine(Settings(detectors=detectors, graph={"edge_ttl": "1m"}, horizon="1m", grace=0))
    scan, readings = engine.detectors["d"], []
    scan.divert = readings.append
    fed(engine, [{"op": "edge", "source": "a", "target": "b"}], 30)
    fed(engine, [{"op": "heartbeat"}], 60)
    job = engine.start(scan)
    fed(engine, [{"op": "heartbeat"}], DAY)
    scan._intake.edges.alive(DAY - 60, DAY)  # which drops the old edges, as a flood of new would
    for day in (2, 3):
        fed(engine, [{"op": "node", "id": f"{name}{day}"} for name in "xy"], day * DAY)
    engine.finish(scan, job(quietly))
    assert (readings[0].counts, sorted(readings[0].linked)) == ({"a": 1, "b": 1}, ["a", "b"])
