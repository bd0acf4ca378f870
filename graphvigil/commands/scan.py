"""`graphvigil scan`."""

from pathlib import Path
from typing import Any

import click

from graphvigil import reports
from graphvigil.commands import options
from graphvigil.files.snapshot import read_snapshot
from graphvigil.scanning import scanned
from graphvigil.scanstats.statistics import STATISTICS
from graphvigil.stream.detectors.scan.settings import OneScan, model_in
from graphvigil.stream.settings.tables import TableSettings
from graphvigil.terminal import json_of, print_csv, print_table, printable, progress_bar

_COLUMNS = [
    "score",
    "p_value",
    "observed",
    "expected",
    "relative_risk",
    "at_size_limit",
    "optimal",
    "gap",
]


@click.command()
@click.argument("model", type=options.FILE, required=False)
@click.option("--edges", type=options.FILE, help="Table: source, target.")
@click.option("--counts", type=options.FILE, help="Table: node, and count, value or p.")
@click.option("--nodes", type=options.FILE, help="Table: id, population, coordinates, and more.")
@click.option("--statistic", type=click.Choice(list(STATISTICS)), help="poisson by default.")
@click.option("--max-size", help="The most nodes in a cluster, or none. 15 without a MODEL.")
@click.option("--time", metavar="TIME", help="Scan the rows of this time.")
@click.option("--stream", help="Scan the rows of this stream.")
@click.option("--baseline", type=float, help="Expect this count at every node.")
@click.option("--exact", is_flag=True, help="Prove each cluster the best, or report the gap.")
@click.option("--time-limit", help="For --exact, over all clusters. 60s by default.")
@click.option("--replicates", type=int, help="For the p-values. 999 by default.")
@click.option("--seed", type=int, help="For the replicates. 0 by default.")
@click.option("--top", type=int, help="The most clusters to print. 5 by default.")
@click.option("--explain", is_flag=True, help="Also print the statistic and the search.")
@options.tables
@options.dask
@options.report
@options.output_format
def command(
    model: Path | None,
    edges: Path | None,
    counts: Path | None,
    nodes: Path | None,
    time: str | None,
    stream: str | None,
    explain: bool,
    tables: dict[str, Any],
    dask: str | None,
    report: Path | None,
    form: str,
    **given: Any,
) -> None:
    """Find the sets of nodes whose counts are most unusual, by a statistic or an APDL MODEL."""
    settings = options.checked_options(OneScan, given | {"model": model and model_in(model)})
    if explain and not (edges or counts or report):
        result: dict[str, Any] = {"explanation": settings.compiled.explain()}
    elif edges and counts:
        choice: dict[str, Any] = {"time": time, "stream": stream, "baseline": settings.baseline}
        snapshot = read_snapshot(edges, counts, nodes, options=TableSettings(**tables), **choice)
        with progress_bar("Simulating", "replicates") as progress:
            result = scanned(
                snapshot, settings, progress, options.cluster_at(dask), explain=explain
            )
        if report:
            reports.write_scan(report, (model, counts, edges, nodes), snapshot, settings, result)
    else:
        raise click.UsageError(f"Missing option '{'--counts' if edges else '--edges'}'.")
    if form == "json":
        return click.echo(json_of(result), nl=False)
    for key, text in result.get("explanation", {}).items():
        click.echo(printable(f"{key + ':':<11}{text}"), err=form == "csv")
    if "clusters" in result:
        (_print_csv if form == "csv" else _print_table)(result["clusters"])


def _print_csv(clusters: list[dict[str, Any]]) -> None:
    print_csv(
        ["cluster", "node", *_COLUMNS],
        (
            [rank, node, *map(cluster.get, _COLUMNS)]
            for rank, cluster in enumerate(clusters, 1)
            for node in cluster["nodes"]
        ),
    )


def _print_table(clusters: list[dict[str, Any]]) -> None:
    if not clusters:
        click.echo("No set scores above 0.")
        return
    print_table(
        ["rank", "score", "p-value", "observed", "expected", "risk", "nodes"],
        (
            [
                str(rank),
                f"{cluster['score']:.6f}",
                "-" if cluster["p_value"] is None else f"{cluster['p_value']:.3g}",
                f"{cluster['observed']:.10g}",
                f"{cluster['expected']:.2f}",
                "-" if cluster["relative_risk"] is None else f"{cluster['relative_risk']:.2f}",
                ", ".join(cluster["nodes"])
                + " (at the size limit)" * cluster["at_size_limit"]
                + " (proven best)" * cluster["optimal"]
                + (f" (the best may score {cluster['gap']:.4g} more)" if cluster["gap"] else ""),
            ]
            for rank, cluster in enumerate(clusters, 1)
        ),
    )
