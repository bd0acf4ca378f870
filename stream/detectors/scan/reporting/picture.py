"""The part of the graph that is drawn for a live cluster."""

from collections.abc import Callable, Collection
from typing import Any

from graphvigil.scanstats.surveillance.detection.judge import Found
from graphvigil.scanstats.surveillance.detection.windows import Windows
from graphvigil.stream.detectors.scan.nodes import ScannedNodes
from graphvigil.stream.detectors.scan.reporting.evidence import cells_of
from graphvigil.stream.events.times import Periods, format_time
from graphvigil.stream.graph.pictures import Picture, of_cluster

Facts = Callable[[str], dict[str, Any]]
"""Gives a node's name, label and place."""


def of_window(
    facts: Facts,
    scanned: ScannedNodes,
    periods: Periods,
    windows: Windows,
    found: Found,
) -> Callable[[Collection[str], dict[str, Any]], Picture]:
    """Return a function that draws an incident's nodes, with the counts of a cluster's window."""

    def draw(cluster: Collection[str], _: dict[str, Any]) -> Picture:
        ids, inside = scanned.ids, sorted(scanned.places_of(cluster).tolist())
        counts, means, within = cells_of(windows, found)
        sums = counts[within].sum(axis=0), means[within].sum(axis=0)
        graph = windows.layout(found.length).whole
        return of_cluster(graph, ids, inside, *sums, lambda node: facts(ids[node])) | {
            "series": {
                "periods": [
                    format_time(periods.start(r.period)) for r in windows.rows[-len(counts) :]
                ],
                "observed": counts[:, inside].sum(axis=1).tolist(),
                "expected": means[:, inside].sum(axis=1).round(6).tolist(),
            }
        }

    return draw
