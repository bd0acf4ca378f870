"""How a subgraph detector is stored. Arrays that go by match have the order of `nodes`."""

from graphvigil.runtime.kernels import Array
from graphvigil.stream.detectors.matching.records import HealthRecord, NarrowingRecord
from graphvigil.stream.records import Record


class AttributeRecord(Record):
    """An attribute in use: a number with its knots and heights, or a category with its columns."""

    name: str
    knots: tuple[float, ...]
    heights: tuple[float, ...]
    columns: tuple[str, ...]


class FitRecord(Record):
    """How the attributes are scaled, and how settled that is."""

    attributes: list[AttributeRecord]
    left_out: dict[str, str]
    settled: bool
    fitted_to: int
    unfitted: int


class ValuesRecord(Record):
    """The detector's own values by node, and the nodes in which the live graph may differ."""

    values: Array
    complete: Array
    ranks: Array
    touched: Array
    unchecked: int
    blindness: str | None
    overrun: str | None


class QueryRecord(Record):
    """The detector's own graph, the changes that it has yet to follow, and its matches."""

    values: ValuesRecord
    edges: Array
    roles: Array
    shared: Array
    flips: Array
    touched: Array
    backlog: dict[str, Array]
    recent: dict[str, Array]
    nodes: Array
    status: Array
    known: dict[str, Array]


class RuleRecord(Record):
    """The threshold, the sample, and what is remembered of each match."""

    threshold: float
    normal: tuple[int, float, float]
    set_from: int
    planned_for: int
    target: int
    rate: float
    sampling: bool
    anew: bool
    peaks: Array
    flagged: Array
    waits: Array
    sizes: Array
    draws: Array


class CauseRecord(Record):
    """A culprit, and what it did."""

    node: int
    change: str | None
    partners: list[int]
    attribute: int


class BlameRecord(Record):
    """The causes, and rows of (match, culprit), with the culprit -1 where there is none."""

    causes: list[CauseRecord]
    culprits: Array
    stale: Array


class RoundRecord(Record):
    """The ticks that are being worked on."""

    time: float
    asked: list[float]
    begun: bool
    refitted: str | None


class WatchRecord(Record):
    """All that a detector has worked out."""

    query: QueryRecord
    rule: RuleRecord
    blame: BlameRecord
    round: RoundRecord | None
    rebuilding: bool


class HaltRecord(Record):
    """When a detector last met too many matches, and how the graph has gone since."""

    time: float
    wait: float
    load: float
    peak: float
    eased: bool


class BlindnessRecord(Record):
    """The `blind` problem as reported, when its cause was last seen, and whether it recurs."""

    reason: str | None
    last: float
    recurs: bool


class InheritedRecord(Record):
    """What format 1 held: all matches, and the exact results of those in `scored`."""

    nodes: Array
    rule: RuleRecord
    scored: Array
    weights: Array
    levels: Array
    sizes: Array
    cutoffs: Array


class SubgraphRecord(Record):
    """A subgraph detector. One that has stopped has a `halt`, and no `watch` until a retry."""

    fit: FitRecord
    due: float
    pending: bool
    tick_at: float | None
    asked_at: float
    taken_at: float
    watch: WatchRecord | None
    halt: HaltRecord | None
    inherited: InheritedRecord | None
    narrowing: NarrowingRecord | None
    health: HealthRecord | None
    blindness: BlindnessRecord | None
