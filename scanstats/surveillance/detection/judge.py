"""Decides which of a live scan's clusters in one period are significant, by a plain Monte Carlo
test or by thresholds calibrated on past periods."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers, Scores
from graphvigil.runtime.progress import Progress
from graphvigil.scanstats.significance import p_value, replicated, simulate
from graphvigil.scanstats.surveillance.control import Control
from graphvigil.scanstats.surveillance.detection.calibration import Bar, Calibration
from graphvigil.scanstats.surveillance.detection.windows import Windows

Trace = dict[int, tuple[float, float | None]]
"""By a window's length: the best score outside the open incidents, and what would have alerted."""


@dataclass(frozen=True)
class Found:
    """A cluster that a live scan found in the last `length` periods. `reference` says whether its
    counts were compared with the fast or the slow baseline."""

    nodes: NodeNumbers
    reference: int
    length: int
    p_value: float | None
    """The cluster's p-value, or None if it is not significant and only keeps an incident open."""
    parts: tuple[str, ...] = ()
    """The streams or strata that carry the cluster, if it stands out in those and not in all."""


@dataclass(frozen=True)
class Testing:
    """The settings by which a live scan decides whether a cluster is significant."""

    alpha: float
    """The chance of a false alarm in one period."""
    replicates: int | None
    """The number of replicates of a plain Monte Carlo test, or None to calibrate by past
    periods."""
    progress: Progress
    pool: Executor | None = None


class Judge:
    """Tests the significance of the clusters found in one period. Its p-values allow for the
    multiple testing over baselines (fast and slow), window lengths and cluster shapes."""

    def __init__(
        self, control: Control, testing: Testing, calibration: Calibration, windows: Windows
    ) -> None:
        self._control, self._testing, self._calibration = control, testing, calibration
        self._windows, self._seed = windows, windows.period % 2**32
        self._null: Scores | None = None
        self._highest: Array | float = 0.0

    def simulate(self) -> None:
        """Simulate a few data sets with no outbreak for this period, and add their best scores to
        the history that sets the alert thresholds. Call this before testing any cluster."""
        windows, pool, calibration = self._windows, self._testing.pool, self._calibration
        channels = len(windows.lengths), windows.shapes
        idle = not windows.rows[-1].counts.any() and calibration.simulated.shape[1:] == channels
        if self._testing.replicates or idle:
            return
        if calibration.seen.shape[2:] != channels:
            calibration.extend(*channels)
        count = calibration.replicates_wanted(self._control, channels, windows.extent, self._seed)
        # One at a time, so that a large graph holds no more than one replicate.
        rounds = [range(count)] if pool else [range(at, at + 1) for at in range(count)]
        if scores := [
            s for own in rounds for s in replicated(windows.replicate, own, self._seed, pool)
        ]:
            calibration.add_replicates(self._control, np.array(scores))

    @cached_property
    def bar(self) -> Bar | None:
        """The thresholds that a cluster's score must pass to be significant in this period,
        calibrated on earlier periods. None if the scan uses a plain Monte Carlo test instead."""
        if self._testing.replicates:
            return None
        windows, alpha = self._windows, self._testing.alpha
        return Bar(
            self._control,
            self._calibration,
            windows.references,
            alpha,
            windows.tail_scale,
            windows.leeway,
        )

    def inflation(self, reference: int) -> float:
        """Return the factor by which extreme single-node scan scores are higher in real data than
        in simulations, or 1 for a plain Monte Carlo test. `reference` picks the expected counts:
        the fast forecast or the slow baseline."""
        return self.bar.excess(reference) if self.bar else 1.0

    def search(self, windows: Windows, banned: Array, alert: bool = True) -> Iterator[Found]:
        """Yield a period's new significant clusters, the most significant first, avoiding the nodes
        marked in `banned`. `windows` has the counts of the time windows that end with the period.

        A cluster of a hub's neighbours comes before smaller ones among them, so that one burst is
        one cluster.
        """
        banned, lengths = banned.copy(), windows.lengths
        channels = list(product(range(windows.references), lengths))
        for turn in range(self._control.max_clusters):
            bests = [windows.search(r, n, banned) for r, n in channels]
            scores = np.array([values for values, _ in bests])
            scores = scores.reshape(windows.references, len(lengths), -1)
            self._highest = self._highest if turn else np.maximum(self._highest, scores)
            if not alert or not scores.any():
                return
            p, merit = self._tested(scores)
            if p > self._testing.alpha:
                return
            if windows.hub_shape >= 0 and merit[..., windows.hub_shape].max() >= 0:
                merit[..., np.arange(merit.shape[-1]) != windows.hub_shape] = -np.inf
            channel, shape = divmod(int(merit.round(9).argmax()), merit.shape[-1])
            reference, length = channels[channel]
            best = bests[channel][1][shape]
            parts = windows.carriers(reference, length, shape, best)
            view = windows.only(parts)
            nodes = view.members(reference, length, shape, best, banned)
            banned[nodes] = True
            p = max(p, view.lone_chance(reference, length, nodes))
            if p <= self._testing.alpha:
                yield Found(nodes, reference, length, p, parts)

    def p_value_of(self, reference: int, nodes: int, strength: float) -> float | None:
        """Return the p-value that a given cluster would have had if the scan's search had found it,
        or None unless that is significant.

        `nodes` is its size, and `strength` its likelihood ratio in the last period against the fast
        or the slow baseline, as `reference` says.
        """
        windows = self._windows
        scores = np.zeros((windows.references, len(windows.lengths), windows.shapes))
        shape = min(int(np.searchsorted(self._control.sizes, nodes)), max(0, windows.hub_shape - 2))
        scores[reference, 0, shape] = strength
        p = self._tested(scores)[0]
        return p if p <= self._testing.alpha else None

    def trace(self, alert: bool) -> Trace:
        """Return, for each length of time window, this period's cluster score that came nearest to
        an alert, and the threshold that it had to pass. That is None unless thresholds are
        calibrated and `alert` says that the scan may alert."""
        scores, bar = np.asarray(self._highest), self.bar
        nearness = bar.surprises(scores) if bar else scores
        trace: Trace = {}
        for i, length in enumerate(self._windows.lengths):
            at = int(nearness[:, i].argmax())
            needed = float(f"{bar.thresholds[:, i].flat[at]:.4g}") if bar and alert else None
            trace[length] = round(float(scores[:, i].flat[at]), 6), needed
        return trace

    def learn(self) -> None:
        """Add this period's highest cluster scores to the history of real scores from which later
        alert thresholds are calibrated."""
        if self.bar:
            relative = self.bar.relative(np.asarray(self._highest))
            self._calibration.learn(self._control, relative)

    def _tested(self, scores: Scores) -> tuple[float, Array]:
        """Return the p-value of the highest score, and how far each score is above its
        threshold."""
        if bar := self.bar:
            if bar.is_ordinary(scores):
                return 1.0, scores
            p = bar.p_value(float(np.where(scores > 0, bar.surprises(scores), -np.inf).max()))
            return p, scores - bar.thresholds
        windows, testing, top = self._windows, self._testing, float(scores.max())
        if self._null is None:
            best = partial(_best_of, windows)
            null = simulate(
                best, top, testing.replicates or 0, self._seed, testing.progress, testing.pool
            )
            self._null = null
        return p_value(top, self._null, windows.tail_scale), scores


def _best_of(windows: Windows, random: np.random.Generator) -> float:
    return float(windows.replicate(random).max())
