"""`graphvigil backtest`."""

from pathlib import Path
from typing import Any

import click

from graphvigil import reports
from graphvigil.backtesting import backtested
from graphvigil.commands import options
from graphvigil.files.config import load_settings
from graphvigil.files.inputs import Inputs
from graphvigil.stream.detectors.scan.trials import Plan
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.times import parse_duration
from graphvigil.terminal import json_of, print_csv, print_table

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
    default=Plan.sizes,
    help="Plant this many times the usual count.",
)
@click.option(
    "--lasting",
    type=click.IntRange(1, 100),
    multiple=True,
    default=Plan.lasting,
    help="For this many periods.",
)
@click.option(
    "--nodes", type=click.IntRange(1), default=Plan.nodes, help="At this many adjacent nodes."
)
@click.option(
    "--trials", type=click.IntRange(0, 10**5), default=Plan.trials, help="Outbreaks of each size."
)
@click.option("--seed", type=click.IntRange(0), default=Plan.seed)
@click.option(
    "--plot", type=options.FILE, help="Draw the result into this .png, .svg or .pdf file."
)
@options.report
@options.output_format
def command(
    config: Path,
    files: tuple[Path, ...],
    totals: bool,
    tables: dict[str, Any],
    recurrence: tuple[float, ...],
    plot: Path | None,
    report: Path | None,
    form: str,
    **plan: Any,
) -> None:
    """Run the detectors over history, and say how often they alert and what they would find.

    --recurrence, --size and --lasting may be repeated.
    """
    settings = load_settings(config, tables)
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
    result = backtested(settings, Inputs(files, settings, totals=totals), Plan(**plan), recurrence)
    if report:
        reports.write_backtest(report, (config, *settings.history, *files), result)
    if plot:
        from graphvigil.plots import draw_backtest  # Matplotlib is slow to load

        draw_backtest(result["results"], plot)
    rows = [
        [(entry | planted).get(column) for column in _COLUMNS]
        for entry in result["results"]
        for planted in entry.get("planted", [{}])
    ]
    if form == "json":
        click.echo(json_of(result), nl=False)
    elif form == "csv":
        print_csv(list(_COLUMNS), rows)
    else:
        cells = (zip(_COLUMNS.values(), row, strict=True) for row in rows)
        shown = (["-" if v is None else style.format(v) for style, v in row] for row in cells)
        print_table([column.replace("_", " ") for column in _COLUMNS], shown)
