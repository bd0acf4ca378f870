"""The outlier detector: schedules its ticks and jobs, and stores and reports its state."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from graphvigil.runtime.progress import Progress
from graphvigil.scoring.attributes import Number
from graphvigil.scoring.outliers.lp.solving import Solver
from graphvigil.scoring.outliers.matching import TooManyMatches
from graphvigil.scoring.outliers.scorer import Work
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.base import Clock, Detector, Finish, Job, Measure, Setup
from graphvigil.stream.detectors.histogram import histogram
from graphvigil.stream.detectors.incidents import Incidents
from graphvigil.stream.detectors.matching.follower import follower_for, limits_of
from graphvigil.stream.detectors.matching.health import Health
from graphvigil.stream.detectors.matching.intake import IndexedBatch
from graphvigil.stream.detectors.matching.narrowing import Narrowing
from graphvigil.stream.detectors.matching.records import HealthRecord
from graphvigil.stream.detectors.matching.settings import SubgraphSettings
from graphvigil.stream.detectors.outliers.blindness import Blindness
from graphvigil.stream.detectors.outliers.halt import Halt
from graphvigil.stream.detectors.outliers.records import FitRecord, SubgraphRecord
from graphvigil.stream.detectors.outliers.values import ScaledValues, refuse_text
from graphvigil.stream.detectors.outliers.watch import OutlierJobResult, OutlierWatch
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.events.times import Periods
from graphvigil.stream.graph.live import LiveGraph


class OutlierDetector(Detector[SubgraphSettings, SubgraphRecord]):
    """Scores the matches of a template at each tick, and alerts on those that stand out."""

    kind = stored_as = "subgraph"
    Options, Stored = SubgraphSettings, SubgraphRecord
    timer, unit = "scoring", "LPs"

    def __init__(self, setup: Setup[SubgraphSettings], graph: LiveGraph) -> None:
        super().__init__(setup, graph)
        self.due, self.delay = -math.inf, self.settings.every
        self.work = Work()
        self._solver, self._ticks = Solver(cluster=setup.cluster), Periods(self.settings.every)
        self._numeric = {a.name for a in setup.graph.declared or () if isinstance(a, Number)}
        self.watch: OutlierWatch | None = None
        """The matches and all that is known of them, or None while the detector has stopped at
        `max_matches`."""
        self._halt: Halt | None = None
        """When to try again after too many matches. It is kept until the whole graph has been
        matched again."""
        plain = self.settings.template.plain
        self._narrowing = None if plain else Narrowing(follower_for(setup, graph), setup.archive)
        self._troubles = self._new_troubles(None)
        self._blindness = Blindness()
        self._start(None)
        self._unscored = self._behind = False
        self._tick_at: float | None = None
        """The time of the tick that is waiting to be taken. Later ones merge into it."""
        self._asked_at = -math.inf
        """The wall-clock time at which the waiting tick fell due."""
        self._taken_at = -math.inf
        """The time of the last tick after which no work was left."""
        self._publish()

    @property
    def position(self) -> int:
        """The archive position of the first unread event. Only a template with directions, types or
        conditions on edges reads the archive."""
        return self._narrowing.position if self._narrowing else super().position

    def refuse(self, events: Batch) -> None:
        """Mark the node events that have text in an attribute that is declared as a number."""
        refuse_text(events, self._numeric)

    def preload(self, events: Batch) -> None:
        """Note the labels, types and attributes that occur in a batch of the starting graph."""
        self._note(events, -math.inf)

    def begin(self) -> None:
        """Fit the scales that map node attributes to [0, 1] to the starting graph, if it has any
        attributes."""
        self.values.fit(final=True)

    def observe(self, events: Batch, clock: Clock) -> None:
        """Check new events for the names that the template needs, and schedule a round of scoring
        if one is due. The graph's changes themselves come through its listeners."""
        self._note(events, clock.watermark)
        if self.due <= clock.reached > -math.inf:
            grace = self.setup.grace
            self.due = self._ticks.start(self._ticks.holding(clock.watermark) + 1) + grace
            self.due = max(self.due, math.nextafter(clock.reached, math.inf))
            self.flush(clock, ended=False)

    def flush(self, clock: Clock, *, ended: bool) -> None:
        """Schedule a round of scoring now, if the graph has changed since the last. A detector that
        stopped at too many matches first restarts, if it is time to try again."""
        time = max(self.graph.changed_at, clock.watermark)
        if clock.reached > -math.inf:  # an untimed node or a time ahead must not date the alert
            time = min(time, clock.reached) if time > -math.inf else clock.reached
        elif time == -math.inf:  # only the starting graph has been seen
            time = clock.now
        if self._narrowing:
            self._narrowing.observe(clock.watermark)
        selective = self.settings.template.selective or self._narrowing is not None
        if not self.watch and self._halt and self._halt.is_over(time, selective=selective):
            self._start(self.values.fit_record())
            self._unscored = True
        if self.watch and not self.graph.deriving and (self._unscored or self.watch.query.pending):
            self._asked_at = clock.now if self._tick_at is None else self._asked_at
            self._tick_at, self.waiting_since = time, min(self.waiting_since, clock.now)

    def next_job(self) -> Job | None:
        """Return the next job of matching and scoring, or None if there is no work. A scheduled
        round of scoring is first merged into any that is under way."""
        if not (watch := self.watch):
            if (narrowing := self._narrowing) and narrowing.pending:
                narrowing.take()
            return self._pass_by if narrowing and narrowing.following else None
        if self._tick_at is not None and watch.receptive:
            watch.take(self._tick_at, self._asked_at)
            self._tick_at, self._unscored, self._behind = None, False, True
        keys = (
            (key for i in self.incidents.open for key in i.keys or ()) if watch.rebuilding else ()
        )
        watch.findings.accuse({self.graph.numbers.get(key, -1) for key in keys})
        return partial(self._work, watch, self.incidents, watch.round.time) if watch.round else None

    def review(self) -> None:
        """Have the next tick check the open incidents against the outliers, even if no score
        changes."""
        self._unscored = True
        if self.watch:
            self.watch.findings.review()

    def forget(self, before: float) -> float:
        """Return the time from which removed nodes must keep their numbers, since the detector's
        copy of the graph holds them until it has caught up."""
        behind = self.watch and (self._behind or self.watch.query.pending)
        return self._taken_at - self.setup.grace - self.delay if behind else math.inf

    def forget_removals(self, before: float) -> None:
        """Let the matcher forget the node and edge removals dated up to `before`. Only a template
        with directions, types or conditions on edges keeps any."""
        if self._narrowing:
            self._narrowing.forgotten = before

    def close(self) -> None:
        """Unsubscribe the detector from the live graph's changes."""
        if self.watch:
            self.watch.query.close()

    def record(self) -> SubgraphRecord:
        """Return the state to store: the attributes' scales, the copy of the graph, the matches and
        their scores."""
        return SubgraphRecord(
            fit=self.values.fit_record(),
            due=self.due,
            pending=self._unscored,
            tick_at=self._tick_at,
            asked_at=self._asked_at,
            taken_at=self._taken_at,
            watch=self.watch.record() if self.watch else None,
            halt=self._halt.record() if self._halt else None,
            inherited=None,
            narrowing=self._narrowing.record() if self._narrowing else None,
            health=self._troubles.record(),
            blindness=self._blindness.record(),
        )

    def restore(self, record: SubgraphRecord, former: Setup[SubgraphSettings]) -> bool:
        """Load the parts of a saved state that are still valid under the present settings, and
        return True. If the settings differ from the `former` ones, the next round of scoring
        decides which incidents go on."""
        same = partial(self.settings.agrees_with, former.options)
        same_rule = self.settings.rule(self.setup.ignore) == former.options.rule(former.ignore)
        matched_alike = same_rule and same("template", "max_matches")
        if record.health:
            self._troubles = self._new_troubles(
                record.health if matched_alike else record.health.of_names()
            )
        if self._narrowing and (stored := record.narrowing):
            follower = follower_for(self.setup, self.graph, stored.follower, former)
            self._narrowing = Narrowing(follower, self.setup.archive, stored)
            self.close()
            self._start(None)
        watch = self.watch
        assert watch
        if scaled_alike := self.setup.graph.agrees_with(former.graph, "attributes", "derived"):
            self.values.restore_fit(record.fit)
        if matched_alike and scaled_alike and same("deviations", "threshold"):
            self._blindness = Blindness(record.blindness)
        self.due = record.due if same("every") else -math.inf
        self._tick_at, self._asked_at = record.tick_at, record.asked_at
        self._taken_at, self._unscored = record.taken_at, True
        if record.halt and matched_alike:
            self._halt = Halt(self.graph, record.halt)
        if self._halt and not record.watch:
            self._stop()
        elif matched_alike and scaled_alike and same("c", "max_neighbourhood"):
            judged_alike = same("deviations", "threshold")
            if record.watch:
                watch.restore(record.watch, judged_alike=judged_alike)
                self._unscored = record.pending or not judged_alike
                if self._narrowing and record.narrowing:
                    self._narrowing.afresh = record.narrowing.afresh
            elif record.inherited:
                try:
                    watch.inherit(record.inherited)
                except TooManyMatches:  # as the next tick will find, and say
                    self._stop()
                    self._start(record.fit)
        self._publish()
        return True

    def status(self) -> dict[str, Any]:
        """Return the detector's status for the API as of its last job: state, template, number of
        matches, threshold, and any nodes left out of the scores for being linked to much of the
        graph."""
        return {
            "state": "stopped" if self._halt else "watching",
            "template": self.settings.template.text,
            "matches": self.matches,
            "threshold": self.threshold,
        } | ({"shared_nodes": self._shared} if self._shared else {})

    def details(self) -> dict[str, Any]:
        """Return the attributes in use, and a histogram of the scores that is estimated from the
        sample."""
        if not (watch := self.watch):
            return {}
        members = watch.thresholding.members()
        scores = watch.query.scorer.scores[members]
        weights = watch.thresholding.sample.weights(members)
        bars = histogram(scores, weights, self.threshold)
        return {"attributes": self.values.scaling.report(), "histogram": bars}

    def measures(self) -> Iterator[Measure]:
        """Yield the metrics: matches, threshold, clipped values, and the linear programs solved and
        skipped."""
        dirtied, solved = self.work.dirtied, self.work.solved
        yield Measure("matches", "Current matches.", self.matches)
        yield Measure("outlier_threshold", "The score to exceed.", self.threshold)
        yield Measure("lps_dirtied", "LPs that had to be looked at afresh.", dirtied, counter=True)
        yield Measure("lps_skipped", "Dirtied, but not solved.", dirtied - solved, counter=True)
        yield Measure("lps_solved", "Dirtied LPs that GLOP solved.", solved, counter=True)
        text = "Attribute values past their range."
        yield Measure("clipped_values", text, self.values.clipped, counter=True, labelled=False)

    def ranking(self, top: int | None = None) -> dict[str, Any]:
        """Score every match exactly, and return the ranking that `score` prints. Call it only
        between two jobs."""
        if not (watch := self.watch):
            raise InputError(f"`{self.name}` has no scores: it had too many matches")
        return watch.findings.listing.solved(watch.query.scorer.matches.slots).ranking(top)

    def explain(self, node: str, time: float | None) -> dict[str, Any]:
        """The score of the node's highest match as of the last tick, against the threshold."""
        if not (watch := self.watch) or watch.query.following:
            return {"summary": "It has stopped, or has yet to score its matches."}
        count, best = watch.findings.listing.of_node(self.graph.numbers.get(node, -1))
        if best is None:
            return {"summary": "This node is in no match of the template.", "matches": 0}
        summary = f"This node is in {count} matches. That of {', '.join(best['nodes'])} scores"
        return {
            "summary": f"{summary} {best['score']:.4g}, and the threshold is {self.threshold:.4g}.",
            "matches": count,
            "score": best["score"],
            "threshold": self.threshold if math.isfinite(self.threshold) else None,
            "more_needed": max(0.0, self.threshold - best["score"])
            if math.isfinite(self.threshold)
            else None,
        }

    def top_matches(self, top: int) -> dict[str, Any]:
        """Return the highest matches as of the last tick, as the API lists them. Call it only
        between two jobs."""
        entries, unscored = list[dict[str, Any]](), 0
        if (watch := self.watch) and watch.query.following:
            unscored = self.matches
        elif watch:
            entries, unscored = watch.findings.listing.highest(top)
        return {
            "detector": self.name,
            "match_count": self.matches,
            "matches": [entry | {"outlier": entry["score"] > self.threshold} for entry in entries],
            "unscored": unscored,
        }

    def _start(self, fit: FitRecord | None) -> None:
        ignore, narrowing = self.setup.ignore, self._narrowing
        self.values = ScaledValues(self.graph, self.setup.graph.declared, ignore)
        if fit:
            self.values.restore_fit(fit)
        if narrowing:
            narrowing.afresh = True
        settings = self.settings.on_the_simple_graph(ignore)
        self.watch = OutlierWatch(self.graph, self.values, settings, self._solver, narrowing)

    def _new_troubles(self, record: HealthRecord | None) -> Health:
        troubles = Health(self.settings.rule(self.setup.ignore), limits_of(self.setup), record)
        troubles.names.note_graph(self.graph)
        return troubles

    def _note(self, events: Batch, watermark: float) -> None:
        if self._narrowing:
            self._narrowing.observe(watermark)
        if len(events) and self._troubles.curious:
            self._troubles.note_events(IndexedBatch(events))

    def _stop(self) -> None:
        self.close()
        self.watch, self._tick_at = None, None

    def _publish(self) -> None:
        """Copy the figures that the engine's thread may read while a job runs."""
        watch = self.watch
        self.matches = len(watch.query.scorer.matches) if watch else 0
        self.threshold = watch.thresholding.threshold if watch else self.settings.threshold or 0.0
        shared = watch.query.scorer.shared.nonzero()[0] if watch else ()
        self._shared = sorted(self.graph.ids[node] for node in shared)
        self._behind = bool(watch and watch.round)
        self.waiting_since = math.inf if self._tick_at is None else self._asked_at
        if watch and watch.round:
            self.waiting_since = watch.round.asked[0]

    def _work(
        self, watch: OutlierWatch, incidents: Incidents, time: float, progress: Progress
    ) -> Finish:
        try:
            return partial(self._finish, watch, watch.work(incidents, progress), time)
        except TooManyMatches as error:
            return partial(self._give_up, str(error), time)

    def _pass_by(self, progress: Progress) -> Finish:
        assert self._narrowing
        self._narrowing.pass_by()
        return list

    def _finish(self, watch: OutlierWatch, outcome: OutlierJobResult, time: float) -> list[Alert]:
        self.incidents, self.work = outcome.incidents, self.work + outcome.work
        self._taken_at = self._taken_at if watch.round else time
        self._publish()
        if outcome.problems is None:
            return outcome.alerts
        self._halt = None
        if self._narrowing:
            self._troubles.note_shortfalls(self._narrowing.shortfalls, time)
            self._narrowing.shortfalls = []
        problems = outcome.problems | self._troubles.at(time)
        problems["blind"] = self._blindness.at(time, problems["blind"])
        return outcome.alerts + self.health.report(time, **problems)

    def _give_up(self, error: str, time: float) -> list[Alert]:
        """Stop at too many matches, and raise the health alert. Open incidents stay open, since
        nothing says that they are over."""
        self._stop()
        self._halt = Halt.at(self.graph, time, self.settings.every, self._halt)
        self._publish()
        return self.health.report(
            time,
            too_many_matches=f"The detector has stopped: the template "
            f"{self.settings.template.text} has {error}. It will try again when edges have gone. "
            "Or narrow it or raise max_matches, and reload.",
        )
