"""`graphvigil send`."""

import logging
import time
from pathlib import Path
from typing import Any

import click

from graphvigil.commands import options
from graphvigil.files.config import load_settings
from graphvigil.files.inputs import Inputs
from graphvigil.stream.errors import InputError
from graphvigil.stream.sources.publish import publish
from graphvigil.terminal import bar

log = logging.getLogger(__name__)


@click.command()
@options.config
@options.files
@options.totals
@options.tables
def command(config: Path, files: tuple[Path, ...], totals: bool, tables: dict[str, Any]) -> None:
    """Publish event files or tables, merged by time, to the first Kafka topic of the sources."""
    settings = load_settings(config, tables, read_lists=False)
    broker = next((source.kafka for source in settings.sources if source.kafka), None)
    if broker is None:
        raise InputError(f"{config}: `sources` has no Kafka topic to send to")
    inputs = Inputs(files, settings, totals=totals)
    inputs.compare_with_graph()
    if inputs.untimed_edges and settings.streams:
        log.warning(
            "The edges have no times, so they happen now, and counts from the past that follow "
            "them will be late. Send them together with those counts, or name them in graph.edges."
        )
    merged = ((place, event) for _, place, event in inputs.events(time.time()))
    events = bar("Sending", "events", merged, inputs.total)
    log.info("Sent %d events to %s.", publish(broker, broker.topics[0], events), broker.topics[0])
