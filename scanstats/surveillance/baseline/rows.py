"""The forms of one period's data: as the baseline model is given it, and as it keeps it."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Mask, Means, NodeNumbers
from graphvigil.runtime.kernels import kernel
from graphvigil.scanstats.surveillance.baseline.common import Outlook
from graphvigil.scanstats.surveillance.baseline.cycles import Calendar
from graphvigil.scanstats.surveillance.baseline.levels import Lesson
from graphvigil.scanstats.surveillance.control import TINY
from graphvigil.scanstats.surveillance.counts import Ratio
from graphvigil.scanstats.surveillance.reordering import taken


class Observed(NamedTuple):
    """The data of a period that has just closed. Arrays go by node, with NaN for what is not
    given."""

    calendar: Calendar
    counts: Counts
    heard: int
    """The number of nodes that reported in the period, if only a zero."""
    vouched: bool
    """Whether the feed is known to have been running."""
    wide: bool
    """Whether an open incident reports a rise of all nodes."""
    baselines: Means
    denominators: Array
    population: Array


class Late(NamedTuple):
    """The changes that late events have made to some nodes' counts in a closed period."""

    calendar: Calendar
    nodes: NodeNumbers
    before: Array
    """The counts before the change. Where one is NaN, for unknown, `after` is what was added."""
    after: Array
    baselines: Means
    denominators: Array


@dataclass
class Row:
    """One period's counts by node, with all that the baseline model expected of them and may learn
    from them. A node's learnt mean is its own level, times its `base` (its denominator and seasonal
    factors), times the level that all nodes share."""

    calendar: Calendar
    outlook: Outlook
    counts: Counts
    denominators: Array
    """Each node's denominator in the period. Empty if the stream has none."""
    base: Array
    """By node, its denominator times its own seasonal factors."""
    levels: Array
    """The nodes' levels when the period closed, by reference and node."""
    stated: Array
    """By node, a mean that replaces the learnt one, or NaN. Empty if no node has one."""
    reported: Array
    """Marks the nodes whose count an incident accounts for: it is not learnt, and alerts no
    more."""
    unknown: Array
    """Marks the nodes whose count is missing. Such a count is held as 0, and so is its mean."""
    lesson: Array
    """By node, the count as the baseline may learn it, with outliers capped, or NaN if it may
    not."""
    common: Array = field(default_factory=lambda: np.ones(2))
    """The level that all nodes shared in the period, by reference."""
    factor: float = 1.0
    """A factor on all the period's means: for a backlog, or to take out a rise that is
    everywhere."""
    ratio: Ratio = Ratio(1.0, np.inf, 1.0)  # noqa: RUF009
    total: tuple[float, float] = (0.0, 0.0)
    """The total count that the common level learns, and what the slow levels expect of those
    nodes."""
    turned_out: float = 1.0
    """The common level in hindsight, which the nodes' levels are learnt against."""
    everywhere: bool = False
    """Whether all nodes rose together in the period by more than is ordinary."""
    wide: bool = False
    """Whether an incident already reports such a rise, so that `common` has all of it."""
    missing: bool = False
    backlog: int = 0
    """The number of missing periods just before this one, whose counts it may hold."""
    number: int = 0
    """The number of periods that the baseline had seen before this one."""

    @property
    def period(self) -> int:
        """The number of the scan period whose counts these are, in the scan's fixed numbering of
        all periods."""
        return self.calendar.period

    def reindex(self, sources: Array) -> None:
        self.counts, self.base = taken(self.counts, sources), taken(self.base, sources)
        self.levels, self.reported = taken(self.levels, sources), taken(self.reported, sources)
        self.lesson = taken(self.lesson, sources, np.nan)
        self.unknown = taken(self.unknown, sources, self.missing)
        if len(self.stated):
            self.stated = taken(self.stated, sources, np.nan)
        if len(self.denominators):
            self.denominators = taken(self.denominators, sources, 1)

    def means(self, reference: int, levels: Array | None = None) -> Array:
        """Return each node's expected count for this whole period. `reference` picks the fast
        forecast or the slow long-run baseline. `levels`, if given, replaces the nodes' learnt
        rates."""
        levels = self.levels[reference] if levels is None else levels
        common = self.common[reference]
        return _means(common, self.base, levels, self.stated, self.factor, self.unknown)

    def blank(self, period: int) -> "Row":
        """Return a placeholder for another period, with the same nodes and every count missing."""
        calendar, nobody = self.calendar._replace(period=period), np.zeros(len(self.counts), bool)
        nothing: dict[str, Any] = {"counts": nobody * 0.0, "reported": nobody, "unknown": ~nobody}
        return replace(self, calendar=calendar, stated=self.stated[:0], number=0, **nothing)

    def as_usual(self) -> "Row":
        """Return this period's data, with the expected counts put back to their usual overall level
        if an incident reports that all nodes' counts have risen together. Otherwise return it
        unchanged."""
        return replace(self, common=np.full(2, self.outlook.usual)) if self.wide else self

    def state(self, means: Means) -> None:
        """Override this period's modelled expected counts with the explicitly given `means`, by
        node, wherever those are not NaN."""
        if not np.isnan(means).all():
            self.stated = (
                np.where(np.isnan(means), self.stated, means) if len(self.stated) else means
            )

    @property
    def taught(self) -> Array:
        """A mask of the nodes whose counts in this period may train the baseline: those that are
        not missing, part of an incident, or otherwise ruled out."""
        return ~(self.reported | self.unknown | np.isnan(self.lesson))

    @property
    def claimed(self) -> bool:
        """Whether all nodes' counts rose together in this period and an incident already covers
        that, so that the baseline must not learn the rise as normal."""
        return self.wide or (
            self.everywhere and bool(3 * self.counts[self.reported].sum() > self.counts.sum())
        )

    @property
    def pace(self) -> float:
        """The weight, from 0 to 1, with which this period updates the moving averages. A quiet hour
        says little, and gets less."""
        busy = self.turned_out * self.outlook.seasonal / self.outlook.usual
        return min(1.0, 2 * busy + 1e-6) * (self.total[1] > 0)

    def for_nodes(self, arrived: Array | float) -> Lesson:
        """Return this period's counts and exposures by node, with which to update the moving
        averages behind the expected counts. `arrived` is the fraction of the period's counts that
        should have been reported by now."""
        counts, exposures = _taught(self.lesson, self.base, self.reported, self.unknown)
        exposures *= self.turned_out * arrived
        return Lesson(counts, exposures, self.pace)

    def for_common(self) -> Lesson:
        """Return this period's total count and exposure, as training data for the factor that
        scales all nodes' expected counts. It has no weight if an incident covers a rise of all
        nodes."""
        count, mass = (0.0, 0.0) if self.claimed else self.total
        return Lesson(
            np.array([count]),
            np.array([mass * self.outlook.seasonal + TINY]),
            min(1.0, 2 * self.outlook.seasonal) * (mass > 0),
        )


@dataclass
class Past:
    """A summary of a period that is too old to be scanned in any time window. It is kept so that
    the baseline can still be corrected if late counts come for that period."""

    common: float
    missing: bool
    reported: Array
    """The indices of the nodes whose counts an incident accounted for."""


@kernel
def _means(
    common: float, base: Array, levels: Array, stated: Array, factor: float, unknown: Mask
) -> Means:
    means = np.empty(len(base))
    for i in range(len(base)):
        given = len(stated) > 0 and not np.isnan(stated[i])
        mean = stated[i] if given else common * base[i] * levels[i]
        means[i] = 0.0 if unknown[i] else mean * factor
    return means


@kernel
def _taught(lesson: Array, base: Array, reported: Mask, unknown: Mask) -> tuple[Counts, Array]:
    counts, exposures = np.zeros(len(base)), np.zeros(len(base))
    for i in range(len(base)):
        if not (reported[i] or unknown[i] or np.isnan(lesson[i])):
            counts[i], exposures[i] = lesson[i], base[i]
    return counts, exposures
