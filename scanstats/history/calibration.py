"""Turns the best scores of a period's windows into p-values that hold on real data.

Simulation says what chance makes of this map and these baselines. Its p-values would be uniform if
the model were right, so a second step holds them to the ones that the detector has really seen.
Both use that the tail of a best score is close to exponential.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from graphvigil.kernels import Array

_KEPT = 600
_TAIL = 0.2
"""The share of periods that the tail is fitted to, at most; less of a long history."""
_CREDIT = 3.0
"""Periods in the tail that the model is worth."""
_EXCUSES, _EXCUSED_SHARE = 21.0, 0.05
"""The most periods that are passed over in a row, and their share in the long run."""
_GROSS = 5e-4
_RECURRENCES = 20
"""Alarms are counted over about this many times `recurrence`."""
_MILDEST = 15.0
"""History can make a p-value at most this many times smaller than simulation does."""


@dataclass
class Calibration:
    """Arrays have a column for each window."""

    simulated: Array
    """Best scores of replicates, oldest first."""
    seen: Array
    """`surprise` of the real periods."""
    extent: list[float] = field(default_factory=list)
    """What the map was like when simulation last began anew."""
    alarms: float = 0.0
    due: float = 0.0
    """The recent alarms, and how many chance should have brought."""
    excuses: float = _EXCUSES
    independent: float = 1.0
    """How many times more often some window is in its top twentieth than one given window."""

    @classmethod
    def new(cls, windows: int) -> "Calibration":
        return cls(np.empty((0, windows)), np.empty((0, windows)))

    def replicates_wanted(self, extent: list[float], period: int) -> int:
        """A few each period keep up with slow change. If any of `extent` has doubled or halved,
        the old ones no longer apply."""
        if not self.extent or np.abs(np.log1p(extent) - np.log1p(self.extent)).max() > math.log(2):
            self.simulated, self.extent = self.simulated[:0], extent
            return 60
        return 4 if len(self.simulated) < _KEPT / 2 else period % 2

    def add_replicates(self, scores: Array) -> None:
        self.simulated = np.concatenate([self.simulated, scores])[-_KEPT:]
        top = self.simulated > np.sort(self.simulated, axis=0)[int(0.95 * len(self.simulated))]
        self.independent = max(1.0, float(top.any(axis=1).sum() / max(1, top.sum(axis=0).mean())))

    def surprise(self, window: int, score: float) -> float:
        """Minus the log of the score's p-value by simulation."""
        scores = np.sort(self.simulated[:, window])
        top = max(8, len(scores) // 25)
        edge = scores[-top - 1]
        if score <= edge:
            return -math.log(1 - np.searchsorted(scores, score - 1e-9 * abs(score)) / len(scores))
        beyond = scores[scores > edge] - edge
        scale = (beyond.sum() + 2 * max(scores.std(), 0.5)) / (len(beyond) + 2)
        return float((score - edge) / scale - math.log((len(beyond) + 1) / (len(scores) + 1)))

    def p_value(self, window: int, surprise: float) -> float:
        """The chance that a period with no outbreak has as much in some window.

        An exponential tail whose scale is estimated from k periods predicts as Lomax's law does.
        What error remains shows in the number of alarms, which steers the result a little.
        """
        edge, rate, scale, count = self._tail(window)
        tail = rate * (1 + max(0.0, surprise - edge) / scale / count) ** -count
        own = max(tail, math.exp(-surprise) / _MILDEST) if surprise > edge else 1.0
        steer = min(max(((self.alarms + _CREDIT) / (self.due + _CREDIT)) ** 2, 0.5), 8.0)
        return min(1.0, max(1e-300, own * self.independent * steer))

    def learn(self, surprises: Array, alpha: float, incident: bool) -> None:
        """An outbreak must not raise the bar. So the periods of an open incident, and those far
        beyond the tail, are passed over unless there are very many. Any other is learnt as no more
        than a plausible false alarm."""
        p = min(map(self.p_value, range(len(surprises)), surprises))
        self.excuses = min(_EXCUSES, self.excuses + _EXCUSED_SHARE)
        if not incident:
            kept = 1 - alpha / _RECURRENCES
            self.alarms, self.due = kept * self.alarms + (p <= alpha), kept * self.due + alpha
        # Where alarms are already too many, such periods are more likely the tail itself.
        gross = p < _GROSS and (self.alarms < self.due + 3 or alpha < _GROSS)
        if (incident or gross) and self.excuses >= 1:
            self.excuses -= 1
            return
        caps = []
        for window in range(len(surprises)):
            edge, rate, scale, _ = self._tail(window)
            caps.append(
                edge + scale * (2 + max(0.0, math.log(rate / max(alpha, 0.01) * self.independent)))
            )
        self.seen = np.concatenate([self.seen, [np.minimum(surprises, caps)]])[-_KEPT:]

    def _tail(self, window: int) -> tuple[float, float, float, float]:
        """Where it starts, the share of periods in it, its scale, and their number."""
        seen = np.sort(self.seen[:, window])
        top = int(min(_TAIL * len(seen), 15 + _TAIL / 4 * len(seen)))
        edge = seen[-top - 1] if top else 0.0
        if edge < 0.1 or (len(seen) < 50 and edge < -math.log(_TAIL)):  # mostly zeros, or too few
            edge = -math.log(_TAIL)
        beyond = seen[seen > edge] - edge
        count = len(beyond) + _CREDIT
        return edge, count / (len(seen) + _CREDIT / _TAIL), (beyond.sum() + _CREDIT) / count, count
