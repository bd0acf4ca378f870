"""The rows of the files that `graphvigil load` is given, and how each is known again."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from graphvigil.files.inputs import Inputs
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.schema import Count, Event, Node, encode
from graphvigil.stream.events.times import Periods


class ExportedEvent(NamedTuple):
    """One row of a file given to `graphvigil load`: its event, the time at which it became known
    (`place`), and its position in the input."""

    place: float
    number: int
    event: Event
    moves: int = 0
    """How often its edge has been corrected to an earlier time."""


Series = dict[bytes, ExportedEvent]
"""Rows by their identities."""


@dataclass
class Export:
    """The rows that one file given to `graphvigil load` has for one stream of counts, or else its
    node and edge rows."""

    name: str
    stream: str | None
    rows: Series = field(default_factory=dict)
    """The latest version of each row, by the row's identity."""
    earlier: dict[bytes, list[ExportedEvent]] = field(default_factory=dict)
    """The other versions of a row, if the file lists each revision of its case."""
    former: Series = field(default_factory=dict)
    """The rows that were loaded before, and that this file now answers for."""
    _seen: Counter[bytes] = field(default_factory=Counter)

    def add(self, row: ExportedEvent) -> None:
        """File a row under its identity: its key, or else its node, stratum and time. Keyless rows
        that look the same, such as two cases on one day, are numbered."""
        event = row.event
        if (key := key_of(row)) is not None:
            identity = encode((self.stream, key))
        else:
            cell = isinstance(event, Count) and (self.stream, event.node, event.stratum, event.time)
            self._seen[identity := encode(cell or event)] += 1
            identity += b"%d" % self._seen[identity]
        if identity in self.rows:
            self.earlier.setdefault(identity, []).append(self.rows[identity])
        self.rows[identity] = row

    def versions(self, identity: bytes) -> list[ExportedEvent]:
        """Return all versions of a row, the latest last."""
        return [*self.earlier.get(identity, ()), self.rows[identity]]

    def put(self, identity: bytes, versions: list[ExportedEvent]) -> None:
        """Replace all versions of a row."""
        *self.earlier[identity], self.rows[identity] = versions

    def overlap(self, series: Series) -> int:
        """Return how many of some previously loaded rows this file has too, changed or not."""
        return len(self.rows.keys() & series.keys())

    @property
    def lists_cases(self) -> bool:
        """Whether each row is one case, as in a line list."""
        events = (row.event for row in self.rows.values())
        return all(isinstance(event, Count) and event.value == 1 for event in events)


def exports_in(inputs: Inputs, now: float) -> list[Export]:
    """Read some files into an `Export` for each file and stream."""
    exports = dict[tuple[str, str | None], Export]()
    blanks = {one.name: one.blank_node for one in inputs.each if one.blank_node}
    for number, (name, place, event) in enumerate(inputs.events(now, named=False)):
        key = name, event.stream if isinstance(event, Count) else None
        if isinstance(event, Count) and event.time is None:
            raise InputError(f"{name}: its counts have no times; give --column time=NAME")
        if isinstance(event, Node) and (blank := blanks.get(name)):
            place, event = -math.inf, _as_of_now(event, blank)
        if key not in exports:
            exports[key] = Export(*key)
        exports[key].add(ExportedEvent(place, number, event))
    return list(exports.values())


def _as_of_now(node: Node, blank: Node) -> Node:
    """Return the event for a row of a node table without times. It has no time, so that it
    overrides earlier loads, and it takes away what is empty in the row, which `blank` names."""
    label = blank.label if node.label is msgspec.UNSET else node.label
    return replace(node, time=None, label=label, attrs=blank.attrs | node.attrs)


def periods_of(export: Export, settings: Settings) -> list[Periods]:
    """Return the periods of each scan that reads a file's stream of counts."""
    return [scan.periods for scan in settings.scans if export.stream in scan.counted_streams]


def time_of(row: ExportedEvent) -> float:
    """Return the time of a row's event, or 0 if it has none."""
    return float(row.event.time or 0)


def known_at(row: ExportedEvent) -> float:
    """Return when a row became known: its own time, or the later one at which it was reported."""
    return max(row.place, time_of(row))


def stream_of(row: ExportedEvent) -> str | None:
    """Return the name of what a row counts, such as `cases`, or None if the row is no count."""
    return row.event.stream if isinstance(row.event, Count) else None


def key_of(row: ExportedEvent) -> Any:
    """Return the key of a row's case or edge, or None if it has none."""
    return getattr(row.event, "key", None)
