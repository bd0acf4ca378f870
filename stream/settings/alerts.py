"""The settings that a detector passes on to its alerts, for the people who get them."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field

from graphvigil.stream.alerts import SEVERITIES, Alert, Severity
from graphvigil.stream.settings.base import Name, Section, listed

Tag = Annotated[Name, Field(pattern=r"^[^,\x00-\x1f]+$")]
"""A tag has no comma, since commas separate tags where they are written as one text."""


class AlertSettings(Section):
    """How urgent a detector's alerts are, whom they concern, and what to do about them."""

    severity: Severity = "warning"
    tags: Annotated[list[Tag], BeforeValidator(listed), Field(max_length=50)] = Field([])
    description: Annotated[str, Field(max_length=5000)] | None = None
    runbook: Annotated[str, Field(max_length=5000)] | None = None


def describe(alerts: Sequence[Alert], detectors: Mapping[str, AlertSettings]) -> None:
    """Copy each detector's configured severity, tags, description and runbook into its alerts.

    An alert about the service itself gets the highest severity and all the tags of the detectors
    that its problem leaves without input, so that it reaches whoever relies on them.
    """
    for alert in alerts:
        if own := detectors.get(alert.detector):
            alert.severity, alert.tags = own.severity, own.tags
            alert.description, alert.runbook = own.description, own.runbook
        else:
            starved = [detectors[name] for name in alert.evidence.get("detectors", ())]
            severities: list[Severity] = ["warning", *(each.severity for each in starved)]
            alert.severity = max(severities, key=SEVERITIES.index)
            alert.tags = sorted({tag for each in starved for tag in each.tags})
