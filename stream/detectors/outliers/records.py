"""The stored form of an outlier detector. An array with a row for each match has the order of
`QueryRecord.nodes`."""

from graphvigil.runtime.arrays import Array, Mask
from graphvigil.scoring.outliers.lp.levels import MarginLevels, Weights
from graphvigil.scoring.outliers.lp.neighbourhoods import Ranks
from graphvigil.scoring.outliers.matches import Statuses
from graphvigil.stream.detectors.matching.records import HealthRecord, NarrowingRecord
from graphvigil.stream.records import Record


class AttributeRecord(Record):
    """The stored form of how one node attribute is scaled for scoring. A number is mapped piecewise
    linearly, from the raw values `knots` to the scaled `heights`. A category has only `columns`:
    the input column that it is read from, or several if the input is one-hot."""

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
    """An outlier detector's saved copy of the node attributes, scaled to [0, 1], with the nodes
    whose attributes may have changed in the live graph since they were copied."""

    values: Array
    complete: Mask
    ranks: Ranks
    touched: Array
    unchecked: int
    blindness: str | None
    overrun: str | None


class QueryRecord(Record):
    """An outlier detector's saved copy of the graph, the changes that have yet to be applied to it,
    and the template's matches with their scores."""

    values: ValuesRecord
    edges: Array
    roles: Array
    shared: Array
    flips: Array
    touched: Array
    backlog: dict[str, Array]
    recent: dict[str, Array]
    nodes: Array
    status: Statuses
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
    """The saved culprits of an outlier detector: the nodes to blame for its outlying matches.
    `culprits` has rows of (match, node), with the node -1 for an outlier that has none."""

    causes: list[CauseRecord]
    culprits: Array
    stale: Array


class RoundRecord(Record):
    """The saved times and progress of an outlier detector's unfinished round of scoring, which may
    cover several scheduled ticks."""

    time: float
    asked: list[float]
    begun: bool
    refitted: str | None


class WatchRecord(Record):
    """The saved state of a running outlier detector: its matches and scores, its threshold, and the
    nodes that it blames for outliers."""

    query: QueryRecord
    rule: ThresholdRecord
    blame: BlameRecord
    round: RoundRecord | None
    rebuilding: bool


class HaltRecord(Record):
    """The saved state of an outlier detector's stop at too many matches: its time, the wait until a
    new try, and the graph's sum of squared degrees at the failure and at its peak since."""

    time: float
    wait: float
    load: float
    peak: float
    eased: bool


class BlindnessRecord(Record):
    """The saved `blind` health problem, which says that no match can be an outlier: the reason as
    reported, when it was last seen, and whether it recurs."""

    reason: str | None
    last: float
    recurs: bool


class InheritedRecord(Record):
    """An outlier detector's state as read from storage format 1: all matches, the threshold, and
    the exact scoring results of the matches in `scored`."""

    nodes: Array
    rule: ThresholdRecord
    scored: Array
    weights: Weights
    levels: MarginLevels
    sizes: Array
    cutoffs: Array


class SubgraphRecord(Record):
    """The saved state of an outlier detector. One that has stopped at too many matches has a
    `halt`, and no matches or scores (`watch`) until it tries again."""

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
