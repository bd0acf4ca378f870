"""Whether a flood of decoys hides real matches or slows a rule, and what pending absences cost."""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.graphs.rules import applied, settings_of
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.batch import EDGE, Batch
from tests.support.running import eventually, in_process, write_lines

THROUGH = "(a)-[p]->(m)-[q]->(b) where "
PASS_THROUGH = {
    "equal amounts": ("q.amount = p.amount", (1, 2)),
    "90 to 100%": ("q.amount >= 0.9 * p.amount and q.amount <= p.amount", (1, 2)),
    "decoys that match each other": ("q.amount = p.amount", (1, 1)),
    "no lookup": ("(q.amount - p.amount) % 1000000 = 0 and p.amount > 1000", (1, 2)),
}


def _payment(source, target, amount):
    return {"op": "edge", "source": source, "target": target, "attrs": {"amount": amount}}


def decoys():
    """50 payments pass through an account that has 100,000 small ones in the window, live. Beside
    the rule stands another, whose delay is the baseline."""
    for name, (where, amounts) in PASS_THROUGH.items():
        rule = {"template": THROUGH + where, "within": "1h", "in_order": True, "group_by": ["b"]}
        other = {"template": "(a)-->(b) where a.id starts with 'probe'", "within": "1h"}
        detectors = settings_of(rule, other).recorded()["detectors"]
        with tempfile.TemporaryDirectory() as scratch:
            file = write_lines(Path(scratch, "events.jsonl"), [])
            with in_process(Path(scratch), sources=[{"file": file}], detectors=detectors) as run:
                delays = _delays(file, amounts, *run)
        print(
            f"{name}: {len(delays['out'])} of 50 found, after {max(delays['out']):.1f} s at most; "
            f"the other rule's alerts after {max(delays['probe']):.1f} s"
        )


def _delays(file, amounts, service, alerts):
    ends = [((f"d{n % 500}", "m"), ("m", f"e{n % 500}"))[n % 2] for n in range(100_000)]
    write_lines(file, (_payment(*pair, amounts[n % 2]) for n, pair in enumerate(ends)))
    eventually(lambda: service.engine.archive.end >= len(ends))
    sent, delays, read = {}, {"out": [], "probe": []}, 0
    for n in range(50 + 300):
        if n < 50:
            sent[f"out{n}"] = sent[f"probe{n}"] = time.time()
            real = _payment(f"in{n}", "m", 5000 + 37 * n), _payment("m", f"out{n}", 5000 + 37 * n)
            write_lines(file, [*real, _payment(f"probe{n}", "x", 1)])
        elif not sent:
            break
        time.sleep(0.1)
        new, read = alerts[read:], len(alerts)
        for node in {node for alert in new for node in alert.nodes} & sent.keys():
            delays[node.rstrip("0123456789")].append(time.time() - sent.pop(node))
    return delays


def absences():
    """Requests that all wait for an answer, a thousand or a million at a time. Each gets its answer
    just before its wait ends."""
    costs = {}
    for pending in (1_000, 1_000_000):
        absent = {"template": "(b)-[:ANSWERS]->(a)", "within": pending / 1000 + 1}
        rule = {"template": "(a)-[:ASKS]->(b)", "within": "1m", "not_followed_by": absent}
        engine = Engine(settings_of(rule))
        applied(engine, _requests(0, 2 * pending + 100_000, pending))
        costs[pending] = applied(engine, _requests(2 * pending + 100_000, 2_000_000, pending)) / 4
        print(f"{pending:,} pending: {costs[pending]:.2f} µs an edge")
    print(f"A million cost {costs[1_000_000] / costs[1_000]:.2f} times what a thousand do")


def _requests(first, count, pending):
    """A thousand requests a second among 100,000 clients, and the answers to earlier ones."""
    names, batches = [*(f"c{n}" for n in range(100_000)), "server", "ASKS", "ANSWERS"], []
    for start in range(first, first + count, 10_000):
        numbers, batch = np.arange(start, start + 10_000), Batch.blank(20_000, EDGE, names)
        asks, answers = batch.rows[::2], batch.rows[1::2]
        asks["node"], asks["target"], asks["type"] = numbers % 100_000, 100_000, 100_001
        answers["node"], answers["target"] = 100_000, (numbers - pending) % 100_000
        answers["type"], batch["time"][:] = 100_002, 1.6e9 + numbers.repeat(2) / 1000
        batches.append(batch.compact())
    return batches
