"""Gathers the clusters of one period, and makes alerts of them."""

from dataclasses import replace
from functools import partial

import numpy as np

from graphvigil.runtime.kernels import Array
from graphvigil.scanstats.surveillance.detection.judge import Found, Judge
from graphvigil.scanstats.surveillance.detection.outbreaks import beside, followed, joining, lingers
from graphvigil.scanstats.surveillance.detection.windows import Windows
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Finding, Incident, Incidents
from graphvigil.stream.detectors.scan.nodes import ScannedNodes
from graphvigil.stream.detectors.scan.reporting.evidence import Course, describe
from graphvigil.stream.detectors.scan.reporting.picture import Facts, of_window
from graphvigil.stream.detectors.scan.settings import ScanSettings


class Findings:
    """Each cluster claims its counts as it is added, so that no other is made of them."""

    def __init__(self, settings: ScanSettings, scanned: ScannedNodes, facts: Facts | None) -> None:
        self._settings, self._nodes, self._facts = settings, scanned, facts
        self._control = settings.design.control
        self._claims: list[tuple[Finding, Course]] = []

    def search(self, windows: Windows, judge: Judge, banned: Array, alert: bool) -> None:
        """Add the new clusters outside `banned`, each from the period in which it began."""
        ages = [windows.period - row.period + 1 for row in windows.rows[::-1]]
        for found in list(judge.search(windows, banned, alert)):
            strengths = [windows.strength(found.reference, age, found.nodes) for age in ages]
            length = ages[int(np.round(strengths, 9).argmax())]
            self._claim(windows, replace(found, length=length), spread=True)

    def follow(self, windows: Windows, judge: Judge, incidents: list[Incident]) -> Array:
        """Add what has become of the open incidents. Returns the nodes that are still in them."""
        settings, control = self._settings, self._control
        taken, watched = np.zeros((2, len(self._nodes.ids)), bool)
        members = [np.sort(self._nodes.places_of(incident.nodes)) for incident in incidents]
        watched[np.concatenate([np.empty(0, int), *members])] = True
        for incident, own in zip(incidents, members, strict=True):
            opened = int(settings.periods.holding(incident.opened)) - 1
            found = followed(control, windows, judge, own, incident.quiet, opened)
            if found and not settings.model and not settings.max_radius:
                spread = joining(control, windows, judge, found, taken | watched)
                found = replace(found, nodes=np.union1d(found.nodes, spread))
            if found:
                taken[found.nodes] = True
                self._claim(windows, found, spread=not watched[found.nodes].all())
        if taken.any():
            windows.forget()
        return np.asarray(taken)

    def alerts(
        self, windows: Windows, incidents: Incidents, courses: dict[str, Course]
    ) -> list[Alert]:
        """Step the incidents, and keep their `courses`. None ends while it lingers or in a missing
        period, nor by the missing counts of its own nodes until they fill the window."""
        settings, rows, control = self._settings, windows.rows, self._control
        for incident in incidents.open:
            nodes = self._nodes.places_of(incident.nodes)
            unknown = np.array([row.unknown[nodes] for row in rows])
            held = rows[-1].missing or bool((unknown[-1] & ~unknown.all(axis=0)).any())
            if not held and incident.quiet + 1 >= control.quiet:
                held = lingers(control, windows, nodes, courses.get(incident.name, Course()).ratio)
            incident.quiet -= held
        findings = [finding for finding, _ in self._claims]
        alerts = incidents.step(findings, settings.periods.start(windows.period + 1))
        owners = {node: incident.name for incident in incidents.open for node in incident.nodes}
        for finding, more in self._claims:
            courses.setdefault(owners[min(finding.nodes)], Course()).add(more)
        for alert in (alert for alert in alerts if alert.status == "resolved"):
            course = courses.pop(alert.incident, Course())
            if heir := alert.evidence.get("merged_into"):
                courses.setdefault(heir, Course()).add(course)
                continue
            nodes, quiet = self._nodes.places_of(alert.nodes), control.quiet
            sums = windows.lately()
            observed, expected = (float(part[nodes].sum()) for part in sums)
            periods = len(windows.within(quiet))
            places = self._nodes.places_of(course.accepted)
            course.confirm((np.append(sums[0], 0)[places] / periods).tolist())
            last = None if rows[-1].unknown[nodes].any() else (observed, expected)
            alert.summary, evidence = course.ending(settings.subject, periods, last)
            alert.evidence |= evidence
        return alerts

    def _claim(self, windows: Windows, found: Found, spread: bool) -> None:
        nodes, reference, length = found.nodes, found.reference, found.length
        settings, news = self._settings, Course()
        for row in windows.within(length):
            fresh = nodes[~row.reported[nodes]]
            row.reported[nodes] = True
            expected = windows.means(reference, row)[fresh].sum()
            news.add(Course(float(row.counts[fresh].sum()), float(expected)))
        facts = self._facts
        finding = Finding(
            self._named(nodes),
            round(windows.score(reference, length, nodes), 9),
            partial(describe, settings, self._nodes.ids, windows, found),
            began=settings.periods.start(windows.period - length + 1),
            beside=self._named(beside(windows.layout(length).whole, nodes)),
            spread=spread,
            tested=found.p_value is not None,
            draw=of_window(facts, self._nodes, settings.periods, windows, found) if facts else None,
        )
        self._claims.append((finding, news))

    def _named(self, nodes: Array) -> frozenset[str]:
        return frozenset(map(self._nodes.ids.__getitem__, nodes.tolist()))
