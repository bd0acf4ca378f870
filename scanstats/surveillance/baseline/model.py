"""All that a scan has learnt about the counts to expect."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Means, NodeNumbers
from graphvigil.scanstats.surveillance.baseline.common import Common, Outlook
from graphvigil.scanstats.surveillance.baseline.cycles import Calendar, Cycle, Rhythm
from graphvigil.scanstats.surveillance.baseline.dispersion import Dispersion
from graphvigil.scanstats.surveillance.baseline.lateness import Lateness
from graphvigil.scanstats.surveillance.baseline.levels import Levels
from graphvigil.scanstats.surveillance.baseline.precedents import Precedents
from graphvigil.scanstats.surveillance.baseline.rows import Past, Row
from graphvigil.scanstats.surveillance.baseline.silence import EmptyRuns
from graphvigil.scanstats.surveillance.control import FAST, SLOW, TINY, Control
from graphvigil.scanstats.surveillance.reordering import taken

NONE = np.empty(0)


class Design(NamedTuple):
    """The form of a live scan's model, as the detector's settings determine it."""

    control: Control
    rhythm: Rhythm
    window: int
    source: Literal["learnt", "population", "permutation"] = "learnt"
    adjusted: bool = True
    """Whether counts are scaled for their dispersion, and a common change is taken out."""
    relative: bool = False
    """Whether the statistic compares a set with the other nodes, and so ignores a rise
    everywhere."""

    @property
    def learns_levels(self) -> bool:
        """Whether counts are judged against levels learnt from each node's own history, and so
        against both a fast forecast and a slow reference."""
        return self.adjusted and self.source == "learnt"

    @property
    def first_scanned(self) -> int:
        """The number of periods that a live scan learns before it scans any. That is the whole
        warm-up if the test cannot allow for uncertain levels, if counts are bursty, or if periods
        are shorter than a day, where no allowance covers the morning's rise."""
        early = self.learns_levels and not self.control.bursty and len(self.rhythm.cycles) < 2
        return math.ceil(self.control.settled / 2) if early else self.control.warm_up

    def scans(self, row: Row) -> bool:
        """Whether a period has expected counts that are sound enough to scan it against."""
        if row.number >= self.control.settled:
            return True
        given = len(row.stated) or self.source == "population"
        return bool(given or row.number >= self.first_scanned)


@dataclass
class Pass:
    """Temporary values that the model of expected counts needs while it processes one period, such
    as the share of counts that should have been reported so far. They are not saved."""

    period: int = 0
    arrived: Array = field(default_factory=lambda: NONE)
    """By a period's age and by node, the share of its counts that should have been reported by
    now."""
    doubt: Array = field(default_factory=lambda: NONE)
    """By node, the variance of its estimated level, divided by the square of that level."""
    guesses: tuple[Array, Array] = NONE, NONE
    """The moving averages that the nodes' forecasts, and the common level's, were mixed from."""
    proven: Array | bool = True
    """Marks the nodes that have a say in the common level: all but newcomers that have not been
    counting, whose levels are mere guesses."""
    late: dict[int, Array] = field(default_factory=dict)
    """By delay and node, the counts that have just come for earlier periods."""

    def share(self, row: Row) -> Array | float:
        """Return the fraction of the counts of the period in `row` that should have been reported
        by now, given the usual reporting delays."""
        age = self.period - row.period
        return self.arrived[age] if age < len(self.arrived) else 1.0


@dataclass
class Baseline:
    """The model of the counts to expect at each node. It gives two references: a fast forecast, and
    a slow level that leaves out the latest periods, the guard band.

    The fast one follows seasons and waves, and so would follow a growing outbreak too. The slow one
    learns a period only once it has left the guard band, by when an incident has had time to
    account for it (Noufaily and others, 2013). Each period goes through `expecting.expect`,
    `amending.amend` and `learning.learn`.
    """

    levels: Levels
    cycles: list[Cycle]
    common: Common
    spreads: list[Dispersion] = field(default_factory=lambda: [Dispersion(), Dispersion()])
    """The dispersion of counts around the fast reference, and around the slow one."""
    peaks: Precedents = field(default_factory=Precedents)
    dips: Precedents = field(default_factory=Precedents)
    lateness: Lateness = field(default_factory=Lateness)
    silence: EmptyRuns = field(default_factory=EmptyRuns)
    denominators: Array = field(default_factory=lambda: np.empty(0))
    """The last denominator that each node gave, or NaN."""
    volumes: Array = field(default_factory=lambda: np.empty(0))
    """The moving average of each node's denominators, in the periods that it has learnt."""
    ages: Array = field(default_factory=lambda: np.empty(0, np.int32))
    """The periods since each node first appeared; high for those that were there from the start."""
    arrivals: Array = field(default_factory=lambda: np.zeros(2))
    """The counts and exposures of new nodes, in the periods just after their first."""
    running: Array = field(default_factory=lambda: np.empty(0, bool))
    """Whether each node stood out in the last period that was learnt."""
    rows: list[Row] = field(default_factory=list)
    guarded: int = 0
    """The number of the latest `rows` that are in the guard band, and so not yet learnt for
    good."""
    past: dict[int, Past] = field(default_factory=dict)
    periods: int = 0
    """The number of periods seen so far, without those whose data was missing."""

    def __post_init__(self) -> None:
        self.now = Pass()

    @classmethod
    def new(cls, design: Design) -> Self:
        """Build an untrained model of expected counts, which has seen no node and no period."""
        control, rhythm = design.control, design.rhythm
        cycles = [Cycle.new(*cycle, i) for i, cycle in enumerate(rhythm.cycles)]
        if rhythm.year < 367:  # Shorter periods are too many for a node's level to span a year.
            cycles.append(Cycle.new(max(1, min(26, int(rhythm.year))), rhythm.year, -1))
        return cls(Levels.new(control.memories), cycles, Common.new(control, rhythm))

    def reindex(self, control: Control, sources: Array, targets: Array) -> None:
        """Reorder all the arrays by node, after nodes have come or gone. `sources` has each node's
        former index, or -1 for a new one, and `targets` is the reverse.

        A new node starts at the level that others have kept up after they first counted.
        """
        longest = self.levels.sums[1].max(axis=-1, initial=0)
        parts: list[Levels | Lateness | Cycle | Dispersion | Row] = [self.levels, self.lateness]
        parts += *self.cycles, *self.spreads, *self.rows
        for part in parts:
            part.reindex(sources)
        self.peaks.reindex(sources, targets)
        self.dips.reindex(sources, targets)
        self.denominators = taken(self.denominators, sources, np.nan)
        self.volumes = taken(self.volumes, sources, np.nan)
        self.running = taken(self.running, sources)
        self.ages = taken(self.ages, sources, 0 if self.periods else control.revised)
        for past in self.past.values():
            past.reported = targets[past.reported][targets[past.reported] >= 0]
        if np.isnan(self.denominators).all():
            batch, (counts, exposure) = self.spreads[FAST].batch, self.arrivals
            level = (counts + batch) / (exposure + longest[-1] + TINY)
            exposures = np.minimum(longest, max(1.0, batch / level))
            self.levels.sums[..., sources < 0] = np.array([level * exposures, exposures])[..., None]

    def due(self, reference: int, row: Row) -> Array:
        """Return the count that each node should have reported by now for one period (`row`),
        allowing for reporting delays. `reference` picks the fast or the slow baseline."""
        means = row.means(reference)
        return means * self.now.share(row) if len(self.now.arrived) else means

    def dispersion(self, control: Control, reference: int, means: Means) -> Array:
        """Return the variance-to-mean ratio of counts with these `means`, including the uncertainty
        in each node's estimated rate. `reference` picks the fast or the slow baseline."""
        return np.asarray(self.spreads[reference].of(control, means) + means * self.now.doubt)

    def doubt(self, control: Control, credit: float, periods: int) -> Array:
        """Return the uncertainty of each node's estimated rate of counts, as a relative variance,
        after learning from so many `periods` with a prior worth `credit` counts. It is larger
        during the scan's warm-up, when little is known of the noise."""
        youth = max(0.0, control.warm_up / max(1, periods) - 1)
        sampling = self.spreads[FAST].batch / (self.levels.sums[0, -1] + credit)
        return np.asarray(sampling + control.widening * youth)

    def learn_claimed(self, nodes: NodeNumbers) -> None:
        """Train the baseline after all on these nodes' recent counts, which were withheld because
        they belonged to an incident. The rise has turned out to affect all nodes, so the counts are
        learnt as shares of each period's total."""
        for row in self.rows[-self.guarded :]:
            exposures, claimed = row.base * ~row.unknown, np.zeros(len(row.counts), bool)
            claimed[nodes], counts = row.reported[nodes], np.maximum(row.counts, 0)
            common = counts.sum() / (exposures @ row.levels[SLOW] + TINY)
            self.levels.revise(counts * claimed, exposures * claimed * common, 0)

    def accept_everywhere(self, control: Control) -> None:
        """Accept a lasting rise in the counts of all nodes as normal: the overall level of the last
        few periods becomes the one that the baseline expects."""
        recent = [row.turned_out / row.outlook.seasonal for row in self.rows[-control.guard :]]
        sums, noise = self.common.levels.sums, np.array([self.common.noise])
        season = self.common.cycles[-1].forget(np.arange(1), self.rows[-1].calendar, noise)
        sums[0] = sums[1] * np.median(recent) * season

    def resume(self, design: Design) -> None:
        """Rebuild the working values in `now` for the newest period, so that periods which have
        already been learnt can be scanned again."""
        control, newest = design.control, self.rows[-1]
        batch, rates = self.spreads[FAST].batch, ~np.isnan(self.denominators)
        doubt = self.doubt(control, self.levels.prior(control, batch, rates)[1], newest.number)
        doubt *= design.source == "learnt"
        doubt *= np.isnan(newest.stated) if len(newest.stated) else 1
        self.now = Pass(newest.period, self.lateness.arrived(control), doubt)

    def accept(self, control: Control, nodes: NodeNumbers, levels: Array) -> None:
        """Make `levels` the normal levels of these nodes from now on. Their seasons are forgotten,
        as those have taken the rise for one."""
        sums, row = self.levels.sums, self.rows[-1]
        if len(nodes) and self.cycles and (year := self.cycles[-1]).phase < 0:
            noise = self.spreads[SLOW].of(control, row.means(SLOW))
            levels = levels * year.forget(nodes, row.calendar, noise)
        sums[0][:, nodes] = sums[1][:, nodes] * levels
        row.reported[nodes] = True  # No window holds them to a level from before.

    def row(
        self, control: Control, calendar: Calendar, outlook: Outlook, counts: Counts, levels: Array
    ) -> Row:
        """Build the baseline model's record of one period, from its `counts` by node (NaN if
        missing), the nodes' learnt rates, `levels`, and the forecast of their shared level,
        `outlook`. Its expected counts are not yet fitted to those counts."""
        known, unknown, nodes = ~np.isnan(self.denominators), np.isnan(counts), len(counts)
        denominators = np.where(known, self.denominators, 1.0)
        # A daily report is no smaller on a day of 23 hours, though a stream of events is.
        base = denominators * max(1.0, calendar.length)
        if self.cycles:
            noise = self.spreads[SLOW].of(control, levels[SLOW] * base * outlook.usual)
            for cycle in self.cycles:
                base *= cycle.factors(calendar, noise)
        return Row(
            calendar=calendar,
            outlook=outlook,
            counts=np.where(unknown, 0.0, counts),
            denominators=denominators.astype(np.float32) if known.any() else NONE,
            base=base.astype(np.float32),
            levels=levels.astype(np.float32),
            stated=NONE,
            reported=np.zeros(nodes, bool),
            unknown=unknown,
            lesson=np.full(nodes, np.nan, np.float32),
            common=np.full(2, outlook.forecast),
            turned_out=outlook.forecast,
            number=self.periods,
        )
