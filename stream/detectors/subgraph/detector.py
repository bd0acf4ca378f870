"""Alerts on the outlying matches of a standing template."""

import math
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from graphvigil.kernels import Array
from graphvigil.scoring.attributes import Number
from graphvigil.scoring.matches import FREE
from graphvigil.scoring.matching import TooManyMatches
from graphvigil.scoring.solving import Progress, Solver
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.base import Clock, Detector, Finish, Job, Measure, Setup
from graphvigil.stream.detectors.histogram import histogram
from graphvigil.stream.detectors.incidents import Finding, Incidents
from graphvigil.stream.detectors.subgraph.outliers import OutlierRule, RuleRecord
from graphvigil.stream.detectors.subgraph.picture import of_match
from graphvigil.stream.detectors.subgraph.query import StandingQuery
from graphvigil.stream.detectors.subgraph.settings import SubgraphSettings
from graphvigil.stream.detectors.subgraph.values import FitRecord, ScaledValues, refuse_text
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.events.times import Periods
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.graph.pictures import Picture
from graphvigil.stream.records import Record

_SHOWN = 5


class MatchesRecord(Record):
    """The matches, as rows of nodes, and the results of those that need no new solve."""

    nodes: Array
    rule: RuleRecord
    scored: Array
    results: list[Array]


class SubgraphRecord(Record):
    """A subgraph detector. It has no `matches` once it has stopped."""

    fit: FitRecord
    due: float
    pending: bool
    tick_at: float | None
    matches: MatchesRecord | None


class SubgraphDetector(Detector[SubgraphSettings, SubgraphRecord]):
    """Scores the matches of a template at each tick, and alerts on those that stand out."""

    kind = stored_as = "subgraph"
    Options, Stored = SubgraphSettings, SubgraphRecord
    timer, unit = "scoring", "LPs"

    def __init__(self, setup: Setup[SubgraphSettings], graph: LiveGraph) -> None:
        super().__init__(setup, graph)
        settings, declared = self.settings, setup.graph.declared
        self.values = ScaledValues(graph, declared)
        self.query: StandingQuery | None = StandingQuery(
            graph, self.values, settings, Solver(cluster=setup.cluster)
        )
        """None once the detector has stopped."""
        self.due, self.delay = -math.inf, settings.every
        self.matches = self.dirtied = self.solved = 0
        self.rule = OutlierRule(settings.deviations, settings.threshold)
        self._ticks = Periods(settings.every)
        self._numeric = {a.name for a in declared or () if isinstance(a, Number)}
        self._reported: tuple[Array, Array] = np.empty(0), np.empty(0)
        self._unscored = self._working = False
        self._tick_at: float | None = None
        """The time of the tick that is waiting for a job. Later ones merge into it."""
        self._asked_at = self._taken_at = -math.inf

    def refuse(self, events: Batch) -> None:
        """Text where the configuration declares a number."""
        refuse_text(events, self._numeric)

    def begin(self) -> None:
        """The attributes are fitted to the starting graph, if it has any."""
        self.values.fit(final=True)

    def observe(self, events: Batch, clock: Clock) -> None:
        """The graph's listeners have heard of the events, so only a tick can be due."""
        if self.due <= clock.reached > -math.inf:
            grace = self.setup.grace
            self.due = self._ticks.start(self._ticks.holding(clock.watermark) + 1) + grace
            self.due = max(self.due, math.nextafter(clock.reached, math.inf))
            self.flush(clock, ended=False)

    def flush(self, clock: Clock, *, ended: bool) -> None:
        """Ask for a tick, if anything has changed."""
        if self.graph.deriving or not (self.query and (self._unscored or self.query.pending)):
            return
        time = max(self.graph.changed_at, clock.watermark)
        if clock.reached > -math.inf:  # an untimed node or a time ahead must not date the alert
            time = min(time, clock.reached) if time > -math.inf else clock.reached
        elif time == -math.inf:  # only the starting graph has been seen
            time = clock.now
        self._asked_at = clock.now if self._tick_at is None else self._asked_at
        self._tick_at, self.waiting_since = time, min(self.waiting_since, clock.now)

    def next_job(self) -> Job | None:
        """A tick: match and score all that has changed."""
        time, self._tick_at = self._tick_at, None
        if time is None or not self.query:
            self.waiting_since = math.inf
            return None
        self.query.take()
        self._unscored, self._working, self._taken_at = False, True, time
        return partial(self._tick, self.query, time)

    def review(self) -> None:
        """The next tick holds the incidents to the outliers, even if no score changes."""
        self._reported, self._unscored = (np.empty(0), np.empty(0)), True

    def forget(self, before: float) -> float:
        """Its copy of the graph holds the nodes as they were at its last tick."""
        behind = self.query and (self._working or self.query.pending)
        return self._taken_at - self.setup.grace - self.delay if behind else math.inf

    def close(self) -> None:
        """Stop listening to the graph."""
        if self.query:
            self.query.close()

    def record(self) -> SubgraphRecord:
        """The fit, the matches and their results."""
        query, stored = self.query, None
        if query:
            matches, scored = query.scorer.matches, query.unaffected()
            nodes, slots, results = matches.nodes, matches.slots, query.scorer.results(scored)
            stored = MatchesRecord(nodes[slots], self.rule.record(slots), nodes[scored], results)
        pending = bool(self._unscored or (query and query.pending))
        return SubgraphRecord(self.values.record(), self.due, pending, self._tick_at, stored)

    def restore(self, record: SubgraphRecord, former: Setup[SubgraphSettings]) -> bool:
        """Under new settings, the next tick sorts out the incidents."""
        query, stored = self.query, record.matches
        assert query
        same = partial(self.settings.agrees_with, former.options)
        alike = self.setup.graph.agrees_with(former.graph, "attributes", "derived")
        if alike:
            self.values.restore(record.fit)
        self.due, self._tick_at = record.due if same("every") else -math.inf, record.tick_at
        self._unscored = True
        if not same("template", "max_matches"):
            return True
        if stored is None:
            self._stop()
            return True
        alike = alike and same("c", "max_neighbourhood")
        try:
            query.adopt(stored.scored[: None if alike else 0], stored.results)
        except TooManyMatches:
            self.close()
            self.__init__(self.setup, self.graph)  # type: ignore[misc]  # the next tick says so
            return True
        matches = query.scorer.matches
        self.matches = len(matches)
        if alike and same("deviations", "threshold", "alert"):
            self.rule.restore(stored.rule, matches.slots_of(stored.nodes), len(matches.status))
            self._unscored = record.pending
        return True

    def status(self) -> dict[str, Any]:
        """Its template, and its matches and threshold as of the last tick."""
        return {
            "state": "watching" if self.query else "stopped",
            "template": self.settings.template.text,
            "matches": self.matches,
            "threshold": self.rule.threshold if self.settings.alert == "outliers" else None,
        }

    def details(self) -> dict[str, Any]:
        """The attributes in use, and the distribution of the scores."""
        if not (query := self.query):
            return {}
        scores = query.scorer.scores[query.scorer.matches.slots]
        return {"attributes": self.values.scaling.report(), "histogram": histogram(scores)}

    def measures(self) -> Iterator[Measure]:
        """Its matches, and how many LPs it has spared."""
        dirtied, solved = self.dirtied, self.solved
        yield Measure("matches", "Current matches.", self.matches)
        yield Measure("outlier_threshold", "The score to exceed.", self.rule.threshold)
        yield Measure("lps_dirtied", "LPs whose neighbourhood changed.", dirtied, counter=True)
        yield Measure("lps_skipped", "Dirtied, but not solved.", dirtied - solved, counter=True)
        yield Measure("lps_solved", "Dirtied LPs that GLOP solved.", solved, counter=True)
        text = "Attribute values past their range."
        yield Measure("clipped_values", text, self.values.clipped, counter=True, labelled=False)

    def ranking(self, top: int | None = None) -> dict[str, Any]:
        """Its matches, as `score` gives them. Only between two jobs."""
        if self.query is None:
            raise InputError(f"`{self.name}` has no scores: it had too many matches")
        return self.query.ranking(top)

    def top_matches(self, top: int) -> dict[str, Any]:
        """Its highest matches as of the last tick, as the API lists them. Only between two jobs."""
        entries = []
        if query := self.query:
            slots, judged = query.scorer.matches.slots, self.settings.alert == "outliers"
            if len(slots) > top:  # `ranked` would sort every tie by its ids
                slots = slots[np.argpartition(query.scorer.scores[slots], -top)[-top:]]
            for entry in map(query.describe, query.ranked(slots)):
                outlier = not judged or entry["score"] > self.rule.threshold
                entries.append(entry | {"outlier": outlier})
        return {"detector": self.name, "match_count": self.matches, "matches": entries}

    def _tick(self, query: StandingQuery, time: float, progress: Progress) -> Finish:
        scorer = query.scorer
        try:
            new = query.match(progress)
        except TooManyMatches as error:
            return partial(self._give_up, str(error), time)
        work = query.score(progress)
        if self.settings.alert == "any-match":
            flagged = scorer.matches.slots
        else:
            flagged = self.rule.flag(scorer.scores, scorer.matches.status != FREE, new)
        incidents, alerts = self._report(query, flagged, time)
        blind = query.blindness() if self.settings.alert == "outliers" else None

        def finish() -> list[Alert]:
            self.incidents, self.matches, self._working = incidents, len(scorer.matches), False
            self.dirtied, self.solved = self.dirtied + work.dirtied, self.solved + work.solved
            self.waiting_since = math.inf if self._tick_at is None else self._asked_at
            return alerts + self.health.report(time, blind=blind)

        return finish

    def _report(
        self, query: StandingQuery, flagged: Array, time: float
    ) -> tuple[Incidents, list[Alert]]:
        nodes, scores, ids = query.scorer.matches.nodes, query.scorer.scores, query.live.ids
        last, self._reported = self._reported, (nodes[flagged], scores[flagged])
        if all(map(np.array_equal, last, self._reported)):
            return self.incidents, []  # most ticks, which must not cost more for other incidents
        findings = [
            Finding(
                frozenset(map(ids.__getitem__, nodes[group].ravel().tolist())),
                float(scores[group].max()),
                partial(self._describe, query, group),
                draw=partial(_draw, query),
            )
            for group in _overlapping(nodes, flagged)
        ]
        incidents = self.incidents.copy()
        return incidents, incidents.step(findings, time)

    def _describe(self, query: StandingQuery, slots: Array, _: float) -> tuple[str, dict[str, Any]]:
        top = query.ranked(slots, _SHOWN)
        evidence = query.explain(top[0])
        summary = evidence.pop("summary")
        matches = [query.describe(slot) for slot in top]
        if self.settings.alert == "any-match":
            summary = f"The template occurs at {', '.join(matches[0]['nodes'])}."
        else:
            evidence["threshold"] = self.rule.threshold
        if len(slots) > 1:
            summary += f" It is one of {len(slots)} overlapping matches."
        return summary, evidence | {
            "weights": matches[0]["weights"],
            "updates": query.recent_updates(top[0]),
            "match_count": len(slots),
            "matches": matches,
        }

    def _stop(self) -> None:
        self.close()
        self.query, self.matches, self._working = None, 0, False

    def _give_up(self, error: str, time: float) -> list[Alert]:
        """Open incidents stay open: nothing says that they are over."""
        self._stop()
        return self.health.report(
            time,
            too_many_matches=f"The detector has stopped: the template "
            f"{self.settings.template.text} has {error}. Narrow it or raise max_matches, then "
            "reload.",
        )


def _draw(query: StandingQuery, _: Collection[str], evidence: dict[str, Any]) -> Picture:
    return of_match(query.live, query.values, evidence["matches"][0] | evidence)


def _overlapping(nodes: Array, slots: Array) -> list[Array]:
    """Split `slots` into groups that are joined by shared nodes."""
    if not len(slots):
        return []
    distinct, local = np.unique(nodes[slots], return_inverse=True)
    local = local.reshape(len(slots), -1)
    links = np.ones(local.size, bool), (np.repeat(local[:, 0], local.shape[1]), local.ravel())
    _, parts = connected_components(coo_array(links, shape=(len(distinct),) * 2), directed=False)
    order = np.argsort(parts[local[:, 0]], kind="stable")
    return np.split(slots[order], np.flatnonzero(np.diff(parts[local[order, 0]])) + 1)
