"""The alert message."""

import hashlib
from typing import Any, Literal, get_args

import msgspec

Kind = Literal["subgraph", "cluster", "health"]
"""The kinds of alert that the built-in detectors raise."""
Status = Literal["firing", "updated", "resolved"]
Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The severities, from the lowest to the highest."""

SERVICE = "graphvigil"
"""The `detector` of the alerts that the service itself raises."""
MAX_NODES = 500
"""An alert lists no more, so that it fits in a Kafka record."""


class Alert(msgspec.Struct, omit_defaults=True):
    """The message that subscribers get when a detector's incident fires, is updated or is
    resolved."""

    id: str
    incident: str
    status: Status
    detector: str
    kind: str
    time: str
    nodes: list[str]
    score: float
    summary: str
    evidence: dict[str, Any]
    raised: str | None = None
    """When it could first be known. Only an alert that an earlier release stored lacks this and the
    next two."""
    episode: str | None = None
    severity: Severity | None = None
    tags: list[str] = []
    description: str | None = None
    runbook: str | None = None
    merged_episodes: list[str] = []
    """The episodes that have become a part of this one with this alert."""
    incidents: list[dict[str, Any]] = []
    """In a message that stands for several alerts, the main fields of the first of those."""
    backfill: bool = False
    picture: Any = None
    """For the console, and no part of the message. Until the job that raised the alert has
    finished, it is the function that draws it."""

    @property
    def rank(self) -> int:
        """The place of the alert's severity in `SEVERITIES`."""
        return SEVERITIES.index(self.severity or "warning")

    def json(self) -> bytes:
        """Encode the alert as JSON for subscribers, without its `picture`."""
        return msgspec.json.encode(msgspec.structs.replace(self, picture=None))


def name_for(*facts: object) -> str:
    """Hash some facts into an id. The id depends on nothing else, so reading the same events gives
    it again."""
    return hashlib.blake2b(msgspec.json.encode(facts), digest_size=12).hexdigest()


def episode_of(incident: str) -> str:
    """Derive the id of an episode, a group of related incidents, from the id of its first
    incident."""
    return name_for("episode", incident)
