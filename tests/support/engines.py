"""Short ways into the engine and its parts."""

import json
from contextlib import closing

import numpy as np

from graphvigil.stream.detectors.scan.counting import entries as entry_logs
from graphvigil.stream.events.checks import check
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.decoding import decode
from graphvigil.stream.state.recovery import recover
from graphvigil.stream.state.store import open_store


def engine_of(monitor):
    monitor._catch_up()
    return monitor._driver.engine


def engine_of_state(folder):
    with closing(open_store(folder, owner=True)) as store:
        return recover(store, None).engine


def edges_of(graph):
    """Each as its ends' ids, in order."""
    ids, neighbours = graph.ids, graph.edges.adjacency.neighbours
    return {tuple(sorted((ids[u], ids[v]))) for u in range(len(ids)) for v in neighbours(u)}


def batch(events, now=1e9):
    """Of events as JSON has them."""
    return decode([json.dumps(event).encode() for event in events], now)


def apply(graph, *events):
    """Has a live graph take some event objects."""
    graph.apply(graph.number(check(batch_of(events), 2e9)))


def placed(events):
    """Event objects as `publish` takes them."""
    return [(event.time or 0.0, event) for event in events]


def counts_held(scan):
    """By period and node, in the open periods and the closed ones that may still be amended."""
    record, counts = scan.counts.record(), {}
    for period, packed in sorted((record.closed | record.tallies).items()):
        nodes, sums = entry_logs.sums(
            entry_logs.settled(entry_logs.unpacked(packed)), entry_logs.COUNT
        )
        counts[period] = {scan.graph.ids[n]: total for n, total in zip(nodes, sums, strict=True)}
    return counts


def linking(pairs, present=1):
    return np.array([(u, v, present) for u, v in pairs], np.int32).reshape(-1, 3)
