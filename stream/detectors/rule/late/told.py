"""A memory of the matches and groups that a rule has reported, so that none is reported again."""

import math
from typing import Any

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.rules.rows import joined, keyed_times, padded, picked
from graphvigil.stream.detectors.matching import records
from graphvigil.stream.detectors.matching.records import ToldRecord

_ROW = np.dtype([("key", "i8"), ("first", "f8"), ("last", "f8"), ("position", "i8")])
MOST = 1_000_000
"""Past so many rows, the older half is forgotten."""


class Told:
    """Remembers which matches and groups of matches a rule has reported, so that none is reported
    twice. For each it keeps an integer `key`, its time span from `first` to `last`, and the rule's
    `position` in the event archive when it was reported."""

    _rows: Array
    _count: int
    _indexed: int
    """So many of the rows are in the index."""

    def __init__(self, record: ToldRecord | None = None) -> None:
        self._hold(records.table_from(record, _ROW) if record else np.zeros(0, _ROW))

    def __len__(self) -> int:
        return self._count

    def add(self, keys: Any, firsts: Any, lasts: Any, position: int) -> None:
        """Remember that a rule has reported some matches or groups, so that it does not report them
        again. Each has an integer in `keys`, and lasted from its time in `firsts` to that in
        `lasts`. `position` is how far the rule has read in the archive."""
        self._rows = padded(self._rows, self._count + len(keys))
        new = self._rows[self._count : self._count + len(keys)]
        new["key"], new["first"], new["last"], new["position"] = keys, firsts, lasts, position
        self._count += len(keys)

    def covers(self, keys: Array, firsts: Any, lasts: Any) -> Array:
        """Return whether each match or group, identified by its hash in `keys`, has already been
        reported for any time from its entry in `firsts` to that in `lasts`."""
        if self._count > self._indexed * 9 // 8:
            self._index, self._indexed = _indexed(self._rows[: self._count]), self._count
        covered, wanted = np.zeros(len(keys), bool), keyed_times(keys, lasts)
        for pairs, ends in (self._index, _indexed(self._rows[self._indexed : self._count])):
            before = np.searchsorted(pairs, wanted, "right") - 1
            covered |= (pairs.real[before] == wanted.real) & (ends[before] >= firsts)
        return covered

    def forget(self, position: int = 0, time: float = -math.inf) -> int:
        """Forget that matches were reported, for those reported up to the event archive's
        `position` and those whose time span ends before `time`. If over `MOST` are remembered, also
        forget the older half, and return the position up to which that went; otherwise return 0."""
        rows, floor = self._rows[: self._count], 0
        if len(rows) > MOST:
            floor = int(rows["position"][len(rows) // 2])
        position = max(position, floor)
        if len(rows) and (rows["position"][0] <= position or time > rows["last"][0]):
            self._hold(picked(rows, (rows["position"] > position) & (rows["last"] >= time)))
        return floor

    def record(self) -> ToldRecord:
        """Return, for a checkpoint, the table of the matches and groups of matches that a rule has
        already reported."""
        return records.columns_of(self._rows[: self._count], ToldRecord)

    def _hold(self, rows: Array) -> None:
        self._rows, self._count = rows, len(rows)
        self._index, self._indexed = _indexed(rows[:0]), 0


def _indexed(rows: Array) -> tuple[Array, Array]:
    """Index the records of already reported matches, each a key and a time span, for binary search.
    Returns their (key, first time) pairs in order, and for each the latest end among its key's
    records so far. A sentinel that matches no key comes first."""
    rows = joined([np.array([(np.iinfo(np.int64).min, -math.inf, -math.inf, 0)], _ROW), rows])
    order = np.argsort(pairs := keyed_times(rows["key"], rows["first"]))
    return pairs[order], np.maximum.accumulate(keyed_times(rows["key"], rows["last"])[order]).imag
