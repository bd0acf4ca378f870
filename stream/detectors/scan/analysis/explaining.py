"""Says why a scan raised no alert at a node, and which clusters came near to one."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from graphvigil.runtime.progress import quietly
from graphvigil.scanstats.errors import ScanError
from graphvigil.scanstats.surveillance.baseline.rows import Row
from graphvigil.scanstats.surveillance.control import FAST
from graphvigil.scanstats.surveillance.detection.judge import Found, Judge
from graphvigil.scanstats.surveillance.detection.windows import Windows
from graphvigil.stream.detectors.scan.analysis.scanner import Scanner, testing_of
from graphvigil.stream.detectors.scan.reporting.evidence import describe, score_of, where
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.times import format_duration, format_local, format_time, in_zone

_UNUSUAL, _COMMON = 20, 0.25
"""The watch list takes sets that chance brings up to this many times as often as an alert, but
none that it brings in more than this share of the periods."""


class Review:
    """Examines one of a scan's recent periods again by the present thresholds, to explain why a
    node did not alert or to list near misses. It changes nothing that the scan has learnt."""

    def __init__(self, scanner: Scanner, settings: ScanSettings, time: float | None) -> None:
        """Prepare to examine again the scanned period that contains `time`, or the last closed
        period if `time` is None."""
        latest, self._scanner, self._settings = scanner.baseline.rows[-1:], scanner, settings
        self._period = latest[0].period if latest else 0
        for part in scanner.models.values() if latest else ():
            part.baseline.resume(settings.design)
        if time is not None:
            self._period = int(settings.periods.holding(in_zone(time, settings.timezone)))
        self._rows = {
            name: [row for row in rows if row.period <= self._period]
            for name, rows in scanner.rows.items()
        }

    def why(self, node: str) -> dict[str, Any]:
        """Return what a node counted, what was expected, and what would have alerted."""
        if obstacle := self._obstacle():
            return {"summary": obstacle}
        if (place := self._scanner.nodes.places.get(node)) is None:
            return {"summary": "This node has counted nothing that the scan remembers."}
        windows = self._scanner.windows(self._settings, self._rows)
        judge, row = self._judge(windows), windows.rows[-1]
        observed, expected = (float(cells[-1, place]) for cells in windows.cells(FAST, 1))
        began = self._settings.periods.start(self._period)
        start = format_local(began, self._settings.timezone)
        facts = f"{observed:.10g} counted in the period from {start}, {where(expected)}."
        more = None
        if row.unknown[place]:
            facts, verdict = f"The count of the period from {start} is missing.", "None is scanned."
        elif row.reported[place]:
            verdict = "An incident accounts for this count."
        elif (more := self._more_needed(judge, place, observed + expected)) is None:
            verdict = "No higher count at this node alone would have alerted."
        else:
            verdict = f"About {more} more would have alerted."
            verdict = verdict if more else "That would alert by the thresholds as they are now."
        tested = [self._tested(windows, judge, place, length) for length in windows.lengths]
        return {
            "summary": f"{facts} {verdict}",
            "period_start": format_time(began),
            "observed": observed,
            "expected": round(expected, 6),
            "score": tested[0]["score"],
            "threshold": tested[0]["threshold"],
            "more_needed": more,
            "windows": tested,
        }

    def watchlist(self) -> list[dict[str, Any]]:
        """Return the clusters outside the open incidents that are unusual, the rarest first."""
        scanner, settings = self._scanner, self._settings
        if self._obstacle():
            return []
        windows = scanner.windows(settings, self._rows)
        chance = max(settings.alpha, min(_COMMON, _UNUSUAL * settings.alpha))
        found = self._judge(windows, chance).search(
            windows, scanner.members(scanner.incidents.open)
        )
        return [self._listed(windows, cluster) for cluster in found]

    def _obstacle(self) -> str | None:
        """Return a sentence on why the requested period cannot be scanned again to explain its
        result, such as that it is no longer kept, or None if it can."""
        kept, rows, settings = self._scanner.baseline.rows, self._rows[None], self._settings
        if not kept:
            return "No period had closed by then, so none had been scanned."
        if self._period > kept[-1].period:
            return "That period has not closed yet, so it has not been scanned."
        if not rows or rows[-1].period != self._period:
            first = format_local(settings.periods.start(kept[0].period), settings.timezone)
            return f"That period is not kept. The earliest that is begins at {first}."
        if not (self._scanner.can_alert(settings) and settings.design.scans(rows[-1])):
            return "The scan had only just begun, and could raise no alert."
        try:
            windows = self._scanner.windows(settings, self._rows)
        except ScanError as error:
            return f"Nothing can be scanned now: {error}"
        channels = len(windows.lengths), windows.shapes
        stale = self._scanner.calibration.simulated.shape[1:] != channels
        if stale and settings.calibration == "history":
            return "The scan has no thresholds until its next period closes."
        return None

    def _judge(self, windows: Windows, alpha: float | None = None) -> Judge:
        testing = testing_of(self._settings, quietly, None)
        testing = replace(testing, alpha=alpha or testing.alpha)
        return Judge(self._settings.design.control, testing, self._scanner.calibration, windows)

    def _tested(self, windows: Windows, judge: Judge, place: int, length: int) -> dict[str, Any]:
        """Return the observed and expected counts, score and threshold of the single node at index
        `place` over the last `length` periods. Of the scan's two baselines, a fast forecast and a
        slow long-run level, they are for the one against which the node scores higher."""
        node, at = np.array([place]), windows.lengths.index(length)
        scores = [windows.strength(r, length, node) for r in range(windows.references)]
        reference = int(np.argmax(scores))
        observed, expected = (cells[:, place].sum() for cells in windows.cells(reference, length))
        return {
            "window": length,
            "reference": ("fast", "slow")[reference],
            "observed": float(observed),
            "expected": round(float(expected), 6),
            "score": round(scores[reference], 6),
            "threshold": judge.bar and round(float(judge.bar.thresholds[reference, at, 0]), 6),
        }

    def _more_needed(self, judge: Judge, place: int, scale: float) -> int | None:
        """Return the fewest extra cases, to within 2%, that would put the node at index `place` in
        an alerting cluster. Return None if even about 100 times `scale` would not."""
        low, high = -1, math.ceil(100 * (abs(scale) + 10))
        if not self._alerts_with(judge, place, high):
            return None
        while high - low > max(1, high // 50):
            middle = min(high - 1, max(low + 1, round(math.sqrt((low + 2) * (high + 2))) - 2))
            low, high = (low, middle) if self._alerts_with(judge, place, middle) else (middle, high)
        return high

    def _alerts_with(self, judge: Judge, place: int, more: int) -> bool:
        """Return whether `more` extra cases at the node at index `place` would put it in an
        alerting cluster. They go to the stream or stratum with the node's highest count."""

        def raised(rows: list[Row]) -> list[Row]:
            counts = rows[-1].counts.copy()
            counts[place] += more
            return [*rows[:-1], replace(rows[-1], counts=counts)]

        rows = self._rows | {None: raised(self._rows[None])}
        if parts := [name for name in self._scanner.parts if rows[name]]:
            busiest = max(parts, key=lambda name: rows[name][-1].counts[place])
            rows[busiest] = raised(rows[busiest])
        windows = self._scanner.windows(self._settings, rows)
        return any(
            place in found.nodes for found in judge.search(windows, windows.rows[-1].reported)
        )

    def _listed(self, windows: Windows, found: Found) -> dict[str, Any]:
        settings, ids = self._settings, self._scanner.nodes.ids
        began = settings.periods.start(windows.period - found.length + 1)
        summary, evidence = describe(settings, ids, windows, found, began)
        shown = "period_start", "window", "observed", "expected", "p_value", "recurrence_periods"
        return {
            "nodes": sorted(ids[node] for node in found.nodes.tolist()),
            "summary": summary,
            "score": round(score_of(settings, windows, found), 6),
            **{key: evidence[key] for key in shown},
            "recurrence": format_duration(round(1 / evidence["p_value"]) * settings.period),
        }
