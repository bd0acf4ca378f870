"""Opens, updates and resolves a rule's incidents as its matches change, and writes their alerts."""

from collections.abc import Collection, Iterable
from functools import partial
from itertools import count
from typing import Any

from graphvigil.scoring.rules.rule import Rule
from graphvigil.stream.alerts import Alert, Status
from graphvigil.stream.detectors.incidents import STRONGER, Finding, Incident, Incidents
from graphvigil.stream.detectors.rule import evidence
from graphvigil.stream.detectors.rule.clusters import FEW, Report
from graphvigil.stream.graph import pictures
from graphvigil.stream.graph.live import LiveGraph


class Alerting:
    """Turns reports of a rule's matches into alerts. It finds each report's incidents by an index,
    so its cost does not grow with the number that are open."""

    def __init__(
        self, rule: Rule, graph: LiveGraph, refreshed: dict[str, Alert] | None = None
    ) -> None:
        """Prepare to turn a rule's matches into alerts. If `refreshed` is given, it receives, by
        incident id, the new state of each incident that changes without an alert."""
        self._rule, self._graph, self._refreshed = rule, graph, refreshed
        self._owners: dict[str, Incident] = {}
        self._open: dict[Incident, int] = {}
        """Each with its place in the order of opening."""
        self._places = count()

    def take(self, incidents: Incidents, reports: Iterable[Report]) -> list[Alert]:
        """Open, update or resolve a rule's incidents from `reports` of changes in its matches, and
        return the alerts."""
        return [alert for report in reports for alert in self._take(incidents, report)]

    def settle(self, incidents: Incidents, reports: list[Report], time: float) -> list[Alert]:
        """Make the open incidents agree with reports of all present matches, as after a restart or
        a change of rule. Any incident without a report resolves."""
        self._open = {incident: next(self._places) for incident in incidents.open}
        self._owners = {name: each for each in incidents.open for name in each.identity}
        unreported, alerts = dict(self._open), []
        for report in reports:
            for incident in (met := self._concerned(report)):
                unreported.pop(incident, None)
                # It may last have been told under another rule, or with another kind of score.
                if report.matches > STRONGER * incident.told_score:
                    incident.told_score = float(report.matches)
            if self._rule.within is None or not met:
                alerts += self._take(incidents, report)
        for incident in unreported:
            self._close(incidents, incident)
            self._disown(incident, incident.identity)
        over = Incidents(incidents.detector, incidents.kind, open=list(unreported))
        return alerts + over.end_all(time, "Back to normal.")

    def _concerned(self, report: Report) -> list[Incident]:
        names = report.nodes | report.left if report.key is None else [report.key]
        met = {self._owners[name] for name in self._owners.keys() & names}
        return sorted(met, key=self._open.__getitem__)

    def _take(self, incidents: Incidents, report: Report) -> list[Alert]:
        if self._rule.within is not None:
            return self._tell(incidents, report)
        met = self._concerned(report)
        if report.quiet:
            for incident in met[:1] if report.key is None else ():
                self._owners |= dict.fromkeys(report.nodes, incident)
                self._disown(incident, report.left)
            return []
        few = Incidents(incidents.detector, incidents.kind, 1, met[:], incidents.last_opened)
        before, keys = {each: each.identity for each in met}, report.key and frozenset([report.key])
        finding = Finding(
            report.nodes,
            float(report.matches),
            partial(self._describe, report),
            beside=frozenset() if keys else report.left.union(*before.values()),
            clear=frozenset() if met and not _has_grown(met[0], report.nodes) else None,
            draw=self._draw,
            keys=keys or None,
        )
        alerts = few.step([] if report.ended else [finding], report.time)
        for incident in few.open if report.examples or alerts else ():
            self._refresh(incidents, incident, None if alerts else report)
        incidents.last_opened = few.last_opened
        for incident, identity in before.items():
            self._disown(
                incident, identity - incident.identity if incident in few.open else identity
            )
            self._disown(incident, report.left)
            if incident not in few.open:
                self._close(incidents, incident)
        for incident in few.open:
            self._owners |= dict.fromkeys(incident.identity, incident)
            self._open.setdefault(incident, next(self._places))
            incidents.add(incident)
        return alerts

    def _tell(self, incidents: Incidents, report: Report) -> list[Alert]:
        """Open, update or resolve the incident for one `report` on a group of matches, and return
        its alerts. This serves rules with a time window, whose matcher has already decided what is
        worth an alert."""
        key, time = str(report.key), report.time
        if not (incident := self._owners.get(key)):
            if report.ended or report.quiet:
                return []
            incident = self._owners[key] = incidents.begin(report.nodes, time)
            incident.keys, self._open[incident] = frozenset([key]), next(self._places)
        incident.nodes, incident.score = report.nodes, float(report.matches)
        self._refresh(incidents, incident, report if report.ended or report.quiet else None)
        if report.ended:
            del self._owners[key]
            self._close(incidents, incident)
            found = {"match_count": report.matches, "matches": report.examples}
            found |= {"totals": dict(report.totals)} if report.totals else {}
            found |= {"answered": True} if report.answered else {}
            return [incidents.alert(incident, "resolved", time, self._why_over(report), found)]
        if report.quiet:
            return []
        status: Status = "updated" if incident.notices else "firing"
        alert = incidents.alert(incident, status, time, *self._describe(report, time))
        alert.picture = partial(self._draw, report.nodes, alert.evidence)
        return [alert]

    def _refresh(self, incidents: Incidents, incident: Incident, report: Report | None) -> None:
        """Save an incident's present state for the console, from a `report` of its matches that
        raises no alert. Without a report, drop the saved state, since an alert is about to replace
        it."""
        if self._refreshed is not None:
            self._refreshed.pop(incident.name, None)
            if report:
                words = self._describe(report, report.time)
                self._refreshed[incident.name] = incidents.state(incident, report.time, *words)

    def _close(self, incidents: Incidents, incident: Incident) -> None:
        del self._open[incident]
        incidents.remove(incident)

    def _why_over(self, report: Report) -> str:
        rule = self._rule
        if report.answered:
            (absent,) = (each.rule.template.text for each in rule.absences if each.follows)
            return f"Answered late: it has now been followed by {absent}."
        lead = "It has not met the rule" if rule.settles else "No new match"
        return f"{lead} for {evidence.duration(rule.lasting)}."

    def _disown(self, incident: Incident, names: Iterable[str]) -> None:
        for name in names:
            if self._owners.get(name) is incident:
                del self._owners[name]

    def _describe(self, report: Report, _: float) -> tuple[str, dict[str, Any]]:
        rule, found = self._rule, {"match_count": report.matches, "matches": report.examples}
        if not report.examples:
            return f"{report.matches:,} matches stand.", found
        group = evidence.group_of(rule, report.examples[0])
        found |= {"group": group} if group else {}
        found |= {"totals": dict(report.totals)} if report.totals else {}
        if rule.having:
            summary = evidence.group_in_words(rule, group, report.aggregates)
            return f"{summary}.", found | {"aggregates": report.aggregates}
        more = f" It is one of {report.matches:,} matches." * (report.matches > 1)
        return (
            f"{evidence.in_words(report.examples[0])}{evidence.absences_in_words(rule)}.{more}",
            found,
        )

    def _draw(self, _: Collection[str], found: dict[str, Any]) -> pictures.Picture:
        pairs = ((e["source"], e["target"]) for match in found["matches"] for e in match["edges"])
        return pictures.of_pairs(self._graph, pairs, self._rule.template.attributes)


def _has_grown(incident: Incident, nodes: frozenset[str]) -> bool:
    """Return whether `nodes` has enough members that an incident has never reported to justify an
    update: any at all while the incident is small, and after that a third of `nodes`."""
    new = len(nodes - incident.told_nodes)
    return new > 0 if len(incident.told_nodes) < FEW else 3 * new >= len(nodes)
