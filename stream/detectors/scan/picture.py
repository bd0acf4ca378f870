"""The part of the graph that is drawn for a live cluster."""

from collections.abc import Collection
from typing import Any

import numpy as np

from graphvigil.kernels import Array
from graphvigil.stream.detectors.scan.recent import Recent
from graphvigil.stream.events.times import Periods, format_time
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.graph.pictures import Picture, facts_of, of_cluster


def of_window(
    live: LiveGraph,
    recent: Recent,
    periods: Periods,
    cluster: Collection[str],
    counts: Array,
    means: Array,
    length: int,
) -> Picture:
    """A scan's cluster. `counts` and `means` go by period and node, up to the last period."""
    rows, inside = recent.rows[-len(counts) :], sorted(recent.places_of(cluster).tolist())
    within = np.array([row.period > rows[-1].period - length for row in rows])

    def facts(place: int) -> dict[str, Any]:
        number = live.numbers.get(recent.ids[place])
        return {} if number is None else facts_of(live, number, ())

    observed, expected = counts[within].sum(axis=0), means[within].sum(axis=0)
    graph = recent.map_of(recent.within(length), None)
    return of_cluster(graph, recent.ids, inside, observed, expected, facts) | {
        "series": {
            "periods": [format_time(periods.start(row.period)) for row in rows],
            "observed": counts[:, inside].sum(axis=1).tolist(),
            "expected": means[:, inside].sum(axis=1).round(6).tolist(),
        }
    }
