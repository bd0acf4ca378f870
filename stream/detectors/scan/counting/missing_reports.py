"""Tells the nodes that have failed to report a period from those whose count in it is zero."""

from collections.abc import Collection
from dataclasses import replace
from itertools import compress, groupby, repeat

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Indices
from graphvigil.stream.detectors.scan.counting.reporters import RECENT, REGULAR
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.events.times import DAY
from graphvigil.stream.records import Record

_MANY = 0.2
"""Absent regulars are missing if their share is this much above twice the usual one."""
_SLIGHT = 25
"""Absent regulars whose last counts add up to no more than this may well have had none."""
_FADING = 0.9
"""What is left of the usual share after a period, or after a day of shorter periods."""
_UNHEARD = np.array([[-np.inf], [0], [0]])


class MissingReportsRecord(Record):
    """The saved state for telling missing reports from zeros. `latest` has three rows by reporter:
    its last period, how many periods in a row it had reported, and its last count. `usual` is the
    highest recent share of regular reporters that sent nothing and were taken as zero."""

    reporters: list[str]
    latest: Array
    usual: float


class MissingReports:
    """Tells nodes whose reports are missing from nodes that had nothing to count, by learning what
    share of a stream's regular reporters usually send nothing in a period.

    That share starts at 1, so that a young stream has time to show its nights and weekends.
    """

    def __init__(self, period: float, record: MissingReportsRecord | None = None) -> None:
        self._fading = _FADING ** min(1.0, period / DAY)
        record = record or MissingReportsRecord([], _UNHEARD[:, :0], 1.0)
        self._hold(record.reporters, record.latest)
        self._usual = record.usual

    def checked(self, reading: Reading) -> Reading:
        """Return a period's counts, with the regular reporters that sent nothing listed as `absent`
        (missing, not zero) if they are far more than usual. None is listed if the whole period is
        empty, or if a heartbeat said that it is complete."""
        period, counts = reading.period, reading.counts
        self._forget(period - RECENT)
        for earlier, group in groupby(reading.amendments, lambda late: late.period):
            firsts = {late.node: late.after for late in reversed(list(group))}
            self._note(self._enrolled(firsts), earlier, np.fromiter(firsts.values(), float))
        heard, (_, streaks, amounts) = self._enrolled(counts), self._latest
        absent = streaks >= REGULAR
        regulars, absent[heard] = absent.sum(), False
        telling = absent.sum() > 1 and amounts[absent].sum() > _SLIGHT
        share = float(absent.sum() / max(1, regulars))
        self._note(heard, period, np.fromiter(counts.values(), float))
        if not counts:
            return reading
        if telling and share > _MANY + 2 * self._usual and not reading.vouched:
            return replace(reading, absent=list(compress(self._places, absent.tolist())))
        self._usual = max(share, self._usual * self._fading)
        return reading

    def record(self) -> MissingReportsRecord:
        """Return each node's recent reporting history, and the usual share of silent nodes, as a
        record for a checkpoint."""
        return MissingReportsRecord(list(self._places), self._latest.copy(), self._usual)

    def _hold(self, reporters: list[str], latest: Array) -> None:
        self._places = dict(zip(reporters, range(len(reporters)), strict=True))
        self._latest = latest.copy()

    def _forget(self, before: int) -> None:
        """Forget the reporters that were last heard before a period. They lose their places only
        once they are the most."""
        recent = self._latest[0] >= before
        self._latest[:, ~recent] = _UNHEARD
        if 2 * recent.sum() < len(recent):
            self._hold(list(compress(self._places, recent.tolist())), self._latest[:, recent])

    def _enrolled(self, nodes: Collection[str]) -> Indices:
        """Return the places of some reporters, after adding those that had none."""
        next_place = map(len, repeat(self._places))
        places = np.fromiter(map(self._places.setdefault, nodes, next_place), np.int64, len(nodes))
        if new := len(self._places) - self._latest.shape[1]:
            self._latest = np.hstack([self._latest, _UNHEARD.repeat(new, axis=1)])
        return places

    def _note(self, places: Indices, period: int, counts: Counts) -> None:
        """Note some reporters' counts for a period, unless they have reported it or a later one."""
        lasts, streaks, amounts = self._latest
        news = lasts[places] < period
        places = places[news]
        streaks[places] = 1 + streaks[places] * (lasts[places] == period - 1)
        lasts[places], amounts[places] = period, np.fmax(counts[news], 0)
