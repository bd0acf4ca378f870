"""The records in which a rule detector's state is saved. They refer to nodes, edges and matches by
row number."""

from typing import Any, TypeVar

import numpy as np

from graphvigil.runtime.arrays import Array, Times
from graphvigil.scoring.rules import following, occurrences, recording
from graphvigil.scoring.rules.grouping import layout
from graphvigil.scoring.rules.snapshots import MatcherSnapshot
from graphvigil.stream.events.record import BatchRecord
from graphvigil.stream.records import Record

_R = TypeVar("_R", bound=Record)


class NodesRecord(Record):
    """The saved nodes of a rule's matcher: for each, the hash of its id, the time of its last
    removal, and the times until which it counts as a hub."""

    hash: Array
    removed: Array
    busy_until: Times
    flooded_until: Times
    spent_until: Times


class OccurrencesRecord(Record):
    """The saved edge events that a rule can still match, as columns. `fits` is each one's bit mask
    of the template's edges that it can stand for."""

    time: Array
    arrived: Array
    key: Array
    serial: Array
    source: Array
    target: Array
    fits: Array


class RemovalsRecord(Record):
    """The saved removals of a rule's matcher: the hash of each removed edge key or node pair, and
    the time of its last removal."""

    key: Array
    time: Array


class EventsRecord(Record):
    """The stored events that are queued in a rule's matcher until their time comes."""

    at: Array
    time: Array
    key: Array
    serial: Array
    source: Array
    target: Array
    fits: Array
    op: Array


class MatchesRecord(Record):
    """The saved matches of a rule: those that still hold, lie in a group's time window, wait to see
    that another pattern does not follow, or have yet to be shown."""

    time: Array
    key: Array
    variant: Array
    alive: Array
    repeat: Array
    withdrawn: Array
    counted: Array
    dropped: Array
    ordinal: Array
    stage: Array
    due: Array


class GroupsRecord(Record):
    """The saved state of a rule's `group_by` groups that have matches in their time window, or an
    ongoing run of matches (a streak)."""

    key: Array
    last: Array
    met: Array
    stale: Array
    born: Array
    leaving: Array
    streak: Array
    count: Array
    members: Array
    told: Array
    answered: Array
    news: Array


class MembersRecord(Record):
    """The saved nodes and edges that belong to each ongoing run of a group's matches (a streak).
    Each is hashed together with its streak."""

    key: Array
    streak: Array
    until: Array


class MatcherRecord(Record):
    """A rule's stored matcher. Arrays of values have a column for each feature or term of the
    rule."""

    now: float
    gathered: float
    disturbed: float
    ids: list[str]
    nodes: NodesRecord
    node_values: Array
    node_times: Times
    occurrences: OccurrencesRecord
    edge_values: Array
    removals: RemovalsRecord
    events: EventsRecord
    event_values: Array
    matches: MatchesRecord
    match_nodes: Array
    match_edges: Array
    match_values: Array
    groups: GroupsRecord
    results: Array
    members: MembersRecord
    origin: tuple[float, float]
    absent: list["MatcherRecord"]
    answers: list[list[Array]]


class DetailsRecord(Record):
    """The saved types, keys and attributes of the edges that a rule holds, for showing in alerts.
    Names and texts are integer codes."""

    serial: Array
    number: Array
    name: Array
    text: Array


class RereadingRecord(Record):
    """The saved progress of a matcher's pass over past events: the time ranges of the archive that
    it has yet to read."""

    stretches: list[tuple[float, float, int]]
    slices: list[tuple[float, float, int]]
    loaded: float | None
    until: float
    events: int


class FollowerRecord(Record):
    """The saved state of a rule's matcher, with how far it has read the event archive."""

    matcher: MatcherRecord
    front: float
    serial: int
    details: DetailsRecord
    texts: list[str]
    spellings: list[str]
    position: int
    rereading: RereadingRecord | None


class NarrowingRecord(Record):
    """The saved rule matcher that finds an outlier detector's matches for a template with
    directions, types or edge conditions, and how far it is to read. `unarchived` holds the events
    that a state in storage format 2 had for its next scoring round."""

    follower: FollowerRecord
    unarchived: BatchRecord | None
    stop: int
    watermark: float
    until: float
    following: bool
    afresh: bool
    overflowed: bool


class StreakRecord(Record):
    """A saved streak: an ongoing run of matches in one group of a rule, which makes one incident.
    Its example matches are as an alert lists them."""

    key: int
    nodes: list[str]
    count: int
    examples: list[dict[str, Any]]
    aggregates: dict[str, float | int | None]
    totals: dict[str, float | int]
    first: float
    opened: float
    ends: float


class ToldRecord(Record):
    """The stored memory of which matches and groups a rule has reported."""

    key: Array
    first: Array
    last: Array
    position: Array


class SweepRecord(Record):
    """The saved state of an unfinished second pass over archived events, which finds a rule's
    matches among late events: its own matcher, and the time ranges that it reports on."""

    follower: FollowerRecord
    streaks: list[StreakRecord]
    lows: list[float]
    highs: list[float]
    first: int
    born: list[tuple[int, float]]


class BackfillRecord(Record):
    """The saved state of a rule's handling of late events: the time ranges that must be matched
    again, and the matches that have already been reported."""

    told: ToldRecord
    ahead: ToldRecord
    floor: int
    pending: list[tuple[float, float]]
    later: list[tuple[float, float]]
    first: int
    previewed: int
    loaded: tuple[float, float]
    due: tuple[int, float]
    sweep: SweepRecord | None


class HealthRecord(Record):
    """A rule's stored health problems, as (problem, message, since, until), and when each label,
    type and attribute first occurred."""

    troubles: list[tuple[str, str, float, float]]
    told: list[str]
    checked: float
    first_edge: float
    matched: float
    names: dict[str, dict[str, float]]

    def of_names(self) -> "HealthRecord":
        """Return a copy of this health record for a rule that has changed: the problems are
        cleared, and the labels, types and attributes that have occurred are kept."""
        return HealthRecord([], [], -np.inf, self.first_edge, np.inf, self.names)


class RuleRecord(Record):
    """The saved state of a rule detector. If it has no saved matcher (`follower`), the detector
    starts as a new one does."""

    follower: FollowerRecord | None
    streaks: list[StreakRecord]
    backfill: BackfillRecord | None
    health: HealthRecord | None
    matches: int
    began: float
    until: float
    pending: bool
    flush: tuple[float, float | None, bool, bool]
    now: float
    refresh_at: float


_TABLES: dict[str, tuple[type[Record], Any]] = {
    "nodes": (NodesRecord, occurrences.NODE),
    "occurrences": (OccurrencesRecord, occurrences.OCCURRENCE),
    "removals": (RemovalsRecord, occurrences.REMOVAL),
    "events": (EventsRecord, following.EVENT),
    "matches": (MatchesRecord, recording.MATCH),
    "groups": (GroupsRecord, list(layout.LASTING)),
    "members": (MembersRecord, layout.MEMBERSHIP),
}


def columns_of(table: Array, kind: type[_R]) -> _R:
    """Build a record from the columns of a structured array that have its fields' names."""
    return kind(*(table[name].copy() for name in kind.__struct_fields__))


def table_from(record: Record, dtype: Any) -> Array:
    """Build a structured array from a checkpoint's `record`, each of whose fields is one column.
    Any other column of `dtype` is zeros."""
    columns = {name: getattr(record, name) for name in record.__struct_fields__}
    table = np.zeros(len(next(iter(columns.values()))), dtype)
    for name, column in columns.items():
        table[name] = column
    return table


def matcher_record(saved: MatcherSnapshot) -> MatcherRecord:
    """Convert a matcher's snapshot to the record that is stored."""
    fields = dict(vars(saved))
    fields |= {name: columns_of(fields[name], kind) for name, (kind, _) in _TABLES.items()}
    fields["absent"] = list(map(matcher_record, saved.absent))
    return MatcherRecord(**fields)


def snapshot_from(record: MatcherRecord) -> MatcherSnapshot:
    """Convert a matcher's stored record back to a snapshot."""
    fields = {name: getattr(record, name) for name in record.__struct_fields__}
    fields |= {name: value.copy() for name, value in fields.items() if hasattr(value, "copy")}
    fields |= {name: table_from(fields[name], dtype) for name, (_, dtype) in _TABLES.items()}
    fields["absent"] = list(map(snapshot_from, record.absent))
    return MatcherSnapshot(**fields)
