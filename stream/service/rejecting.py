"""Tells when most of a source's records have come to be lost, and when they are used again.

A record is lost if it is set aside, or if no mapping applies to it for a reason that is not the
source's habit. The test is a cumulative sum (Page's CUSUM): the lead of lost records over used
ones, which starts again whenever it falls to zero. The state changes once that lead is too large
for chance and has lasted half a minute. The same test, the other way round, changes it back.
"""

import math
from collections import Counter

from graphvigil.stream.events.times import DAY
from graphvigil.stream.records import Record
from graphvigil.stream.sources.partitions.usage import Reasons, Usage

LASTING = 30.0
"""The seconds for which a change must last."""
_LEAST_LEAD, _ODDS = 3, 1e5
"""Lost records must outnumber used ones by the first number, and by so much that chance would do it
only once in the second number of tries."""
_RECOVERY = 2
"""A source is well again once it has over so many used records for each lost one."""
_YOUNG = 100
"""Until a source has had so many used records, the records that its `map` passes over count as
usual."""
_HABITUAL = 0.01
"""The least share of a habitual reason, against the used records."""


class LossesRecord(Record):
    """The saved counts of a source's usable and unusable records, and whether it has the health
    problem `rejecting`: most of its records cannot be used."""

    used: int
    lost: int
    """The records that were lost while the source was not rejecting."""
    unmapped: dict[str, int]
    """By the kind of reason, the records that its map has passed over in good times."""
    reason: str | None
    """The commonest reason for losing a record, while the source is rejecting."""
    since: float
    """When the source began to be rejecting."""
    lead: int
    lasted: float
    """The seconds for which the lead has been above zero."""
    counts: dict[str, int]
    examples: dict[str, str]
    """`counts` and `examples` are the `Reasons` of the records lost while the lead has lasted."""


class Losses:
    """Counts one source's lost records, and decides when the source is `rejecting`."""

    def __init__(self, record: LossesRecord | None = None) -> None:
        self.state = record or LossesRecord(0, 0, {}, None, 0.0, 0, 0.0, {}, {})
        self._recent = Reasons(Counter(self.state.counts), self.state.examples)
        self._trailing = Counter[str]()
        """By kind of reason, the unmapped records since the last used one."""

    def record(self) -> LossesRecord:
        """Return the counts of lost records, as they are stored."""
        self.state.counts, self.state.examples = dict(self._recent.counts), self._recent.examples
        return self.state

    def note(self, usage: Usage, now: float, seconds: float, *, proven: bool) -> None:
        """Count a source's used and unusable records of the last so many `seconds`, and switch its
        `rejecting` state if the evidence suffices. For a source not `proven` by any usable record,
        any excess of unusable ones is enough."""
        self._learn(usage, now)
        state, lost = self.state, Reasons()
        for reasons in (usage.set_aside, usage.unmapped, usage.trailing):
            lost.update(reasons, but=self._habitual())
        state.lasted += seconds * bool(state.lead)
        state.used += usage.used
        margin = usage.used - _RECOVERY * lost.total if state.reason else lost.total - usage.used
        state.lead = max(0, state.lead + margin)
        self._recent.update(lost)
        if not state.lead:
            state.lost += 0 if state.reason else self._recent.total
            self._start_again()
        elif state.lasted >= LASTING and (state.lead >= self._needed() or not proven):
            self.change(now)

    def change(self, now: float) -> None:
        """Switch the source into or out of the `rejecting` state, if the cumulative sum of evidence
        for a change is above zero."""
        if (state := self.state).lead:
            state.reason, state.since = None if state.reason else self._recent.commonest, now
            self._start_again()

    def _learn(self, usage: Usage, now: float) -> None:
        """Learn which reasons for a record fitting no mapping are normal for a source, so that they
        do not count as losses. Such records, once a usable one has followed them, are normal if
        they are the minority, or the source is new, or it has had the problem `rejecting` for a
        day."""
        state = self.state
        if usage.used:
            amid, self._trailing = self._trailing + usage.unmapped.counts, Counter()
            accepted = now > state.since + DAY if state.reason else amid.total() <= usage.used
            for kind in amid if accepted or state.used < _YOUNG else self._habitual() & set(amid):
                state.unmapped[kind] = state.unmapped.get(kind, 0) + amid[kind]
        self._trailing += usage.trailing.counts
        for kind in self._habitual() & set(self._recent.counts):
            state.lead -= self._recent.counts.pop(kind) * (not state.reason)

    def _habitual(self) -> set[str]:
        return {kind for kind, n in self.state.unmapped.items() if n >= _HABITUAL * self.state.used}

    def _needed(self) -> float:
        """Return the CUSUM threshold: by how many a source's unusable records must outnumber its
        usable ones for chance to be an unlikely cause. A random walk that steps up with the
        probability p < 1/2 gets h above its start with the probability (p / (1 - p))^h."""
        odds = (self.state.used + 5) / (self.state.lost + 0.1)
        return max(_LEAST_LEAD, math.log(_ODDS) / math.log(max(odds, 1.5)))

    def _start_again(self) -> None:
        self.state.lead, self.state.lasted, self._recent = 0, 0.0, Reasons()
