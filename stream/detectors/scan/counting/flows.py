"""Tracks the edge events that have a `key`, so that a scan of edges counts each such flow once, in
its latest version."""

import math

import numpy as np

from graphvigil.runtime.arrays import Array, Digests, Indices, Mask, NodeNumbers, Times
from graphvigil.runtime.kernels import kernel
from graphvigil.scoring.arrays import distinct
from graphvigil.stream.events.batch import ABSENT, EDGE, REMOVE_EDGE, Batch
from graphvigil.stream.events.digests import digests
from graphvigil.stream.records import Record, frozen

_TIME, _AMOUNT, _REMOVED, _NODES = range(4)
"""The columns of a flow's version: its time, what it counted, when its edge was removed, and from
`_NODES` on the two nodes at which it counted, or `ABSENT`."""
_UNKNOWN = np.array([-math.inf, 0, math.inf, ABSENT, ABSENT])
_LONGEST = 1 << 20
"""Runs are merged only up to this length, which bounds the pause and the spare memory."""


class FlowRun(Record):
    """Some keyed flows, sorted by the digests of their keys. A run never changes, so a checkpoint
    stores it once."""

    keys: Digests
    versions: Array
    nodes: NodeNumbers
    """The distinct nodes at which the flows counted."""
    median: float
    """The median time of the flows."""


class KeyedFlows:
    """The latest version of each edge with a key, and what it added to a scan's counts.

    As in the graph, an edge replaces the one with its key unless it is dated earlier. A removal
    ends a flow, which stays counted, and frees its key for another. Only a removal that is dated
    before the flow takes its count back.
    """

    def __init__(self) -> None:
        self.runs: list[FlowRun] = []
        """The oldest first. A key's version is the one in the last run that has it."""

    def revised(self, events: Batch, entries: Array, rows: Indices) -> tuple[Array, Array]:
        """Apply the keys of some events to the `entries` that they count, of which `rows` has the
        indices in `events`. Drop the entries of repeated and outdated versions, and add negative
        ones that cancel replaced versions. Return the entries and their rows."""
        keyed = np.flatnonzero(events["key"] != ABSENT)
        ops = events["op"][keyed]
        keyed = keyed[(ops == EDGE) | (ops == REMOVE_EDGE)]
        if not len(keyed):
            return entries, rows
        keys, places = np.unique(
            digests(events.texts_of(events["key"][keyed])), return_inverse=True
        )
        versions, removals = self._versions(keys), events["op"][keyed] == REMOVE_EDGE
        result = _revised(entries, rows, keyed, events["time"][keyed], removals, places, versions)
        if (known := versions[:, _TIME] > -math.inf).any():
            self._store(keys[known], versions[known])
        return result

    def forget(self, before: float) -> None:
        """Free the flows that are dated before a time, from each run in which they are the most."""
        runs, self.runs = self.runs, []
        for run in runs:
            if run.median >= before:
                self.runs.append(run)
            elif (kept := run.versions[:, _TIME] >= before).any():
                self.runs.append(_run(run.keys[kept], run.versions[kept]))

    def restore(self, runs: list[FlowRun]) -> None:
        """Take over stored runs."""
        self.runs = [
            FlowRun(frozen(r.keys), frozen(r.versions), frozen(r.nodes), r.median) for r in runs
        ]

    def _versions(self, keys: Digests) -> Array:
        versions = np.tile(_UNKNOWN, (len(keys), 1))
        for run in self.runs:
            at = run.keys.searchsorted(keys) % len(run.keys)
            found = np.flatnonzero(run.keys[at] == keys)
            versions[found] = run.versions[at[found]]
        return versions

    def _store(self, keys: Digests, versions: Array) -> None:
        while self.runs and len(self.runs[-1].keys) <= min(2 * len(keys), _LONGEST - len(keys)):
            older = self.runs.pop()
            keys, newest = np.unique(np.append(keys, older.keys), return_index=True)
            versions = np.concatenate([versions, older.versions]).take(newest, axis=0)
        self.runs.append(_run(keys, versions))


def _run(keys: Digests, versions: Array) -> FlowRun:
    nodes = distinct(versions[:, _NODES:].astype(np.int32))
    median = float(np.median(versions[:, _TIME]))
    return FlowRun(frozen(keys), frozen(versions), frozen(nodes[nodes != ABSENT]), median)


@kernel
def _revised(
    entries: Array,
    rows: Indices,
    keyed: Indices,
    times: Times,
    removals: Mask,
    places: Indices,
    versions: Array,
) -> tuple[Array, Array]:
    """Do the work of `KeyedFlows.revised`. The events at the rows `keyed` have those `times`, and
    their keys' versions at `places` in `versions`, which is brought up to date."""
    results = np.zeros(len(entries) + 2 * len(keyed), entries.dtype)
    sources, size, at = np.empty(len(results), np.int64), 0, 0
    for k in range(len(keyed) + 1):
        while at < len(rows) and (k == len(keyed) or rows[at] < keyed[k]):
            results[size], sources[size], size, at = entries[at], rows[at], size + 1, at + 1
        if k == len(keyed):
            break
        held, time, amount, one, other, end = versions[places[k]], times[k], 0.0, ABSENT, ABSENT, at
        if end < len(rows) and rows[end] == keyed[k]:
            amount, one, end = entries[end].amount, entries[end].node, end + 1
        if end < len(rows) and rows[end] == keyed[k]:
            other, end = entries[end].node, end + 1
        if removals[k]:
            if held[_TIME] == -math.inf:
                continue
            if time >= held[_TIME]:
                held[_REMOVED] = min(held[_REMOVED], time)
                continue
        elif time >= held[_REMOVED] and time > held[_TIME]:
            held[_REMOVED], held[_NODES], held[_NODES + 1] = math.inf, ABSENT, ABSENT
        elif time < held[_TIME] or (
            (time, amount) == (held[_TIME], held[_AMOUNT])
            and (one == held[_NODES] and other == held[_NODES + 1])
        ):
            at = end
            continue
        for node in held[_NODES:]:
            if node != ABSENT:
                results[size].time, results[size].amount = held[_TIME], -held[_AMOUNT]
                results[size].node, sources[size], size = int(node), keyed[k], size + 1
        held[_TIME], held[_AMOUNT] = max(time, held[_TIME]), amount
        held[_NODES], held[_NODES + 1] = one, other
    return results[:size], sources[:size]
