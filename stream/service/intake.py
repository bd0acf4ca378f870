"""Hands records to the keeper, and sets aside those that cannot be applied."""

import logging
import math
import time
from dataclasses import replace
from typing import Any

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.schema import stamp
from graphvigil.stream.service.metrics import Metrics
from graphvigil.stream.sources.base import Mark
from graphvigil.stream.sources.merge import Lane, Record, Release
from graphvigil.stream.state.commit import Keeper
from graphvigil.stream.state.journal import Batch
from graphvigil.stream.state.rejects import Rejected

log = logging.getLogger(__name__)

_LOGGED_A_MINUTE = 20
_REST_APPLIED = "; the record's other events were applied"


class Intake:
    def __init__(self, keeper: Keeper, metrics: Metrics) -> None:
        self._keeper, self._metrics = keeper, metrics
        self.rejected = self._logged = 0
        self._minute = 0.0

    def feed(self, release: Release, now: float) -> None:
        records, refused = release.records, dict[int, EventError]()
        events = [None if isinstance(record[1], EventError) else record[1] for record in records]
        for number in [number for number, event in enumerate(events) if event is None]:
            if isinstance(error := records[number][1], EventError):
                self._metrics.undecodable += 1
                refused[number] = error
            else:
                self._metrics.unmapped += math.isfinite(records[number][5])
        places = [record[0][0] for record in records]
        batch = Batch(events, places, release.complete, release.quiet_until, now)
        self._keeper.take(batch, refused.__setitem__)
        self._set_aside(records, refused)
        for lane, record in {record[2]: record for record in records}.items():
            self._keeper.pending.marks[lane.key] = Mark(record[3], record[0], now)

    def retry(self, old: Rejected, lane: Lane | None, now: float) -> None:
        """Feed in what was refused of a record, through its source's present decoder."""
        keeper, refused = self._keeper, dict[int, EventError]()
        keeper.pending.retried.append(old.number)
        try:
            if lane is None:
                raise EventError("its source is no longer configured")
            events = lane.decoder(old.event, now)
        except EventError as error:
            return keeper.pending.rejected.append(replace(old, reason=str(error)))
        for event in events:
            stamp(event, old.at, lane.zone)
        wanted = [e if not old.parts or i in old.parts else None for i, e in enumerate(events)]
        keeper.take(
            Batch(wanted, [-math.inf] * len(events), -math.inf, -math.inf, now), refused.__setitem__
        )
        if refused:
            keeper.pending.rejected.append(replace(old, **_verdict(refused, len(events))))

    def _set_aside(self, records: list[Record], refused: dict[int, EventError]) -> None:
        """The events of one record adjoin, and share its position."""
        end = 0
        for number in sorted(refused):
            if number < end:
                continue
            _, _, lane, position, raw, _ = records[number]
            start = end = number
            while start and records[start - 1][3] is position:
                start -= 1
            while end < len(records) and records[end][3] is position:
                end += 1
            own = {i - start: refused[i] for i in range(start, end) if i in refused}
            rejected = Rejected(
                lane.key, lane.where(position), event=raw or b"", **_verdict(own, end - start)
            )
            self._keeper.pending.rejected.append(rejected)
            self._log(rejected)

    def _log(self, rejected: Rejected) -> None:
        """Only the first of a flood."""
        if (now := time.time()) > self._minute + 60:
            self._minute, self._logged = now, 0
        self.rejected, self._logged = self.rejected + 1, self._logged + 1
        if self._logged <= _LOGGED_A_MINUTE:
            place = " ".join(f"{key} {value}" for key, value in rejected.place.items())
            log.warning("Set aside %s: %s.", place, rejected.reason)
        if self._logged == _LOGGED_A_MINUTE:
            log.warning("No more are logged this minute; `graphvigil rejected` lists them all.")


def _verdict(refused: dict[int, EventError], events: int) -> dict[str, Any]:
    partly = len(refused) < events
    return {
        "reason": f"{refused[min(refused)]}{_REST_APPLIED * partly}",
        "parts": sorted(refused) * partly,
    }
