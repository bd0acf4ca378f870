"""A table's events, held in columns and handed out as batches in order of time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphvigil.files.formats.column import Coded, Column
from graphvigil.runtime.arrays import Array, Codes, Indices
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import ABSENT, ATTRIBUTE, Batch

_BATCH = 2**16
_CELLS = 2**19
"""The most attribute values in one batch."""


class Texts(NamedTuple):
    """The text fields of a table's rows, as codes that become Python strings a batch at a time."""

    codes: Codes
    """By field and row, the code of the text, or `ABSENT`. The fields share their codes."""
    spell: Callable[[Array], list[str]]

    @classmethod
    def of(cls, coded: Coded, fields: int = 1) -> "Texts":
        """Build `Texts` from a dictionary-encoded column, which may hold several `fields` end to
        end. An empty text gets the code `ABSENT`."""
        names = np.array(coded.names, object)
        codes = coded.codes
        if "" in coded.names:
            codes = np.where(codes == coded.names.index(""), ABSENT, codes)
        return cls(codes.reshape(fields, -1), lambda used: names[used].tolist())

    @classmethod
    def among(cls, codes: Codes, distinct: Column, kept: Array) -> "Texts":
        """Build `Texts` from each row's index, `codes`, into a column of `distinct` texts. A text
        not marked in `kept` gets the code `ABSENT`."""
        codes = np.where(kept[codes], codes, ABSENT)
        return cls(codes[None], lambda used: distinct.take(used).cells.to_pylist())

    def into(self, texts: list[str], rows: Indices | slice) -> Array:
        """Append to the list `texts` the distinct strings in the text fields of these `rows` of a
        table. Return, by field and row, the index of each cell's string in that list."""
        codes = self.codes[:, rows].astype(np.intp)
        if (most := int(codes.max(initial=0))) > 32 * codes.size:
            used = np.unique(codes[codes != ABSENT])
            places = np.searchsorted(used, codes)
        else:
            seen = np.zeros(most + 2, bool)
            seen[codes] = True
            used, places = np.flatnonzero(seen[:-1]), (np.cumsum(seen) - 1)[codes]
        places = np.where(codes == ABSENT, ABSENT, places + len(texts))
        texts += self.spell(used)
        return places


class Attribute(NamedTuple):
    """One attribute of all a table's rows. Each row has a number, a text or neither."""

    name: str
    numbers: Array
    texts: Texts | None


@dataclass(frozen=True)
class Events:
    """The rows of one table of nodes, edges or counts as events, held in arrays by row. Fields have
    the names that they have in `Batch`."""

    name: str
    """The name of the table's file or argument, for messages."""
    kind: str
    """What the table holds: `nodes`, `edges` or `counts`."""
    ops: Array
    lines: Array
    ids: list[str]
    """The distinct ids of the table's nodes."""
    numbers: Mapping[str, Array]
    """The events' numeric fields by name. `time` is always there, and NaN if the table has none."""
    texts: Mapping[tuple[str, ...], Texts]
    attributes: Sequence[Attribute] = ()
    doubt: str = ""
    """If the times may not be Unix seconds, what they look like and what to do. Otherwise empty."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def times(self) -> Array:
        """The Unix time of the event in each row of the input table, or NaN if it has none."""
        return self.numbers["time"]

    @property
    def is_timed(self) -> bool:
        """Whether any row has a time."""
        return not np.isnan(self.times).all()

    def refuse_steps_within(self, span: float | None) -> None:
        """Raise `InputError` if the table's times look like step numbers (1, 2, 3) and, read as
        seconds, would all fit in one period or window of `span` seconds."""
        if self.doubt and np.ptp(self.times) < (span or 0):
            raise InputError(f"{self.name}: its times look like {self.doubt}")

    def batches(self) -> Iterator[Batch]:
        """Yield the events in order of report date or time, and then of line, which is their
        `offset`."""
        pa.default_memory_pool().release_unused()  # what held the table's text
        times, order = self.numbers.get("place", self.times), None
        if self.is_timed and not (times[1:] >= times[:-1]).all():
            order = np.argsort(np.nan_to_num(times, nan=-np.inf), kind="stable")
        step = min(_BATCH, _CELLS // max(1, len(self.attributes)))
        for start in range(0, len(self), step):
            rows = slice(start, start + step)
            yield self._batch(rows if order is None else order[rows])

    def _batch(self, rows: Indices | slice) -> Batch:
        batch = Batch.blank(len(self.lines[rows]))
        batch["op"][:], batch["offset"][:] = self.ops[rows], self.lines[rows]
        for name, numbers in self.numbers.items():
            batch[name][:] = numbers[rows]
        for names, texts in self.texts.items():
            for name, codes in zip(names, texts.into(batch.texts, rows), strict=True):
                batch[name][:] = codes
        if self.attributes:
            cells = np.empty((len(batch), len(self.attributes)), ATTRIBUTE)
            cells["row"] = np.arange(len(batch))[:, None]
            for own, (name, numbers, texts_) in zip(cells.T, self.attributes, strict=True):
                own["name"], own["number"] = batch.code(name), numbers[rows]
                own["text"] = texts_.into(batch.texts, rows)[0] if texts_ else ABSENT
            filled = (cells["text"] != ABSENT) | ~np.isnan(cells["number"])
            batch.attrs = cells.ravel() if filled.all() else cells[filled]
        return batch
