"""`graphvigil backtest`."""

from pathlib import Path
from typing import Any

import click

from graphvigil.api.backtest import backtested
from graphvigil.commands import options
from graphvigil.files.config import load_settings
from graphvigil.files.inputs import Inputs
from graphvigil.files.labels import read_labels
from graphvigil.reports.html import write_backtest
from graphvigil.reports.printing import json_of, print_csv, print_table
from graphvigil.runtime.processes import Processes
from graphvigil.scoring.outliers.lp.solving import cores
from graphvigil.stream.detectors.scan.analysis.backtest import PlantedOutbreak
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.times import parse_duration
from graphvigil.stream.service.warmup import compiling_aside, rehearsals_for

_COLUMNS = {
    "detector": "{}",
    "recurrence": "{}",
    "incidents_per_year": "{:.3g}",
    "share_firing": "{:.1%}",
    "size": "{:g}",
    "lasting": "{}",
    "found": "{:.0%}",
    "delay": "{:.1f}",
    "overlap": "{:.0%}",
    "shape": "{}",
}
_LABELLED = {
    "events": "{}",
    "events_found": "{}",
    "delay_seconds": "{:.0f}",
    "unmatched_incidents": "{}",
}


@click.command(context_settings={"show_default": True})
@options.config
@click.argument("files", type=options.FILE, nargs=-1)
@options.totals
@options.tables
@click.option(
    "--recurrence", type=parse_duration, multiple=True, metavar="DURATION", help="Try this one."
)
@click.option(
    "--size",
    "sizes",
    type=click.FloatRange(0, 1000),
    multiple=True,
    default=PlantedOutbreak.sizes,
    help="Plant this many times the usual count.",
)
@click.option(
    "--shape",
    "shapes",
    type=click.Choice(PlantedOutbreak.shapes),
    multiple=True,
    default=PlantedOutbreak.shapes,
    help="Plant it in each period, or double up to it.",
)
@click.option(
    "--lasting",
    type=click.IntRange(1, 100),
    multiple=True,
    default=PlantedOutbreak.lasting,
    help="For this many periods.",
)
@click.option(
    "--nodes",
    type=click.IntRange(1),
    default=PlantedOutbreak.nodes,
    help="At this many adjacent nodes.",
)
@click.option(
    "--trials",
    type=click.IntRange(0, 10**5),
    default=PlantedOutbreak.trials,
    help="Outbreaks of each size.",
)
@click.option("--labels", type=options.FILE, help="A table of known events, to look for.")
@click.option("--seed", type=click.IntRange(0), default=PlantedOutbreak.seed)
@click.option(
    "--plot", type=options.FILE, help="Draw the result into this .png, .svg or .pdf file."
)
@options.dask
@options.report
@options.output_format
def command(
    config: Path,
    files: tuple[Path, ...],
    totals: bool,
    tables: dict[str, Any],
    recurrence: tuple[float, ...],
    labels: Path | None,
    plot: Path | None,
    dask: str | None,
    report: Path | None,
    form: str,
    **plan: Any,
) -> None:
    """Run the detectors over history, and say how often they alert and what they would find.

    --recurrence, --size, --shape and --lasting may be repeated.
    """
    settings = load_settings(config, tables)
    click.get_current_context().with_resource(compiling_aside(rehearsals_for(settings)))
    if not (files or settings.history):
        raise click.UsageError(
            "Give the files of the history, or a `history` in the configuration."
        )
    if plot and not (
        plot.suffix.lower() in (".png", ".svg", ".pdf") and plot.parent.is_dir() and settings.scans
    ):
        raise InputError(
            f"{plot}: --plot needs a scan, and a .png, .svg or .pdf in a folder that exists"
        )
    if not all(size >= 0 for size in plan["sizes"]):
        raise InputError("--size: it must be a number")
    plan |= {key: sorted(set(plan[key])) for key in ("sizes", "lasting")}
    plan["shapes"] = [shape for shape in PlantedOutbreak.shapes if shape in plan["shapes"]]
    known = read_labels(labels, settings) if labels else []
    inputs = Inputs(files, settings, totals=totals)
    cluster = options.cluster_at(dask or settings.compute.dask)
    with Processes(cores()) as pool:
        given = PlantedOutbreak(**plan), recurrence, known, cluster or pool
        result, span = backtested(settings, inputs, *given, cluster)
    if report:
        write_backtest(report, options.as_asked(), settings, span, result)
    if plot:
        from graphvigil.reports.plots import draw_backtest  # Matplotlib is slow to load

        draw_backtest(result["results"], plot)
    if form == "json":
        click.echo(json_of(result), nl=False)
        return
    rows = [
        entry | _of_labels(entry) | planted
        for entry in result["results"]
        for planted in entry.get("planted") or [{}]
    ]
    if form == "csv":
        columns = _COLUMNS | (_LABELLED if labels else {})
        print_csv(list(columns), [list(map(row.get, columns)) for row in rows])
        return
    _print(_COLUMNS, rows)
    if labels:
        click.echo()
        entries = [entry | _of_labels(entry) for entry in result["results"]]
        _print({"detector": "{}", "recurrence": "{}"} | _LABELLED, entries)


def _of_labels(entry: dict[str, Any]) -> dict[str, Any]:
    known = entry.get("labels", {})
    return dict(
        zip(
            _LABELLED,
            map(known.get, ("events", "found", "delay_seconds", "unmatched_incidents")),
            strict=True,
        )
    )


def _print(columns: dict[str, str], rows: list[dict[str, Any]]) -> None:
    shown = (
        ["-" if row.get(key) is None else style.format(row[key]) for key, style in columns.items()]
        for row in rows
    )
    print_table([column.replace("_", " ") for column in columns], shown)
