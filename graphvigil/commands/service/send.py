"""`graphvigil send`."""

import logging
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from graphvigil.commands import options
from graphvigil.files.config import load_settings
from graphvigil.files.inputs import Inputs
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import ABSENT, NOTHING
from graphvigil.stream.events.columns import events_of
from graphvigil.stream.events.schema import Event
from graphvigil.stream.sources.partitions.positions import Applied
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
    settings = load_settings(config, tables)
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
    events = bar("Sending", "events", _merged(inputs), inputs.total)
    log.info("Sent %d events to %s.", publish(broker, broker.topics[0], events), broker.topics[0])


def _merged(inputs: Inputs) -> Iterator[tuple[float, Event]]:
    """Each event with the time that the files have reached. One without a time stays so."""
    source = inputs.source(time.time())
    for release in source.merged():
        batch = release.batch
        release.report(len(batch), source.now, applied := Applied())
        inputs.reject_all(applied.rejected)
        untimed = batch["time"] == source.now
        batch["time"][untimed], batch["place"][untimed] = math.nan, -math.inf
        sent = (batch["fault"] == ABSENT) & (batch["op"] < NOTHING)
        yield from zip(batch["place"][sent].tolist(), events_of(batch), strict=True)
    inputs.sum_up()
