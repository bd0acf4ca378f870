"""Expected counts by node, learnt from earlier periods.

The whole graph's total is forecast first. A node's forecast then follows that total, or only its
cycles, whichever has served it better, and has a level, a trend and cycles of its own on top.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import taken
from graphvigil.scanstats.history.cycles import Cycle
from graphvigil.scanstats.history.dispersion import Dispersion, sizes_of
from graphvigil.scanstats.history.forecast import Forecast

SETTLED = 7
"""Periods after which forecasts are worth scanning against."""
_ONE = np.ones(1)


@dataclass(frozen=True)
class Calendar:
    """Where a period lies in each cycle that is longer than it, as a share from 0 up to 1."""

    phases: list[float]
    length: float = 1.0
    """As a share of the usual length, which differs when clocks change."""


@dataclass
class Baselines:
    """Call `expect` for each period, and then `learn` unless it is to be passed over."""

    total: Forecast
    nodes: Forecast
    total_spread: Dispersion = field(default_factory=Dispersion)
    spread: Dispersion = field(default_factory=Dispersion)
    means: Array = field(default_factory=lambda: np.zeros(0))
    total_mean: Array = field(default_factory=lambda: np.zeros(1))
    length: float = 1.0
    periods: int = 0

    @classmethod
    def new(cls, cycles: list[tuple[int, float]], year: float) -> Self:
        """`cycles` gives the slots and the periods of each one below a year, `year` its periods."""
        total, nodes = ([Cycle.new(*cycle, i) for i, cycle in enumerate(cycles)] for _ in range(2))
        if len(cycles) > 1:  # A weekend's hours differ from a working day's.
            total.append(Cycle.new(cycles[0][0] * cycles[1][0], cycles[1][1], 1))
        total.append(Cycle.new(max(1, min(52, int(year))), year, len(cycles), year > 13))
        nodes.append(Cycle.new(max(1, min(13, int(year))), year, len(cycles)))
        baselines = cls(
            Forecast.new([2, 6, 25, 150], 1, total), Forecast.new([5, 20, 150], 2, nodes)
        )
        baselines.total.reindex(np.array([-1]))
        baselines.total_spread.reindex(np.array([-1]))
        return baselines

    def reindex(self, sources: Array) -> None:
        self.nodes.reindex(sources)
        self.spread.reindex(sources)
        self.means = taken(self.means, sources)

    def expect(self, calendar: Calendar) -> tuple[Array, Array]:
        """The means, and what their own uncertainty adds to a count's dispersion."""
        self.length = calendar.length
        noise = self.total_spread.of(self.total_mean)
        self.total_mean = self.total.expect(
            _slots(self.total, calendar), self.length * _ONE, noise, 1.0
        )[0]
        drivers = np.append(self.total_mean, self.length * self.total.seasonal)
        noise = self.spread.of(self.means)
        means, cases = self.nodes.expect(
            _slots(self.nodes, calendar), drivers, noise, self.spread.batch
        )
        self.means = means if self.periods else np.zeros(len(means))
        return self.means, self.means / cases

    @property
    def seasonal(self) -> Array:
        """What the calendar makes of each node in the period that was last expected."""
        return np.asarray(self.length * self.total.seasonal * self.nodes.seasonal + 1e-300)

    def learn(self, counts: Array) -> None:
        total, judged = counts.sum(keepdims=True), self.periods >= 2
        pace = min(1.0, 2 * float(self.total.seasonal[0]))
        sizes = sizes_of(self.total_mean, self.total_spread.of(self.total_mean))
        self.total.learn(total, self.length * _ONE, sizes if judged else None, pace)
        turned_out = 0.9 * total + 0.1 * self.total_mean if self.periods else total + 0.05
        drivers = np.append(turned_out, self.length * self.total.seasonal)
        sizes = sizes_of(self.means, self.spread.of(self.means))
        self.nodes.learn(counts, drivers, sizes if judged else None, pace)
        if judged:
            self.total_spread.learn(total, self.total_mean, np.ones(1, bool))
        self.periods += 1

    def revise(self, nodes: Array, changes: Array, age: int) -> None:
        """Correct the counts that were learnt `age` periods before the last."""
        self.total.revise(np.zeros(1, int), changes.sum(keepdims=True), age)
        self.nodes.revise(nodes, changes, age)


def _slots(forecast: Forecast, calendar: Calendar) -> list[int]:
    return [int(calendar.phases[cycle.phase] * len(cycle.factors)) for cycle in forecast.cycles]
