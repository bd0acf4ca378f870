"""Tracks the problems that can make a rule miss matches: hubs, too many matches, names that never
occur, and text where a number is needed."""

import logging
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from graphvigil.scoring.rules import recording
from graphvigil.scoring.rules.contradictions import contradiction
from graphvigil.scoring.rules.matcher import Step
from graphvigil.scoring.rules.plan import MATCH_WORK, Limits
from graphvigil.scoring.rules.rule import Rule
from graphvigil.stream.detectors.matching.intake import IndexedBatch
from graphvigil.stream.detectors.matching.names import Names
from graphvigil.stream.detectors.matching.numbers import Numbers
from graphvigil.stream.detectors.matching.records import HealthRecord

log = logging.getLogger(__name__)

Problems = dict[str, str]
"""Messages by problem, as `Incidents.report` takes them."""
_HOUR = 3600.0
_LASTS = 2 * recording.BUSY_FOR
_HUBS = 50
"""So many hubs are named at a time. Any more share one incident."""


class Shortfall(NamedTuple):
    """A moment at which a rule skipped some matches: because the node `hub` was too costly to
    search, or if that is None, because the rule already held `max_matches`."""

    time: float
    hub: str | None


def shortfalls(step: Step) -> list[Shortfall]:
    """List the times at which the matcher may have missed matches in its latest output, `step`: it
    gave up at a high-degree node, or reached the `max_matches` limit."""
    refused = step.news["time"][step.news["kind"] == recording.REFUSED].tolist()
    return [*(Shortfall(*hub) for hub in step.hubs), *(Shortfall(time, None) for time in refused)]


class _Trouble(NamedTuple):
    problem: str
    message: str
    since: float
    until: float


class Health:
    """A rule's own problems, such as a hub or a misspelt name. Each lasts from one event time to
    another, so it does not depend on how events are batched."""

    def __init__(self, rule: Rule, limits: Limits, record: HealthRecord | None = None) -> None:
        self._rule, self._limits, self._contradiction = rule, limits, contradiction(rule)
        self.names = Names(rule, record.names if record else None)
        self._numbers = Numbers(rule)
        self._troubles = [_Trouble(*each) for each in record.troubles] if record else []
        self._told = set(record.told if record else ())
        self._checked = record.checked if record else -math.inf
        self._first_edge = record.first_edge if record else math.inf
        self._matched = record.matched if record else math.inf

    @property
    def due(self) -> float:
        """The next event time at which the rule's problems may change."""
        return min(self._moments(), default=math.inf)

    def record(self) -> HealthRecord:
        """Return a rule's health problems, and which names such as labels and edge types its events
        have shown, as a record for a checkpoint."""
        troubles = [(t.problem, t.message, t.since, t.until) for t in self._troubles]
        names = {kind: dict(seen) for kind, seen in self.names.seen.items()}
        return HealthRecord(
            troubles, sorted(self._told), self._checked, self._first_edge, self._matched, names
        )

    @property
    def curious(self) -> bool:
        """Whether further events could still reveal a missing name or a value that is no number."""
        untimed = bool(self._contradiction) and self._first_edge == math.inf
        return untimed or not self.names.complete or bool(self._numbers.wanted)

    def note_events(self, intake: IndexedBatch) -> None:
        """Check a batch of events for signs that the rule cannot match: note which of the labels,
        types and attributes that it names occur, and raise a health problem for text where it needs
        a number."""
        self.names.note(intake)
        if self._first_edge == math.inf:
            placed = intake.moments[intake.edges]
            self._first_edge = float(placed[placed > -math.inf].min(initial=math.inf))
        for misfits in self._numbers.misfits(intake):
            problem, times = f"not_a_number {misfits.attribute}", intake.moments[misfits.rows]
            timed = np.flatnonzero(times > -math.inf)
            for hour, first in zip(
                *np.unique(times[timed] // _HOUR, return_index=True), strict=True
            ):
                at = int(timed[first])
                self._add(
                    _Trouble(problem, misfits.message(at), float(times[at]), (hour + 2) * _HOUR)
                )
            if len(timed) < len(times):  # of a starting table, which is before all time
                log.warning("%s", misfits.message(0))

    def note_match(self, time: float) -> None:
        """Note that the rule has alerted, which ends any `never_matches` problem."""
        if self._matched == math.inf:
            self._matched = max(time, math.nextafter(self._checked, math.inf))

    def note_shortfalls(self, found: Iterable[Shortfall], began: float) -> None:
        """Open a health problem for each moment at which the rule skipped matches, at a hub or at
        `max_matches`. `began` stands for the time of untimed events."""
        limits = self._limits
        for time, name in found:
            since = max(time, self._checked) if time > -1e15 else began
            if name is None:
                problem, message = (
                    "too_many_matches",
                    (
                        f"The template has {limits.max_matches:,} matches, and new ones are passed "
                        "over until some end. Narrow it, give it `within`, or raise max_matches."
                    ),
                )
            else:
                named = {t.problem for t in self._troubles if t.until > since}
                problem = f"hub {name}" if len(named) < _HUBS or f"hub {name}" in named else "hub"
                message = (
                    f"{name} is a hub: one edge there had over {limits.max_work // MATCH_WORK:,} "
                    f"matches, or took over {limits.max_work * limits.patience:,} steps to search, "
                    "so some matches through it are passed over. Add it to `ignore`, narrow the "
                    "rule, or raise max_work."
                )
            self._add(_Trouble(problem, message, since, since + _LASTS))

    def changes(self, until: float, *, ended: bool) -> Iterator[tuple[float, Problems]]:
        """Yield each time up to `until` at which the rule's set of problems changed, with the new
        set."""
        while (due := self.due) <= until:
            self._checked = due
            if (problems := self.problems()).keys() != self._told:
                self._told = set(problems)
                yield due, problems
        self._troubles = [trouble for trouble in self._troubles if trouble.until > self._checked]
        if ended and (problems := self.problems(until)).keys() != self._told:
            self._told = set(problems)
            yield until, problems

    def at(self, time: float) -> Problems:
        """Return the rule's health problems as of `time`."""
        for _ in self.changes(time, ended=False):
            pass
        return self.problems()

    def problems(self, ended: float | None = None) -> Problems:
        """Return the rule's present health problems as messages by name, or those at the time when
        the input has `ended`.

        A label, type or attribute that has never occurred is reported at once if it looks like a
        misspelling, and otherwise an hour after the first edge.
        """
        time = self._checked if ended is None else max(ended, self._checked)
        found = {t.problem: t.message for t in self._troubles if t.since <= time < t.until}
        if ended is None and time < self._first_round:
            return found
        if self._contradiction and time < self._matched:
            found["never_matches"] = f"The template can never match: {self._contradiction}."
        for missing in self.names.missing(time if ended is None else math.inf):
            if time >= self._matched and missing[:2] not in self.names.beside:
                continue
            problem = f"never_matches {missing.kind} {missing.name}"
            overdue = ended is not None or time >= self._first_edge + _HOUR
            if missing.suspect < math.inf or (missing.fatal and overdue) or problem in self._told:
                lead = "It cannot match" if missing.fatal else "It may be misspelt"
                found[problem] = f"{lead}. {missing.message}"
        return found

    @property
    def _first_round(self) -> float:
        return self._round_end(self._first_edge)

    def _round_end(self, time: float) -> float:
        every = self._limits.every
        return (time // every + 1) * every if math.isfinite(time) else time

    def _moments(self) -> Iterator[float]:
        times = [time for trouble in self._troubles for time in trouble[2:]]
        times.append(self._matched)
        seen = self.names.seen
        known = max((seen[k].get(n, math.inf) for k, n in self.names.wanted), default=-math.inf)
        if self._contradiction or self._round_end(known) > self._checked:
            times += self._first_round, self._first_edge + _HOUR
            times += map(self._round_end, {t for names in seen.values() for t in names.values()})
        return (time for time in times if time > self._checked)

    def _add(self, trouble: _Trouble) -> None:
        since = max(trouble.since, math.nextafter(self._checked, math.inf))
        for at, old in enumerate(self._troubles):
            if old.problem == trouble.problem and old.since <= since <= old.until:
                self._troubles[at] = old._replace(until=max(old.until, float(trouble.until)))
                return
        self._troubles.append(trouble._replace(since=since, until=float(trouble.until)))
