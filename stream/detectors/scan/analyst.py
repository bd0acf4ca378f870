"""Takes a scan's periods in turn, and raises its incidents. Holds all that the scan has learnt."""

from collections.abc import Collection, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.errors import ScanError
from graphvigil.scanstats.history.calibration import Calibration
from graphvigil.scanstats.history.lateness import LAGS
from graphvigil.scoring.solving import Progress
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Finding, Incident, Incidents
from graphvigil.stream.detectors.scan.evidence import describe, expected_by
from graphvigil.stream.detectors.scan.expectation import (
    HELD_PERIODS,
    PERMUTED,
    REVISED,
    Expectation,
)
from graphvigil.stream.detectors.scan.picture import of_window
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.recent import Recent
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.detectors.scan.testing import Found, Judge, Trace
from graphvigil.stream.detectors.scan.windows import Windows
from graphvigil.stream.events.times import WEEK, format_time
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.graph.pictures import Picture

WARM_UP = 21
QUIET_PERIODS = 3
"""An incident resolves after this many periods in which its nodes do not stand out."""
_TRACED = 200
_GOING_ON = 2.7
"""The likelihood ratio, of nodes that were chosen beforehand, that chance passes once in 100."""
_JOINING = 4.0
"""The same for a node that is new to an incident, to count as growth."""


@dataclass
class Analyst:
    recent: Recent
    expectation: Expectation
    calibration: Calibration
    incidents: Incidents
    ready: bool = False
    """Whether the last period could have raised an alert."""
    trace: list[tuple[int, Trace]] = field(default_factory=list)
    """Of the last periods."""

    @classmethod
    def new(cls, name: str, settings: ScanSettings) -> Self:
        expectation = Expectation.new(settings.period)
        calibration = Calibration.new(len(settings.window_lengths))
        return cls(Recent(), expectation, calibration, Incidents(name, "cluster", QUIET_PERIODS))

    def step(
        self,
        settings: ScanSettings,
        reading: Reading,
        progress: Progress,
        cluster: Executor | None = None,
        shown: LiveGraph | None = None,
    ) -> tuple[list[Alert], dict[str, str]]:
        """Returns the alerts, and the problems of this period by name.

        Where a console shows the graph, alerts get pictures and a trace is kept.
        """
        recent, expectation, periods = self.recent, self.expectation, settings.periods
        pinned = {*settings.compiled.ids, *(node for i in self.incidents.open for node in i.nodes)}
        memory = max(REVISED, settings.window_lengths[-1], 2 * WEEK / settings.period)
        if (sources := recent.admit(reading, pinned, memory)) is not None:
            expectation.reindex(sources)
        if not recent.ids:
            return [], {}
        expectation.amend(recent, reading)
        start, end = periods.start(reading.period), periods.start(reading.period + 1)
        try:
            row = expectation.row(settings, recent, reading)
        except ScanError as error:
            return [], {"model": f"Nothing is scanned: {error}."}
        kept = max(
            settings.window_lengths[-1], LAGS, PERMUTED * (settings.baseline == "permutation")
        )
        recent.rows = [*recent.rows, row][-kept:]
        alerts, problems = [], {}
        stated = bool(reading.baselines) or settings.baseline == "population"
        if row.missing:  # which teaches nothing, and does not say that an outbreak is over
            problems["no_counts"] = (
                f"{settings.subject}: {row.counts.sum():.10g} counted in the period from "
                f"{format_time(start)}, where about {row.means.sum():.0f} are usual. "
                "Is the feed running?"
            )
        elif stated or expectation.settled:
            self.ready = stated or expectation.baselines.periods >= WARM_UP
            try:
                windows = Windows(settings, recent, reading)
                judge = Judge(settings, windows, self.calibration, progress, cluster)
                if shown:
                    judge.trace = {}
                    self.trace = [*self.trace[1 - _TRACED :], (reading.period, judge.trace)]
                findings = self._findings(settings, windows, judge)
                if shown:
                    draw = partial(self._picture, settings, windows, shown)
                    findings = [replace(finding, draw=draw) for finding in findings]
                alerts = self.incidents.step(findings, end)
            except ScanError as error:
                problems["model"] = f"Nothing is scanned: {error}"
        else:
            recent.rows.pop()  # its means are too poor for later windows
        lasting = [
            i for i in self.incidents.open if end - i.opened >= HELD_PERIODS * settings.period
        ]
        expectation.learn(row, self.members(self.incidents.open), self.members(lasting))
        return alerts, problems

    def members(self, incidents: list[Incident]) -> Array:
        members = np.zeros(len(self.recent.ids), bool)
        members[self.recent.places_of(node for i in incidents for node in i.nodes)] = True
        return members

    def _findings(self, settings: ScanSettings, windows: Windows, judge: Judge) -> list[Finding]:
        watched = self.members(self.incidents.open)
        taken, found = np.zeros(len(watched), bool), list[Found]()
        for incident in self.incidents.open:
            found += self._followed(incident, windows, judge, taken)
        learn = settings.calibration == "history" and 3 * watched.sum() < len(watched)
        found += judge.search(watched | taken, learn, self.ready)
        findings = [self._finding(settings, windows, cluster) for cluster in found]
        for cluster in found:
            self.expectation.hold(cluster.nodes, rows := self.recent.within(cluster.length))
            for row in rows:
                row.reported[cluster.nodes] = True
        return findings

    def _picture(
        self,
        settings: ScanSettings,
        windows: Windows,
        live: LiveGraph,
        nodes: Collection[str],
        evidence: dict[str, Any],
    ) -> Picture:
        length = evidence["window"]
        means = expected_by(settings, windows, length)
        return of_window(live, self.recent, settings.periods, nodes, windows.counts, means, length)

    def _followed(
        self, incident: Incident, windows: Windows, judge: Judge, taken: Array
    ) -> Iterator[Found]:
        """What has become of an incident since it was last found. Marks its nodes as `taken`."""
        own, length = self.members([incident]), incident.quiet + 1
        links = windows.graph(length).matrix
        near = own | links @ own
        if cluster := judge.around((near | links @ near) & ~taken, length):
            taken[cluster.nodes] = True
            yield cluster
        rest = np.flatnonzero(own & ~taken).astype(np.int32)
        if len(rest) and max(windows.strength(rest, n) for n in {1, length}) > _GOING_ON:
            taken[rest] = True
            yield Found(rest, length, None)

    def _finding(self, settings: ScanSettings, windows: Windows, found: Found) -> Finding:
        ids, last = self.recent.ids, windows.rows[-1].period
        found = replace(found, length=windows.onset(found.nodes)) if found.p_value else found
        graph, nodes = windows.graph(found.length), found.nodes.tolist()
        beside = np.concatenate([graph.beside(node) for node in nodes])
        clear = (
            ids[node]
            for node in (nodes if found.p_value else [])
            if windows.strength(np.array([node]), found.length) > _JOINING
        )
        return Finding(
            frozenset(ids[node] for node in nodes),
            round(windows.score(found.nodes, found.length), 9),
            partial(describe, settings, ids, windows, found),
            began=settings.periods.start(last - found.length + 1),
            beside=frozenset(ids[node] for node in beside.tolist()),
            clear=frozenset(clear),
            tested=found.p_value is not None,
        )
