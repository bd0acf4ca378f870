"""Alerts on the outlying matches of a standing template."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from scoring.arrays import Array, extended
from scoring.matching import TooManyMatches
from scoring.scorer import outlier_threshold
from scoring.solving import Progress
from stream.alerts import Alert
from stream.incidents import Finding, Health, Incidents
from stream.live.query import StandingQuery
from stream.settings import SubgraphSettings
from stream.times import Periods

_FEWEST = 10
"""With fewer scores, none can lie 3 deviations above their mean."""
_SHOWN = 5


class SubgraphDetector:
    def __init__(self, name: str, settings: SubgraphSettings, query: StandingQuery) -> None:
        self.name, self.settings = name, settings
        self.query: StandingQuery | None = query
        """None once the detector has stopped."""
        self.ticks = Periods(settings.every)
        self.due = -math.inf
        self.incidents, self.health = Incidents(name, "subgraph"), Health(name)
        self.matches = self.dirtied = self.solved = 0
        self.threshold = 0.0
        self._peaks: Array = np.empty(0)
        """By slot: a flagged match's last score above the threshold, else NaN."""

    def tick(self, time: float, progress: Progress) -> list[Alert]:
        query = self.query
        assert query
        scorer = query.scorer
        self._peaks = extended(self._peaks, len(scorer.scores), np.nan)
        normal = scorer.scores[(scorer.matches.status != 0) & np.isnan(self._peaks)]
        try:
            new = query.match()
        except TooManyMatches as error:
            return self._stop(query, error, time)
        work = query.score(progress)
        slots = scorer.matches.slots
        self.matches = len(slots)
        self.dirtied, self.solved = self.dirtied + work.dirtied, self.solved + work.solved

        peaks = extended(self._peaks, len(scorer.scores), np.nan)
        peaks[new] = np.nan
        self._peaks = np.full(len(peaks), np.nan)
        self._peaks[slots] = self._flag(scorer.scores[slots], peaks[slots], normal)
        flagged = np.flatnonzero(~np.isnan(self._peaks))
        findings = [
            Finding(
                frozenset(query.ids(np.unique(scorer.matches.nodes[group]))),
                float(scorer.scores[group].max()),
                partial(self._describe, query, group),
            )
            for group in _overlapping(scorer.matches.nodes, flagged)
        ]
        scoring = self.matches and self.settings.alert == "outliers"
        why = query.values.blindness() if scoring else None
        blind = why and f"No match can stand out, because {why}."
        return self.incidents.step(findings, time) + self.health.report(time, blind=blind)

    def _flag(self, scores: Array, peaks: Array, normal: Array) -> Array:
        """Returns the new peaks. `normal` holds the scores before the tick, outside incidents."""
        if self.settings.alert == "any-match":
            return scores
        if self.settings.threshold is not None:
            self.threshold = self.settings.threshold
        else:
            # While a graph loads, its earlier matches are too few to say what is normal.
            telling = len(normal) >= max(_FEWEST, len(scores) / 2)
            self.threshold = outlier_threshold(
                normal if telling else scores, self.settings.deviations
            )
        # A match that has only slipped under the threshold hovers, and stays flagged. One that
        # has fallen clearly, or to 0, which is no evidence at all, does not.
        band = max(0.2 * abs(self.threshold), 0.02)
        hovers = (scores > self.threshold - band) & (scores > peaks - 2 * band) & (scores != 0)
        return np.where(scores > self.threshold, scores, np.where(hovers, peaks, np.nan))

    def _describe(self, query: StandingQuery, slots: Array) -> tuple[str, dict[str, Any]]:
        top = query.ranked(slots, _SHOWN)
        evidence = query.explain(top[0])
        summary = evidence.pop("summary")
        matches = [query.describe(slot) for slot in top]
        if self.settings.alert == "any-match":
            summary = f"The template occurs at {', '.join(matches[0]['nodes'])}."
        else:
            evidence["threshold"] = self.threshold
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
            too_many_matches=f"The detector has stopped: the template {self.settings.template.text} "
            f"has {error}. Narrow the template or raise max_matches, then restart.",
        )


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
