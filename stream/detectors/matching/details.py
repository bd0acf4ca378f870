"""Keeps the types, keys and attributes of the edges that a rule holds, only to show them in
alerts."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from graphvigil.runtime.arrays import Array, Codes
from graphvigil.scoring.attributes import EXACT, TEXT, identity
from graphvigil.scoring.patterns.conditions import Values
from graphvigil.scoring.rules.rows import joined, padded, ranges
from graphvigil.stream.detectors.matching.intake import IndexedBatch
from graphvigil.stream.events.batch import ABSENT

MAX_ATTRS, MAX_TEXT = 32, 256
"""Evidence shows so many of an edge's attributes, and so many characters of each."""
DETAIL = np.dtype([("serial", "i8"), ("number", "f8"), ("name", "i4"), ("text", "i4")])
OWN_FIELDS = {-2: "type", -3: "key"}
"""By the `name` that stands for each."""


class Details:
    """The types, keys and attributes of the edges that a rule holds, kept only to be shown in its
    alerts. Each is a row of `DETAIL`, with names and texts as codes."""

    _rows: Array
    _serials: Array
    _count: int
    _sorted: bool

    def __init__(
        self, rows: Array | None = None, texts: Iterable[str] = (), spellings: Iterable[str] = ()
    ) -> None:
        self.spellings = {identity(text): text for text in spellings}
        """The texts among the values that the rule groups by, by the floats that stand for them."""
        self._hold(np.zeros(0, DETAIL) if rows is None else rows, list(texts))

    @property
    def rows(self) -> Array:
        """The types, keys and attributes that are kept for showing edges in alerts, as a structured
        array sorted by the edges' sequence numbers."""
        if not self._sorted:
            rows = self._rows[: self._count]
            rows[:], self._sorted = rows.take(np.argsort(rows["serial"], kind="stable")), True
            self._serials = rows["serial"].copy()
        return self._rows[: self._count]

    @property
    def crowded(self) -> bool:
        """Whether this store of edge attributes is due for a clean-up, having more than doubled
        since the last."""
        return self._count + len(self.spellings) > 2 * self._kept + 8192

    def add(self, intake: IndexedBatch, rows: Array, serials: Array) -> None:
        """Store, to be shown in alerts, the types, keys and attributes of the edge events in some
        `rows` of the batch `intake`, under the edges' sequence numbers, `serials`."""
        if not intake.detailed:
            return
        batch, (attrs, owners) = intake.batch, intake.attributes(rows)
        shown = np.arange(len(owners)) - np.searchsorted(owners, owners) < MAX_ATTRS
        parts = [np.zeros(np.count_nonzero(shown), DETAIL)]
        parts[0]["serial"], parts[0]["number"] = serials[owners[shown]], attrs["number"][shown]
        for column in ("name", "text"):
            parts[0][column] = self._coded(attrs[column][shown], batch.texts)
        for name, field in OWN_FIELDS.items():
            codes = batch[field][rows]
            if (given := codes != ABSENT).any():
                parts.append(part := np.zeros(np.count_nonzero(given), DETAIL))
                part["serial"], part["name"] = serials[given], name
                part["text"] = self._coded(codes[given], batch.texts)
        new = joined(parts)
        if self._count and len(new) and new["serial"].min() < self._serials[self._count - 1]:
            self._sorted = False
        self._rows, end = padded(self._rows, self._count + len(new)), self._count + len(new)
        order = np.argsort(new["serial"], kind="stable")
        self._rows[self._count : end], self._count = new.take(order), end
        self._serials = padded(self._serials, end)
        self._serials[end - len(new) : end] = new["serial"][order]

    def fill(self, found: list[dict[str, Any]], serials: Array) -> None:
        """Put the stored `type`, `attrs` and any `key` into some edges as alerts show them, whose
        sequence numbers are `serials`."""
        rows = self.rows
        starts, ends = self._serials[: self._count].searchsorted([serials, serials + 1])
        places, owners = ranges(starts, ends - starts)
        columns = (rows[column][places].tolist() for column in ("number", "name", "text"))
        for owner, number, name, text in zip(owners.tolist(), *columns, strict=True):
            if name in OWN_FIELDS:
                found[owner][OWN_FIELDS[name]] = self.texts[text]
            elif text != ABSENT:
                found[owner]["attrs"][self.texts[name]] = self.texts[text]
            elif not math.isnan(number):
                whole = number.is_integer() and abs(number) <= EXACT
                found[owner]["attrs"][self.texts[name]] = int(number) if whole else number

    def spell(self, values: Values) -> None:
        """Remember the texts among some `group_by` values, so that alerts can turn the floats that
        stand for them back into text."""
        texts = (values.texts[code] for code in np.unique(values.codes[values.codes >= 0]).tolist())
        self.spellings |= {identity(text): text for text in texts}

    def spelt(self, value: float) -> str | float | None:
        """Turn a float that stands for a value of `group_by` back into that number or text."""
        if value >= TEXT or math.isnan(value):
            return self.spellings.get(value)
        return int(value) if value.is_integer() and abs(value) <= EXACT else value

    def keep(self, serials: Array, values: Callable[[], Array] | None = None) -> None:
        """Free memory in the store of edge attributes that alerts show: keep only the edges whose
        event sequence numbers are in `serials`. If the function `values` is given, also keep only
        the `group_by` texts whose numeric codes it returns."""
        if values and self.spellings:
            held = np.intersect1d(np.fromiter(self.spellings, float), values())
            self.spellings = {value: self.spellings[value] for value in held.tolist()}
        rows, texts = self.rows[np.isin(self.rows["serial"], serials)], self.texts
        self._hold(rows, [])
        for column in ("name", "text"):
            rows[column] = self._coded(rows[column], texts)

    def _hold(self, rows: Array, texts: list[str]) -> None:
        self._rows, self._serials, self.texts = rows, rows["serial"].copy(), texts
        self._count, self._kept = len(rows), len(rows) + len(self.spellings)
        self._sorted = True
        self._codes = {text: code for code, text in enumerate(texts)}

    def _coded(self, codes: Codes, texts: list[str]) -> Array:
        """Convert `codes`, which are indices into the list `texts`, to indices into this object's
        own list of strings, adding any that are new. Negative codes stay as they are."""
        if not len(codes):
            return codes
        distinct, places = np.unique(codes, return_inverse=True)
        for i, code in enumerate(distinct.tolist()):
            if code >= 0:
                text = texts[code][:MAX_TEXT]
                distinct[i] = own = self._codes.setdefault(text, len(self.texts))
                if own == len(self.texts):
                    self.texts.append(text)
        return np.asarray(distinct[places])
