"""The bulletin: the facts that only the leader knows, which it stores for the standbys to read."""

import json
from pathlib import Path

import msgspec

from graphvigil.stream.alerts import name_for
from graphvigil.stream.config import Settings
from graphvigil.stream.sources.partitions.memory import Memory, MemoryNote
from graphvigil.stream.state import encoding

_KEY = b"leader"
_OWN = {"state", "http", "token", "tokens", "tls", "compute"}
"""The settings that may differ between the services that share a state."""


class Bulletin(msgspec.Struct):
    """The leader's configuration, and the troubles of its sources and receivers."""

    configuration: dict[str, str] = {}
    """The leader's `digests`."""
    starving: dict[str, list[str]] = {}
    """By detector, the problems of the sources and the limits that keep events from it."""
    failing: list[str] = []
    """The names of the delivery workers whose last try failed."""

    @classmethod
    def read(cls, memory: Memory) -> "Bulletin":
        """Return the configuration digests and problems that the leader last stored for its
        standbys, or empty ones."""
        return msgspec.json.decode(memory.recall(_KEY).get("", b"{}"), type=cls)

    def note(self, memory: Memory) -> MemoryNote:
        """Return the state write by which the next commit publishes the leader's configuration
        digests and problems to the standbys."""
        return memory.note(_KEY, "", msgspec.json.encode(self), None)


def digests(settings: Settings) -> dict[str, str]:
    """Return a digest of each top-level key that services of one state should agree on. Secrets
    are left out, and so are the folders of files and the entries that lists read from them."""
    plain, recorded = (
        settings.model_dump(exclude=_OWN | {"detectors", "lists"}),
        settings.recorded(),
    )
    plain["detectors"] = recorded["detectors"]
    entries = {name: encoding.encode(each) for name, each in recorded.get("lists", {}).items()}
    plain["lists"] = {name: each.file or entries.get(name) for name, each in settings.lists.items()}
    return {key: name_for(json.dumps(value, default=_spelt)) for key, value in plain.items()}


def _spelt(value: object) -> str:
    return value.name if isinstance(value, Path) else str(value)
