"""Events in columns, which is the form in which all input travels from a source to a detector."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from graphvigil.runtime.arrays import Array, Codes, Mask

NODE, EDGE, COUNT, REMOVE_NODE, REMOVE_EDGE, HEARTBEAT, NOTHING, SKIP = range(8)
"""The values of `op`. `NOTHING` stands for a record that holds no event, and `SKIP` for a move of
a partition's position with no record at all."""
OPS = ("node", "edge", "count", "remove_node", "remove_edge", "heartbeat")
ABSENT = -1
"""The value in a text column of an event that lacks that field."""

TEXT_COLUMNS = (
    "node",  # a node's id, an edge's source, or the node of a count
    "target",
    "stream",
    "type",
    "key",
    "stratum",
    "label",  # empty text takes a node's label away
    "name",
    "event_id",
    "fault",  # why the event is set aside
)
NUMBER_COLUMNS = ("time", "value", "total", "baseline", "denominator")
"""The columns that hold numbers, with NaN for none. A count with neither a value nor a total is
missing, which is not zero."""
ROW = np.dtype(
    [
        *((name, "f8") for name in NUMBER_COLUMNS),
        ("offset", "i8"),  # which record or line of its input it came from
        ("place", "f8"),  # the time that its input had reached with it, by which inputs merge
        ("order", "i8"),  # among equal places
        *((name, "i4") for name in TEXT_COLUMNS),
        ("partition", "i4"),  # which of the merged inputs it came from
        ("node_number", "i4"),  # in the live graph; the engine fills these two in
        ("target_number", "i4"),
        ("op", "u1"),
        ("undated", "?"),  # its `time` is only when it arrived, and it may have been true before
        ("late", "?"),  # set by a detector that had closed the event's period
    ],
    align=True,
)
ATTRIBUTE = np.dtype([("number", "f8"), ("row", "i4"), ("name", "i4"), ("text", "i4")])
"""One attribute of one event: a number, or text, or with neither a `null`. Text may come with
the number that it is to count as, such as the code of a category."""

_BYTES, _ATTRIBUTE_BYTES = (np.dtype((np.void, kind.itemsize)) for kind in (ROW, ATTRIBUTE))
"""NumPy copies whole rows many times faster than it does their fields."""
_BLANK = np.zeros(1, ROW)
_BLANK[[*NUMBER_COLUMNS, "place"]] = (*[np.nan] * len(NUMBER_COLUMNS), -np.inf)
_BLANK[[*TEXT_COLUMNS, "node_number", "target_number"]] = ABSENT
_NO_ATTRIBUTES = np.empty(0, ATTRIBUTE)


@dataclass(slots=True)
class Batch:
    """Events in order. `batch["time"]` is a column, and `batch[a:b]` a view of some events.

    A text column holds codes, which are places in `texts`. One text may have several codes.

    >>> batch = Batch.blank(2, EDGE, ["a", "b", "c"])
    >>> batch["node"][:], batch["target"][:] = [0, 1], [1, 2]
    >>> batch[1:].spelt("target")
    ['c']
    """

    rows: Array
    texts: list[str]
    attrs: Array = field(default_factory=lambda: _NO_ATTRIBUTES)
    """The events' attributes, as an array of `ATTRIBUTE` in the order of their rows."""

    @classmethod
    def blank(cls, size: int, op: int = NOTHING, texts: list[str] | None = None) -> Self:
        """Return a batch of `size` events of one kind, with every field absent."""
        rows = _BLANK.view(_BYTES).repeat(size).view(ROW)
        rows["op"] = op
        return cls(rows, [] if texts is None else texts)

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """Concatenate batches into one."""
        if len(batches := [batch for batch in batches if len(batch)]) < 2:
            return batches[0] if batches else cls.blank(0)
        rows = np.concatenate([batch.rows.view(_BYTES) for batch in batches]).view(ROW)
        attrs = [batch.attrs for batch in batches if len(batch.attrs)]
        whole = cls(rows, [], np.concatenate(attrs) if attrs else _NO_ATTRIBUTES)
        shifts: dict[int, int] = {}
        row = attribute = 0
        for batch in batches:
            if (shift := shifts.get(id(batch.texts))) is None:
                shift = shifts[id(batch.texts)] = len(whole.texts)
                whole.texts += batch.texts
            own = whole.attrs[attribute : attribute + len(batch.attrs)]
            own["row"] += row
            for codes in cls(rows[row : row + len(batch)], [], own)._codes() if shift else ():
                codes += shift * (codes != ABSENT)
            row, attribute = row + len(batch), attribute + len(own)
        return whole

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> Any:
        """A column by its name; or a batch of the events in a slice, a mask or an index array."""
        if isinstance(which, str):
            return self.rows[which]
        if isinstance(which, slice):
            attrs = self.attrs
            if len(attrs):
                start, stop, _ = which.indices(len(self))
                attrs = attrs[slice(*_bisect(attrs["row"], (start, stop)))]
                attrs = attrs.view(_ATTRIBUTE_BYTES).copy().view(ATTRIBUTE)
                attrs["row"] -= start
            return Batch(self.rows[which], self.texts, attrs)
        rows = np.flatnonzero(which) if which.dtype == bool else which
        taken = Batch(self.rows.view(_BYTES).take(rows).view(ROW), self.texts)
        if len(self.attrs):
            starts = np.searchsorted(self.attrs["row"], np.arange(len(self) + 1))
            sizes = starts[rows + 1] - starts[rows]
            skips = np.repeat(starts[rows] - (sizes.cumsum() - sizes), sizes)
            taken.attrs = self.attrs.take(np.arange(len(skips)) + skips)
            taken.attrs["row"] = np.repeat(np.arange(len(rows)), sizes)
        return taken

    def compact(self) -> "Batch":
        """Return a copy of the batch whose `texts` hold only those in use, each once."""
        copy = Batch(self.rows.view(_BYTES).copy().view(ROW), [], self.attrs.copy())
        columns = [codes for codes in copy._codes() if codes.max(initial=ABSENT) != ABSENT]
        copy.texts = self.renumber(columns)
        return copy

    def renumber(self, columns: Sequence[Array]) -> list[str]:
        """Compact some `columns` of indices into the batch's list of strings. Return a new list
        with each string that they use, once, and rewrite the columns in place to index it."""
        texts = self.texts_of(used := self.used(*columns))
        distinct, renamed = (
            list(dict.fromkeys(texts)),
            np.full(len(self.texts) + 1, ABSENT, np.int32),
        )
        if len(distinct) == len(texts):
            renamed[used] = np.arange(len(used))
        else:
            places = dict(zip(distinct, range(len(distinct)), strict=True))
            renamed[used] = np.fromiter(map(places.__getitem__, texts), np.int32, len(texts))
        for codes in columns:
            codes[:] = renamed[codes]
        return distinct

    def used(self, *columns: Array) -> Array:
        """Return the sorted, distinct indices into the batch's `texts` that some dictionary-encoded
        columns use, leaving out `ABSENT`, the mark of a missing value."""
        seen = np.zeros(len(self.texts) + 1, bool)
        for codes in columns:
            seen[codes] = True
        return np.flatnonzero(seen[:-1])

    def texts_of(self, codes: Codes) -> list[str]:
        """Return the strings that `codes`, indices into the batch's table of strings, stand for. No
        code may be `ABSENT`, the mark of a missing value."""
        return list(map(self.texts.__getitem__, codes.tolist()))

    def spelt(self, column: str) -> list[str | None]:
        """Return a text column as strings, with None where the field is absent."""
        return [None if code == ABSENT else self.texts[code] for code in self[column].tolist()]

    def mapped(self, codes: Codes, function: Callable[[str], Any], absent: Any) -> Array:
        """Return `function` of each code's text, or `absent`. It is called once for each distinct
        code."""
        used = self.used(codes)
        results = np.full(len(self.texts) + 1, absent)
        results[used] = list(map(function, self.texts_of(used)))
        return np.asarray(results[codes])

    def among(self, codes: Codes, texts: Collection[str]) -> Mask:
        """Return a mask of the codes whose text is one of `texts`."""
        return self.mapped(codes, texts.__contains__, False)

    def labels(self, rows: Array) -> Array:
        """Return the node label that each event at `rows` sets, as an index into the batch's
        `texts`. It is `ABSENT` where the event clears the label or gives none."""
        codes = self["label"][rows]
        return np.where(self.among(codes, ("",)), np.int32(ABSENT), codes)

    def attribute(self, name: str) -> tuple[Array, Array]:
        """Return one attribute of every event, as two columns: its number or NaN, and its text's
        code or `ABSENT`."""
        own = self.attrs[self.among(self.attrs["name"], (name,))]
        numbers, texts = np.full(len(self), np.nan), np.full(len(self), ABSENT, np.int32)
        numbers[own["row"]], texts[own["row"]] = own["number"], own["text"]
        return numbers, texts

    def code(self, text: str) -> int:
        """Add a text to the batch, and return its code."""
        self.texts.append(text)
        return len(self.texts) - 1

    def refuse(self, rows: Iterable[int], reason: str | Callable[[int], str]) -> None:
        """Mark the events in some rows to be set aside. An event that is already marked keeps its
        first reason."""
        faults, codes = self["fault"], dict[str, int]()
        for row in rows:
            if faults[row] == ABSENT:
                text = reason if isinstance(reason, str) else reason(row)
                faults[row] = codes[text] = codes[text] if text in codes else self.code(text)

    def faults(self) -> dict[int, str]:
        """The reasons of the events that are marked to be set aside, by row."""
        rows = np.flatnonzero(self["fault"] != ABSENT)
        return dict(zip(rows.tolist(), self.texts_of(self["fault"][rows]), strict=True))

    def _codes(self) -> list[Array]:
        return [*(self[name] for name in TEXT_COLUMNS), self.attrs["name"], self.attrs["text"]]


def _bisect(column: Array, values: Iterable[int]) -> list[int]:
    """Return where each value belongs in a sorted column. NumPy's own search would first copy a
    strided column."""
    return [bisect_left(column, value) for value in values]
