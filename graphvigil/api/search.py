"""The search behind `match`: of events in memory, of sorted blocks in turn, or of overlapping
slices of time on a cluster. All three give the same answer."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from graphvigil.runtime.progress import Progress, quietly
from graphvigil.scoring.rules import recording
from graphvigil.scoring.rules.grouping.layout import ENDED, MEMBER
from graphvigil.scoring.rules.grouping.streaks import EXAMPLES
from graphvigil.scoring.rules.matcher import CROWD, RuleMatcher, Step
from graphvigil.scoring.rules.plan import Limits
from graphvigil.scoring.rules.rule import Rule
from graphvigil.stream.archive.segments import Segment
from graphvigil.stream.archive.sorting import Block, merged
from graphvigil.stream.detectors.matching.details import Details
from graphvigil.stream.detectors.matching.feed import MatcherFeed
from graphvigil.stream.detectors.matching.intake import IndexedBatch
from graphvigil.stream.detectors.rule import evidence
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import Batch

Read = Callable[[Segment], bytes]
"""Gives the data of a block's segment."""
_SLICES, _LEAST_BLOCKS, _MOST_BLOCKS = 32, 8, 128
"""A history is cut into so many slices, as far as each then has between so many blocks."""
_UNDER_WAY = 24
"""The most slices that a cluster is given at once, each of which is in memory meanwhile."""


@dataclass
class Found:
    """The result of a rule search: the number of matches or groups, the first few, and the nodes at
    which the search hit its work limit."""

    total: int = 0
    entries: list[evidence.Shown] = field(default_factory=list)
    hubs: set[str] = field(default_factory=set)


def indexed(batch: Batch) -> IndexedBatch:
    """Index a batch of historical events for rule matching, after setting each event's ordering
    time, `place`, to its own timestamp."""
    batch["place"][:] = np.where(np.isnan(batch["time"]), -math.inf, batch["time"])
    return IndexedBatch(batch)


def can_be_sliced(rule: Rule) -> bool:
    """Whether a rule can be searched in separate slices of time: each match must depend only on the
    edges of a limited time before it."""
    rules = rule, *(absence.rule for absence in rule.absences)
    forbids = any(link.forbidden for each in rules for link in each.template.links)
    return rule.within is not None and rule.within < math.inf and not (rule.having or forbids)


@dataclass(frozen=True)
class Search:
    """A one-off search for a rule in events dated from `earliest` to `end`. It lists the first
    `top` of the matches that are complete at a time from `since` up to, but not at, `before`."""

    rule: Rule
    limits: Limits
    earliest: float
    end: float
    top: int | None
    since: float = -math.inf
    before: float = math.inf

    def in_memory(self, events: list[IndexedBatch], progress: Progress) -> Found:
        """Find the rule's matches in a list of event batches, which may be in any order. The list
        is emptied."""
        total = sum(len(intake.batch) for intake in events)
        return self._run(((events.pop(0), -math.inf) for _ in range(len(events))), total, progress)

    def in_blocks(self, blocks: Sequence[Block], read: Read, progress: Progress = quietly) -> Found:
        """Find the rule's matches in stored, time-sorted blocks of events, of which only a few are
        in memory at a time."""
        total = sum(block.segment.stop - block.segment.start for block in blocks)
        events = ((indexed(batch), time) for batch, time in merged(blocks, read))
        return self._run(events, total, progress)

    def in_slices(
        self, blocks: Sequence[Block], read: Read, cluster: Executor, progress: Progress
    ) -> Found:
        """Find the rule's matches in parallel on a cluster, a task for each slice of time; the rule
        must pass `can_be_sliced`. Each task also gets the earlier edges that its matches can reach
        back to, and all earlier node events."""
        rule, whole, waiting = self.rule, Found(), deque[tuple[Future[Found], int]]()
        overlap = RuleMatcher(rule, self.limits, grouping=False).reach + rule.wait
        cuts = self._cuts([block.earliest for block in blocks if not block.of_nodes], overlap)

        def take_next() -> None:
            future, number = waiting.popleft()
            found = future.result()
            whole.total, whole.hubs = whole.total + found.total, whole.hubs | found.hubs
            whole.entries += found.entries[: self.top and self.top - len(whole.entries)]
            progress(number, len(cuts) - 1)

        for number, (since, before) in enumerate(pairwise(cuts), 1):
            begun = (block for block in blocks if block.earliest <= before)
            own = [block for block in begun if block.of_nodes or block.latest >= since - overlap]
            data = {block.segment: read(block.segment) for block in own}
            part = replace(self, since=since, before=before)
            waiting.append((cluster.submit(part.in_blocks, own, data.__getitem__), number))
            if len(waiting) >= _UNDER_WAY:
                take_next()
        while waiting:
            take_next()
        return whole

    def _cuts(self, starts: list[float], overlap: float) -> list[float]:
        """Choose the times at which to split a history for parallel search, among the `starts` of
        its blocks. No slice is shorter than `overlap`, so no edge is searched more than twice."""
        step, cuts = min(_MOST_BLOCKS, max(_LEAST_BLOCKS, len(starts) // _SLICES)), [-math.inf]
        for time in starts[step::step]:
            if max(cuts[-1], self.earliest) + overlap <= time <= self.end:
                cuts.append(time)
        return [*cuts, math.inf]

    def _run(
        self, events: Iterable[tuple[IndexedBatch, float]], total: int, progress: Progress
    ) -> Found:
        """Run the rule matcher over batches of events, and return the matches or groups found. Each
        batch comes with a time before which no later batch has an event."""
        rule, hubs = self.rule, set[str]()
        matcher = RuleMatcher(rule, self.limits, grouping=bool(rule.having))
        matcher.origin = self.earliest, -math.inf
        feed = MatcherFeed(matcher, details := Details())

        def steps_to(until: float, ceiling: float | None, given: int) -> Iterator[Step]:
            # Without a window, a match shows its pairs' latest edges as of the end of its step. So
            # only full steps are taken early, and they end at the same events in every search.
            finished, only_full = False, rule.within is None and ceiling is None
            while not (finished or (only_full and matcher.queue.ready(until) <= CROWD)):
                step = matcher.step(until, ceiling, final=ceiling == math.inf)
                if (step.news["kind"] == recording.REFUSED).any():
                    raise InputError(
                        f"the template {rule.template.text} has more than "
                        f"{self.limits.max_matches:,} matches; narrow it, or raise max_matches"
                    )
                hubs.update(hub for time, hub in step.hubs if time < self.before)
                yield step
                progress(max(0, given - matcher.waiting), total)
                finished = step.finished

        def steps() -> Iterator[Step]:
            given, end = 0, min(self.end, self.before)
            for intake, time in events:
                feed.take(intake)
                given += len(intake.batch)
                if -math.inf < (until := min(math.nextafter(time, -math.inf), end)) < end:
                    yield from steps_to(until, None, given)
                    matcher.forgotten = until
            yield from steps_to(end, self.before, total)

        if rule.having:
            return Found(*_groups(matcher, details, steps(), self.top), hubs)
        return Found(*_matches(matcher, details, steps(), self.top, self.since, self.before), hubs)


def _matches(
    matcher: RuleMatcher,
    details: Details,
    steps: Iterable[Step],
    top: int | None,
    since: float,
    before: float,
) -> tuple[int, list[evidence.Shown]]:
    """Count the matches in the matcher's output, `steps`, from the time `since` up to `before`, and
    describe the first `top`. A set of nodes that matches, ends and matches again is listed once."""
    rule, count, seen = matcher.rule, 0, set[int]()
    entries: list[evidence.Shown] = []
    for step in steps:
        news = step.news[step.news["kind"] == recording.BORN]
        born = news["about"][(news["time"] >= since) & (news["time"] < before)]
        if rule.within is None:
            keys, first = np.unique(matcher.keys(born), return_index=True)
            born = born[np.sort(first[[key not in seen for key in keys.tolist()]])]
            seen.update(keys.tolist())
        count += len(born)
        for entry in evidence.shown(matcher, details, born[: top and top - len(entries)]):
            time = evidence.dated(max(evidence.times_in(entry), default=-math.inf))
            entries.append(
                entry
                | {
                    "time": time,
                    "summary": evidence.in_words(entry) + evidence.absences_in_words(rule),
                }
            )
    return count, entries


def _groups(
    matcher: RuleMatcher, details: Details, steps: Iterable[Step], top: int | None
) -> tuple[int, list[evidence.Shown]]:
    """Count the groups of matches that met the rule's `having` condition, and describe the first
    `top`. A group's entry has the first time that it met the condition, and the aggregates as of
    then."""
    rule, entries = matcher.rule, dict[int, evidence.Shown]()
    counts: dict[int, list[int]] = {}
    for step in steps:
        rows = step.notices.rows
        matches = iter(evidence.shown(matcher, details, rows["match"][rows["kind"] == MEMBER]))
        notices = zip(rows.tolist(), step.notices.values, strict=True)
        for (time, key, count, kind, _), values in notices:
            if key not in counts and (top is None or len(entries) < top):
                entries[key] = {"nodes": set(), "matches": [], "time": time}
            streaks = counts.setdefault(key, [0])
            streaks[-1:] = [count, 0] if kind == ENDED else [count]
            match = next(matches) if kind == MEMBER else None
            if match and (entry := entries.get(key)):
                entry["nodes"].update(match["nodes"])
                entry.setdefault("aggregates", evidence.aggregates_of(rule, values))
                if len(entry["matches"]) < EXAMPLES:
                    entry["matches"].append(match)
    return len(counts), [_group(rule, entry, sum(counts[key])) for key, entry in entries.items()]


def _group(rule: Rule, entry: evidence.Shown, count: int) -> evidence.Shown:
    group = evidence.group_of(rule, entry["matches"][0])
    return {
        "nodes": sorted(entry["nodes"]),
        "roles": group,
        "edges": [edge for match in entry["matches"] for edge in match["edges"]],
        "time": evidence.dated(entry["time"]),
        "aggregates": entry["aggregates"],
        "match_count": count,
        "summary": evidence.group_in_words(rule, group, entry["aggregates"]),
    }
