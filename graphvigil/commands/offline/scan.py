"""`graphvigil scan`."""

import logging
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from graphvigil.api.scan import as_features, scanned_streams
from graphvigil.commands import options
from graphvigil.files.studies.nodes import ScanData
from graphvigil.files.studies.reading import read_scan_data
from graphvigil.files.studies.settings import OneScan
from graphvigil.reports.printing import json_of, print_csv, print_table
from graphvigil.scanstats.statistics import STATISTICS
from graphvigil.stream.detectors.scan.settings import model_in
from graphvigil.stream.settings.tables import TableSettings
from graphvigil.terminal import printable, progress_bar

log = logging.getLogger(__name__)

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
_FILES = "counts", "controls", "population", "boundaries", "edges", "nodes"
_LISTED = 10
"""The most cases of a cluster that a table names."""


@click.command()
@click.argument("model", type=options.FILE, required=False)
@click.option("--counts", type=options.FILE, help="Table: node, and count, value or p; or cases.")
@click.option("--edges", type=options.FILE, help="Table: source, target.")
@click.option("--boundaries", type=options.FILE, help="Shapefile, GeoJSON or GeoPackage.")
@click.option("--nodes", type=options.FILE, help="Table: id, population, coordinates, and more.")
@click.option("--population", type=options.FILE, help="Table: node, population, year, strata.")
@click.option("--controls", type=options.FILE, help="Table of the controls, like --counts.")
@click.option("--statistic", type=click.Choice(list(STATISTICS)), help="poisson by default.")
@click.option("--max-size", help="The most nodes in a cluster, or none. 15 without a MODEL.")
@click.option("--max-radius", metavar="KM", help="All members lie within this of one of them.")
@click.option("--time", metavar="TIME", help="Scan the rows of this time.")
@click.option("--over-time", is_flag=True, help="Search all past intervals as well as places.")
@click.option("--period", metavar="DURATION", help="For --over-time: 1d, 1w, 1mo, 1y or the like.")
@click.option("--max-duration", metavar="DURATION", help="Of a cluster. Half the study by default.")
@click.option("--prospective", is_flag=True, help="Only clusters that reach the last period.")
@click.option("--permutation", is_flag=True, help="The space-time permutation model.")
@click.option("--stream", multiple=True, help="Scan this stream. Repeat it to scan several as one.")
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
@click.option(
    "--format", "form", type=click.Choice(["table", "json", "csv", "geojson"]), default="table"
)
def command(
    model: Path | None,
    time: str | None,
    stream: tuple[str, ...],
    explain: bool,
    tables: dict[str, Any],
    dask: str | None,
    report: Path | None,
    form: str,
    **given: Any,
) -> None:
    """Find the sets of nodes whose counts are most unusual, by a statistic or an APDL MODEL."""
    files = {key: given.pop(key) for key in _FILES}
    settings = options.checked_options(OneScan, given | {"model": model and model_in(model)})
    if explain and not (any(files.values()) or report or form == "geojson"):
        return _print({"explanation": settings.compiled.explain()}, form, None)
    if not (files["counts"] or files["boundaries"] or files["nodes"]):
        raise click.UsageError("Missing option '--counts'.")
    reading = TableSettings(**tables)
    read = partial(read_scan_data, **files, time=time, settings=settings, options=reading)

    def checked(**streams: Any) -> ScanData:
        snapshot = read(**streams)
        if form == "geojson":
            _check_coordinates(snapshot)
        return snapshot

    with progress_bar("Simulating", "replicates") as progress:
        pool = options.cluster_at(dask)
        snapshot, found = scanned_streams(
            checked, stream, settings, progress, pool, explain=explain
        )
    if report:
        from graphvigil.reports.html import write_scan  # which loads every kind of detector

        write_scan(report, options.as_asked(), snapshot, found)
    _print(found.result, form, snapshot)


def _check_coordinates(snapshot: ScanData) -> None:
    if not (snapshot.areas.in_degrees if snapshot.areas else snapshot.places.globe):
        log.warning("The coordinates are no degrees, so a GIS must be told their system.")


def _print(result: dict[str, Any], form: str, snapshot: ScanData | None) -> None:
    if form == "json":
        return click.echo(json_of(result), nl=False)
    for key, text in result.get("explanation", {}).items():
        click.echo(printable(f"{key + ':':<11}{text}"), err=form != "table")
    if snapshot is None:
        return
    if form == "geojson":
        click.echo(json_of(as_features(snapshot, result["clusters"])), nl=False)
    elif form == "csv":
        columns = [*_COLUMNS, *["start", "end"] * bool(snapshot.labels)]
        header = ["cluster", "node", *columns, *["cases"] * bool(snapshot.cases)]
        header += ["last_day"] * bool(snapshot.labels)
        print_csv(header, _csv_rows(result["clusters"], columns, snapshot))
    else:
        _print_table(result["clusters"], snapshot.last_days)


def _csv_rows(
    clusters: list[dict[str, Any]], columns: list[str], snapshot: ScanData
) -> Iterator[list[Any]]:
    """Yield a CSV row for each node of each cluster, with the ids of the cases at that node."""
    cases = snapshot.cases
    homes = dict(zip(cases.ids, cases.nodes.tolist(), strict=True)) if cases else {}
    for rank, cluster in enumerate(clusters, 1):
        own: dict[str, list[str]] = {node: [] for node in cluster["nodes"]}
        for case in cluster.get("cases", ()):
            own[snapshot.ids[homes[case]]].append(case)
        for node, ids in own.items():
            row = [rank, node, *map(cluster.get, columns), *[";".join(ids)] * bool(cases)]
            yield [*row, snapshot.last_days[cluster["end"]]] if snapshot.labels else row


def _print_table(clusters: list[dict[str, Any]], last_days: Mapping[str, str]) -> None:
    times = ["start", "end"] * bool(last_days)
    if not clusters:
        click.echo("No set scores above 0.")
        return
    print_table(
        ["rank", "score", "p-value", "observed", "expected", "risk", *times, "nodes"],
        (
            [
                str(rank),
                f"{cluster['score']:.6f}",
                "-" if cluster["p_value"] is None else f"{cluster['p_value']:.3g}",
                f"{cluster['observed']:.10g}",
                f"{cluster['expected']:.2f}",
                "-" if cluster["relative_risk"] is None else f"{cluster['relative_risk']:.2f}",
                *((cluster["start"], last_days[cluster["end"]]) if times else ()),
                ", ".join(cluster["nodes"])
                + " (at the size limit)" * cluster["at_size_limit"]
                + " (proven best)" * cluster["optimal"]
                + (f" (the best may score {cluster['gap']:.4g} more)" if cluster["gap"] else ""),
            ]
            for rank, cluster in enumerate(clusters, 1)
        ),
    )
    for rank, cluster in enumerate(clusters, 1):
        for name, own in cluster.get("by_stream", {}).items():
            figures = f"{own['observed']:.10g} observed, {own['expected']:.2f} expected"
            click.echo(printable(f"Cluster {rank}, {name}: {figures}, score {own['score']:.6f}"))
        if cases := cluster.get("cases"):
            more = f" and {len(cases) - _LISTED:,} more; --format csv lists all"
            listed = ", ".join(cases[:_LISTED]) + more * (len(cases) > _LISTED)
            click.echo(printable(f"Cases of cluster {rank}: {listed}"))
