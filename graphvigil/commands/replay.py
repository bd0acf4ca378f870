"""`graphvigil replay`."""

import time
from pathlib import Path

import click

from graphvigil.commands import options
from graphvigil.commands.run import detector_bar
from graphvigil.files.config import load_settings
from graphvigil.files.inputs import Inputs
from graphvigil.files.records import starting_graph
from graphvigil.terminal import bar, json_of, print_alert
from stream.core import Core
from stream.errors import EventError, InputError
from stream.replay import Replay


@click.command()
@options.config
@options.files
@options.totals
@click.option(
    "--scores", type=options.FILE, help="Write the first subgraph detector's scores here."
)
def command(config: Path, files: tuple[Path, ...], totals: bool, scores: Path | None) -> None:
    """Run the detectors over event files or tables, merged by time, and print the alerts.

    Notifies nobody and touches no state.
    """
    settings = load_settings(config)
    replay = Replay(Core(settings, detector_bar))
    if scores:
        replay.core.query_of(None)
        used = (config, *files, settings.graph.nodes, settings.graph.edges)
        if scores.resolve() in (path.resolve() for path in used if path):
            raise InputError(f"{scores}: --scores would overwrite an input")
        if not scores.parent.is_dir():
            raise InputError(f"{scores}: its folder does not exist")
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
    if scores:
        try:
            scores.write_bytes(json_of(replay.core.query_of(None).ranking()))
        except OSError as error:
            raise InputError(f"{scores}: {error.strerror}") from None
