"""`graphvigil replay`."""

import logging
import time
from pathlib import Path
from typing import Any

import click

from graphvigil import loading
from graphvigil.commands import options
from graphvigil.commands.detecting import detector_bar, scores_writer
from graphvigil.files.config import load_settings
from graphvigil.files.inputs import Inputs
from graphvigil.stream.engine.driver import Replay
from graphvigil.stream.engine.engine import Engine
from graphvigil.terminal import print_alert

log = logging.getLogger(__name__)


@click.command()
@options.config
@options.files
@options.totals
@options.tables
@options.scores
@options.dask
def command(
    config: Path,
    files: tuple[Path, ...],
    totals: bool,
    tables: dict[str, Any],
    scores: Path | None,
    dask: str | None,
) -> None:
    """Run the detectors over event files or tables, merged by time, and print the alerts.

    Notifies nobody and touches no state.
    """
    settings = load_settings(config, tables)
    replay = Replay(
        Engine(settings, detector_bar, options.cluster_at(dask or settings.compute.dask))
    )
    write_scores = scores_writer(scores, settings, config, *files)
    inputs = Inputs(files, settings, totals=totals)

    def show() -> None:
        for alert in replay.take_alerts():
            print_alert(alert)

    loading.start(replay, show)
    loading.feed(replay, inputs, show)
    replay.finish(time.time())
    show()
    for scan in replay.core.scans:
        if not scan.ready:
            log.warning(
                "%s was still warming up at the end, and so could raise no alert.", scan.name
            )
    write_scores(replay.core)
