"""What a scan expects of each period, and what it lets a period teach it."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from scanstats.arrays import Array, taken
from scanstats.errors import ScanError
from scanstats.history.baselines import SETTLED, Baselines, Calendar
from scanstats.history.dispersion import as_poisson
from scanstats.history.ranking import Ranking, poisson_tail
from scanstats.history.tide import Tide, common_ratio
from scanstats.statistics.likelihood import positive_means
from stream.scans.reading import Reading
from stream.scans.recent import Recent, Row
from stream.settings.scans import ScanSettings
from stream.times import DAY, WEEK, YEAR, Periods

PERMUTED = 28
"""The periods over which the permutation model takes its totals."""
REVISED = 64
"""A late count still corrects this many periods."""
_DRIFT = 1.2
"""How much a period may add to the level that an outbreak is followed against."""
_IMPLAUSIBLE = 13.0
"""Empty periods are missing data once their chance is below e to minus this: 2 in a million."""


def _cycles(length: float) -> list[tuple[float, int]]:
    """The span and the slots of each cycle below a year that is longer than a period."""
    return [(DAY, min(24, round(DAY / length)))] * (length <= DAY / 2) + [(WEEK, 7)] * (
        length <= DAY
    )


@dataclass
class Expectation:
    baselines: Baselines
    tide: Tide = field(default_factory=Tide)
    ranking: Ranking = field(default_factory=Ranking)
    learnt: list[int] = field(default_factory=list)
    """The recent periods that were learnt."""
    silence: float = 0.0
    """Minus the log of the chance of the present run of empty periods."""
    outage: int = 0
    """The periods that are missing in a row."""
    lulls: list[tuple[int, int]] = field(default_factory=list)
    """The first and last periods of the recent runs of empty ones."""
    ceilings: Array = field(default_factory=lambda: np.empty(0))
    """The most that the level of an incident's node may be taken for; infinite for other nodes."""
    ratio: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def new(cls, length: float) -> Self:
        cycles = [(slots, span / length) for span, slots in _cycles(length)]
        return cls(Baselines.new(cycles, YEAR / length))

    @property
    def settled(self) -> bool:
        return self.baselines.periods >= SETTLED

    def reindex(self, sources: Array) -> None:
        self.baselines.reindex(sources)
        self.ranking.reindex(sources)
        self.ceilings = taken(self.ceilings, sources, np.inf)

    def amend(self, recent: Recent, reading: Reading) -> None:
        """A late count goes into its row, and into the levels as far as an ordinary one would."""
        rows = {row.period: row for row in recent.rows}
        ceilings = _ceiling(self.baselines.means, self.baselines.spread.of(self.baselines.means))
        for period, name, before, after in sorted(reading.amendments, key=lambda a: a[:2]):
            node = recent.places[name]
            row = rows.get(period)
            if math.isnan(before):
                before = row.counts[node] if row else 0.0
                after += before
            if row:
                row.counts[node], row.missing = max(0.0, after), False
            if period in self.learnt:
                ceiling = ceilings[node] if self.settled else np.inf
                change = float(np.diff(np.clip([before, after], 0, ceiling))[0])
                self.baselines.revise(node, change, self.learnt[::-1].index(period))

    def row(self, settings: ScanSettings, recent: Recent, reading: Reading) -> Row:
        """The period with its expected counts. Raises `ScanError` if there can be none."""
        counts, baselines = np.maximum(recent.by_node(reading.counts, 0.0), 0), self.baselines
        means, doubt = baselines.expect(_calendar(settings.periods, reading.period))
        cycles = baselines.seasonal
        means = np.minimum(means, self.ceilings * cycles)
        levels = means / cycles if settings.baseline == "learnt" else np.nan * means
        missing = self._is_missing(settings.periods, reading)
        if settings.baseline != "learnt" and not missing:
            means, doubt = _conditional(settings, recent, reading, counts), 0 * doubt
        elif not missing:
            means = self._with_tide(settings, counts, means, doubt)
        if self.outage or not self.settled:
            levels = np.nan * means
        if reading.baselines:
            given = recent.by_node(reading.baselines, np.nan)
            known = ~np.isnan(given)
            if not self.settled and settings.baseline == "learnt":
                # Nothing is known of such a node, so it counts neither for nor against a cluster.
                means, counts = 0 * means, counts * known
            levels[known] = np.nan
            means, doubt = np.where(known, given, means), doubt * ~known
        if means.any() and counts.any() and (settings.compiled.relative or self.outage):
            factor = common_ratio(counts, means, baselines.spread.of(means) + doubt)[0]
            if not settings.compiled.relative:  # a backlog may come under the time of its arrival
                factor = min(max(factor, 1), self.outage + 1)
            means = means * (factor if factor > 1e-50 else counts.sum() / means.sum())
        means = positive_means(counts, means)
        dispersion = (
            baselines.spread.of(means) + doubt if settings.adjusted else np.ones(len(means))
        )
        ranks = np.empty(0)
        if settings.compiled.reads == "p":
            ranks = self.ranking.p_values(poisson_tail(*as_poisson(counts, means, dispersion)))
        reported = np.zeros(len(counts), bool)
        return Row(
            reading.period,
            counts,
            means,
            dispersion,
            recent.edges_of(reading),
            reported,
            ranks,
            levels,
            cycles,
            np.inf if settings.compiled.relative else self.tide.reach,
            missing,
        )

    def hold(self, nodes: Array, rows: list[Row]) -> None:
        """An outbreak is followed against the levels from before its first row."""
        self.ceilings[nodes] = np.fmin(
            self.ceilings[nodes], rows[0].levels[nodes] * _DRIFT ** (len(rows) - 1)
        )

    def learn(self, row: Row, watched: Array, accepted: Array) -> None:
        """The `watched` nodes of an incident only nudge their baselines while they stand out, until
        it has lasted so long that they are `accepted`."""
        self.ceilings = np.where(watched & ~accepted, self.ceilings * _DRIFT, np.inf)
        held = watched & row.reported
        backlog, self.outage = self.outage, self.outage + 1 if row.missing else 0
        if row.missing or backlog:
            return
        baselines, counts = self.baselines, row.counts
        if self.settled or held.any():
            nudge = np.sqrt(row.dispersion * row.means) / 2
            counts = (
                np.minimum(counts, _ceiling(row.means, row.dispersion)) if self.settled else counts
            )
            counts = np.where(held, np.clip(counts, row.means - nudge, row.means + nudge), counts)
            counts = np.where(accepted, row.counts, np.maximum(counts, 0))
        if baselines.periods >= 2:
            baselines.spread.learn(counts, row.means, ~(held | accepted))
        if self.settled:
            self.tide.learn(*self.ratio)
        if len(row.ranks) and self.settled:
            tails = poisson_tail(*as_poisson(row.counts, row.means, row.dispersion))
            self.ranking.learn(tails, ~(held | accepted))
        baselines.learn(counts)
        self.learnt = [*self.learnt, row.period][-REVISED:]

    def _with_tide(
        self, settings: ScanSettings, counts: Array, means: Array, doubt: Array
    ) -> Array:
        self.ratio = common_ratio(counts, means, self.baselines.spread.of(means) + doubt)
        return means * self.tide.factor(*self.ratio) if settings.adjusted else means

    def _is_missing(self, periods: Periods, reading: Reading) -> bool:
        """A lull that came at the same time of the last day or week, and ended, is expected."""
        period, lulls = reading.period, self.lulls
        if reading.counts or reading.vouched:
            self.silence = 0.0
            return False
        first = lulls.pop()[0] if lulls and lulls[-1][1] == period - 1 else period
        before = [period - round(span / periods.length) for span, _ in _cycles(periods.length)]
        usual = any(a <= earlier <= b for a, b in lulls for earlier in before)
        self.lulls = [*lulls, (first, period)][-50:]
        if not usual and self.baselines.periods >= 4:
            self.silence += self.baselines.surprise_at_none()
        return self.silence > _IMPLAUSIBLE


def _ceiling(means: Array, dispersion: Array) -> Array:
    """A higher count is learnt as this."""
    return np.asarray(means + 4 * np.sqrt(dispersion * means) + 2 * dispersion)


def _calendar(periods: Periods, period: int) -> Calendar:
    start, end = periods.start(period), periods.start(period + 1)
    middle = periods.on_the_wall((start + end) / 2)
    spans = [*(span for span, _ in _cycles(periods.length)), YEAR]
    return Calendar([middle % span / span % 1 for span in spans], (end - start) / periods.length)


def _conditional(settings: ScanSettings, recent: Recent, reading: Reading, counts: Array) -> Array:
    """The period's total, shared by population, or by the nodes' totals over recent periods."""
    if settings.baseline == "permutation":
        shares = counts + sum(row.counts for row in recent.rows[1 - PERMUTED :])
    else:
        shares = np.nan_to_num(recent.by_node(reading.columns.get("population", {}), 0.0))
        if not (shares.any() and shares.min() >= 0 and shares.max() < 1e200):
            raise ScanError("`baseline: population` needs a `population` of 0 or more on the nodes")
    return np.asarray(counts.sum() * shares / max(shares.sum(), 1e-300))
