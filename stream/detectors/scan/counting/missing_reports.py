"""Tells the nodes that have failed to report a period from those whose count in it is zero."""

import math
from dataclasses import replace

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


class MissingReportsRecord(Record):
    """The saved state for telling missing reports from zeros. For each node that reported lately:
    its last period, how many periods in a row it had reported, and its last count. `usual` is the
    highest recent share of regular reporters that sent nothing and were taken as zero."""

    reporters: dict[str, tuple[int, int, float]]
    usual: float


class MissingReports:
    """Tells nodes whose reports are missing from nodes that had nothing to count, by learning what
    share of a stream's regular reporters usually send nothing in a period.

    That share starts at 1, so that a young stream has time to show its nights and weekends.
    """

    def __init__(self, period: float, record: MissingReportsRecord | None = None) -> None:
        self._fading = _FADING ** min(1.0, period / DAY)
        self._reporters, self._usual = (record.reporters, record.usual) if record else ({}, 1.0)

    def checked(self, reading: Reading) -> Reading:
        """Return a period's counts, with the regular reporters that sent nothing listed as `absent`
        (missing, not zero) if they are far more than usual. None is listed if the whole period is
        empty, or if a heartbeat said that it is complete."""
        period, counts = reading.period, reading.counts
        recent = {n: seen for n, seen in self._reporters.items() if seen[0] >= period - RECENT}
        for late in reading.amendments:
            _note(recent, late.node, late.period, late.after)
        regulars = [node for node, (_, streak, _) in recent.items() if streak >= REGULAR]
        absent = [node for node in regulars if node not in counts]
        telling = len(absent) > 1 and sum(recent[node][2] for node in absent) > _SLIGHT
        for node, count in counts.items():
            _note(recent, node, period, count)
        self._reporters, share = recent, len(absent) / max(1, len(regulars))
        if not counts:
            return reading
        if telling and share > _MANY + 2 * self._usual and not reading.vouched:
            return replace(reading, absent=absent)
        self._usual = max(share, self._usual * self._fading)
        return reading

    def record(self) -> MissingReportsRecord:
        """Return each node's recent reporting history, and the usual share of silent nodes, as a
        record for a checkpoint. It needs no copy, as each period makes a new mapping."""
        return MissingReportsRecord(self._reporters, self._usual)


def _note(
    reporters: dict[str, tuple[int, int, float]], node: str, period: int, count: float
) -> None:
    last, streak, _ = reporters.get(node, (-math.inf, 0, 0))
    if period > last:
        reporters[node] = period, streak + 1 if period == last + 1 else 1, max(0.0, count)
