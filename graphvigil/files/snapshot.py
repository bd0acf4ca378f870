"""The map, counts and baselines of one scan, read from tables."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphvigil.files.records import (
    COUNTS,
    EDGES,
    NODES,
    count_events,
    edge_events,
    warn_of_strangers,
)
from graphvigil.files.table import Table
from scanstats.arrays import Array, Map, map_from
from stream.errors import InputError
from stream.events import Count, Edge
from stream.times import format_time


@dataclass(frozen=True)
class Snapshot:
    """Arrays go by the place of a node in `ids`, which is sorted."""

    ids: list[str]
    graph: Map
    counts: Array
    baselines: Array
    basis: str
    """Where the baselines come from."""


def read_snapshot(
    edges: Path,
    counts: Path,
    nodes: Path | None = None,
    *,
    time: float | None = None,
    stream: str | None = None,
    baseline: float | None = None,
) -> Snapshot:
    """A node without a row counts 0. A constant `baseline` overrides the tables."""
    links: dict[tuple[str, str], bool] = {}
    for event in sorted(edge_events(Table(edges, EDGES)), key=lambda e: np.nan_to_num(e.time)):
        links[min(event.source, event.target), max(event.source, event.target)] = (
            type(event) is Edge
        )
    table = Table(counts, COUNTS)
    rows = _chosen_rows(table, time, stream)
    population = _population(Table(nodes, NODES)) if nodes else {}
    mapped = {node for link in links for node in link}.union(population)
    warn_of_strangers({row.node for _, row in rows}, counts, mapped, edges)

    ids = sorted(mapped.union(row.node for _, row in rows))
    place = {node: i for i, node in enumerate(ids)}
    pairs = [(place[a], place[b]) for (a, b), present in links.items() if present]
    observed, given = np.zeros(len(ids)), np.full(len(ids), np.nan)
    by_row = baseline is None and table.has("baseline")
    for table.line, row in rows:
        observed[place[row.node]] += row.value or 0
        if by_row and row.baseline is None:
            raise table.error("`baseline` is empty")
        if by_row and not np.isnan(given[place[row.node]]):
            raise table.error(f"the node {row.node!r} has a second row with a baseline")
        given[place[row.node]] = row.baseline

    total = np.maximum(observed, 0).sum()
    if baseline is not None:
        expected, basis = np.full(len(ids), baseline), f"{baseline:g} at every node"
    elif by_row:
        expected, basis = np.nan_to_num(given), "the baseline column"
        if absent := int(np.isnan(given).sum()):
            basis += f", and 0 at the {absent} nodes without a row"
    elif any(population.values()):
        people = np.array([population.get(node, 0.0) for node in ids])
        expected, basis = total * people / people.sum(), "the total count, shared by population"
    else:
        expected = np.full(len(ids), total / max(1, len(ids)))
        basis = "the total count, shared equally, as there is no baseline or population"
    graph = map_from(np.array(pairs, np.int64).reshape(-1, 2), len(ids))
    return Snapshot(ids, graph, observed, expected, basis)


def _chosen_rows(table: Table, time: float | None, stream: str | None) -> list[tuple[int, Count]]:
    rows = [(table.line, event) for event in count_events(table)]
    streams = sorted({row.stream for _, row in rows if row.stream})
    if stream not in streams and (stream or len(streams) > 1):
        listed = ", ".join(streams[:10]) or "none"
        raise InputError(f"{table.path}: choose one of its streams with --stream: {listed}")
    rows = [(line, row) for line, row in rows if stream in (None, row.stream)]
    times = sorted({row.time for _, row in rows if not math.isnan(row.time)})
    if time not in times and (time is not None or len(times) > 1):
        if not times:
            raise InputError(f"{table.path}: it has no times for --time to choose from")
        first, last = (format_time(t) if t > 1e6 else f"{t:g}" for t in (times[0], times[-1]))
        raise InputError(
            f"{table.path}: choose one of its {len(times)} times, {first} to {last}, with --time"
        )
    return [(line, row) for line, row in rows if time in (None, row.time)]


def _population(table: Table) -> dict[str, float]:
    node, people = table.cell("id"), table.cell("population")
    population: dict[str, float] = {}
    for row in table.rows():
        size = table.number(people(row), "population") if table.has("population") else 0.0
        if not 0 <= size < 1e100:
            raise table.error("`population` cannot be negative or endless")
        if population.setdefault(node(row), size) != size:
            raise table.error(f"the id {node(row)!r} has another row, with another population")
    return population
