"""Turns what a detector finds, round after round, into incidents that fire, update and resolve."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

from graphvigil.stream.alerts import MAX_NODES, Alert, Status, name_for
from graphvigil.stream.events.times import format_time
from graphvigil.stream.records import Record

STRONGER = 1.5
"""An incident is updated when it scores this many times as much as in any alert so far."""
_dated = lru_cache(maxsize=1024)(format_time)


@dataclass(frozen=True)
class Finding:
    """A set of nodes that a detector finds unusual in one round, which is a tick or a period."""

    nodes: frozenset[str]
    score: float
    describe: Callable[[float], tuple[str, dict[str, Any]]]
    """A function from the time at which the incident began to an alert's summary and evidence. It
    is called only if an alert goes out."""
    began: float | None = None
    """When the unusual activity began, if that was before this round."""
    beside: frozenset[str] = frozenset()
    """Further nodes or keys. An open incident that has one of them is continued by this finding
    too."""
    clear: frozenset[str] | None = None
    """The nodes that clearly belong, if others may be there by chance. Only a new one of these
    updates an incident."""
    tested: bool = True
    """Whether the finding passed the detector's threshold. If not, it only keeps an incident
    open."""
    spread: bool = False
    """Whether the finding brings nodes into its incident, which calls for an update even if they
    were in it once."""
    draw: Callable[[Collection[str], dict[str, Any]], dict[str, Any]] | None = None
    """A function from the incident's nodes and an alert's evidence to the alert's picture."""
    keys: frozenset[str] | None = None
    """Names, such as a culprit's id, that tie the finding to an incident in place of its nodes."""

    @property
    def identity(self) -> frozenset[str]:
        """The names by which a finding is matched to an open incident: its `keys` if it has any, or
        else its node ids."""
        return self.nodes if self.keys is None else self.keys


@dataclass(eq=False)
class Incident:
    """An open incident: its present nodes and score, and all the nodes and the highest score that
    its alerts have reported so far."""

    name: str
    opened: float
    began: float
    nodes: frozenset[str] = frozenset()
    score: float = 0.0
    told_nodes: frozenset[str] = frozenset()
    told_score: float = 0.0
    notices: int = 0
    quiet: int = 0
    keys: frozenset[str] | None = None

    @property
    def identity(self) -> frozenset[str]:
        """The names by which a detector's later findings are matched to this incident: its explicit
        `keys`, such as the id of the node to blame, or else its node ids."""
        return self.nodes if self.keys is None else self.keys

    def record(self) -> "IncidentRecord":
        """The incident, as it is stored."""
        return IncidentRecord(
            name=self.name,
            opened=float(self.opened),
            began=float(self.began),
            nodes=sorted(self.nodes),
            score=float(self.score),
            told_nodes=sorted(self.told_nodes),
            told_score=float(self.told_score),
            notices=self.notices,
            quiet=self.quiet,
            keys=None if self.keys is None else sorted(self.keys),
        )


class Point(NamedTuple):
    """The observed and expected counts of a cluster's nodes in one period, for the console's
    chart."""

    start: float
    observed: float | None
    """The count, or None if the period has no data."""
    expected: float
    raised: bool
    """Whether the period lies between the incident's beginning and its last unusual period."""


def course_of(points: list[Point]) -> dict[str, Any]:
    """Return the data for an incident's chart: observed and expected counts by period, and their
    totals and ratio over the periods from its beginning to its last unusual one."""
    raised = [point for point in points if point.raised and point.observed is not None]
    observed = sum(point.observed or 0 for point in raised)
    expected = round(sum(point.expected for point in raised), 6)
    return {
        "periods": [format_time(point.start) for point in points],
        "observed": [point.observed for point in points],
        "expected": [point.expected for point in points],
        "raised": [bool(point.raised) for point in points],
        "total_observed": observed,
        "total_expected": expected,
        "ratio": round(observed / expected, 6) if expected > 0 else None,
    }


class IncidentRecord(Record):
    """The stored form of an open incident."""

    name: str
    opened: float
    began: float
    nodes: list[str]
    score: float
    told_nodes: list[str]
    told_score: float
    notices: int
    quiet: int
    keys: list[str] | None


class IncidentsRecord(Record):
    """The stored form of a detector's open incidents of one kind, and when the last one opened."""

    open: list[IncidentRecord]
    last_opened: tuple[float, int] | None


class Incidents:
    """A detector's open incidents. Findings that share a node with one continue it.

    One that bridges two incidents merges the younger into the older. An incident whose nodes
    fall apart stays one incident. It resolves after `patience` rounds without a finding.
    """

    def __init__(
        self,
        detector: str,
        kind: str,
        patience: int = 1,
        open: Iterable[Incident] = (),
        last_opened: tuple[float, int] | None = None,
    ) -> None:
        self.detector, self.kind, self.patience = detector, kind, patience
        self.open = open
        self.last_opened = last_opened
        """The latest time at which an incident was opened, and how many more have been since the
        first at that time. It keeps their ids distinct."""

    def __len__(self) -> int:
        return len(self._by_name)

    @property
    def open(self) -> list[Incident]:
        """A list of the open incidents, in the order of their opening."""
        return list(self._by_name.values())

    @open.setter
    def open(self, incidents: Iterable[Incident]) -> None:
        self._by_name = {incident.name: incident for incident in incidents}

    def named(self, name: str) -> Incident | None:
        """The open incident with that id, if there is one."""
        return self._by_name.get(name)

    def add(self, incident: Incident) -> None:
        """Add an incident to the open ones, without an alert. One that is already open keeps its
        position in their order."""
        self._by_name[incident.name] = incident

    def remove(self, incident: Incident) -> None:
        """Take an incident out of the open ones, without an alert."""
        del self._by_name[incident.name]

    def copy(self) -> Self:
        """Return a copy of the open incidents, which a job may change on another thread."""
        copies = map(replace, self.open)
        return type(self)(self.detector, self.kind, self.patience, copies, self.last_opened)

    def record(self) -> IncidentsRecord:
        """Return the open incidents in their stored form."""
        return IncidentsRecord([incident.record() for incident in self.open], self.last_opened)

    def restore(self, record: IncidentsRecord) -> None:
        """Take over stored incidents in place of these."""
        self.last_opened = record.last_opened
        self.open = [
            Incident(
                name=i.name,
                opened=i.opened,
                began=i.began,
                nodes=frozenset(i.nodes),
                score=i.score,
                told_nodes=frozenset(i.told_nodes),
                told_score=i.told_score,
                notices=i.notices,
                quiet=i.quiet,
                keys=None if i.keys is None else frozenset(i.keys),
            )
            for i in record.open
        ]

    def step(self, findings: Iterable[Finding], time: float) -> list[Alert]:
        """Open, update, merge and resolve incidents by one round's findings, and return the alerts.
        No two of the findings may share a node or key."""
        found, heirs = self._assign(findings, time)
        alerts, still_open = [], []
        for incident in self.open:
            incident.quiet = 0 if incident in found else incident.quiet + 1
            if incident in heirs and incident.notices:
                heir = _heir_of(incident, heirs).name
                summary, evidence = f"Merged into incident {heir}.", {"merged_into": heir}
                alerts.append(self.alert(incident, "resolved", time, summary, evidence))
            elif incident not in heirs and incident.quiet >= self.patience:
                alerts.append(self.alert(incident, "resolved", time, "Back to normal.", {}))
            elif incident not in heirs:
                still_open.append(incident)
                alerts += self._continue(incident, found.get(incident, []), time)
        self.open = still_open
        return alerts

    def end_all(self, time: float, why: str) -> list[Alert]:
        """Resolve every open incident with the summary `why`, and return the alerts."""
        ended, self.open = self.open, []
        return [self.alert(incident, "resolved", time, why, {}) for incident in ended]

    def report(self, time: float, **problems: str | None) -> list[Alert]:
        """Set a detector's health problems, each of which is an incident while it lasts, and return
        the alerts.

        Give every present problem by name, with its message; all others resolve. Words after the
        first in a name tell apart problems of one kind.
        """

        def finding(problem: str, message: str) -> Finding:
            return Finding(
                frozenset([problem]), 0.0, lambda _: (message, {"problem": problem.split()[0]})
            )

        findings = [finding(name, text) for name, text in problems.items() if text]
        return self.step(findings, time) if findings or self.open else []

    def _assign(
        self, findings: Iterable[Finding], time: float
    ) -> tuple[dict[Incident, list[Finding]], dict[Incident, Incident]]:
        """Match findings to the open incidents that share a node or key with them, opening new
        incidents for the rest. Return the findings by incident, and a map from each merged incident
        to the older one that absorbs it."""
        owners = {node: incident for incident in self.open for node in incident.identity}
        found: dict[Incident, list[Finding]] = {}
        heirs: dict[Incident, Incident] = {}
        age = {incident: i for i, incident in enumerate(self.open)}
        for finding in sorted(findings, key=lambda f: (-f.score, min(f.nodes))):
            met = {
                _heir_of(owners[n], heirs) for n in finding.identity | finding.beside if n in owners
            }
            oldest = (
                min(met, key=age.__getitem__)
                if met
                else self.begin(finding.nodes, time, finding.began)
            )
            age.setdefault(oldest, len(age))
            owners |= dict.fromkeys(finding.identity, oldest)
            found.setdefault(oldest, []).append(finding)
            for other in sorted(met - {oldest}, key=age.__getitem__):
                heirs[other], oldest.began = oldest, min(oldest.began, other.began)
                found[oldest] += found.pop(other, [])
        return found, heirs

    def begin(self, nodes: Iterable[str], time: float, began: float | None = None) -> Incident:
        """Open an incident, and return it. Its first alert is left to the caller."""
        last = self.last_opened
        self.last_opened = (last[0], last[1] + 1) if last and last[0] >= time else (time, 0)
        name = name_for(self.detector, self.kind, self.last_opened, sorted(nodes))
        self.add(incident := Incident(name, time, time if began is None else began))
        return incident

    def _continue(self, incident: Incident, findings: list[Finding], time: float) -> list[Alert]:
        if not findings:
            return []
        strongest = max(findings, key=lambda finding: (finding.tested, finding.score))
        incident.nodes = frozenset().union(*(finding.nodes for finding in findings))
        keyed = [finding.keys for finding in findings if finding.keys is not None]
        former, incident.keys = incident.keys, frozenset().union(*keyed) if keyed else None
        rekeyed = bool(former and incident.keys and not incident.keys <= former)
        incident.score = strongest.score
        clear = frozenset().union(*(f.nodes if f.clear is None else f.clear for f in findings))
        stronger = strongest.tested and incident.score > STRONGER * incident.told_score
        grown = not clear <= incident.told_nodes or any(finding.spread for finding in findings)
        if incident.notices and not (grown or stronger or rekeyed):
            return []
        status: Status = "updated" if incident.notices else "firing"
        incident.told_nodes |= incident.nodes
        incident.told_score = max(incident.told_score, incident.score)
        alert = self.alert(incident, status, time, *strongest.describe(incident.began))
        if strongest.draw:
            alert.picture = partial(strongest.draw, incident.nodes, alert.evidence)
        return [alert]

    def alert(
        self,
        incident: Incident,
        status: Status,
        time: float,
        summary: str,
        evidence: dict[str, Any],
    ) -> Alert:
        """Build an incident's next alert, and count it as sent."""
        incident.notices += 1
        return self.state(incident, time, summary, evidence, status)

    def state(
        self,
        incident: Incident,
        time: float,
        summary: str,
        evidence: dict[str, Any],
        status: Status = "updated",
    ) -> Alert:
        """Return an incident's present state in the form of an alert, without counting it as
        sent."""
        nodes = [] if self.kind == "health" else sorted(incident.nodes)
        return Alert(
            id=name_for(incident.name, incident.notices, status, time, nodes),
            incident=incident.name,
            status=status,
            detector=self.detector,
            kind=self.kind,
            time=_dated(time),
            nodes=nodes[:MAX_NODES],
            score=incident.score,
            summary=summary,
            evidence={"opened": _dated(incident.opened), "node_count": len(nodes), **evidence},
        )


def _heir_of(incident: Incident, heirs: dict[Incident, Incident]) -> Incident:
    while incident in heirs:
        incident = heirs[incident]
    return incident
