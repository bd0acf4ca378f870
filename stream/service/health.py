"""The troubles that the service itself reports, as `health` incidents."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from graphvigil.stream.alerts import SERVICE, Alert
from graphvigil.stream.detectors.base import Detector
from graphvigil.stream.detectors.incidents import Finding, Incidents, IncidentsRecord
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.times import format_duration
from graphvigil.stream.service.feeds import Feeds
from graphvigil.stream.snapshot import STARVING, Limit
from graphvigil.stream.sources.partitions.memory import Memory

log = logging.getLogger(__name__)

BEHIND, _CAUGHT_UP = 30.0, 5.0
"""A detector is behind from the first lag, in seconds, until it is back at the second."""
_NOTICE_SHOWN = 3600.0
_FULL, _ROOMY = 0.9, 0.85
"""A limit is full from the first share of it, until its use is back below the second."""
_LONGEST_TURN = 5.0
"""If more seconds pass between two reports, the service was not listening to its sources."""


def limits_of(engine: Engine) -> list[Limit]:
    """Return how much is used of each limit that can raise the problem `full`."""
    graph, settings = engine.graph, engine.settings
    unread = min(detector.position for detector in engine.detectors)
    wanted = engine.archive.wanted_size(engine.clock.now - settings.horizon, unread)
    refused = "new {} are set aside".format
    shortened = (
        "reading pauses until every detector has read the oldest events"
        if engine.overfull
        else "events leave the archive before their `horizon`"
    )
    return [
        Limit("graph.max_nodes", len(graph.numbers), settings.graph.max_nodes, refused("nodes")),
        Limit("graph.max_edges", len(graph.edges), settings.graph.max_edges, refused("edges")),
        Limit("archive.max_size", wanted, settings.archive.max_size, shortened),
    ]


class ServiceHealth:
    """The health incidents that the service itself raises: about its sources, its limits, and
    detectors that are behind."""

    def __init__(
        self,
        stored: Mapping[str, IncidentsRecord],
        memory: Memory | None = None,
        ready_at: Callable[[], float] = lambda: -math.inf,
    ) -> None:
        """Restore the service's health incidents from those `stored` by detector. `memory` keeps
        the sources' statistics, and `ready_at` returns when this run of the service began to work
        or, if that is later, when it last compiled."""
        self.feeds = Feeds(memory or Memory())
        self._ready_at, self._counted_from = ready_at, dict[str, float]()
        self._looked_at: float | None = None
        self.incidents = {name: Incidents(name, "health") for name in (SERVICE, *stored)}
        for name, record in stored.items():
            self.incidents[name].restore(record)
        self._notices = {
            problem: (problem.partition(" ")[2], incident.opened + _NOTICE_SHOWN)
            for incident in self.incidents[SERVICE].open
            for problem in incident.nodes
            if " " in problem and problem.split()[0] not in STARVING
        }

    def notice(self, problem: str, texts: Iterable[str], now: float) -> None:
        """Log one-off losses of data, such as skipped input, and keep each open as a health
        incident for an hour."""
        for text in texts:
            if f"{problem} {text}" not in self._notices:
                log.error("%s", text)
            self._notices[f"{problem} {text}"] = text, now + _NOTICE_SHOWN

    def report(
        self,
        now: float,
        engine: Engine,
        lags: Mapping[str, float],
        *,
        ended: bool = False,
        **troubles: str | None,
    ) -> list[Alert]:
        """The alerts of the sources, the limits, the other `troubles` and each detector's lag.
        It is called every second, and once more if the input has `ended`."""
        seconds = min(max(0.0, now - (self._looked_at or now)), _LONGEST_TURN)
        self._looked_at = now
        for feed in self.feeds:
            feed.look(now, seconds)
            if ended:
                feed.end(now, engine.settings.streams)
        self._notices = {key: notice for key, notice in self._notices.items() if notice[1] > now}
        noticed = {problem: text for problem, (text, _) in self._notices.items()}
        plain = [_finding(name, text) for name, text in (noticed | troubles).items() if text]
        alerts = self.incidents[SERVICE].step([*plain, *self._starvation(engine)], now)
        for name in sorted({*lags, *self.incidents} - {SERVICE}):
            lag, incidents = lags.get(name, 0.0), self.incidents.get(name)
            behind = None
            if lag > (_CAUGHT_UP if incidents else BEHIND):
                behind = (
                    f"The detector is {format_duration(round(lag))} behind its input, so its "
                    "alerts come late. The other detectors are not held up."
                )
                incidents = self.incidents.setdefault(name, Incidents(name, "health"))
            alerts += incidents.report(now, behind=behind) if incidents is not None else []
        return alerts

    def waiting_since(self, detector: Detector[Any, Any]) -> float:
        """The time from which a detector's lag is counted. The time that the service was down or
        compiling is no lag, but a detector that was `behind` before stays so until it has done that
        work."""
        if not self.problems(detector.name):
            self._counted_from[detector.name] = self._ready_at()
        return max(detector.waiting_since, self._counted_from.get(detector.name, -math.inf))

    def problems(self, name: str) -> list[str]:
        """The problems that the service has raised under a detector's name."""
        return ["behind"] if self.incidents.get(name) else []

    def starving(self, detector: Detector[Any, Any]) -> set[str]:
        """The problems of the sources and the limits that keep events from a detector."""
        feeds = (feed for feed in self.feeds if feed.feeds(detector.streams))
        full = {"full" for name in self._open() if name.startswith("full ")}
        return full.union(*(feed.problems() for feed in feeds))

    def _open(self) -> set[str]:
        return {name for incident in self.incidents[SERVICE].open for name in incident.nodes}

    def _starvation(self, engine: Engine) -> Iterator[Finding]:
        for feed in self.feeds:
            for problem in feed.problems():
                summary, reason = feed.describe(problem)
                fed = [d.name for d in engine.detectors if feed.feeds(d.streams)]
                name = f"{problem} {feed.key}"
                yield _finding(name, summary, source=feed.name, reason=reason, detectors=fed)
        for what, used, limit, past_it in limits_of(engine):
            if used >= limit * (_ROOMY if f"full {what}" in self._open() else _FULL):
                summary = f"`{what}` is {used / limit:.0%} used: {used:,.0f} of {limit:,.0f}."
                summary += f" At the limit, {past_it}."
                fed = [detector.name for detector in engine.detectors]
                yield _finding(f"full {what}", summary, limit=what, detectors=fed)


def _finding(name: str, summary: str, **evidence: object) -> Finding:
    """Make the finding of a health problem. The first word of `name` is the problem, and the rest
    tells apart problems of one kind."""
    evidence = {"problem": name.split()[0], **evidence}
    return Finding(frozenset([name]), 0.0, lambda _: (summary, evidence))
