"""Opens the sources of a configuration at the places that the state holds."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from zoneinfo import ZoneInfo

from graphvigil.stream.config import Settings
from graphvigil.stream.sources.base import Mark, Source
from graphvigil.stream.sources.file import FileSource
from graphvigil.stream.sources.kafka import KafkaSource
from graphvigil.stream.sources.mapping import Decoder, decoder_for
from graphvigil.stream.sources.merge import Lane
from graphvigil.stream.sources.rotation import Family


def open_sources(
    settings: Settings, marks: Mapping[str, Mark], accept_gaps: bool
) -> Iterator[Source]:
    """A lane's key outlives a change of a broker's address, and a move of the whole folder."""
    namesakes = Counter[str]()
    keys = {
        s.file: f"file {os.path.relpath(s.file, settings.state)}"
        for s in settings.sources
        if s.file
    }
    strays = [m for key, m in marks.items() if key.startswith("file ") and key not in keys.values()]
    for source in settings.sources:
        decoder = decoder_for(source)
        if source.file:
            lane = Lane(str(source.file), None, keys[source.file], decoder, settings.timezone)
            yield FileSource(
                source.file, lane, Family(source.file, keys), marks.get(lane.key), strays
            )
        elif source.kafka:
            namesakes.update(source.kafka.topics)
            make = partial(_partition, namesakes.copy(), decoder, settings.timezone)
            yield KafkaSource(source.kafka, make, marks, accept_gaps)


def _partition(
    nth: Counter[str], decoder: Decoder, zone: ZoneInfo | None, topic: str, number: int
) -> Lane:
    """Two clusters can have topics of the same name."""
    return Lane(topic, number, f"topic {topic} {nth[topic]} {number}", decoder, zone)
