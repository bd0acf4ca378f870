"""The stored form of an outlier detector. An array with a row for each match has the order of
`QueryRecord.nodes`."""

from graphvigil.runtime.kernels import Array
from graphvigil.stream.detectors.matching.records import HealthRecord, NarrowingRecord
from graphvigil.stream.records import Record


class AttributeRecord(Record):
    """The stored scale of one attribute: for a number the points of its piecewise linear map, and
    for a category its columns."""

    name: str
    knots: tuple[float, ...]
    heights: tuple[float, ...]
    columns: tuple[str, ...]


class FitRecord(Record):
    """The stored scales of all attributes, with the counts of nodes that decide when they are
    fitted again."""

    attributes: list[AttributeRecord]
    left_out: dict[str, str]
    settled: bool
    fitted_to: int
    unfitted: int


class ValuesRecord(Record):
    """The stored scaled attributes of each node, and the nodes whose live values may have changed
    since."""

    values: Array
    complete: Array
    ranks: Array
    touched: Array
    unchecked: int
    blindness: str | None
    overrun: str | None


class QueryRecord(Record):
    """The stored copy of the graph, the changes that have yet to be applied to it, and the matches
    with their scores."""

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


class ThresholdRecord(Record):
    """The stored outlier threshold, the sample of matches that it is learnt from, and each match's
    standing against it."""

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
    """A stored culprit, which is a node to blame for outliers, and the change by which it caused
    them."""

    node: int
    change: str | None
    partners: list[int]
    attribute: int


class BlameRecord(Record):
    """The stored culprits. `culprits` has rows of (match, node), with the node -1 for an outlier
    that has none."""

    causes: list[CauseRecord]
    culprits: Array
    stale: Array


class RoundRecord(Record):
    """The stored times and progress of the ticks that the detector has begun and not finished."""

    time: float
    asked: list[float]
    begun: bool
    refitted: str | None


class WatchRecord(Record):
    """The stored matches, threshold and culprits of an outlier detector that is running."""

    query: QueryRecord
    rule: ThresholdRecord
    blame: BlameRecord
    round: RoundRecord | None
    rebuilding: bool


class HaltRecord(Record):
    """A stored stop at too many matches: its time, the wait until a new try, and the graph's load
    since."""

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
    """An outlier detector as stored format 1 held it: all matches, and the exact results of those
    in `scored`."""

    nodes: Array
    rule: ThresholdRecord
    scored: Array
    weights: Array
    levels: Array
    sizes: Array
    cutoffs: Array


class SubgraphRecord(Record):
    """A stored outlier detector. One that has stopped has a `halt`, and no `watch` until it tries
    again."""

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
