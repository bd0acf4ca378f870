"""Turns what a detector finds, round after round, into incidents that fire, update and resolve."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from stream.alerts import MAX_NODES, Alert, Kind, Status, name_for
from stream.times import format_time

STRONGER = 1.5
"""An incident is updated when it gains a node, or scores this many times its best notice."""


@dataclass(frozen=True)
class Finding:
    nodes: frozenset[str]
    score: float
    describe: Callable[[], tuple[str, dict[str, Any]]]
    """Gives the summary and the evidence. Called only if an alert goes out."""


@dataclass(eq=False)
class _Incident:
    name: str
    opened: float
    nodes: frozenset[str] = frozenset()
    score: float = 0.0
    told_nodes: set[str] = field(default_factory=set)
    told_score: float = 0.0
    notices: int = 0
    quiet: int = 0


class Incidents:
    """Findings that share a node with an open incident continue it.

    One that bridges two incidents merges the younger into the older. An incident whose nodes
    fall apart stays one incident. It resolves after `patience` rounds without a finding.
    """

    def __init__(self, detector: str, kind: Kind, patience: int = 1) -> None:
        self._detector, self.kind, self._patience = detector, kind, patience
        self._open: list[_Incident] = []
        self._last_opened: tuple[float, int] | None = None

    def __len__(self) -> int:
        return len(self._open)

    def touches(self, nodes: frozenset[str]) -> bool:
        return any(incident.nodes & nodes for incident in self._open)

    def step(self, findings: Iterable[Finding], time: float) -> list[Alert]:
        """Take one round's findings, which share no node with each other."""
        owners = {node: incident for incident in self._open for node in incident.nodes}
        found: dict[_Incident, list[Finding]] = {}
        heirs: dict[_Incident, _Incident] = {}
        age = {incident: i for i, incident in enumerate(self._open)}

        def heir_of(incident: _Incident) -> _Incident:
            while incident in heirs:
                incident = heirs[incident]
            return incident

        for finding in sorted(findings, key=lambda f: (-f.score, min(f.nodes))):
            met = {heir_of(owners[node]) for node in finding.nodes if node in owners}
            oldest = min(met, key=age.__getitem__) if met else self._new(finding.nodes, time)
            found.setdefault(oldest, []).append(finding)
            for other in met - {oldest}:
                heirs[other] = oldest
                found[oldest] += found.pop(other, [])

        alerts, still_open = [], []
        for incident in self._open:
            incident.quiet = 0 if incident in found else incident.quiet + 1
            if incident in heirs:
                heir = heir_of(incident).name
                summary, evidence = f"Merged into incident {heir}.", {"merged_into": heir}
                alerts.append(self._alert(incident, "resolved", time, summary, evidence))
            elif incident.quiet >= self._patience:
                alerts.append(self._alert(incident, "resolved", time, "Back to normal.", {}))
            else:
                still_open.append(incident)
                alerts += self._continue(incident, found.get(incident, []), time)
        self._open = still_open
        return alerts

    def _new(self, nodes: frozenset[str], time: float) -> _Incident:
        last = self._last_opened
        self._last_opened = time, last[1] + 1 if last and last[0] == time else 0
        incident = _Incident(
            name_for(self._detector, self.kind, self._last_opened, sorted(nodes)), time
        )
        self._open.append(incident)
        return incident

    def _continue(self, incident: _Incident, findings: list[Finding], time: float) -> list[Alert]:
        if not findings:
            return []
        strongest = max(findings, key=lambda finding: finding.score)
        incident.nodes = frozenset().union(*(finding.nodes for finding in findings))
        incident.score = strongest.score
        stronger = incident.score > STRONGER * incident.told_score
        if incident.nodes <= incident.told_nodes and not stronger:
            return []
        status: Status = "updated" if incident.notices else "firing"
        incident.told_nodes |= incident.nodes
        incident.told_score = max(incident.told_score, incident.score)
        return [self._alert(incident, status, time, *strongest.describe())]

    def _alert(
        self,
        incident: _Incident,
        status: Status,
        time: float,
        summary: str,
        evidence: dict[str, Any],
    ) -> Alert:
        incident.notices += 1
        nodes = [] if self.kind == "health" else sorted(incident.nodes)
        return Alert(
            id=name_for(incident.name, incident.notices, status, time, nodes),
            incident=incident.name,
            status=status,
            detector=self._detector,
            kind=self.kind,
            time=format_time(time),
            nodes=nodes[:MAX_NODES],
            score=incident.score,
            summary=summary,
            evidence={"opened": format_time(incident.opened), "node_count": len(nodes), **evidence},
        )


class Health(Incidents):
    """A detector's own troubles: each named problem is one incident for as long as it lasts."""

    def __init__(self, detector: str) -> None:
        super().__init__(detector, "health")

    def report(self, time: float, **problems: str | None) -> list[Alert]:
        """Name every present problem with its message. The others resolve."""

        def finding(problem: str, message: str) -> Finding:
            return Finding(frozenset([problem]), 0.0, lambda: (message, {"problem": problem}))

        return self.step([finding(name, text) for name, text in problems.items() if text], time)
