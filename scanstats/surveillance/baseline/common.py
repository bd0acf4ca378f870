"""The level that all nodes share, which rises with the season and falls on a holiday."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.surveillance.baseline.cycles import Calendar, Cycle, Rhythm
from graphvigil.scanstats.surveillance.baseline.levels import Lesson, Levels
from graphvigil.scanstats.surveillance.control import FAST, SLOW, TINY, Control
from graphvigil.scanstats.surveillance.counts import Ratio

_DAYS = 9
"""The days of hourly levels kept: a week, today, and the one being cleared for tomorrow."""
_PRIOR = np.ones(1)


class Outlook(NamedTuple):
    """The forecast of the level that all nodes share in a period, before its counts are known."""

    forecast: float
    usual: float
    """The common level that the slow reference expects."""
    seasonal: float
    """The factor of the daily, weekly and yearly cycles, which `forecast` and `usual` include."""


@dataclass
class Common:
    """Models the factor that all nodes' counts share in a period, such as a seasonal rise or a
    holiday's dip.

    Left in the counts, a common rise would make clusters of the largest allowed size, and hide
    local ones.

    The factor is forecast like any series, and then corrected by the period's own counts with the
    gain of a local-level filter (Harvey, 1989), but only as far as such changes usually go.
    """

    levels: Levels
    cycles: list[Cycle]
    errors: Array = field(default_factory=lambda: np.array([[0.1, 0.1], [1.0, 1.0]]))
    """Decayed sums of the squared errors of the log level, and of their weights, by reference."""
    fits: Array = field(default_factory=lambda: np.zeros(2))
    """Decayed sums of the counts that the nodes have learnt, and of the values fitted to them."""
    hours: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """The highest common level by hour and recent day. Empty unless periods are shorter than a
    day."""
    noise: float = 1.0
    """The variance-to-mean ratio of the total count of all nodes."""

    @classmethod
    def new(cls, control: Control, rhythm: Rhythm) -> Self:
        cycles = [Cycle.new(*cycle, i, 1) for i, cycle in enumerate(rhythm.cycles)]
        if len(cycles) > 1:  # A weekend's hours differ from a working day's.
            (hours, _), (days, week) = rhythm.cycles
            cycles.append(Cycle.new(hours * days, week, 1, 1))
        cycles.append(Cycle.new(max(1, min(52, int(rhythm.year))), rhythm.year, -1, 1))
        seen = np.full((rhythm.cycles[0][0] if len(rhythm.cycles) > 1 else 0, _DAYS), np.nan)
        return cls(Levels.new(control.memories, 1), cycles, hours=seen)

    @property
    def bias(self) -> float:
        """A factor of at least 1 on the total count of all nodes, which makes up for the outliers
        left out of that total. Without it, the learnt levels would drift."""
        credit = 10.0
        return max(1.0, float((self.fits[0] + credit) / (self.fits[1] + credit)))

    def learn_level(self, outlook: Outlook, lesson: Lesson) -> None:
        """Learn a period's total. A season that stays away does not lower the slow level, or the
        rest of the year would look like a rise."""
        self.levels.learn(lesson)
        if (seasonal := outlook.seasonal) > 1:
            exposure = lesson.exposures[0]
            came = lesson.counts[0] * seasonal / (exposure * outlook.usual)
            self.levels.sums[1, -1] -= exposure * (1 - min(1.0, max(came, 1 / seasonal)))

    def learn_bias(self, control: Control, total: float, fitted: float) -> None:
        self.fits = (1 - 1 / control.memories[1]) * self.fits + [total, fitted / self.bias]

    def spread(self, reference: int) -> float:
        """Return the variance of the log of the level that all nodes share, beyond the counts'
        noise. `reference` says around what: the fast forecast, or the slow level."""
        return max(0.0, float(self.errors[0, reference] / self.errors[1, reference]))

    def expect(
        self, control: Control, calendar: Calendar, guarded: Iterable[Lesson]
    ) -> tuple[Outlook, Array]:
        """Forecast the factor that scales all nodes' expected counts in a period, season included.
        Also returns the moving averages from which the forecast was mixed."""
        noise = np.array([self.noise])
        seasonal = math.prod(float(cycle.factors(calendar, noise)[0]) for cycle in self.cycles)
        guesses = self.levels.guesses(guarded, _PRIOR, 1.0)
        fast, slow = self.levels.mixed(control, guesses)[0], self.levels.slow(_PRIOR, 1.0)[0]
        return Outlook(float(fast) * seasonal, float(slow) * seasonal, seasonal), guesses

    def corrected(self, control: Control, outlook: Outlook, ratio: Ratio) -> float:
        """Estimate the factor that all nodes' counts share in a period, as from a season or a
        holiday: the forecast in `outlook`, moved toward the `ratio` of observed to expected counts
        as far as several nodes support that. A clear return toward the usual level is no
        surprise, however far the forecast had fallen."""
        back = max(0.0, min(ratio.value, outlook.usual / outlook.forecast) - 1)
        clear = back**2 - control.ordinary**2 * control.caution * ratio.variance
        spread = max(self.spread(FAST), clear)
        variance = control.caution * ratio.variance / max(1.0, ratio.value / control.outlier)
        gain = spread / (spread + variance + TINY) * (1 - 1 / ratio.nodes)
        return max(outlook.forecast * (1 + gain * (ratio.value - 1)), outlook.forecast * 1e-3)

    def limits(self, control: Control, calendar: Calendar, outlook: Outlook, ratio: Ratio) -> Array:
        """Return the highest graph-wide level of counts that is still normal in a period, as two
        limits: one for the fast forecast, and one for the slow long-run baseline.

        A return to the usual level is always normal. So is a level reached at this hour on two
        recent days, or on one day if only one is known.
        """
        reach = [math.exp(control.ordinary * math.sqrt(self.spread(r))) for r in (FAST, SLOW)]
        fast = max(outlook.forecast * reach[FAST], outlook.usual)
        # A few cases cannot tell a rise of all nodes from the outbreaks of one or two.
        few = min(control.caution * ratio.variance * outlook.forecast / outlook.usual, 1e9)
        rise = min(reach[SLOW], control.surge) ** (1 / (1 + few**2))
        limits = np.array([fast, min(fast, outlook.usual * rise)])
        if not self.hours.size:
            return limits
        hour, day = self._place(calendar)
        earlier = np.sort(np.delete(self.hours[hour], day))
        known = earlier[~np.isnan(earlier)][-2:]
        return np.maximum(limits, control.raised * known[0]) if len(known) else limits

    def note(self, calendar: Calendar, level: float) -> None:
        """Record a period's `level`, the factor that all nodes' counts share, in the table of
        highest levels by hour and day. Unusual periods are recorded too."""
        if self.hours.size:
            hour, day = self._place(calendar)
            self.hours[hour, day] = np.fmax(self.hours[hour, day], level)
            self.hours[hour, (day + 1) % self.hours.shape[1]] = np.nan

    def _place(self, calendar: Calendar) -> tuple[int, int]:
        day = round(calendar.period / self.cycles[0].periods - calendar.phases[0] - 0.25)
        return int(calendar.phases[0] * len(self.hours)), day % self.hours.shape[1]

    def learn_errors(self, control: Control, outlook: Outlook, ratio: Ratio, total: float) -> None:
        """Update, from one period, the estimates of how far the overall level of all nodes' counts
        strays from its forecast and from its usual value. `ratio` is the period's observed over
        forecast level, and `total` is the count that was forecast."""
        if ratio.variance == math.inf:
            return
        level = self.corrected(control, outlook, ratio)
        fast = (ratio.value - 1) ** 2
        most = control.ordinary**2 * (ratio.variance + max(0.01, self.spread(FAST)))
        weight = 1 / (1 + 4 * ratio.variance) ** 2
        slow = min(
            math.log(level / outlook.usual) ** 2, control.ordinary**2 * max(0.01, self.spread(SLOW))
        )
        self.errors *= 1 - np.maximum(1 / control.spread_memory, 0.5 / (self.errors[1] + 4))
        self.errors += [[weight * (min(fast, most) - ratio.variance), slow], [weight, 1]]
        self.noise = max(1.0, total * (ratio.variance + self.spread(FAST)))
