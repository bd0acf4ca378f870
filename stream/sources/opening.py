"""Opens the sources of a configuration at the positions that the state holds."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from graphvigil.stream.config import Settings
from graphvigil.stream.settings.connections import Source as SourceSettings
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.file import FileSource
from graphvigil.stream.sources.mapping import decoder_for
from graphvigil.stream.sources.partition import RecordPartition
from graphvigil.stream.sources.positions import Committed, Position
from graphvigil.stream.sources.rotation import Family


def open_sources(
    settings: Settings, committed: Mapping[str, Committed], accept_gaps: bool
) -> Iterator[Source]:
    """Each source in turn. A partition's key outlives a change of a broker's address, and a move
    of the whole folder."""
    namesakes, files = Counter[str](), [source.file for source in settings.sources if source.file]
    keys = {file: f"file {os.path.relpath(file, settings.state)}" for file in files}
    unnamed = [c for k, c in committed.items() if k.startswith("file ") and k not in keys.values()]
    for source in settings.sources:
        if source.file:
            name, key = str(source.file), keys[source.file]
            decoder, where = decoder_for(source, settings.timezone), partial(_line, name)
            partition = RecordPartition(name, key, settings, decoder, where)
            family = Family(source.file, keys)
            yield FileSource(source.file, partition, family, committed.get(key), unnamed)
        elif source.kafka:
            from graphvigil.stream.sources.kafka import KafkaSource  # its client is slow to load

            namesakes.update(source.kafka.topics)
            make = partial(_partition, namesakes.copy(), source, settings)
            yield KafkaSource(source.kafka, make, committed, accept_gaps)


def _line(file: str, position: Position) -> dict[str, str | int]:
    return {"file": file, "line": position.number}


def _partition(
    nth: Counter[str], source: SourceSettings, settings: Settings, topic: str, number: int
) -> RecordPartition:
    """Two clusters can have topics of the same name."""
    return RecordPartition(
        topic,
        f"topic {topic} {nth[topic]} {number}",
        settings,
        decoder_for(source, settings.timezone),
        lambda position: {"topic": topic, "partition": number, "offset": position.number},
        number,
    )
