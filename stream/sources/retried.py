"""Rejected records that are fed in again, as a partition."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from graphvigil.kernels import Array
from graphvigil.stream.config import Settings
from graphvigil.stream.events.batch import ABSENT, SKIP, Batch
from graphvigil.stream.sources.partition import Partition, RecordPartition, Records
from graphvigil.stream.sources.positions import Applied, Position, Rejected


class Retried(Partition):
    """Its events are applied at once, and move no time."""

    def __init__(self, settings: Settings) -> None:
        super().__init__("retried", settings)
        self.ended, self.drained_at = True, math.inf
        self._records: dict[int, Rejected] = {}

    def retry(
        self, records: Iterable[Rejected], partitions: Iterable[Partition], now: float
    ) -> None:
        """Feed in what was refused of some records, through their sources' present decoders."""
        decoders = {p.key: p.decoder for p in partitions if isinstance(p, RecordPartition)}
        for old in records:
            if decoder := decoders.get(old.source):
                batch = decoder(Records([old.event], lambda _: Position(0, 0, ""), old.at), now)
            else:
                (batch := Batch.blank(1)).refuse([0], "its source is no longer configured")
            done = ~np.isin(np.arange(len(batch)), old.parts or range(len(batch)))
            done &= batch["fault"] == ABSENT
            batch["op"][done], batch.attrs = SKIP, batch.attrs[~done[batch.attrs["row"]]]
            batch["node"][done] = batch["target"][done] = batch["event_id"][done] = ABSENT
            batch["time"][np.isnan(batch["time"])] = old.at
            batch["offset"][:], self._records[old.number] = old.number, old
            self.unapplied += len(batch)
            self.waiting.append(batch)

    def applied(self, batch: Batch, rows: Array, now: float, result: Applied) -> None:
        """Those records are no longer set aside, unless they have been anew."""
        super().applied(batch, rows, now, result)
        for number in np.unique(batch["offset"][rows]).tolist():
            result.retried.append(self._records.pop(number).number)

    def rejected(self, offset: int, reason: str, parts: list[int]) -> Rejected:
        """As it was, with its new reason."""
        return replace(self._records[offset], reason=reason, parts=parts)
