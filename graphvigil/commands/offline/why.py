"""`graphvigil why`."""

import math
from pathlib import Path
from typing import Any

import click

from graphvigil.api import loading
from graphvigil.commands import options
from graphvigil.commands.detecting import detector_bar
from graphvigil.files.config import load_settings
from graphvigil.files.inputs import Inputs
from graphvigil.reports.printing import json_of, print_table
from graphvigil.runtime.dates import parse_time
from graphvigil.runtime.progress import quietly
from graphvigil.stream.config import Settings
from graphvigil.stream.driver import Driver, Jobs
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.times import in_zone
from graphvigil.stream.state.recovery import recover
from graphvigil.stream.state.shelves import ScratchShelf
from graphvigil.stream.state.store import FORMAT, open_store
from graphvigil.terminal import printable

_COLUMNS = ["window", "reference", "observed", "expected", "score", "threshold"]


@click.command()
@options.config
@click.argument("files", nargs=-1, type=options.FILE)
@click.option("--node", required=True, help="The id of the node to explain.")
@click.option("--time", metavar="TIME", help="Explain the period that holds it, and not the last.")
@options.totals
@options.tables
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table")
def command(
    config: Path,
    files: tuple[Path, ...],
    node: str,
    time: str | None,
    totals: bool,
    tables: dict[str, Any],
    form: str,
) -> None:
    """Say what each detector holds of a node, and how much more would have alerted.

    It replays FILES, or without any reads the configuration's state. It changes no state.
    """
    if not files and (tables or totals):
        raise click.UsageError("the options for tables need FILES; the state is read as it is")
    settings = load_settings(config, tables)
    try:
        when = None if time is None else parse_time(time)
    except ValueError as error:
        raise InputError(f"--time: {error}") from None
    if files:
        inputs = Inputs(files, settings, totals=totals)
        inputs.until = math.inf if when is None else _end_of_periods(settings, when)
        driver = Driver(engine := Engine(settings, shelf=ScratchShelf()), Jobs(detector_bar))
        loading.replay(driver, inputs, lambda: driver.take().alerts.clear())
    else:
        engine = _stored(settings)
    node = engine.graph.id_of(node)
    answers = [detector.why(node, when) for detector in engine.detectors]
    if form == "json":
        return click.echo(json_of({"node": node, "detectors": answers}), nl=False)
    for answer in answers:
        click.echo(printable(f"{answer['detector']}: {answer['summary']}"))
        if windows := answer.get("windows"):
            print_table(_COLUMNS, ([_cell(window[key]) for key in _COLUMNS] for window in windows))


def _end_of_periods(settings: Settings, time: float) -> float:
    """Return the time up to which a replay must read events to explain `time`: the latest end of a
    scan period that holds it, or with no scan just after `time`."""
    ends = (
        scan.periods.start(scan.periods.holding(in_zone(time, scan.timezone)) + 1)
        for scan in settings.scans
    )
    return float(max(ends, default=math.nextafter(in_zone(time, settings.timezone), math.inf)))


def _stored(settings: Settings) -> Engine:
    """Rebuild the engine from the last commit in the configuration's saved state. The service may
    be running."""
    store = open_store(settings.state, owner=False)
    click.get_current_context().call_on_close(store.close)
    with store.snapshot():
        recovered = recover(store, None) if store.format == FORMAT else None
        if recovered is None:
            raise InputError(
                f"this version has stored nothing in {store.name}; give the files to replay"
            )
        for job in recovered.started.values():
            job(quietly)()
    return recovered.engine


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{round(value, 2):.10g}"
    return "-" if value is None else str(value)
