"""The alert message."""

import hashlib
from typing import Any, Literal

import msgspec

Kind = Literal["subgraph", "cluster", "health"]
Status = Literal["firing", "updated", "resolved"]

MAX_NODES = 500
"""An alert lists no more, so that it fits in a Kafka record."""


class Alert(msgspec.Struct, omit_defaults=True):
    id: str
    incident: str
    status: Status
    detector: str
    kind: Kind
    time: str
    nodes: list[str]
    score: float
    summary: str
    evidence: dict[str, Any]
    backfill: bool = False
    picture: dict[str, Any] | None = None
    """For the console. It is no part of the message."""

    def json(self) -> bytes:
        return msgspec.json.encode(msgspec.structs.replace(self, picture=None))


def name_for(*facts: object) -> str:
    """An id that depends on the facts alone, so that reading the same events gives it again."""
    return hashlib.blake2b(msgspec.json.encode(facts), digest_size=12).hexdigest()
