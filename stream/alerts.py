"""The alert message."""

import hashlib
from typing import Any, Literal

import msgspec

Kind = Literal["subgraph", "cluster", "health"]
"""The kinds of alert that the built-in detectors raise."""
Status = Literal["firing", "updated", "resolved"]

MAX_NODES = 500
"""An alert lists no more, so that it fits in a Kafka record."""


class Alert(msgspec.Struct, omit_defaults=True):
    """One notice of an incident, as subscribers get it."""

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
    """When it could first be known. Only an alert that an earlier release stored has none."""
    backfill: bool = False
    picture: Any = None
    """For the console, and no part of the message. Until the job that raised the alert has
    finished, it is the function that draws it."""

    def json(self) -> bytes:
        """The message."""
        return msgspec.json.encode(msgspec.structs.replace(self, picture=None))


def name_for(*facts: object) -> str:
    """An id that depends on the facts alone, so that reading the same events gives it again."""
    return hashlib.blake2b(msgspec.json.encode(facts), digest_size=12).hexdigest()
