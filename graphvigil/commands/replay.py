"""`graphvigil replay`."""

import time
from pathlib import Path

import click

from graphvigil.commands import options
from graphvigil.commands.detecting import detector_bar, scores_writer
from graphvigil.files.config import load_settings
from graphvigil.files.inputs import Inputs
from graphvigil.files.records import starting_graph
from graphvigil.terminal import bar, print_alert
from stream.core import Core
from stream.errors import EventError
from stream.replay import Replay


@click.command()
@options.config
@options.files
@options.totals
@options.scores
def command(config: Path, files: tuple[Path, ...], totals: bool, scores: Path | None) -> None:
    """Run the detectors over event files or tables, merged by time, and print the alerts.

    Notifies nobody and touches no state.
    """
    settings = load_settings(config)
    replay = Replay(Core(settings, detector_bar))
    write_scores = scores_writer(scores, replay.core, config, *files)
    inputs, now = Inputs(files, settings.streams, totals=totals), time.time()
    replay.core.start_from(starting_graph(settings.graph))
    for item in bar("Replaying", "events", inputs, inputs.total):
        try:
            replay.feed(item.event, now)
        except EventError as error:
            inputs.reject(item.path, item.line, error)
        for alert in replay.take_alerts():
            print_alert(alert)
    replay.finish(now)
    for alert in replay.take_alerts():
        print_alert(alert)
    write_scores()
