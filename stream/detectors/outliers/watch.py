"""Splits each of an outlier detector's periodic rounds of scoring (ticks) into small jobs, between
which its state can be stored."""

from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.progress import Progress
from graphvigil.scoring.outliers.changes import Recent
from graphvigil.scoring.outliers.lp.solving import Solver, unsolved
from graphvigil.scoring.outliers.scorer import PIECE, Work
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Incidents
from graphvigil.stream.detectors.matching.narrowing import Narrowing
from graphvigil.stream.detectors.matching.settings import SubgraphSettings
from graphvigil.stream.detectors.outliers.findings import CulpritFindings
from graphvigil.stream.detectors.outliers.query import StandingQuery
from graphvigil.stream.detectors.outliers.records import InheritedRecord, RoundRecord, WatchRecord
from graphvigil.stream.detectors.outliers.threshold import LONGEST_WAIT, Thresholding
from graphvigil.stream.detectors.outliers.values import ScaledValues
from graphvigil.stream.graph.live import LiveGraph

_MANY = 100


@dataclass
class Round:
    """An outlier detector's round of scoring that is under way. Scheduled scorings (ticks) that
    fall due before it is finished merge into it."""

    time: float
    """The event time of the latest tick."""
    asked: list[float]
    """The wall-clock time at which each tick fell due, back to the oldest that a match still waits
    from."""
    begun: bool = False
    """Whether the matches are up to date with the latest tick's changes."""
    refitted: str | None = None


class OutlierJobResult(NamedTuple):
    """The result of one job of an outlier detector: its incidents, its alerts and the work done."""

    incidents: Incidents
    alerts: list[Alert]
    work: Work
    problems: dict[str, str | None] | None = None
    """The health problems by name, or None if the job ended too early to tell."""


class OutlierWatch:
    """The steps of an outlier detector: update the matches, score them, name the culprits, and
    report incidents.

    `take` runs on the engine's thread, and `work` anywhere. How the work is cut into jobs depends
    on the graph alone, so the results do not depend on the machine or on a restart.
    """

    def __init__(
        self,
        live: LiveGraph,
        values: ScaledValues,
        settings: SubgraphSettings,
        solver: Solver,
        narrowing: Narrowing | None,
    ) -> None:
        self.query = StandingQuery(live, values, settings, solver, narrowing)
        self._settings = settings
        self.thresholding = Thresholding(self.query.scorer, settings.deviations, settings.threshold)
        self.findings = CulpritFindings(self.query, self.thresholding)
        self.round: Round | None = None
        self.rebuilding = True
        """Whether no tick has yet been finished under these settings, so that an open incident may
        still be found again."""
        self._queue: Array | None = None
        """The slots of the matches that wait for a score, the most urgent first, or None if they
        must be found anew."""
        self._admit(np.empty(0, np.int64))

    @property
    def receptive(self) -> bool:
        """Whether the detector can take in more changes of the graph. It cannot while it is
        updating its matches, or scoring the sample that sets the threshold."""
        return not self.round or (self.round.begun and not self.thresholding.sampling)

    def take(self, time: float, asked_at: float) -> None:
        """Collect the graph's changes and start a round of scoring at the event time `time`, or
        merge them into the round under way. `asked_at` is the wall-clock time at which this fell
        due."""
        self.round = ticks = self.round or Round(time, [])
        ticks.time, ticks.begun = time, False
        ticks.asked.append(asked_at)
        del ticks.asked[1 : 1 - LONGEST_WAIT]
        if why := self.query.take():
            ticks.refitted = why
            self.thresholding.restart()

    def work(self, incidents: Incidents, progress: Progress) -> OutlierJobResult:
        """Do one bounded job of outlier detection: update the matches, score them, find the nodes
        to blame, and update the incidents. May raise `TooManyMatches`."""
        ticks, query, thresholding = self.round, self.query, self.thresholding
        assert ticks
        if not ticks.begun:
            self._admit(query.follow(PIECE / 2, progress))
            if query.following:
                return OutlierJobResult(incidents, [], Work())
            if self._settings.threshold is None:
                query.find_shared()
            thresholding.begin(query.graph)
            ticks.begun, self._queue = True, None
        work, waiting = self._settle(progress)
        if thresholding.sampling:
            return OutlierJobResult(incidents, [], work)
        blamed = self.findings.blame(thresholding.flag(), refitted=bool(ticks.refitted))
        done = blamed and not len(waiting)
        incidents, alerts = self.findings.report(
            incidents, ticks.time, done=done, rebuilding=self.rebuilding
        )
        blind = query.blindness() or self._out_of_reach()
        problems = {"blind": blind, "refitted": self._of_refit(ticks.refitted)}
        if done:
            thresholding.end()
            self.round, self.rebuilding, query.recent = None, False, Recent()
        else:
            del ticks.asked[: -int(thresholding.waits[waiting].max(initial=1))]
        return OutlierJobResult(incidents, alerts, work, problems)

    def record(self) -> WatchRecord:
        """Return an outlier detector's state for a checkpoint: its matches, its threshold, and the
        nodes that it blames for outliers."""
        slots, ticks = self.query.scorer.matches.slots, self.round
        return WatchRecord(
            self.query.record(slots),
            self.thresholding.record(slots),
            self.findings.record(slots),
            RoundRecord(**asdict(ticks)) if ticks else None,
            self.rebuilding,
        )

    def restore(self, record: WatchRecord, *, judged_alike: bool) -> None:
        """Take over matches and scores that were stored under the same template and scoring
        settings. Unless the threshold's settings are the same too (`judged_alike`), the next tick
        sets it anew."""
        scorer, slots = self.query.scorer, self.query.restore(record.query)
        scores = scorer.scores[slots]
        self._admit(slots)
        scorer.scores[slots] = scores
        self.thresholding.restore(record.rule, slots)
        self.findings.restore(record.blame, slots)
        if ticks := record.round:
            self.round = Round(ticks.time, ticks.asked, ticks.begun, ticks.refitted)
        self.rebuilding = record.rebuilding
        if not judged_alike:
            self.thresholding.restart(forget=True)
            self.rebuilding = True
            if self._settings.threshold is not None:
                shared, scorer.shared[:] = np.flatnonzero(scorer.shared), False
                scorer.revalue(self.query.graph, shared.astype(np.int32))
            if self.round:
                self.round.begun = False

    def inherit(self, record: InheritedRecord) -> None:
        """Find all matches in the graph, and load their scores and the threshold from a state that
        was saved in storage format 1. May raise `TooManyMatches`."""
        query, scorer = self.query, self.query.scorer
        query.take()
        self._admit(query.follow())
        self.thresholding.restore(record.rule, scorer.matches.slots_of(record.nodes))
        slots = scorer.matches.slots_of(record.scored)
        if (kept := slots >= 0).any() and record.weights.shape[1] == query.graph.values.shape[1]:
            found = unsolved(record.weights[kept])
            found.levels[:], found.sizes[:] = record.levels[kept], record.sizes[kept]
            scorer.record(slots[kept], found)
            scorer.known.cutoffs[slots[kept]] = record.cutoffs[kept]

    def _admit(self, new: Array) -> None:
        self.thresholding.admit(self.query.graph, new)
        self.findings.admit(new)

    def _settle(self, progress: Progress) -> tuple[Work, Array]:
        """Compute outlier scores, or upper bounds where those suffice, for as many queued matches
        as fit in one job. Return counters of the work done, and the matches still queued."""
        graph, scorer = self.query.graph, self.query.scorer
        thresholding, work = self.thresholding, Work()
        queue = thresholding.open(graph) if self._queue is None else self._queue
        if len(queue):
            some, queue = queue[: (count := scorer.piece(graph, queue, PIECE))], queue[count:]
            work = scorer.settle(graph, some, thresholding.bars(some), progress)
            self.findings.rescored(some)
        while thresholding.sampling and not len(queue):
            thresholding.conclude_sampling()
            queue = thresholding.open(graph)
        self._queue = queue
        return work, queue

    def _out_of_reach(self) -> str | None:
        """Return a sentence if the learnt threshold is above every possible score. A few matches do
        not count, since their threshold is soon learnt anew."""
        learnt = self._settings.threshold is None and len(self.query.scorer.matches) >= _MANY
        if not learnt or self.thresholding.threshold < 1:
            return None
        return (
            "No match can stand out, because the scores vary so much that the learnt threshold is "
            "above 1, the highest score. Set a `threshold`, or add an attribute that is a number."
        )

    def _of_refit(self, why: str | None) -> str | None:
        if not why:
            return None
        text = f"The attributes were fitted again, because {why}. Now: {self.query.values.scaling}."
        if count := self.findings.unexplained:
            text += f" Outliers that only this has brought out open no incident: {count:,} so far."
        return text
