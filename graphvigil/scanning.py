"""One scan, from numbers by node to the result that `scan` prints."""

import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import map_from
from graphvigil.scanstats.clusters import Cluster, Scan
from graphvigil.scanstats.errors import ScanError
from graphvigil.scanstats.exact import method_for
from graphvigil.scanstats.nodes import Nodes
from graphvigil.scoring.attributes import raw_value
from graphvigil.scoring.solving import Progress, quietly
from graphvigil.stream.detectors.scan.settings import OneScan
from graphvigil.stream.errors import InputError

log = logging.getLogger(__name__)


def nodes_from(
    ids: list[str],
    pairs: Array,
    given: Mapping[str, Array],
    columns: Mapping[str, Array],
    baseline: float | None,
    left_out: Array,
) -> Nodes:
    """`given` has any of `count`, `baseline`, `value` and `p`, with NaN where a node has no row.

    A node that is `left_out` counts nothing, and nothing is expected of it.
    """
    given = {name: np.where(left_out, np.nan, column) for name, column in given.items()}
    filled = {name: np.nan_to_num(column, nan=name == "p") for name, column in given.items()}
    expected, total = None, np.maximum(filled.get("count", 0), 0).sum()
    if baseline is not None:
        expected, basis = baseline * ~left_out, f"{baseline:g} at every node"
    elif "baseline" in given:
        expected, basis = filled["baseline"], "the baseline column"
        if absent := int(np.isnan(given["baseline"]).sum()):
            basis += f", and 0 at the {absent} nodes without one"
    elif (
        "count" in given
        and (people := np.nan_to_num(columns.get("population", 0)) * ~left_out).any()
    ):
        expected, basis = total * people / people.sum(), "the total count, shared by population"
    elif "count" in given:
        expected = ~left_out * total / max(1, np.count_nonzero(~left_out))
        basis = "the total count, shared equally, as there is no baseline or population"
    if expected is not None:
        log.info("Expected counts: %s.", basis)
    graph = map_from(np.array(pairs, np.int64).reshape(-1, 2), len(ids))
    counts, values, p = map(filled.get, ("count", "value", "p"))
    return Nodes(ids, graph, counts, expected, values, p, columns, raw_value)


@contextmanager
def as_input_errors() -> Iterator[None]:
    try:
        yield
    except ScanError as error:
        raise InputError(str(error)) from None


def scanned(
    nodes: Nodes,
    settings: OneScan,
    progress: Progress = quietly,
    cluster: Executor | None = None,
    *,
    explain: bool = False,
) -> dict[str, Any]:
    model = settings.compiled
    result: dict[str, Any] = {"statistic": model.statistic, "clusters": []}
    if not nodes.ids:
        return result
    with as_input_errors():
        scan = model.scan(nodes, settings.limit)
        found = list(
            islice(scan.clusters(settings.time_limit if settings.exact else None), settings.top)
        )
    if explain:
        result["explanation"] = model.explain(scan)
        if settings.exact and not scan.search.shapes:
            result["explanation"]["proof"] = method_for(scan.search)
    if found:
        null = scan.null_scores(
            found[0].tested, settings.replicates, settings.seed, progress, cluster
        )
        found.sort(key=lambda each: -each.score)
        result["clusters"] = [_described(each, scan, nodes, null) for each in found]
    return result


def _described(cluster: Cluster, scan: Scan, nodes: Nodes, null: Array) -> dict[str, Any]:
    rated = scan.statistic.rates and cluster.expected > 0
    return {
        "nodes": [nodes.ids[node] for node in cluster.nodes],
        "score": cluster.score,
        "p_value": scan.p_value(cluster, null) if len(null) else None,
        "observed": cluster.observed,
        "expected": cluster.expected,
        "relative_risk": cluster.observed / cluster.expected if rated else None,
        "optimal": cluster.bound == cluster.score,
        "gap": None
        if cluster.bound is None or cluster.bound == np.inf
        else cluster.bound - cluster.score,
        "at_size_limit": scan.at_size_limit(cluster),
    }
