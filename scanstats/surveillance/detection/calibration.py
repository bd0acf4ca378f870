"""Turns the best scores of a period into one p-value that holds on real data."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, Scores
from graphvigil.scanstats.surveillance.control import TINY, Control

_ALARM_MEMORY = 1.2
"""How long an alarm is remembered, as a multiple of the scan's recurrence."""
_CLEAR = 10
"""An alarm that is so many times rarer than it need be is no longer marginal."""


@dataclass
class Calibration:
    """The best cluster scores of recent simulated and real periods, oldest first, from which a
    scan's alert thresholds are set. They are kept by channel: a baseline (fast or slow), a length
    of time window and a cluster shape."""

    simulated: Array = field(default_factory=lambda: np.empty((0, 0, 0), np.float32))
    """The best scores of simulated periods, by replicate, window and shape."""
    seen: Array = field(default_factory=lambda: np.empty((0, 0, 0, 0), np.float32))
    """The best scores of real periods by channel, as multiples of where the simulated tail
    began."""
    extent: list[float] = field(default_factory=list)
    """The graph's size and activity when the replicates were last all replaced."""
    alarms: float = 0.0
    due: float = 0.0
    """Fading counts of the recent marginal incidents, and of those that chance should have opened.
    Only a scan that is `steered` goes by them."""

    def count(self, alpha: float, p_value: float | None) -> None:
        """Update the decaying tallies of actual and expected false alarms by one period. `p_value`
        is that of the incident that the period opened, if any. One far below `alpha` is a clear
        outbreak, and is not counted, lest it raise the threshold and hide the next."""
        kept = 1 - alpha / _ALARM_MEMORY
        alarm = p_value is not None and p_value > alpha / _CLEAR
        self.alarms, self.due = kept * self.alarms + alarm, kept * self.due + alpha

    def replicates_wanted(
        self, control: Control, channels: tuple[int, int], extent: list[float], period: int
    ) -> int:
        """Return how many data sets with no outbreak to simulate in this period, to calibrate the
        alert thresholds.

        A few each period keep up with slow change. The old ones are dropped and many are wanted if
        any of `extent` (the numbers of edges and active nodes) has doubled or halved, or if
        `channels` (the numbers of window lengths and cluster shapes) has changed.
        """
        alike = self.simulated.shape[1:] == channels and len(self.extent) == len(extent)
        if not alike or np.abs(np.log1p(extent) - np.log1p(self.extent)).max() > math.log(2):
            self.simulated, self.extent = self.simulated[:0], extent
            return control.first_replicates
        return 2 if len(self.simulated) < control.history / 2 else period % 2

    def extend(self, windows: int, shapes: int) -> None:
        """Resize the record of past periods' best cluster scores, which sets the alert thresholds,
        to so many window lengths and cluster shapes. A new length starts with a copy of the longest
        one's scores, and a new shape with those of single nodes."""
        if len(self.seen):
            lengths = np.minimum(np.arange(windows), self.seen.shape[2] - 1)
            kinds = np.arange(shapes) * (np.arange(shapes) < self.seen.shape[3])
            self.seen = self.seen[:, :, lengths][..., kinds]

    def add_replicates(self, control: Control, scores: Scores) -> None:
        self.simulated = _appended(self.simulated, scores, control.history)

    def learn(self, control: Control, relative: Array) -> None:
        self.seen = _appended(self.seen, relative[None], control.history)


def _appended(old: Array, new: Array, most: int) -> Array:
    both = np.concatenate([old, new]) if old.shape[1:] == new.shape[1:] else new
    return np.asarray(np.minimum(both[-most:], 1e30), np.float32)


class Tail(NamedTuple):
    """The fitted upper tail of the periods' highest standardised scores, which turns such a score
    into a p-value. It is exponential with an estimated scale, and so follows Lomax's law."""

    start: float
    share: float
    scale: float
    peaks: float
    """The number of peaks that the estimate of the scale rests on."""

    def chance(self, surprise: float) -> float:
        if surprise <= self.start:
            return 1.0
        fall = (1 + (surprise - self.start) / self.scale / self.peaks) ** -self.peaks
        return min(1.0, float(self.share * fall))

    def surprise(self, chance: float) -> float:
        rarer = max(1.0, self.share / chance)
        return float(self.start + self.scale * self.peaks * (rarer ** (1 / self.peaks) - 1))


class Bar:
    """The thresholds and p-values for one period's best scores, worked out in three steps.

    1. Simulation puts all channels on one scale, by where the tail of each begins and how fast it
       falls. The tail of a best score is close to exponential (Abrams and others, 2010).
    2. A channel whose real scores run higher than simulated ones, by their means with the tails
       capped, is deflated by that factor, as in genomic control (Devlin and Roeder, 1999).
    3. The highest channel is held to the tail of the real periods, with simulation as the prior. If
       the scan is `steered` and incidents still open too often, the threshold rises further.

    A real period weighs in proportion to its place in the history, since a scan's first scores say
    more about where it started than about the stream.
    """

    def __init__(self, control: Control, past: Calibration, references: int, alpha: float) -> None:
        self._control, self._alpha = control, alpha
        self._steer = max(1.0, control.steered * (past.alarms + 1) / (past.due + 1)) ** 2
        scores = np.sort(past.simulated, axis=0).astype(float)
        top = max(2, int(control.edge * len(scores)))
        edges, beyond = scores[-top - 1], scores[-top:] - scores[-top - 1]
        self._scales = (beyond.sum(axis=(0, 1)) + 1) / ((beyond > 0).sum(axis=(0, 1)) + 1)
        self._edges = np.maximum(edges, self._scales)
        highest = ((past.simulated - self._edges) / self._scales).max(axis=(1, 2))
        # With this, minus the log of a simulated period's p-value is its surprise.
        shift = math.log(len(scores) / top / math.sqrt(references)) - np.sort(highest)[-top - 1]
        self._shift, shape = shift, (references, *edges.shape)
        seen = past.seen if past.seen.shape[1:] == shape else np.empty((0, *shape))
        # The guard band keeps a growing outbreak from raising its own bar.
        self._seen = seen[: len(seen) - min(control.guard, len(seen) // 2)] * self._edges
        self._inflation, periods = np.ones(shape), len(self._seen)
        self._weights = np.arange(1, periods + 1) / max(1, periods)
        if periods >= control.settled:  # Fewer might all be outbreaks.
            rank = int((1 - control.edge) * (periods - 1))
            capped = np.minimum(self._seen, np.partition(self._seen, rank, axis=0)[rank])
            real = np.tensordot(self._weights, capped, 1) / self._weights.sum()
            usual = np.minimum(scores, edges).mean(axis=0)
            ratio = np.maximum((real + self._scales / 2) / (usual + self._scales / 2), 1)
            self._inflation = ratio ** (periods / (periods + control.credit / ratio))

    def excess(self, reference: int) -> float:
        """Return the factor by which extreme single-node scores in the real data exceed those in
        simulations of the null hypothesis, against the fast or the slow baseline (`reference`)."""
        return float(self._inflation[reference, 0, 0]) * max(1.0, self._tail.scale)

    def relative(self, scores: Scores) -> Array:
        """Divide best cluster scores by the score at which the upper tail of their simulated null
        distribution begins. `Calibration.learn` takes real scores on this scale."""
        return np.asarray(scores / self._edges)

    def surprises(self, scores: Scores) -> Array:
        """Standardise the best scores of every reference, window and cluster shape, so that with no
        outbreak the highest follows a standard exponential law."""
        return self._tamed(self._standardised(scores))

    def p_value(self, surprise: float) -> float:
        """Return the chance that a period with no outbreak reaches the standardised score
        `surprise`, by any reference, window and cluster shape."""
        return max(1e-300, self._tail.chance(surprise))

    @cached_property
    def thresholds(self) -> Array:
        """The score at which a cluster is just significant, by baseline (fast or slow), length of
        time window and cluster shape."""
        heavy = self._control.heavy
        needed = heavy * math.expm1(min(self._tail.surprise(self._alpha) / heavy, 50))
        plain = self._edges + self._scales * (needed - self._shift)
        return np.asarray(np.maximum(plain, 1e-9) * self._inflation)

    def _standardised(self, scores: Scores) -> Array:
        slopes = 1 / (self._inflation * self._scales)
        return np.asarray(scores * slopes + (self._shift - self._edges / self._scales))

    def _tamed(self, surprises: Array) -> Array:
        """Compress high standardised scores to a log scale, for data whose scores have a power-law
        tail."""
        heavy = self._control.heavy
        return np.asarray(np.minimum(surprises, heavy * np.log1p(abs(surprises) / heavy)))

    @cached_property
    def _tail(self) -> Tail:
        """The tail of the periods' highest standardised scores.

        A run of high periods would open one incident, so only rises count: their sum is the number
        of times that a threshold would have been crossed, over all the thresholds in the tail.
        Unlike a count of peaks, it moves little when one score does. A sum above simulation's
        lengthens the tail, and one below it lowers the tail.
        """
        control, weights = self._control, self._weights
        share = max(2 * control.edge, min(0.9, 2 * self._alpha))
        start, credit = -math.log(share), share * control.credit
        highest = self._tamed(self._standardised(self._seen).max(axis=(1, 2, 3)))
        beyond = np.maximum(highest - start, TINY)
        beyond = np.minimum(beyond, control.plausible**2 / beyond)
        rises, due = np.diff(beyond, prepend=0).clip(0), share * weights.sum() + credit
        excess = float(weights @ rises + credit) / due
        scale = max(1.0, excess)
        return Tail(start, self._steer * share * excess / scale, scale, due)
