"""Keeps the `blind` health problem of an outlier detector from flapping."""

import math

from graphvigil.stream.detectors.outliers.records import BlindnessRecord
from graphvigil.stream.events.times import WEEK


class Blindness:
    """The reason why no match can be an outlier, held steady when it comes and goes.

    The problem fires at once, and resolves as soon as the detector can see. But if it is back
    within a week, as where traffic thins out each night, it stays until a week has passed without.
    """

    def __init__(self, record: BlindnessRecord | None = None) -> None:
        record = record or BlindnessRecord(None, -math.inf, False)
        self._reason, self._last, self._recurs = record.reason, record.last, record.recurs

    def at(self, time: float, reason: str | None) -> str | None:
        """Take the present `reason` why no match can be an outlier, or None, and return the health
        message to report, if any. A problem that came back within a week stays until a week passes
        without it."""
        recent = time - self._last <= WEEK
        if reason:
            if not self._reason and recent:
                self._recurs = True
            again = " This keeps coming back, so it resolves only after a week without."
            self._reason, self._last = reason + again * self._recurs, time
        elif not (self._recurs and recent):
            self._reason, self._recurs = None, False
        return self._reason

    def record(self) -> BlindnessRecord:
        """Return, for a checkpoint, the state of an outlier detector's `blind` health problem,
        which says that no match can be an outlier: its reason, its latest time, and whether it
        recurs."""
        return BlindnessRecord(self._reason, self._last, self._recurs)
