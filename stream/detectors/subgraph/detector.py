"""Alerts on the outlying matches of a standing template."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from graphvigil.kernels import Array
from graphvigil.scoring.matches import FREE
from graphvigil.scoring.matching import TooManyMatches
from graphvigil.scoring.solving import Progress
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Finding, Incidents
from graphvigil.stream.detectors.subgraph.outliers import OutlierRule, SavedRule
from graphvigil.stream.detectors.subgraph.query import StandingQuery
from graphvigil.stream.events.times import Periods
from graphvigil.stream.graph.pictures import Picture, of_match
from graphvigil.stream.settings.subgraphs import SubgraphSettings

_SHOWN = 5


@dataclass
class SavedSubgraph:
    incidents: Incidents
    health: Incidents
    due: float
    pending: bool = True
    matches: Array | None = None
    """None if the detector has stopped."""
    rule: SavedRule | None = None
    scored: Array | None = None
    """The matches that `results` has a row for."""
    results: list[Array] = field(default_factory=list)


class SubgraphDetector:
    """If it is `shown` in a console, its alerts have pictures."""

    def __init__(
        self, name: str, settings: SubgraphSettings, query: StandingQuery, *, shown: bool = False
    ) -> None:
        self.name, self.settings, self._shown = name, settings, shown
        self.query: StandingQuery | None = query
        """None once the detector has stopped."""
        self.ticks = Periods(settings.every)
        self.due = -math.inf
        self.incidents, self.health = Incidents(name, "subgraph"), Incidents(name, "health")
        self.matches = self.dirtied = self.solved = 0
        self.rule = OutlierRule(settings.deviations, settings.threshold)
        self._reported: tuple[Array, Array] = np.empty(0), np.empty(0)

    def save(self) -> SavedSubgraph:
        saved, query = SavedSubgraph(self.incidents, self.health, self.due), self.query
        if query:
            matches, scored = query.scorer.matches, query.unaffected()
            saved.pending, saved.results = query.pending, query.scorer.results(scored)
            saved.matches, saved.scored = matches.nodes[matches.slots], matches.nodes[scored]
            saved.rule = self.rule.save(matches.slots)
        return saved

    def restore(
        self, saved: SavedSubgraph, before: SubgraphSettings, scaled_alike: bool, time: float
    ) -> list[Alert]:
        """After the graph is restored. Under new settings, a tick sorts out the incidents."""
        self.incidents, self.health, query = saved.incidents, saved.health, self.query
        assert query
        same = partial(self.settings.agrees_with, before)
        self.due = saved.due if same("every") else -math.inf
        if not same("template", "max_matches"):
            return []
        if saved.matches is None or saved.scored is None or saved.rule is None:
            query.close()
            self.query = None
            return []
        alike = scaled_alike and same("c", "max_neighbourhood")
        judged_alike = alike and same("deviations", "threshold", "alert")
        try:
            query.adopt(
                saved.scored[: None if alike else 0],
                saved.results,
                saved.pending or not judged_alike,
            )
        except TooManyMatches as error:
            return self._stop(query, error, time)
        matches = query.scorer.matches
        self.matches = len(matches)
        if judged_alike:
            self.rule.restore(saved.rule, matches.slots_of(saved.matches), len(matches.status))
        return []

    def review(self) -> None:
        """Have the next tick hold the incidents to the outliers, even if no score changes."""
        self._reported = np.empty(0), np.empty(0)
        if self.query:
            self.query.unscored = True

    def tick(self, time: float, progress: Progress) -> list[Alert]:
        query = self.query
        assert query
        scorer = query.scorer
        try:
            new = query.match(progress)
        except TooManyMatches as error:
            return self._stop(query, error, time)
        work = query.score(progress)
        self.matches = len(scorer.matches)
        self.dirtied, self.solved = self.dirtied + work.dirtied, self.solved + work.solved
        if self.settings.alert == "any-match":
            flagged = scorer.matches.slots
        else:
            flagged = self.rule.flag(scorer.scores, scorer.matches.status != FREE, new)
        blind = query.blindness() if self.settings.alert == "outliers" else None
        return self._report(query, flagged, time) + self.health.report(time, blind=blind)

    def _report(self, query: StandingQuery, flagged: Array, time: float) -> list[Alert]:
        nodes, scores, ids = query.scorer.matches.nodes, query.scorer.scores, query.live.ids
        last, self._reported = self._reported, (nodes[flagged], scores[flagged])
        if all(map(np.array_equal, last, self._reported)):
            return []  # most ticks, which should not cost more for incidents elsewhere
        findings = [
            Finding(
                frozenset(map(ids.__getitem__, nodes[group].ravel().tolist())),
                float(scores[group].max()),
                partial(self._describe, query, group),
                draw=partial(_draw, query) if self._shown else None,
            )
            for group in _overlapping(nodes, flagged)
        ]
        return self.incidents.step(findings, time)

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

    def _stop(self, query: StandingQuery, error: TooManyMatches, time: float) -> list[Alert]:
        """Open incidents stay open: nothing says that they are over."""
        query.close()
        self.query, self.matches = None, 0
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
