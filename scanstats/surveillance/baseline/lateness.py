"""Learns reporting delays: the share of each node's counts that has usually arrived so many periods
after their own period closed."""

from dataclasses import dataclass, field

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.surveillance.control import TINY, Control
from graphvigil.scanstats.surveillance.reordering import taken


@dataclass
class Lateness:
    """The distribution of reporting delays, as in nowcasting (Lawless, 1994).

    Without it, the newest period would always look low, and the ones before it high.
    """

    sums: Array = field(default_factory=lambda: np.zeros((1, 0), np.float32))
    """Decayed counts by delay and node. There is one row until a count has come late."""
    batches: float = 0.0
    """A decayed count of the recent periods in which any count came late."""
    periods: int = 0

    def reindex(self, sources: Array) -> None:
        self.sums = taken(self.sums, sources)

    def learn(self, control: Control, timely: Array, late: dict[int, Array]) -> None:
        """Update the distribution of reporting delays with the counts by node that came during one
        period: the `timely` ones for that period, and the `late` ones, keyed by their delay in
        periods."""
        kept = 1 - 1 / control.memories[1]
        late = {lag: more for lag, more in late.items() if lag < control.guard and more.any()}
        if late:
            self.sums = np.pad(self.sums, ((0, control.guard - len(self.sums)), (0, 0)))
        self.sums *= kept
        for lag, counts in {0: timely, **late}.items():
            self.sums[lag] += counts
        self.batches, self.periods = kept * self.batches + bool(late), self.periods + 1

    def arrived(self, control: Control) -> Array:
        """Return the share of counts usually reported, by a period's age and by node. It has no
        rows if counts are not habitually late. One late batch is no habit."""
        if self.batches < 1.5:
            return np.empty((0, self.sums.shape[1]), np.float32)
        # A young stream has had fewer chances to show its longer delays.
        chances = np.maximum(1, self.periods - np.arange(len(self.sums)))
        sums = self.sums / (1 - (1 - 1 / control.memories[1]) ** chances[:, None])
        credit = control.telling
        sums += credit * sums.sum(axis=1, keepdims=True) / (sums.sum() + TINY)
        shares = sums.cumsum(axis=0) / (sums.sum(axis=0) + TINY)
        return np.asarray(np.maximum(shares, 1e-3), np.float32)
