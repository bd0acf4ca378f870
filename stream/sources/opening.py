"""Opens the sources of a configuration at the positions that the state holds."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from graphvigil.stream.config import Settings
from graphvigil.stream.settings.connections import SourceSettings
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.decoding.debezium.decoder import DebeziumDecoder
from graphvigil.stream.sources.decoding.decoders import Origin, decoder_for
from graphvigil.stream.sources.file import FileSource
from graphvigil.stream.sources.partitions.memory import INHERITED, Memory
from graphvigil.stream.sources.partitions.partition import RecordPartition
from graphvigil.stream.sources.partitions.positions import Committed, Position
from graphvigil.stream.sources.rotation import RotatedFiles

if TYPE_CHECKING:
    from graphvigil.stream.sources.decoding.registry import SchemaReader


def open_sources(
    settings: Settings,
    committed: Mapping[str, Committed],
    memory: Memory,
    reached: Callable[[], float],
    accept_gaps: bool,
) -> Iterator[Source]:
    """Open and yield each configured source. `reached` returns the engine's event time.

    The key under which a partition's position is stored outlives a change of the broker's address,
    and a move of the whole folder.
    """
    namesakes, files = Counter[str](), [source.file for source in settings.sources if source.file]
    folder = settings.state if isinstance(settings.state, Path) else Path("/")
    keys = {file: f"file {os.path.relpath(file, folder)}" for file in files}
    unnamed = [c for k, c in committed.items() if k.startswith("file ") and k not in keys.values()]
    for source in settings.sources:
        opened: Source
        if source.file:
            name, key = str(source.file), keys[source.file]
            decoder, where = decoder_for(source, settings.timezone), partial(_line, name)
            partition = RecordPartition(name, key, settings, decoder, where)
            family = RotatedFiles(source.file, keys)
            opened = FileSource(source.file, partition, family, committed.get(key), unnamed)
        else:
            from graphvigil.stream.sources.decoding.registry import SchemaReader
            from graphvigil.stream.sources.kafka import KafkaSource  # its client is slow to load

            assert source.kafka
            namesakes.update(source.kafka.topics)
            schemas = source.schema_registry or source.kafka.schema_registry
            registry = SchemaReader(schemas, debezium=source.debezium) if schemas else None
            make = partial(
                _partition, namesakes.copy(), source, settings, memory, reached, registry
            )
            opened = KafkaSource(source.kafka, make, committed, accept_gaps, registry)
        opened.settings = source
        yield opened


def _line(file: str, position: Position) -> dict[str, str | int]:
    return {"file": file, "line": position.number}


def _partition(
    nth: Counter[str],
    source: SourceSettings,
    settings: Settings,
    memory: Memory,
    reached: Callable[[], float],
    registry: "SchemaReader | None",
    topic: str,
    number: int,
) -> RecordPartition:
    """Build our partition, with its decoder, for one partition of a Kafka topic. `nth` tells apart
    topics of the same name in different clusters."""
    name = f"topic {topic} {nth[topic]}"
    upgraded = any(key.startswith(f"{name} ") for key in memory.recall(INHERITED))
    loaded = {"node": settings.graph.nodes, "edge": settings.graph.edges, "count": None}
    origin = Origin(
        topic,
        name,
        key := f"{name} {number}",
        memory,
        [op for op, table in loaded.items() if upgraded or settings.history or table],
        settings.horizon,
        lambda: max(reached(), partition.front.time),
    )
    decoder = decoder_for(source, settings.timezone, origin)
    partition: RecordPartition = RecordPartition(
        topic,
        key,
        settings,
        registry.before(decoder) if registry else decoder,
        lambda position: {"topic": topic, "partition": number, "offset": position.number},
        number,
    )
    if isinstance(decoder, DebeziumDecoder):
        partition.has_pending_events = decoder.has_pending_events
    return partition
