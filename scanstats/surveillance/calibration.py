"""Turns the best scores of a period into one p-value that holds on real data."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.surveillance.control import Control


@dataclass
class Calibration:
    """Best scores by channel, which is a reference, a window and a shape. Oldest come first."""

    simulated: Array = field(default_factory=lambda: np.empty((0, 0, 0), np.float32))
    """By replicate, window and shape."""
    seen: Array = field(default_factory=lambda: np.empty((0, 0, 0, 0), np.float32))
    """By real period and channel, as multiples of where the simulated tail then began."""
    periods: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """Those of `seen`."""
    extent: list[float] = field(default_factory=list)
    """What the map was like when simulation last began anew."""
    alarms: float = 0.0
    due: float = 0.0
    """The recent periods in which an incident opened, counting half if it was borne out, and how
    many chance should have brought."""

    def replicates_wanted(self, control: Control, extent: list[float], period: int) -> int:
        """A few each period keep up with slow change. If any of `extent` has doubled or halved,
        most of the old ones give way."""
        if not self.extent or np.abs(np.log1p(extent) - np.log1p(self.extent)).max() > math.log(2):
            self.simulated, self.extent = self.simulated[:0], extent
            return control.first_replicates
        return 4 if len(self.simulated) < control.history / 2 else period % 2

    def count(self, control: Control, alpha: float, opened: bool) -> None:
        """Note whether an incident opened in a period."""
        kept = 1 - 1 / control.history
        self.alarms, self.due = kept * self.alarms + opened, kept * self.due + alpha

    def add_replicates(self, control: Control, scores: Array) -> None:
        self.simulated = _appended(self.simulated, scores, control.history)

    def learn(self, control: Control, period: int, relative: Array) -> None:
        self.seen = _appended(self.seen, relative[None], control.history)
        self.periods = np.append(self.periods, period)[-len(self.seen) :]

    def excuse(self, first: int, last: int) -> None:
        """Forget the periods that led up to an outbreak, now that later ones have borne it out."""
        kept = (self.periods < first) | (self.periods > last)
        self.alarms = max(0.0, self.alarms - (last in self.periods) / 2)
        self.seen, self.periods = self.seen[kept], self.periods[kept]


def _appended(old: Array, new: Array, most: int) -> Array:
    both = np.concatenate([old, new]) if old.shape[1:] == new.shape[1:] else new
    return np.asarray(np.minimum(both[-most:], 1e30), np.float32)


class Tail(NamedTuple):
    """An exponential tail whose scale is estimated, which predicts as Lomax's law does."""

    start: float
    share: float
    scale: float
    peaks: float
    """How many the scale rests on."""

    def chance(self, surprise: float) -> float:
        if surprise <= self.start:
            return 1.0
        fall = (1 + (surprise - self.start) / self.scale / self.peaks) ** -self.peaks
        return min(1.0, float(self.share * fall))

    def surprise(self, chance: float) -> float:
        rarer = max(1.0, self.share / chance)
        return float(self.start + self.scale * self.peaks * (rarer ** (1 / self.peaks) - 1))


class Bar:
    """What the scores of one period are held to, in three steps.

    1. Simulation puts all channels on one scale, by where the tail of each begins and how fast it
       falls. The tail of a best score is close to exponential (Abrams and others, 2010).
    2. A channel whose real scores run higher than simulated ones is deflated by that factor, as in
       genomic control (Devlin and Roeder, 1999).
    3. The highest channel is held to the peaks over a threshold of the real periods (Davison and
       Smith, 1990), with simulation as the prior. If incidents still open far too often, the
       bar rises until they do not.
    """

    def __init__(self, control: Control, past: Calibration, references: int, alpha: float) -> None:
        self._control, self._alpha = control, alpha
        self._steer = max(1.0, (past.alarms + 1) / (past.due + control.alarm_credit)) ** 2
        scores = np.sort(past.simulated, axis=0).astype(float)
        top = max(2, int(control.edge * len(scores)))
        edges, beyond = scores[-top - 1], scores[-top:] - scores[-top - 1]
        excess, count = beyond.sum(axis=0), (beyond > 0).sum(axis=0)
        pooled = (excess.sum(axis=0) + 1) / (count.sum(axis=0) + 1)
        self._scales = np.broadcast_to(pooled, edges.shape)
        self._edges = np.maximum(edges, self._scales)
        highest = ((past.simulated - self._edges) / self._scales).max(axis=(1, 2))
        # With this, minus the log of a simulated period's p-value is its surprise.
        self._shift = -math.log(top / len(scores)) - float(np.sort(highest)[-top - 1])
        self._shift -= math.log(references) / 2
        shape = references, *edges.shape
        self._seen = past.seen if past.seen.shape[1:] == shape else np.empty((0, *shape))
        self.inflation = np.ones(shape)
        # The guard band keeps a growing outbreak from raising its own bar.
        self._seen = self._seen[: len(self._seen) - min(control.guard, len(self._seen) // 2)]
        if periods := len(self._seen):
            bulk = min(max(0.5, 1 - control.bulk[0] / periods), control.bulk[1])
            rank = int(bulk * (periods - 1))
            real = np.partition(self._seen, rank, axis=0)[rank] * self._edges
            usual = scores[int(bulk * (len(scores) - 1))]
            ratio = np.maximum((real + self._scales / 2) / (usual + self._scales / 2), 1)
            self.inflation = ratio ** (periods / (periods + control.model_credit / ratio))

    def excess(self, reference: int) -> float:
        """How many times higher than simulated ones the rare scores of a single node run."""
        return float(self.inflation[reference, 0, 0]) * max(1.0, self._tail.scale)

    def relative(self, scores: Array) -> Array:
        """The scores as `Calibration.learn` takes them."""
        return np.asarray(scores / self._edges)

    def surprises(self, scores: Array) -> Array:
        """By channel, on a scale on which the highest would be a standard exponential."""
        plain, heavy = (
            (scores / self.inflation - self._edges) / self._scales + self._shift,
            self._control.heavy,
        )
        return np.asarray(
            plain if heavy == math.inf else np.minimum(plain, heavy * np.log1p(abs(plain) / heavy))
        )

    def p_value(self, surprise: float) -> float:
        """The chance that a period with no outbreak has as much in some channel."""
        return max(1e-300, self._tail.chance(surprise))

    @cached_property
    def thresholds(self) -> Array:
        """By channel, the score that is just significant."""
        needed, heavy = self._tail.surprise(self._alpha), self._control.heavy
        needed = (
            needed if heavy == math.inf else heavy * math.expm1(min(needed / heavy, 50))
        ) - self._shift
        return np.asarray(np.maximum(self._edges + self._scales * needed, 1e-9) * self.inflation)

    @cached_property
    def _tail(self) -> Tail:
        """An outbreak must not raise the bar. So a few periods far beyond the tail are left out,
        and any other counts as no more than a plausible false alarm."""
        control, credit = self._control, self._control.tail_credit
        seen = self.surprises(self._seen * self._edges).max(axis=(1, 2, 3))
        share = max(2 * control.edge, min(0.9, 2 * self._alpha))
        top = int(min(share * len(seen), (share / 4 + self._alpha) * len(seen) + 15))
        start = max(0.0, float(np.sort(seen)[-top - 1])) if len(seen) >= 50 else -math.log(share)
        # A run of high periods would open one incident, so only its peak counts.
        firsts = np.flatnonzero(np.diff(seen > start, prepend=False) & (seen > start))
        peaks = np.sort(np.maximum.reduceat(seen, firsts)) - start if len(firsts) else np.empty(0)
        most = int(control.excused[0] + control.excused[1] * len(seen))
        peaks = peaks[: len(peaks) - min(most, int((peaks + start > control.gross).sum()))]
        count, scale = len(peaks) + credit, 1.0
        for _ in range(2):
            scale = float(np.minimum(peaks, scale * control.plausible).sum() + credit) / count
        return Tail(start, self._steer * count / (len(seen) + credit / share), scale, count)
