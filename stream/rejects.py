"""Sets bad events aside, each with its place and the reason."""

import base64
import logging
import time
from pathlib import Path

import msgspec

from stream.errors import InputError
from stream.events import MAX_EVENT_BYTES
from stream.sources.merge import Lane
from stream.times import format_time

log = logging.getLogger(__name__)

_LOGGED_A_MINUTE = 20


class Rejects:
    """Appends to `rejected.jsonl` in the state folder. The log gets only the first of a flood."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "rejected.jsonl"
        self.count = 0
        self._minute, self._logged = 0.0, 0
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("ab", buffering=0)
        except OSError as error:
            raise InputError(f"{folder}: cannot use it for state: {error.strerror}") from None

    def add(self, lane: Lane, position: int, raw: bytes | None, reason: str) -> None:
        now, raw = time.time(), (raw or b"")[:MAX_EVENT_BYTES]
        place: dict[str, object] = {"file": lane.source, "line": position}
        if lane.partition is not None:
            place = {"topic": lane.source, "partition": lane.partition, "offset": position}
        entry = {"at": format_time(now), **place, "reason": reason}
        entry["event"] = text = raw.decode(errors="replace")
        if text.encode() != raw:
            entry["base64"] = base64.b64encode(raw).decode()
        self._file.write(msgspec.json.encode(entry) + b"\n")
        self.count += 1
        if now > self._minute + 60:
            self._minute, self._logged = now, 0
        self._logged += 1
        if self._logged <= _LOGGED_A_MINUTE:
            log.warning("Set aside %s: %s.", " ".join(f"{k} {v}" for k, v in place.items()), reason)
        if self._logged == _LOGGED_A_MINUTE:
            log.warning("Further bad events of this minute go only to %s.", self.path)

    def close(self) -> None:
        self._file.close()
