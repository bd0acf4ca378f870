"""The troubles that the service itself reports, as `health` incidents."""

import logging
from collections.abc import Iterable, Mapping

from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Incidents, IncidentsRecord
from graphvigil.stream.events.times import format_duration

log = logging.getLogger(__name__)

SERVICE = "graphvigil"
BEHIND, _CAUGHT_UP = 30.0, 5.0
"""A detector is behind from the first lag, in seconds, until it is back at the second."""
_NOTICE_SHOWN = 3600.0


class Health:
    """The service's own incidents, and for each detector whether it is behind."""

    def __init__(self, stored: Mapping[str, IncidentsRecord]) -> None:
        self.incidents = {name: Incidents(name, "health") for name in (SERVICE, *stored)}
        for name, record in stored.items():
            self.incidents[name].restore(record)
        self._notices = {
            problem: (problem.partition(" ")[2], incident.opened + _NOTICE_SHOWN)
            for incident in self.incidents[SERVICE].open
            for problem in incident.nodes
            if " " in problem
        }

    def notice(self, problem: str, texts: Iterable[str], now: float) -> None:
        """Note losses that have happened once. Each is an incident for an hour."""
        for text in texts:
            if f"{problem} {text}" not in self._notices:
                log.error("%s", text)
            self._notices[f"{problem} {text}"] = text, now + _NOTICE_SHOWN

    def report(self, now: float, lags: Mapping[str, float], **troubles: str | None) -> list[Alert]:
        """The alerts of the present troubles, and of each detector's lag."""
        self._notices = {key: notice for key, notice in self._notices.items() if notice[1] > now}
        noticed = {problem: text for problem, (text, _) in self._notices.items()}
        alerts = self.incidents[SERVICE].report(now, **noticed, **troubles)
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

    def problems(self, name: str) -> list[str]:
        """Those that it has raised about a detector."""
        return ["behind"] if self.incidents.get(name) else []
