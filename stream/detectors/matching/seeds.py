"""Makes substitute events from the live graph or a former rule's edges, for a rule that starts
after the archive has dropped the real events."""

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.attributes import LABEL
from graphvigil.scoring.patterns.conditions import ID
from graphvigil.scoring.rules.rule import Rule
from graphvigil.stream.detectors.matching.details import OWN_FIELDS
from graphvigil.stream.detectors.matching.intake import IndexedBatch
from graphvigil.stream.detectors.matching.records import FollowerRecord
from graphvigil.stream.events.batch import ABSENT, ATTRIBUTE, EDGE, NODE, Batch
from graphvigil.stream.graph.live import LiveGraph


def described_nodes(graph: LiveGraph, rule: Rule, until: float) -> list[IndexedBatch]:
    """Make node events from the live graph, for the values that a rule reads and that were set by
    some time."""
    intakes = []
    for name in sorted({feature.attribute for feature in rule.node_features} - {ID}):
        if name in graph.columns:
            values, (codes, texts) = graph.columns[name], graph.spellings(name)
            nodes = np.flatnonzero(~np.isnan(values) & (graph.attributes[name].times <= until))
            batch = Batch.blank(
                len(nodes), NODE, [*map(graph.ids.__getitem__, nodes), *texts, name]
            )
            batch["node"][:], batch["time"][:] = (
                range(len(nodes)),
                graph.attributes[name].times[nodes],
            )
            batch["undated"][:] = True
            batch.attrs = attrs = np.zeros(len(nodes), ATTRIBUTE)
            attrs["row"], attrs["name"], attrs["number"] = (
                batch["node"],
                len(batch.texts) - 1,
                values[nodes],
            )
            attrs["text"] = np.where(codes[nodes] == ABSENT, ABSENT, codes[nodes] + len(nodes))
            if name == LABEL:
                batch["label"][:] = attrs["text"]
            intakes.append(IndexedBatch(batch))
    return intakes


def linked_pairs(
    graph: LiveGraph, until: float, beside: IndexedBatch | None = None
) -> IndexedBatch:
    """Make edge events from the live graph's edges up to some time, leaving out the pairs that have
    an edge in `beside`. They have no direction, type or attributes."""
    table = graph.edges.record()
    (pairs, times), (keys, keyed_pairs, keyed_times) = table.added, table.keyed
    alone, live = ~np.isin(pairs, keyed_pairs), np.isin(keyed_pairs, pairs)
    pairs, times = np.r_[pairs[alone], keyed_pairs[live]], np.r_[times[alone], keyed_times[live]]
    keys = np.r_[np.zeros(np.count_nonzero(alone), np.int64), keys[live]]
    rows = np.lexsort((keys, pairs, times))
    rows = rows[times[rows] <= until]
    if beside:
        rows = rows[~np.isin(pairs[rows], _pairs_in(beside.batch, graph))]
    batch = Batch.blank(len(rows), EDGE, list(graph.ids))
    batch["node"][:], batch["target"][:] = pairs[rows] >> 32, pairs[rows] & 0xFFFFFFFF
    batch["time"][:] = times[rows]
    return IndexedBatch(batch, keys[rows], directed=False)


def kept_edges(record: FollowerRecord, before: int) -> IndexedBatch:
    """Rebuild edge events, with their types and attributes, from the edges in a former rule's saved
    matcher. Only edges whose event sequence number is below `before` are included."""
    held, details, ids = record.matcher.occurrences, record.details, record.matcher.ids
    rows = np.flatnonzero((held.fits != 0) & (held.serial < before))
    rows = rows[np.argsort(held.serial[rows])]
    batch = Batch.blank(len(rows), EDGE, [*record.texts, *ids])
    batch["node"][:] = held.source[rows] + len(record.texts)
    batch["target"][:] = held.target[rows] + len(record.texts)
    batch["time"][:] = held.time[rows]
    owners, kept = (
        np.searchsorted(held.serial[rows], details.serial),
        np.isin(details.serial, held.serial[rows]),
    )
    for code, field in OWN_FIELDS.items():
        own = kept & (details.name == code)
        batch[field][owners[own]] = details.text[own]
    kept &= details.name >= 0
    batch.attrs = attrs = np.zeros(np.count_nonzero(kept), ATTRIBUTE)
    attrs["row"], attrs["name"] = owners[kept], details.name[kept]
    attrs["number"], attrs["text"] = details.number[kept], details.text[kept]
    return IndexedBatch(batch, held.key[rows])


def _pairs_in(batch: Batch, graph: LiveGraph) -> Array:
    ends = [
        batch.mapped(batch[end], lambda node: graph.numbers.get(node, ABSENT), np.int64(ABSENT))
        for end in ("node", "target")
    ]
    return np.asarray(np.minimum(*ends) << 32 | np.maximum(*ends))
