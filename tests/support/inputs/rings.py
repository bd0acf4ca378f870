"""A stream of payments with rings planted in it, and the ways in which it may arrive."""

import random

YEAR, START = 365 * 86400, 1_672_531_200
RING = {"template": "(a)-->(b)-->(c)-->(a)", "within": "10m", "in_order": True}


def payments(count, rings, span=YEAR, start=START, seed=0):
    """The edges in order of time, and the nodes of each ring. No other edges form one."""
    draw, accounts = random.Random(seed), max(50, count // 30)
    edges = [
        (
            start + draw.random() * span,
            f"n{draw.randrange(accounts)}",
            f"s{draw.randrange(accounts)}",
        )
        for _ in range(count - 3 * rings)
    ]
    planted = [[f"ring{number}{role}" for role in "abc"] for number in range(rings)]
    for nodes in planted:
        time = start + draw.random() * (span - 300)
        edges += [(time + 100 * hop, nodes[hop], nodes[(hop + 1) % 3]) for hop in range(3)]
    events = [{"op": "edge", "time": int(t), "source": u, "target": v} for t, u, v in sorted(edges)]
    return events, sorted(planted)


def _from_fast_clocks(events):
    return [e | {"time": e["time"] + 3600} if e["source"].startswith("ring") else e for e in events]


ARRIVALS = {
    "in order": list,
    "fast clocks": _from_fast_clocks,
    "newest first": lambda events: events[::-1],
    "by account": lambda events: sorted(events, key=lambda event: event["source"]),
    "shuffled": lambda events: random.Random(1).sample(events, len(events)),
}
