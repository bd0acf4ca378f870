"""Turns the best scores of a period into one p-value that holds on real data."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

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
    Only a scan of `bursty` counts goes by them."""

    def __post_init__(self) -> None:
        self._chance: Chance | None = None

    def chance(self, control: Control, tail_scale: float) -> "Chance":
        """Return what chance does in each window and shape, by the replicates. `tail_scale` is that
        of the statistic's far tail in theory, or 0 if it has none."""
        self._chance = self._chance or Chance.of(control, self.simulated, tail_scale)
        return self._chance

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
            return round(control.edge * control.history)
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
        self.simulated, self._chance = _appended(self.simulated, scores, control.history), None

    def learn(self, control: Control, relative: Array) -> None:
        self.seen = _appended(self.seen, relative[None], control.history)


def _appended(old: Array, new: Array, most: int) -> Array:
    new = np.fmin(new, 1e30).astype(np.float32)
    return (np.concatenate([old, new]) if old.shape[1:] == new.shape[1:] else new)[-most:]


class Chance(NamedTuple):
    """The law of the best scores of simulated periods, by window and shape. The tail of a best
    score is close to exponential (Abrams and others, 2010)."""

    edges: Array
    """Where each tail begins: the mean of the scores that lie around that quantile, as the quantile
    itself jumps where cases are rare."""
    scales: Array
    """By shape, the rise in score that makes it e times as rare."""
    usual: Array
    """The mean scores, with the tails capped."""
    shift: float
    """With this added, the highest of a period's standardised scores is minus the log of its
    p-value."""

    @classmethod
    def of(cls, control: Control, simulated: Scores, tail_scale: float) -> Self:
        """Fit the law to replicates. A scale that rested on their few highest scores would move the
        thresholds by a tenth from one run to the next. So it is the geometric mean of two that err
        on either side: the mean excess over the median of the scores above 0, and the far tail's in
        theory."""
        scores, top = np.sort(simulated, axis=0), max(2, int(control.edge * len(simulated)))
        middle = (len(scores) - 1 + (scores <= 0).sum(axis=0, keepdims=True)) // 2
        beyond = np.maximum(scores - np.take_along_axis(scores, middle, 0), 0)
        excess = (beyond.sum(axis=(0, 1), dtype=float) + 1) / ((beyond > 0).sum(axis=(0, 1)) + 1)
        scales = np.maximum(np.sqrt(excess * (tail_scale or excess)), tail_scale)
        edges = np.maximum(scores[-2 * top :].mean(axis=0, dtype=float), scales)
        highest = np.sort(((simulated - edges) / scales).reshape(len(scores), -1).max(axis=1))
        usual = np.minimum(scores, scores[-top - 1]).mean(axis=0, dtype=float)
        return cls(edges, scales, usual, math.log(len(scores) / top) - highest[-top - 1])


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
       falls.
    2. A channel whose real scores run higher than simulated ones, by their means with the tails
       capped, is deflated by that factor, as in genomic control (Devlin and Roeder, 1999).
    3. The highest channel is held to the tail of the real periods, with simulation as the prior. If
       the counts are `bursty` and incidents still open too often, the threshold rises further.

    A real period weighs in proportion to its place in the history, since a scan's first scores say
    more about where it started than about the stream.
    """

    def __init__(
        self,
        control: Control,
        past: Calibration,
        references: int,
        alpha: float,
        tail_scale: float = 1.0,
        least: float = 1.0,
    ) -> None:
        """`alpha` is the chance of a false alarm in a period. `tail_scale` is as in `Chance.of`.
        Low real scores deflate no channel of the fast reference below `least`. They deflate none
        of the slow one, whose rare scores are high even where its usual ones are low."""
        self._control, self._alpha = control, alpha
        self._least = np.array([least, 1.0][:references])[:, None, None]
        self._steer = max(1.0, control.bursty * (past.alarms + 1) / (past.due + 1)) ** 2
        self._edges, self._scales, self._usual, shift = past.chance(control, tail_scale)
        self._shift, shape = shift - math.log(references) / 2, (references, *self._edges.shape)
        self._share = max(2 * control.edge, min(0.9, 2 * alpha))
        seen = past.seen if past.seen.shape[1:] == shape else np.empty((0, *shape))
        # The guard band keeps a growing outbreak from raising its own bar.
        self._seen = seen[: len(seen) - min(control.guard, len(seen) // 2)]

    def excess(self, reference: int) -> float:
        """Return the factor by which extreme single-node scores in the real data exceed those in
        simulations of the null hypothesis, against the fast or the slow baseline (`reference`)."""
        return max(1.0, float(self._inflation[reference, 0, 0])) * self._tail.scale

    def relative(self, scores: Scores) -> Array:
        """Divide best cluster scores by the score at which the upper tail of their simulated null
        distribution begins. `Calibration.learn` takes real scores on this scale."""
        return np.asarray(scores / self._edges)

    def is_ordinary(self, scores: Scores) -> bool:
        """Whether all best scores lie below the tail even by simulation alone. Most periods' do,
        and they need not be held against the real ones."""
        highest = ((scores / self._least - self._edges) / self._scales).max() + self._shift
        return bool(highest <= -math.log(self._share))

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
        needed, bend = self._tail.surprise(self._alpha), self._control.surge
        needed = bend * math.expm1(min(needed / bend, 50)) if self._control.bursty else needed
        plain = self._edges + self._scales * (needed - self._shift)
        return np.asarray(np.maximum(plain, 1e-9) * self._inflation)

    def _standardised(self, scores: Scores) -> Array:
        slopes = 1 / (self._inflation * self._scales)
        return np.asarray(scores * slopes + (self._shift - self._edges / self._scales))

    def _tamed(self, surprises: Array) -> Array:
        """Compress high standardised scores to a log scale, for data whose scores have a power-law
        tail."""
        if not self._control.bursty:
            return surprises
        bend = self._control.surge
        return np.asarray(np.minimum(surprises, bend * np.log1p(abs(surprises) / bend)))

    @cached_property
    def _weights(self) -> Array:
        """The weights of the real periods. They sum to the number of equal ones that would be as
        precise, which is three quarters of theirs (Kish, 1965)."""
        return np.arange(1, len(self._seen) + 1) * 1.5 / max(1, len(self._seen))

    @cached_property
    def _inflation(self) -> Array:
        """By channel, how many times higher than simulated ones the real scores run."""
        control, seen, periods = self._control, self._seen, len(self._seen)
        if periods < control.settled:  # So few might all be outbreaks.
            return np.ones(seen.shape[1:])
        capped = np.minimum(seen, np.sort(seen, axis=0)[int((1 - control.edge) * (periods - 1))])
        real = (self._weights @ capped.reshape(periods, -1)).reshape(seen.shape[1:])
        real *= self._edges / self._weights.sum()
        ratio = np.maximum(
            (real + self._scales / 2) / (self._usual + self._scales / 2), self._least
        )
        return np.asarray(ratio ** (periods / (periods + control.credit / ratio)))

    @cached_property
    def _tail(self) -> Tail:
        """The tail of the periods' highest standardised scores.

        A run of high periods would open one incident, so only rises count: their sum is the number
        of times that a threshold would have been crossed, over all the thresholds in the tail.
        Unlike a count of peaks, it moves little when one score does. A sum above simulation's
        lengthens the tail, and one below it lowers the tail.
        """
        control, weights, share = self._control, self._weights, self._share
        start, credit = -math.log(share), share * control.credit
        highest = self._tamed(self._standardised(self._seen * self._edges).max(axis=(1, 2, 3)))
        beyond = np.maximum(highest - start, TINY)
        beyond = np.minimum(beyond, control.plausible**2 / beyond)
        rises, due = np.diff(beyond, prepend=0).clip(0), share * weights.sum() + credit
        excess = float(weights @ rises + credit) / due
        scale = max(1.0, excess)
        return Tail(start, self._steer * share * excess / scale, scale, due)
