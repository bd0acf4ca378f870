"""An extra input partition through which rejected records are fed in again when the user retries
them."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from graphvigil.runtime.arrays import Indices
from graphvigil.stream.config import Settings
from graphvigil.stream.events.batch import ABSENT, SKIP, Batch
from graphvigil.stream.sources.partitions.partition import Partition, RecordPartition, Records
from graphvigil.stream.sources.partitions.positions import Applied, Position, Rejected


class Retried(Partition):
    """A partition of set-aside records that the user has asked to retry. Its events are applied at
    once, and do not move event time."""

    def __init__(self, settings: Settings) -> None:
        super().__init__("retried", settings)
        self.ended, self.drained_at = True, math.inf
        self._records: dict[int, Records] = {}

    def retry(
        self, records: Iterable[Rejected], partitions: Iterable[Partition], now: float
    ) -> None:
        """Give previously rejected input records another try: decode them with their sources'
        present decoders, and queue only the events that were refused before."""
        decoders = {p.key: p.decoder for p in partitions if isinstance(p, RecordPartition)}
        for old in records:
            place = Position(0, int(old.place.get("offset", 0)), "")
            record = Records([old.event], [place].__getitem__, old.at, [old.key], retried=old)
            if decoder := decoders.get(old.source):
                batch = record.decoded(decoder, now)
            else:
                (batch := Batch.blank(1)).refuse([0], "its source is no longer configured")
            parts = [] if old.memo and record.memos else old.parts  # then the decoder has chosen
            done = ~np.isin(np.arange(len(batch)), parts or range(len(batch)))
            done &= batch["fault"] == ABSENT
            batch["op"][done], batch.attrs = SKIP, batch.attrs[~done[batch.attrs["row"]]]
            batch["node"][done] = batch["target"][done] = batch["event_id"][done] = ABSENT
            batch["time"][np.isnan(batch["time"])] = old.at
            batch["offset"][:], self._records[old.number] = old.number, record
            self.unapplied += len(batch)
            self.waiting.append(batch)

    def applied(self, batch: Batch, rows: Indices, now: float, result: Applied) -> None:
        """Note in `result` that the previously rejected records behind the events at `rows` have
        now been retried, so that their old rejections are deleted from the database."""
        super().applied(batch, rows, now, result)
        for number in np.unique(batch["offset"][rows]).tolist():
            result.retried.append(number)
            result.notes += (note for _, note in self._records.pop(number).notes)

    def rejected(self, offset: int, reason: str, parts: list[int]) -> Rejected:
        """Build the new rejection entry for a rejected input record that was retried and has failed
        again. `parts` are the indexes of its refused events, if its others were applied."""
        record = self._records[offset]
        assert record.retried
        if not record.memos:  # its source is gone, and what was refused of it has not changed
            parts = record.retried.parts if record.retried.memo else parts
        memo = record.memo(0) or record.retried.memo
        return replace(record.retried, reason=reason, parts=parts, memo=memo)
