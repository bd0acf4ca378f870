"""Opens, continues and resolves a scan's incidents, from the clusters of one period."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.scanstats.surveillance.control import TINY
from graphvigil.scanstats.surveillance.detection import outbreaks
from graphvigil.scanstats.surveillance.detection.judge import Found, Judge
from graphvigil.scanstats.surveillance.detection.windows import Windows
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Finding, Incident, Incidents
from graphvigil.stream.detectors.scan.nodes import ScannedNodes
from graphvigil.stream.detectors.scan.reading import Amendment
from graphvigil.stream.detectors.scan.reporting.course import Course
from graphvigil.stream.detectors.scan.reporting.evidence import describe, score_of
from graphvigil.stream.detectors.scan.reporting.picture import Facts, of_window
from graphvigil.stream.detectors.scan.settings import ScanSettings

WIDE = frozenset(["\x1feverywhere"])
"""The key of an incident that reports a rise of all nodes. Its nodes can be in others too."""


def is_wide(incident: Incident) -> bool:
    """Whether an incident reports a rise of all nodes."""
    return incident.keys == WIDE


class Findings:
    """Collects the clusters that a scan finds in one period, and turns them into incidents and
    alerts. A cluster's counts are marked as used, so that no other cluster is made of them."""

    def __init__(
        self,
        settings: ScanSettings,
        nodes: ScannedNodes,
        incidents: Incidents,
        courses: dict[str, Course],
        facts: Facts | None,
    ) -> None:
        """Prepare to collect one period's clusters. The `incidents`, and their running totals by id
        in `courses`, are changed in place."""
        self._settings, self._nodes, self._facts = settings, nodes, facts
        self._control, self._incidents, self._courses = settings.design.control, incidents, courses
        self._claims: list[tuple[Finding, Found, Windows]] = []
        wide = (i for i in incidents.open if i.name in courses and courses[i.name].everywhere)
        self._everywhere = frozenset(min(incident.identity) for incident in wide)
        """A node of each incident, or new cluster, that is part of a rise of all nodes."""

    def search(self, windows: Windows, judge: Judge, banned: Array, alert: bool) -> None:
        """Search for new significant clusters outside the `banned` nodes, and add each to this
        period's findings, dated from the period in which it began.

        While all nodes rise together, the clusters are one incident, whether they adjoin or not.
        """
        for found in list(judge.search(windows, banned, alert)):
            self._claim(
                windows, outbreaks.from_its_start(self._control, windows, found), spread=True
            )
            if windows.rows[-1].everywhere:
                finding, found, _ = self._claims.pop()
                self._claims.append(
                    (replace(finding, beside=finding.beside | self._everywhere), found, windows)
                )
                self._everywhere |= {min(finding.nodes)}

    def follow(self, windows: Windows, judge: Judge) -> Array:
        """Test whether each open incident's nodes are still unusual or have spread, and add those
        clusters to this period's findings. Return a mask of their nodes."""
        settings, control = self._settings, self._control
        incidents = [incident for incident in self._incidents.open if not is_wide(incident)]
        taken, watched = np.zeros((2, len(self._nodes.ids)), bool)
        members = [np.sort(self._nodes.places_of(incident.nodes)) for incident in incidents]
        watched[np.concatenate([np.empty(0, int), *members])] = True
        for incident, own in zip(incidents, members, strict=True):
            pace = self._pace(incident, windows)
            for parts in dict.fromkeys([(), tuple(self._courses[incident.name].parts)]):
                view = windows.only(parts)
                if not (found := outbreaks.followed(control, view, judge, own, pace)):
                    continue
                if not settings.model and not settings.max_radius:
                    spread = outbreaks.joining(control, view, judge, found, pace, taken | watched)
                    found = replace(found, nodes=np.union1d(found.nodes, spread))
                taken[found.nodes] = True
                self._claim(windows, replace(found, parts=parts), not watched[found.nodes].all())
                break
        if taken.any():
            windows.forget()
        return np.asarray(taken)

    def follow_wave(self, usual: Windows, judge: Judge) -> None:
        """If an incident is open because the counts of all nodes rose together, test whether that
        rise goes on, and if so add it to this period's findings. `usual` has the recent counts,
        with expected counts at the level from before the rise."""
        for incident in filter(is_wide, self._incidents.open):
            pace, nodes = self._pace(incident, usual), np.arange(len(self._nodes.ids))
            if found := outbreaks.followed(self._control, usual, judge, nodes, pace, alone=False):
                self._claims.append((self._finding(usual, found, wide=True), found, usual))

    def alerts(
        self, windows: Windows, usual: Windows | None, amendments: Collection[Amendment]
    ) -> list[Alert]:
        """Open, update and resolve the incidents from this period's clusters, update their running
        totals, and return the alerts. A rise of all nodes is measured by the `usual` windows, which
        expect the level from before it."""
        incidents, courses, settings = self._incidents, self._courses, self._settings
        views = {i.name: usual if usual and is_wide(i) else windows for i in incidents.open}
        waits = {}
        for incident in incidents.open:
            view, course = views[incident.name], courses[incident.name]
            own = (found for f, found, _ in self._claims if f.identity & incident.identity)
            course.reference = next((found.reference for found in own), course.reference)
            course.amend(amendments, view, self._nodes.places)
            self._add_newest(course, view)
            self._add_earlier(course, incident, incident.nodes, view)
            waits[incident.name] = self._ended_for(incident, view)
            incident.quiet -= not waits[incident.name]
        findings = [finding for finding, _, _ in self._claims]
        alerts = incidents.step(findings, settings.periods.start(windows.period + 1))
        for alert in (alert for alert in alerts if alert.status == "resolved"):
            course = courses.pop(alert.incident)
            if heir := alert.evidence.get("merged_into"):
                for each in (course, courses[heir]):
                    each.stands_out(windows.period)
                courses[heir].absorb(course)
            else:
                self._end(alert, course, views[alert.incident], waits[alert.incident])
        owners = {node: incident for incident in incidents.open for node in incident.identity}
        for finding, found, then in self._claims:
            incident = owners[min(finding.identity)]
            course = courses.setdefault(
                incident.name, Course(found.reference, then.period, then.rows[-1].everywhere)
            )
            course.parts = sorted({*course.parts, *found.parts})
            if then.period == windows.period:
                course.stands_out(windows.period)
            self._add_earlier(
                course,
                incident,
                {*course.totals, *finding.nodes},
                then,
                views.get(incident.name, windows),
            )
        return alerts

    def _pace(self, incident: Incident, windows: Windows) -> outbreaks.Pace:
        last = windows.period - 1 - incident.quiet
        course = self._courses.setdefault(incident.name, Course(windows.references - 1, last))
        return outbreaks.Pace(max(1, windows.period - course.last), course.excess)

    def _ended_for(self, incident: Incident, windows: Windows) -> int:
        """Return how many of the last periods show that an incident's rise has ended, or 0 if this
        period should not count towards resolving it. That is so if the period's data is missing, if
        the counts of some of its nodes have lately gone missing, or while its counts are high or
        too few to tell."""
        control, course = self._control, self._courses[incident.name]
        nodes = self._nodes.places_of(incident.nodes)
        unknown = np.array([row.unknown[nodes] for row in windows.within(control.guard)])
        if windows.rows[-1].missing or (unknown[-1] & ~unknown.all(axis=0)).any():
            return 0
        nodes = self._nodes.places_of(incident.nodes - course.accepted.keys())
        longest, ratio = max(control.quiet, windows.lengths[-1]), course.ratio
        if incident.quiet + 1 < control.quiet or unknown[-1].all() or not len(nodes):
            return control.quiet

        def shown(view: Windows, length: int) -> bool:
            sums = view.series.forecast(windows.references - 1, length)
            observed, expected = (float(part[nodes].sum()) for part in sums)
            if outbreaks.is_high(control, view, observed, expected):
                return not outbreaks.is_raised(control, view, nodes, observed / (expected + TINY))
            return length == longest or outbreaks.is_over(control, ratio, observed, expected)

        since = min(max(control.quiet, windows.period - course.last), longest)
        views = windows, windows.only(course.parts)
        lengths = (n for n in (control.quiet, since) if all(shown(view, n) for view in views))
        return next(lengths, 0)

    def _end(self, alert: Alert, course: Course, windows: Windows, wait: int) -> None:
        nodes, periods = self._nodes.places_of(alert.nodes), len(windows.within(wait))
        counts, means = windows.series.forecast(windows.references - 1, wait)
        accepted = np.append(counts, 0)[self._nodes.places_of(course.accepted)]
        course.confirm((accepted / periods).tolist())
        last = float(counts[nodes].sum()), float(means[nodes].sum())
        outcome = "faded" if outbreaks.is_high(self._control, windows, *last) else "back"
        outcome = "unknown" if windows.rows[-1].unknown[nodes].any() else outcome
        alert.summary, evidence = course.ending(self._settings, outcome, periods, last)
        alert.evidence |= evidence

    def _add_newest(self, course: Course, windows: Windows) -> None:
        places = self._nodes.places_of(course.totals)
        sums = (np.append(part, 0)[places].tolist() for part in windows.cells(course.reference, 1))
        for node, observed, expected in zip(list(course.totals), *sums, strict=True):
            course.add(node, windows.period, observed, expected)

    def _add_earlier(
        self, course: Course, incident: Incident, nodes: Iterable[str], *views: Windows
    ) -> None:
        """Add to `course`, an incident's running totals, the observed and expected counts of some
        `nodes` in the periods since it began that are not yet included, as far back as the time
        windows in `views` reach."""
        began = int(max(self._settings.periods.holding(incident.began), course.earlier.until))
        totals = course.totals
        firsts = {node: totals[node].first if node in totals else np.inf for node in sorted(nodes)}
        places = self._nodes.places
        lacking = [node for node, first in firsts.items() if first > began and node in places]
        for view in views if lacking else ():
            rows = view.within(length := view.period - began + 1)
            cells = view.cells(course.reference, length) if rows else ((), ())
            for row, counts, means in zip(rows, *cells, strict=True):
                for node in (node for node in lacking if row.period < firsts[node]):
                    at = places[node]
                    course.add(node, row.period, float(counts[at]), float(means[at]))
            began = max(began, view.period + 1)

    def _claim(self, windows: Windows, found: Found, spread: bool) -> None:
        windows.claim(found.nodes, found.length)
        beside = outbreaks.beside(windows.layout(found.length).whole, found.nodes)
        finding = replace(self._finding(windows, found), beside=self._named(beside), spread=spread)
        self._claims.append((finding, found, windows))

    def _finding(self, windows: Windows, found: Found, *, wide: bool = False) -> Finding:
        settings, facts = self._settings, self._facts
        return Finding(
            self._named(found.nodes),
            round(score_of(settings, windows, found), 9),
            partial(describe, settings, self._nodes.ids, windows, found, everywhere=wide),
            began=settings.periods.start(windows.period - found.length + 1),
            tested=found.p_value is not None,
            draw=facts and of_window(facts, self._nodes, settings.periods, windows, found),
            keys=WIDE if wide else None,
        )

    def _named(self, nodes: NodeNumbers) -> frozenset[str]:
        return frozenset(map(self._nodes.ids.__getitem__, nodes.tolist()))
