"""What a scan expects of each period, and what it lets a period teach it."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import taken
from graphvigil.scanstats.errors import ScanError
from graphvigil.scanstats.history.baselines import SETTLED, Baselines
from graphvigil.scanstats.history.dispersion import as_poisson, deviance, sizes_of
from graphvigil.scanstats.history.lateness import LAGS, Lateness
from graphvigil.scanstats.history.precedents import Precedents
from graphvigil.scanstats.history.ranking import Ranking, poisson_tail
from graphvigil.scanstats.history.tide import Tide, common_ratio
from graphvigil.scanstats.statistics.likelihood import positive_means
from graphvigil.stream.detectors.scan.calendar import calendar_of, cycles_of, lags_of
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.recent import Recent, Row
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.detectors.scan.silence import Silence
from graphvigil.stream.events.times import YEAR

PERMUTED = 28
"""The periods over which the permutation model takes its totals."""
REVISED = 64
"""A late count still corrects this many periods."""
HELD_PERIODS = 21
"""A node that stays far from its baseline is kept from teaching it for this long."""
_DRIFT = 1.2
"""How much a period may add to the level that an outbreak is followed against."""
_DIP = 8.0
"""The likelihood ratio past which a low count looks like a node that has stopped reporting."""


@dataclass
class Expectation:
    """For each period, call `amend`, `row` and `learn`."""

    baselines: Baselines
    lags: list[int]
    tide: Tide = field(default_factory=Tide)
    ranking: Ranking = field(default_factory=Ranking)
    lateness: Lateness = field(default_factory=Lateness)
    silence: Silence = field(default_factory=Silence)
    peaks: Precedents = field(default_factory=Precedents)
    dips: Precedents = field(default_factory=Precedents)
    learnt: list[int] = field(default_factory=list)
    """The recent periods that were learnt."""
    outage: int = 0
    """The periods that are missing in a row."""
    ceilings: Array = field(default_factory=lambda: np.empty(0))
    """The most that the level of an incident's node may be taken for; infinite for other nodes."""
    ratio: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def new(cls, length: float) -> Self:
        cycles = [(slots, span / length) for span, slots in cycles_of(length)]
        return cls(Baselines.new(cycles, YEAR / length), lags_of(length))

    @property
    def settled(self) -> bool:
        return self.baselines.periods >= SETTLED

    def reindex(self, sources: Array) -> None:
        for part in (self.baselines, self.ranking, self.lateness, self.peaks, self.dips):
            part.reindex(sources)
        self.ceilings = taken(self.ceilings, sources, np.inf)

    def amend(self, recent: Recent, reading: Reading) -> None:
        """A late count goes into its row, and into the levels as far as an ordinary one would.
        There it takes the place of what was put in for the counts that were still to come."""
        rows, baselines, late = {row.period: row for row in recent.rows}, self.baselines, []
        ceilings = _ceiling(baselines.means, baselines.spread.of(baselines.means))
        for period, name, before, after in sorted(reading.amendments, key=lambda a: a[:2]):
            node, row = recent.places[name], rows.get(period)
            if math.isnan(before):
                before = row.counts[node] if row else 0.0
                after += before
            if row:
                row.counts[node], row.missing = max(0.0, after), False
            if period in self.learnt:
                usual = self.settled and self.lateness.sums[:, node].any()
                change = float(
                    np.diff(np.clip([before, after], 0, ceilings[node] if usual else None))[0]
                )
                baselines.revise(np.array([node]), np.array([change]), self._age(period))
                late += [(reading.period - period, node, change)] * (
                    reading.period - period <= LAGS
                )
        if late:
            self.lateness.add_late(*map(np.array, zip(*late, strict=True)))
        arrived = self.lateness.arrived()
        for row in (row for row in recent.rows if (row.arrived < 1).any()):
            age = reading.period - row.period
            now = np.maximum(row.arrived, arrived[age] if age < len(arrived) - 1 else 1.0)
            if row.period in self.learnt:
                baselines.revise(
                    np.arange(len(now)), (row.arrived - now) * row.means, self._age(row.period)
                )
            row.arrived = now

    def row(self, settings: ScanSettings, recent: Recent, reading: Reading) -> Row:
        """The period with its expected counts. Raises `ScanError` if there can be none."""
        counts, baselines = recent.by_node(reading.counts, 0.0), self.baselines
        counts = np.maximum(counts, 0) if settings.compiled.of_rates else counts
        means, doubt = baselines.expect(calendar_of(settings.periods, reading.period))
        cycles, arrived = baselines.seasonal, self.lateness.arrived()[:1].prod(axis=0)
        means = np.minimum(means, self.ceilings * cycles)
        learnt = settings.baseline == "learnt"
        levels = means / cycles if learnt and self.settled and not self.outage else np.nan * means
        missing = self.silence.is_missing(reading, counts / arrived, baselines, self.lags)
        if learnt and not missing:
            self.ratio = common_ratio(
                counts, means * arrived, self._dispersion(means * arrived) + doubt
            )
            tide = self.tide.factor(*self.ratio) if settings.adjusted else 1.0
            # A daily report is no smaller on a day of 23 hours, though a stream of events is.
            means = means * np.median([tide, self.ratio[0], tide / baselines.length])
            precedent = np.minimum(self.peaks.highest(reading.period, self.lags)[1], counts)
            levels[precedent > means] = np.nan
            means = np.maximum(means, precedent)
        elif not missing:
            means, doubt = _conditional(settings, recent, reading, counts, arrived), 0 * doubt
        if reading.baselines:
            given = recent.by_node(reading.baselines, np.nan)
            known = ~np.isnan(given)
            if learnt and not self.settled:
                # Nothing is known of such a node, so it counts neither for nor against a cluster.
                means, counts = 0 * means, counts * known
            levels[known] = np.nan
            means, doubt = np.where(known, given, means), doubt * ~known
        if means.any() and counts.any() and (settings.compiled.relative or self.outage):
            factor = common_ratio(counts, means * arrived, self._dispersion(means) + doubt)[0]
            if not settings.compiled.relative:  # a backlog may come under the time of its arrival
                factor = min(max(factor, 1), self.outage + 1)
            means = means * (factor if factor > 1e-50 else abs(counts).sum() / means.sum())
        means = positive_means(counts, means)
        dispersion = self._dispersion(means) + doubt if settings.adjusted else np.ones(len(means))
        ranks = np.empty(0)
        if settings.compiled.reads == "p":
            ranks = self.ranking.p_values(
                poisson_tail(*as_poisson(counts, means * arrived, dispersion))
            )
        reach = np.inf if settings.compiled.relative else self.tide.reach
        edges, reported = recent.edges_of(reading), np.zeros(len(counts), bool)
        return Row(
            reading.period,
            counts,
            means,
            arrived,
            dispersion,
            edges,
            reported,
            ranks,
            levels,
            cycles,
            reach,
            missing,
        )

    def hold(self, nodes: Array, rows: list[Row]) -> None:
        """An outbreak is followed against the levels from before its first row."""
        before = rows[0].levels[nodes] * _DRIFT ** (len(rows) - 1)
        self.ceilings[nodes] = np.fmin(self.ceilings[nodes], before)

    def learn(self, row: Row, watched: Array, accepted: Array) -> None:
        """The `watched` nodes of an incident only nudge their baselines while they stand out, until
        it has lasted so long that they are `accepted`."""
        self.ceilings = np.where(watched & ~accepted, self.ceilings * _DRIFT, np.inf)
        backlog, self.outage = self.outage, self.outage + 1 if row.missing else 0
        if row.missing or backlog:
            return
        baselines, means = self.baselines, row.means * row.arrived
        counts, ordinary = self._lesson(row, means, watched, accepted)
        if baselines.periods >= 2:
            baselines.spread.learn(counts, means, ordinary)
        if self.settled and ordinary.mean() > 0.5:
            self.tide.learn(*self.ratio)
        if len(row.ranks) and self.settled:
            self.ranking.learn(
                poisson_tail(*as_poisson(row.counts, means, row.dispersion)), ordinary
            )
        baselines.learn(counts + (row.means - means))
        self.lateness.add_timely(counts)
        self.learnt = [*self.learnt, row.period][-REVISED:]

    def _lesson(
        self, row: Row, means: Array, watched: Array, accepted: Array
    ) -> tuple[Array, Array]:
        """The counts to learn, and which of them also show how much counts vary."""
        counts, period, held = np.maximum(row.counts, 0), row.period, watched & row.reported
        if self.baselines.periods < 2 and not held.any():
            return counts, ~held
        dispersion = np.maximum(row.dispersion, self._dispersion(means))
        ceiling, nudge = _ceiling(means, dispersion), np.sqrt(dispersion * means) / 2
        high = (counts > ceiling) | (held & (counts > means))
        low = (counts < means / 2) & (deviance(counts, means, sizes_of(means, dispersion)) > _DIP)
        recurs = high & (self.peaks.highest(period, self.lags)[0] >= 0)
        recurs |= low & (self.dips.highest(period, self.lags)[0] >= 0)
        self.peaks.note(period, high, watched, counts, self.lags)
        self.dips.note(period, low, low, counts, self.lags)
        lasted = period - self.dips.since >= HELD_PERIODS
        if self.settled:
            lesson = np.where(low, means, np.minimum(counts, ceiling))
        else:  # Forecasts are poor yet, so only a lone spike is doubted.
            lesson = np.minimum(counts, 3 * ceiling) if 4 * high.sum() < len(high) else counts
        lesson = np.where(held, np.clip(counts, means - nudge, means + nudge), lesson)
        whole = accepted | recurs | lasted
        return np.where(whole, counts, np.maximum(lesson, 0)), ~(
            held | whole | (low & self.settled)
        )

    def _dispersion(self, means: Array) -> Array:
        return self.baselines.spread.of(means)

    def _age(self, period: int) -> int:
        return self.learnt[::-1].index(period)


def _ceiling(means: Array, dispersion: Array) -> Array:
    """A higher count is learnt as this."""
    return np.asarray(means + 4 * np.sqrt(dispersion * means) + 2 * dispersion)


def _conditional(
    settings: ScanSettings, recent: Recent, reading: Reading, counts: Array, arrived: Array
) -> Array:
    """The period's total, shared by population, or by the nodes' totals over recent periods."""
    if settings.baseline == "permutation":
        past = (
            np.where(row.reported, row.means, row.counts) for row in recent.rows[1 - PERMUTED :]
        )
        shares = np.maximum(counts + sum(past), 0)
    else:
        shares = np.nan_to_num(recent.by_node(reading.columns.get("population", {}), 0.0))
        if not (shares.any() and shares.min() >= 0 and shares.max() < 1e200):
            raise ScanError("`baseline: population` needs a `population` of 0 or more on the nodes")
    return np.asarray(np.maximum(counts, 0).sum() * shares / max(shares @ arrived, 1e-300))
