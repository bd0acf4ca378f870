"""Opens the sources of a configuration at the places that the state holds."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from zoneinfo import ZoneInfo

from stream.settings.service import Settings
from stream.sources.base import Mark, Source
from stream.sources.file import FileSource
from stream.sources.kafka import KafkaSource
from stream.sources.mapping import Decoder, decoder_for
from stream.sources.merge import Lane


def open_sources(
    settings: Settings, marks: Mapping[str, Mark], accept_gaps: bool
) -> Iterator[Source]:
    """A lane's key outlives a change of a broker's address, and a move of the whole folder."""
    namesakes = Counter[str]()
    for source in settings.sources:
        decoder = decoder_for(source)
        if source.file:
            key = f"file {os.path.relpath(source.file, settings.state)}"
            yield FileSource(
                source.file, Lane(str(source.file), None, key, decoder, settings.timezone), marks
            )
        elif source.kafka:
            namesakes.update(source.kafka.topics)
            lane = partial(_partition, namesakes.copy(), decoder, settings.timezone)
            yield KafkaSource(source.kafka, lane, marks, accept_gaps)


def _partition(
    nth: Counter[str], decoder: Decoder, zone: ZoneInfo | None, topic: str, number: int
) -> Lane:
    """Two clusters can have topics of the same name."""
    return Lane(topic, number, f"topic {topic} {nth[topic]} {number}", decoder, zone)
