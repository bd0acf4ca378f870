"""`graphvigil replay`."""

import logging
from pathlib import Path
from typing import Any

import click

from graphvigil.api import loading
from graphvigil.commands import options
from graphvigil.commands.detecting import detector_bar, fail_if, scores_writer, warn_of_open_waits
from graphvigil.files.config import load_settings
from graphvigil.files.inputs import Inputs
from graphvigil.files.logs import NoUsableEventError
from graphvigil.reports.incidents import RunIncidents, print_incidents
from graphvigil.reports.printing import print_alert
from graphvigil.stream.driver import Driver, Jobs
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.service.warmup import compiling_aside, rehearsals_for
from graphvigil.stream.state.shelves import ScratchShelf

log = logging.getLogger(__name__)


@click.command()
@options.config
@options.files
@options.totals
@options.tables
@options.scores
@options.dask
@options.report
@options.alert_format
def command(
    config: Path,
    files: tuple[Path, ...],
    totals: bool,
    tables: dict[str, Any],
    scores: Path | None,
    dask: str | None,
    report: Path | None,
    form: str,
) -> None:
    """Run the detectors over event files or tables, merged by time, and print the alerts.

    A table, CSV and the report have the incidents, where JSON has each of their alerts. It
    notifies nobody and touches no state.
    """
    settings = load_settings(config, tables)
    click.get_current_context().with_resource(compiling_aside(rehearsals_for(settings)))
    cluster = options.cluster_at(dask or settings.compute.dask)
    summed_up = bool(report) or form != "json"
    engine = Engine(settings, cluster, shown=summed_up, shelf=ScratchShelf())
    incidents = RunIncidents(engine)
    driver, write_scores = (
        Driver(engine, Jobs(detector_bar)),
        scores_writer(scores, settings, config, *files),
    )

    def show() -> None:
        for alert in driver.take().alerts:
            if summed_up:
                incidents.note(alert)
            if form == "json":
                print_alert(alert)

    try:
        inputs = Inputs(files, settings, totals=totals)
    except NoUsableEventError as error:
        return fail_if(str(error))
    usage = loading.replay(driver, inputs, show)
    for detector in engine.detectors:
        if detector.status()["state"] == "warming-up":
            log.warning(
                "%s was still warming up at the end, and so may have missed much.", detector.name
            )
    warn_of_open_waits(engine)
    entries = incidents.entries()
    if form != "json":
        print_incidents(entries, form)
    if report:
        from graphvigil.reports.html import write_replay  # which loads every kind of detector

        write_replay(report, options.as_asked(), engine, driver.began, entries)
    write_scores(engine)
    fail_if(usage.failure(settings.streams))
