"""`graphvigil scan`."""

import logging
from itertools import islice
from pathlib import Path
from typing import Any

import click

from graphvigil.commands import options
from graphvigil.files.snapshot import Snapshot, read_snapshot
from graphvigil.terminal import json_of, print_csv, print_table, progress_bar
from scanstats.clusters import MAX_SIZE, Scan
from scanstats.significance import p_value
from scanstats.statistics import STATISTICS
from stream.errors import InputError
from stream.settings import ScanSettings
from stream.times import parse_time

log = logging.getLogger(__name__)


@click.command(context_settings={"show_default": True})
@click.option("--edges", type=options.FILE, required=True, help="Table: source, target.")
@click.option("--counts", type=options.FILE, required=True, help="Table: node, count, baseline.")
@click.option("--nodes", type=options.FILE, help="Table: id, population.")
@click.option("--statistic", type=click.Choice(list(STATISTICS)), default="poisson")
@click.option("--max-size", default=str(MAX_SIZE), help="The most nodes in a cluster, or none.")
@click.option("--time", type=parse_time, metavar="TIME", help="Scan the rows of this time.")
@click.option("--stream", help="Scan the rows of this stream.")
@click.option("--baseline", type=float, help="Expect this count at every node.")
@click.option("--replicates", type=click.IntRange(0, 10**6), default=999, help="For the p-values.")
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--top", type=click.IntRange(1), default=5, help="The most clusters to print.")
@options.output_format
def command(
    edges: Path,
    counts: Path,
    nodes: Path | None,
    statistic: str,
    max_size: str,
    replicates: int,
    seed: int,
    top: int,
    form: str,
    **choice: Any,
) -> None:
    """Find the connected sets of nodes whose counts most exceed their baselines."""
    limit = options.checked_options(ScanSettings, {"stream": "-", "max_size": max_size}).max_size
    if choice["baseline"] is not None and not 0 < choice["baseline"] <= 1e12:
        raise InputError("--baseline: it must be above 0 and at most 1e12")
    snapshot = read_snapshot(edges, counts, nodes, **choice)
    log.info("Expected counts: %s.", snapshot.basis)
    clusters = _clusters(snapshot, statistic, limit, top, replicates, seed)
    if form == "json":
        click.echo(json_of({"statistic": statistic, "clusters": clusters}), nl=False)
    elif form == "csv":
        numbers = ["score", "p_value", "observed", "expected", "relative_risk", "at_size_limit"]
        print_csv(
            ["cluster", "node", *numbers],
            (
                [rank, node, *map(cluster.get, numbers)]
                for rank, cluster in enumerate(clusters, 1)
                for node in cluster["nodes"]
            ),
        )
    else:
        _print_table(clusters)


def _clusters(
    snapshot: Snapshot, statistic: str, limit: int | None, top: int, replicates: int, seed: int
) -> list[dict[str, Any]]:
    scan = Scan(snapshot.graph, snapshot.counts, snapshot.baselines, statistic, limit)
    found = sorted(islice(scan.clusters(), top), key=lambda cluster: -cluster.score)
    if not found:
        return []
    with progress_bar("Simulating", "replicates") as progress:
        null = scan.null_scores(found[0].score, replicates, seed, progress)
    return [
        {
            "nodes": [snapshot.ids[node] for node in cluster.nodes],
            "score": cluster.score,
            "p_value": p_value(cluster.score, null) if replicates else None,
            "observed": cluster.observed,
            "expected": cluster.expected,
            "relative_risk": cluster.observed / cluster.expected,
            "optimal": False,
            "at_size_limit": len(cluster.nodes) == limit,
        }
        for cluster in found
    ]


def _print_table(clusters: list[dict[str, Any]]) -> None:
    if not clusters:
        click.echo("No node counts more than expected.")
        return
    print_table(
        ["rank", "score", "p-value", "observed", "expected", "nodes"],
        (
            [
                str(rank),
                f"{cluster['score']:.6f}",
                "-" if cluster["p_value"] is None else f"{cluster['p_value']:.3g}",
                f"{cluster['observed']:.10g}",
                f"{cluster['expected']:.2f}",
                ", ".join(cluster["nodes"]) + " (at the size limit)" * cluster["at_size_limit"],
            ]
            for rank, cluster in enumerate(clusters, 1)
        ),
    )
