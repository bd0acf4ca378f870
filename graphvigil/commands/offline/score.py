"""`graphvigil score`."""

from pathlib import Path
from typing import Any

import click

from graphvigil.api.score import scored_query
from graphvigil.commands import options
from graphvigil.files.config import completed
from graphvigil.files.tables.events import graph_batches
from graphvigil.reports.printing import json_of, print_csv, print_table
from graphvigil.scoring.outliers.baselines import METHODS
from graphvigil.stream.detectors.matching.settings import ScoreSettings
from graphvigil.stream.service.warmup import compiling_aside
from graphvigil.stream.settings.graph import GraphSettings
from graphvigil.stream.settings.lists import ListsSettings
from graphvigil.stream.settings.tables import TableSettings
from graphvigil.terminal import printable, progress_bar

_TOP = 20


@click.command()
@click.option("--nodes", type=options.FILE, required=True, help="Table: id, then attributes.")
@click.option("--edges", type=options.FILE, required=True, help="Table: source, target.")
@click.option("--template", required=True, help="Such as triangle, clique:4 or 'a-b, b-c'.")
@click.option(
    "--top", type=click.IntRange(1), help=f"How many matches to print.  [default: {_TOP}]"
)
@click.option("--all", "everything", is_flag=True, help="Print every match.")
@click.option("--c", type=float, help="Higher lets fewer pairs violate the margin.  [default: 100]")
@click.option("--deviations", type=float, help="How far out an outlier lies.  [default: 3]")
@click.option("--method", type=click.Choice(METHODS), default="local", show_default=True)
@click.option("--max-neighbourhood", type=int, help="Sample neighbourhoods larger than this.")
@click.option("--max-matches", type=int, help="Refuse a template with more matches than this.")
@options.lists
@options.tables
@options.dask
@options.report
@options.output_format
def command(
    nodes: Path,
    edges: Path,
    top: int | None,
    everything: bool,
    method: str,
    lists: ListsSettings,
    tables: dict[str, Any],
    dask: str | None,
    report: Path | None,
    form: str,
    **given: Any,
) -> None:
    """Rank the matches of a template by how badly the edges around them fit the attributes."""
    if top and everything:
        raise click.UsageError("give --top or --all, not both")
    reading = TableSettings(**tables)
    settings = completed(options.checked_options(ScoreSettings, given), reading.timezone, lists)
    batches = graph_batches(nodes, edges, reading, alone=True)
    with compiling_aside(["margins"]), progress_bar("Scoring", "LPs") as progress:
        query = scored_query(
            batches,
            settings,
            GraphSettings(),
            method,
            progress,
            cluster=options.cluster_at(dask),
        )
    result = query.ranking(None if everything else top or _TOP)
    if report:
        from graphvigil.reports.html import write_score  # which loads every kind of detector

        write_score(report, options.as_asked(), query, result)
    if form == "json":
        click.echo(json_of(result), nl=False)
    elif form == "csv":
        _print_csv(result, settings.size)
    else:
        _print_table(result)


def _print_csv(result: dict[str, Any], size: int) -> None:
    names = list(result["attributes"]["used"])
    nodes = [f"node_{i + 1}" for i in range(size)]
    print_csv(
        [*nodes, "score", "outlier", "sampled", "blamed", *(f"weight_{name}" for name in names)],
        (
            [
                *match["nodes"],
                match["score"],
                *(str(match[flag]).lower() for flag in ("outlier", "sampled")),
                match.get("blamed"),
                *map(match["weights"].get, names),
            ]
            for match in result["matches"]
        ),
    )


def _print_table(result: dict[str, Any]) -> None:
    click.echo(
        f"{result['match_count']:,} matches, mean score {result['mean']:.6f}, deviation "
        f"{result['deviation']:.6f}. {result['outlier_count']:,} outliers (*) "
        f"score above {result['threshold']:.6f}."
    )
    matches = result["matches"]
    if not matches:
        return
    click.echo()
    rows = []
    for rank, match in enumerate(matches, 1):
        weights = sorted(match["weights"].items(), key=lambda item: -item[1])[:3]
        score = f"{match['score']: .6f}{'*' * match['outlier']}{' sampled' * match['sampled']}"
        chief = ", ".join(f"{name} {weight:.2f}" for name, weight in weights if weight >= 0.005)
        rows.append([str(rank), score, ", ".join(match["nodes"]), match.get("blamed", ""), chief])
    print_table(["rank", " score", "nodes", "blamed", "weights"], rows)
    if "summary" in matches[0]:
        click.echo(f"\n1: {printable(matches[0]['summary'])}")
