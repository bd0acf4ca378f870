"""Finds a period's significant clusters, by one of two tests."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.history.calibration import Calibration
from graphvigil.scanstats.significance import p_value, replicated, simulate
from graphvigil.scoring.solving import Progress
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.detectors.scan.windows import Windows

MAX_CLUSTERS = 20
"""The most new clusters in one period. Any others are found in the next."""
Trace = dict[int, tuple[float, float | None]]
"""By a window's length: the best value outside the open incidents, and what would have alerted."""


@dataclass(frozen=True)
class Found:
    nodes: Array
    length: int
    p_value: float | None
    """None for the nodes of an open incident, which were not searched for."""


class Judge:
    """Gives p-values that cover all windows together."""

    def __init__(
        self,
        settings: ScanSettings,
        windows: Windows,
        calibration: Calibration,
        progress: Progress,
        cluster: Executor | None,
    ) -> None:
        self._settings, self._windows, self._calibration = settings, windows, calibration
        self._progress, self._seed = progress, windows.rows[-1].period % 2**32
        self._cluster = cluster
        self._null: Array | None = None
        self.trace: Trace | None = None
        """If a caller sets it, `search` fills it in."""
        if settings.calibration == "history":
            count = calibration.replicates_wanted(windows.extent, self._seed)
            scores = replicated(windows.replicate, range(count), self._seed, cluster)
            calibration.add_replicates(self._scaled(np.reshape(scores, (-1, len(windows.lengths)))))

    def search(self, banned: Array, learn: bool, alert: bool) -> Iterator[Found]:
        """New clusters outside `banned`, the most significant first."""
        outbreak = bool(banned.any())
        windows, banned, alpha = self._windows, banned.copy(), self._settings.alpha
        bests = [windows.best(length, banned) for length in windows.lengths]
        values = [value for value, _ in bests]
        surprises = (
            [self._surprise(i, value) for i, (value, _) in enumerate(bests)] if learn else []
        )
        for _ in range(MAX_CLUSTERS * alert):
            top = max(value for value, _ in bests)
            p_values = [self._p_value(i, value, top) for i, (value, _) in enumerate(bests)]
            if min(p_values) > alpha:
                break
            significant = (i for i, p in enumerate(p_values) if p <= alpha)
            chosen = max(significant, key=lambda i: round(bests[i][0], 9))
            yield Found(bests[chosen][1], windows.lengths[chosen], min(p_values))
            banned[bests[chosen][1]] = True
            bests = [
                windows.best(length, banned) if banned[best[1]].any() else best
                for length, best in zip(windows.lengths, bests, strict=True)
            ]
        if self.trace is not None:
            for i, (length, value) in enumerate(zip(windows.lengths, values, strict=True)):
                self.trace[length] = round(float(value), 6), self._threshold(i) if alert else None
        if learn:
            self._calibration.learn(np.array(surprises), alpha, outbreak)

    def around(self, near: Array, length: int) -> Found | None:
        """The best cluster among the nodes `near` an incident, if it is significant."""
        lengths = self._windows.lengths
        window = min(int(np.searchsorted(lengths, length)), len(lengths) - 1)
        value, nodes = self._windows.best(lengths[window], ~near)
        p = self._p_value(window, value, value)
        return Found(nodes, lengths[window], p) if p <= self._settings.alpha else None

    def _threshold(self, window: int) -> float | None:
        """The value that is just significant, to about three digits."""
        if self._settings.calibration != "history" and self._null is None:
            return None
        low, high = 0.0, 8.0
        while self._p_value(window, high, high) > self._settings.alpha:
            low, high = high, 2 * high
            if high > 1e15:
                return None
        for _ in range(10):
            middle = (low + high) / 2
            enough = self._p_value(window, middle, middle) <= self._settings.alpha
            low, high = (low, middle) if enough else (middle, high)
        return high

    def _scaled(self, values: Array) -> Array:
        return self._windows.statistic(1).on_gumbel_scale(values)

    def _surprise(self, window: int, value: float) -> float:
        return self._calibration.surprise(window, float(self._scaled(np.array(value))))

    def _p_value(self, window: int, value: float, top: float) -> float:
        if value <= 0:
            return 1.0
        if self._settings.calibration == "history":
            return self._calibration.p_value(window, self._surprise(window, value))
        if self._null is None:
            replicate, count = self._windows.replicate, self._settings.replicates
            best = partial(_best_of, replicate)
            self._null = simulate(best, top, count, self._seed, self._progress, self._cluster)
        return p_value(
            float(self._scaled(np.array(value))),
            self._scaled(self._null),
            self._windows.statistic(1).tail_scale,
        )


def _best_of(
    replicate: Callable[[np.random.Generator], list[float]], random: np.random.Generator
) -> float:
    return max(replicate(random))
