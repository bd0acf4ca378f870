"""The event files and tables of `replay` and `send`, merged by time."""

import codecs
import hashlib
import heapq
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from graphvigil.files.doubts import Growth, bare, warn_of_strangers, warn_of_twins
from graphvigil.files.header import Columns
from graphvigil.files.records import (
    COUNTS,
    EDGES,
    NODES,
    count_events,
    edge_events,
    ids_in,
    node_events,
)
from graphvigil.files.sheets import has_sheets
from graphvigil.files.table import RENAME, LayoutError, Table
from graphvigil.files.text import open_bytes, sheet_of
from graphvigil.files.wide import WideTable, long_or_wide
from graphvigil.scoring.attributes import digest as digest_of
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import EventError, InputError
from graphvigil.stream.events.schema import Count, Edge, Event, Node, decode
from graphvigil.stream.events.times import in_zone

log = logging.getLogger(__name__)

_LOGGED = 20
_SAMPLED = 10_000
"""The ids of so many of an event file's lines are compared with those of other files."""
_AMOUNTS = COUNTS, ("node", "value"), ("node", "total")


class Item(NamedTuple):
    front: float
    """The latest time in its file so far, by which files are merged."""
    event: Event
    path: Path
    line: int


Lines = Iterator[tuple[int, Event | EventError]]


class Inputs:
    """Tables are checked whole, and sorted by time. An event file keeps its order.

    A table without times takes the first time in any file, so that it can go with old history.
    """

    def __init__(self, paths: Sequence[Path], settings: Settings, *, totals: bool = False) -> None:
        self._streams, self._totals, self._zone = settings.streams, totals, settings.timezone
        self._columns = settings.columns
        self._fields = {scan.field for scan in settings.scans if scan.field}
        self._counted = (Count, Edge) if any(scan.count for scan in settings.scans) else Count
        self._period = max((scan.period for scan in settings.scans), default=0.0)
        self._wide: set[Path] = set()
        self._untimed: set[Path] = set()
        self.total = self.set_aside = 0
        self._ids: dict[Path, set[str]] = {}
        self._counts: set[Path] = set()
        self._files = [(path, self._open(path)) for path in paths]
        self._compare_ids(settings)
        self._ids.clear()

    @property
    def untimed_edges(self) -> bool:
        """Whether there is an edge table, and no time in any file to give it."""
        return all(path in self._untimed for path, _ in self._files) and any(
            isinstance(next(lines())[1], Edge) for _, lines in self._files
        )

    def __iter__(self) -> Iterator[Item]:
        firsts = [math.inf if p in self._untimed else _first_time(ls()) for p, ls in self._files]
        start = min(firsts, default=math.inf)
        untimed_first = sorted(range(len(firsts)), key=lambda i: firsts[i] < math.inf)
        files = (self._items(*self._files[i], start) for i in untimed_first)
        yield from heapq.merge(*files, key=itemgetter(0))
        if self.set_aside:
            log.warning("Set aside %d of %d events.", self.set_aside, self.total)

    def as_written(self) -> Iterator[Event]:
        """File by file, with no time or stream filled in."""
        for path, lines in self._files:
            for line, event in lines():
                if isinstance(event, EventError):
                    self.reject(path, line, event)
                else:
                    yield event

    def reject(self, path: Path, line: int, error: EventError) -> None:
        self.set_aside += 1
        if self.set_aside <= _LOGGED:
            log.warning("Set aside %s, line %d: %s.", path, line, error)

    def _items(self, path: Path, lines: Callable[[], Lines], start: float) -> Iterator[Item]:
        with open_bytes(path) as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:16] + sheet_of(path)[1]
        front, untimed = -math.inf, path in self._untimed
        for line, event in lines():
            if isinstance(event, EventError):
                self.reject(path, line, event)
                continue
            if untimed and start < math.inf:
                event.time = start
            event.time = in_zone(event.time, self._zone)
            if event.time > front:
                front = event.time
            if isinstance(event, self._counted):
                name = f"{digest}:{line}"
                if path in self._wide and isinstance(event, Count):  # a line has many counts
                    name += f":{event.time:.15g}:{digest_of(event.node):x}"
                event.event_id = event.event_id or name
            if isinstance(event, Count) and event.stream is None and len(self._streams) == 1:
                event.stream = self._streams[0]
            yield Item(front, event, path, line)

    def _compare_ids(self, settings: Settings) -> None:
        """Edges and events may bring new nodes, but a count off the graph is in no cluster."""
        warn_of_twins(self._ids)
        graph = settings.graph
        start = graph.nodes or graph.edges
        if not (start and self._ids):
            return
        whole = self._counts == self._ids.keys() and not (settings.history or settings.sources)
        with suppress(InputError):  # `send` can do without these files
            tables = (
                Table(path, layout, columns=self._columns)
                for path, layout in ((graph.nodes, NODES), (graph.edges, EDGES))
                if path
            )
            wanted = {bare(node) for ids in self._ids.values() for node in ids}
            known = {node for table in tables for node in ids_in(table) if bare(node) in wanted}
            for path, ids in self._ids.items():
                warn_of_strangers(ids, path, known, start, all_of_them=whole)

    def _open(self, path: Path) -> Callable[[], Lines]:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"{path}: it is read more than once, so it must be a regular file")
        if not holds_events(path):
            return self._table(path)
        self.total += sum(1 for _ in _filled_lines(path))
        if not any(not isinstance(event, EventError) for _, event in _events(path)):
            for line, error in _events(path):
                raise InputError(f"{path}, line {line}: {error}; no line holds a whole JSON event")
        self._ids[path] = {n for _, event in islice(_events(path), _SAMPLED) for n in _ids(event)}
        return lambda: _events(path)

    def _table(self, path: Path) -> Callable[[], Lines]:
        """Reads it through once, for errors. Only a table that needs sorting is held in memory."""
        table = any_table(path, self._columns)
        read = self._reader(table)
        self._wide.update([path] * isinstance(table, WideTable))

        def lines() -> Iterator[tuple[int, Event]]:
            return ((table.line, event) for event in read(table))

        last, ordered, growth = -math.inf, True, Growth()
        self._ids[path] = ids = set[str]()
        for _, event in lines():
            self.total += 1
            last, ordered = event.time, ordered and not event.time < last
            ids.update(_ids(event))
            if isinstance(event, Count):
                self._counts.add(path)
                growth.note(event)
        if path in self._counts and table.has("time"):
            self._refuse_lost_dates(table)
        if growth.is_cumulative:
            table.warn(
                "its counts hardly ever fall, like running totals, but are read as new ones."
            )
        if math.isnan(last):
            self._untimed.add(path)
        return lines if ordered else sorted(lines(), key=lambda row: row[1].time).__iter__

    def _refuse_lost_dates(self, table: Table) -> None:
        """Days or years, read as seconds, would all be added up into one count."""
        if what := table.times_resemble:
            times = set(map(table.times, table.rows()))
            if 0 < max(times) - min(times) < self._period:
                raise InputError(
                    f"{table.path}: as Unix seconds its times span less than one period, and they "
                    f"look like {what}; write dates like 2020-03-02"
                )

    def _reader(self, table: Table) -> Callable[[Table], Iterator[Event]]:
        if all(map(table.has, EDGES)):
            return partial(edge_events, fields=self._fields)
        if holds_counts(table):
            if not table.has("stream") and len(self._streams) != 1:
                raise table.error(
                    "it needs a `stream` column, unless the configuration scans exactly one stream"
                )
            return partial(count_events, totals=self._totals)
        if table.names_outright("id"):
            return node_events
        raise LayoutError(
            table.error(
                f"a counts table needs a `count` column, and a node table an `id`. {RENAME}"
            )
        )


def holds_events(path: Path) -> bool:
    first = b"" if has_sheets(path) else next(_filled_lines(path), (0, b""))[1]
    return first.startswith(b"{") or bool({".jsonl", ".ndjson", ".json"} & set(path.suffixes))


def any_table(path: Path, columns: Columns) -> Table:
    """Of edges, nodes or counts, long or wide."""
    return long_or_wide(path, EDGES, COUNTS, NODES, columns=columns)


def holds_counts(table: Table) -> bool:
    """A node table may well have an attribute named `count`, but has an `id` and no time."""
    keyed_as_nodes = table.names_outright("id") and not table.names_outright("node")
    has_amounts = any(all(map(table.has, layout)) for layout in _AMOUNTS)
    return has_amounts and (table.has("time") or not keyed_as_nodes)


def _filled_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    with open_bytes(path) as file:
        for number, line in enumerate(file, 1):
            if line := line.removeprefix(codecs.BOM_UTF8).strip():
                yield number, line


def _events(path: Path) -> Lines:
    now = time.time()
    for number, line in _filled_lines(path):
        try:
            yield number, decode(line, now)
        except EventError as error:
            yield number, error


def _first_time(lines: Lines) -> float:
    times = (event.time for _, event in lines if not isinstance(event, EventError))
    return next((time for time in times if not math.isnan(time)), math.inf)


def _ids(event: Event | EventError) -> tuple[str, ...]:
    if isinstance(event, Edge):
        return event.source, event.target
    if isinstance(event, Count):
        return (event.node,)
    return (event.id,) if isinstance(event, Node) else ()
