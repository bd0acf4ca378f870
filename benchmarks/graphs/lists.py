"""Watch lists: an edge's cost with a million entries and with a thousand, and that of a change."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import timed
from benchmarks.graphs.rules import applied, settings_of, traffic
from graphvigil.scoring.patterns.lists import WatchList
from graphvigil.stream.engine.engine import Engine

RULE = {"template": "(a)-->(b) where b.id in list('watched')", "within": "1m"}
EDGES = 200_000


def _address(number):
    return ".".join(map(str, (number * 2654435761 % 2**31 * 2).to_bytes(4)))


KINDS = {
    "ids": (lambda n: f"account-{n}", lambda n: f"account-{n}"),
    "networks": (_address, lambda n: f"{_address(n)}/31"),
}


def flows(name, first, count):
    """Every edge goes to a node that is new, so each costs a look-up. None is listed."""
    for number, batch in enumerate(traffic(first, count), first):
        new = 2_000_000 + number * len(batch) + np.arange(len(batch))
        batch["target"][:] = len(batch.texts) + np.arange(len(batch))
        batch.texts = [*batch.texts, *map(name, new.tolist())]
        yield batch


def main():
    for kind, (name, entry) in KINDS.items():
        costs = {}
        for size in (1000, 1_000_000):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "watched.txt")
                path.write_text("".join(f"{entry(n)}\n" for n in range(size)))
                with timed() as reading:
                    settings = settings_of(RULE, lists={"watched": path})
            for _ in range(3):
                applied(engine := Engine(settings), list(flows(name, 0, 1)))
                cpu = applied(engine, list(flows(name, 1, EDGES // 20_000)))
                costs[size] = min(costs.get(size, np.inf), cpu / EDGES * 1e6)
        with timed() as change:
            engine.configure(settings.with_lists({"watched": WatchList.of([entry(1)])}))
        print(
            f"{kind}: {costs[1000]:.2f} µs an edge with a thousand, {costs[size]:.2f} with a "
            f"million, ratio {costs[size] / costs[1000]:.2f}; reading a million takes "
            f"{reading.cpu:.1f} s, and a change holds up the engine for {change.cpu:.2f} s"
        )
