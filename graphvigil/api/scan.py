"""Runs a one-off scan on data that has been read, and builds the result that `scan` prints."""

import logging
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from graphvigil.files.studies.nodes import ScanData
from graphvigil.files.studies.settings import OneScan
from graphvigil.runtime.arrays import Scores
from graphvigil.runtime.progress import Progress, quietly
from graphvigil.scanstats.clusters import Cluster, Scan
from graphvigil.scanstats.exact import method_for
from graphvigil.scanstats.intervals import Intervals
from graphvigil.scanstats.nodes import Nodes, wrapped
from graphvigil.scanstats.streams import StreamsScan
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.times import format_duration

log = logging.getLogger(__name__)

_BERNOULLI = "kulldorff: the Bernoulli likelihood ratio of the cases' share, inside against outside"


class Scanned(NamedTuple):
    """The outcome of a one-off scan: its JSON result, and the clusters and search behind that."""

    result: dict[str, Any]
    clusters: Sequence[Cluster] = ()
    scan: Scan | None = None


def scanned(
    nodes: ScanData,
    settings: OneScan,
    progress: Progress = quietly,
    cluster: Executor | None = None,
    *,
    explain: bool = False,
) -> Scanned:
    """Find the best clusters in the data, and test them against simulated data."""
    model = settings.compiled if nodes.trials is None else settings.with_controls
    result: dict[str, Any] = {"statistic": model.statistic, "clusters": []}
    if not nodes.ids:
        return Scanned(result)
    _check_radius(nodes, settings.max_radius)
    scan = model.scan(nodes, settings.limit, settings.max_radius, _intervals(nodes, settings))
    found = list(
        islice(scan.clusters(settings.time_limit if settings.exact else None), settings.top)
    )
    if explain:
        result["explanation"] = model.explain(scan)
        if nodes.trials is not None and model.statistic == "kulldorff" and not model.likelihood:
            result["explanation"]["statistic"] = _BERNOULLI
        if settings.max_radius:
            result["explanation"]["sets"] += f", within {settings.max_radius:g} km of a member"
        if settings.exact and not scan.search.shapes:
            result["explanation"]["proof"] = method_for(scan.search)
    if found:
        null = scan.null_scores(
            found[0].tested, settings.replicates, settings.seed, progress, cluster
        )
        found.sort(key=lambda each: -each.score)
        result["clusters"] = [_described(each, scan, nodes, null) for each in found]
    return Scanned(result, found, scan)


def scanned_streams(
    read: Callable[..., ScanData],
    streams: Sequence[str],
    settings: OneScan,
    progress: Progress = quietly,
    cluster: Executor | None = None,
    *,
    explain: bool = False,
) -> tuple[ScanData, Scanned]:
    """Read and scan one named series of counts (a stream), or several jointly, and return the data
    and the clusters found. `read` is `read_scan_data` with all arguments bound but the streams."""
    if len(streams := list(dict.fromkeys(streams))) < 2:
        nodes = read(stream=next(iter(streams), None))
        return nodes, scanned(nodes, settings, progress, cluster, explain=explain)
    data = {stream: read(stream=stream, among=streams) for stream in streams}
    nodes, model = replace(data[streams[0]], cases=None), settings.compiled
    plain = not (settings.model or settings.exact) and model.name in ("poisson", "kulldorff")
    if not plain or nodes.trials is not None:
        raise InputError(
            "several streams are scanned by `poisson` or `kulldorff`, "
            "without a model, controls or --exact"
        )
    _check_radius(nodes, settings.max_radius)
    limits = settings.limit, settings.max_radius, _intervals(nodes, settings)
    scan = StreamsScan({stream: model.scan(own, *limits) for stream, own in data.items()})
    found = list(islice(scan.clusters(), settings.top))
    result: dict[str, Any] = {"statistic": model.statistic, "clusters": []}
    if explain:
        result["explanation"] = model.explain(scan)
        result["explanation"]["statistic"] += ", summed over the streams in which a set is high"
    if found:
        test = found[0].tested, settings.replicates, settings.seed
        null = scan.null_scores(*test, progress, cluster)
        found.sort(key=lambda each: -each.score)
        result["clusters"] = [
            _described(each, scan, nodes, null) | {"by_stream": scan.by_stream(each)}
            for each in found
        ]
    return nodes, Scanned(result, found, scan)


def _intervals(nodes: ScanData, settings: OneScan) -> Intervals | None:
    """Return the time intervals that a cluster may span, or None for a scan without time. A cluster
    lasts at most half of the data's periods, unless `max_duration` says otherwise."""
    if nodes.periods is None:
        return None
    longest = max(1, nodes.periods // 2)
    if settings.max_duration:  # A month may be a few days longer than its mean.
        longest = math.floor(settings.max_duration / nodes.period + 0.02)
        if longest < 1:
            period = format_duration(nodes.period)
            raise InputError(f"--max-duration is shorter than one period, which is {period}")
    return Intervals(nodes.periods, min(longest, nodes.periods), settings.prospective)


def _check_radius(nodes: Nodes, radius: float | None) -> None:
    """Warn or raise `InputError` if `radius`, in km, is so far from the map's scale that the
    coordinates are probably degrees or metres."""
    if radius is None or len(nodes.ids) < 10 or (places := nodes.places).globe:
        return
    units = "`x` and `y` are read as kilometres; for degrees, name them `lon` and `lat`"
    if radius > np.hypot(*np.ptp(places.points, axis=0)):
        log.warning("--max-radius takes in the whole map. Its %s.", units)
    elif np.median(places.nearest(2)[0][:, 1]) > 10 * radius:
        raise InputError(f"--max-radius leaves nearly every node alone. The map's {units}")


def _described(cluster: Cluster, scan: Scan, nodes: ScanData, null: Scores) -> dict[str, Any]:
    rated, (first, end) = scan.statistic.rates and cluster.expected > 0, cluster.interval
    return {
        "nodes": [nodes.ids[node] for node in cluster.nodes],
        **({"start": nodes.labels[first], "end": nodes.labels[end - 1]} if nodes.labels else {}),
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
        **({"cases": nodes.cases.within(cluster)} if nodes.cases else {}),
    }


def as_features(nodes: ScanData, clusters: list[dict[str, Any]]) -> dict[str, Any]:
    """Build GeoJSON with a feature for each cluster: its members' areas joined, or their points."""
    place = {node: i for i, node in enumerate(nodes.ids)}
    points = None if nodes.areas else nodes.places.points
    if points is not None and nodes.places.globe:
        points = np.column_stack([wrapped(points[:, 0]), points[:, 1]])

    def geometry(ids: list[str]) -> dict[str, Any] | None:
        if points is None:
            return nodes.areas.joined(ids) if nodes.areas else None
        return {"type": "MultiPoint", "coordinates": points[[place[n] for n in ids]].tolist()}

    features = [
        {"type": "Feature", "geometry": geometry(c["nodes"]), "properties": {"cluster": rank, **c}}
        for rank, c in enumerate(clusters, 1)
    ]
    return {"type": "FeatureCollection", "features": features}
