"""A table's column, read as text or as numbers with no Python object for a cell.

Arrays cross between Arrow and NumPy as buffers, as Arrow's own conversions import pandas.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple
from unicodedata import is_normalized, normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphvigil.files.formats import numerals
from graphvigil.runtime.arrays import Array, Codes, Mask

MISSING = r"(?i)(|na|n/a|#n/a|nan|null|-|\?)"
"""A pattern for the cells that mean no value, such as `NA` and `null`."""
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Coded(NamedTuple):
    """A column of texts, stored as the distinct `names` and each row's index among them."""

    codes: Codes
    names: list[str]

    def at(self, row: int) -> str:
        """Return the text of one row."""
        return self.names[int(self.codes[row])]


@dataclass(frozen=True, eq=False)
class Column:
    """A named column of one Arrow type: stripped text, numbers, booleans or timestamps."""

    name: str
    cells: Any
    is_category: bool = False
    """Whether the source marks the column as categorical, even if its cells look like numbers."""

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def is_text(self) -> bool:
        """Whether the cells are strings, so that only their spelling shows if they are numbers or
        dates."""
        return bool(pa.types.is_string(self.cells.type))

    @property
    def is_moment(self) -> bool:
        """Whether the cells are dates, or dates with times."""
        return bool(pa.types.is_timestamp(self.cells.type))

    def take(self, rows: Array) -> "Column":
        """Return a column of only the rows with these indices."""
        if len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all():
            return replace(self, cells=self.cells.slice(int(rows[0]), len(rows)))
        return replace(self, cells=self.cells.take(to_arrow(rows)))

    def head(self, rows: int) -> "Column":
        """Return a column of the first few cells."""
        return replace(self, cells=self.cells.slice(0, rows))

    def at(self, row: int) -> str:
        """The text of one cell."""
        return str(replace(self, cells=self.cells.slice(row, 1)).texts[0].as_py())

    @cached_property
    def texts(self) -> Any:
        """The cells as Arrow text, empty where there is no value. The id 7 is never `7.0`."""
        cells = self.cells
        if pa.types.is_floating(cells.type) and not (abs(to_numpy(cells)) > 2**53).any():
            with suppress(pa.ArrowInvalid):
                cells = cells.cast(pa.int64())
        cells = cells.cast(pa.string())
        if pa.types.is_boolean(self.cells.type):
            cells = pc.utf8_capitalize(cells)
        if self.is_moment:
            cells = pc.replace_substring_regex(cells, r"( 00:00:00)?(\.0+)?$", "")
        return cells.fill_null("") if cells.null_count else cells

    @cached_property
    def coded(self) -> Coded:
        """The cells' texts, as a list of the distinct ones and each row's index in it."""
        codes, distinct = self.encoded
        return Coded(codes, distinct.texts.to_pylist())

    @cached_property
    def encoded(self) -> tuple[Array, "Column"]:
        """Each cell's index among the distinct texts, and a column of those as they first come."""
        chunks = pc.dictionary_encode(self.texts).chunks
        codes = to_numpy(pa.chunked_array([chunk.indices for chunk in chunks], pa.int32()))
        distinct = pa.chunked_array([chunk.dictionary for chunk in chunks[-1:]], pa.string())
        return codes, Column(self.name, distinct)

    def matches(self, pattern: str) -> Mask:
        """Return whether each cell's whole text matches a regular expression, in RE2's syntax."""
        return to_numpy(pc.match_substring_regex(self.texts, f"^(?:{pattern})$"))

    def starts_with(self, text: str) -> Mask:
        """Return whether each cell starts with `text`."""
        if not self._may_have(text):
            return np.zeros(len(self), bool)
        return to_numpy(pc.starts_with(self.texts, text))

    def contains(self, text: str) -> Mask:
        """Return whether each cell contains `text`."""
        if not self._may_have(text):
            return np.zeros(len(self), bool)
        return to_numpy(pc.match_substring(self.texts, text))

    def stripped(self) -> "Column":
        """Return the column with the white space around each cell removed."""
        # As signed bytes, those of every kind of space are no larger than the plain one.
        if all(chunk.min(initial=127) > ord(" ") for chunk in self._bytes()):
            return self
        return replace(self, cells=pc.utf8_trim_whitespace(self.texts))

    def composed(self) -> "Column":
        """Return the column with its text in Unicode's composed form, NFC, as that of events is."""
        beyond_ascii = (b for b in self._bytes() if b.min(initial=0) < 0) if self.is_text else ()
        if all(is_normalized("NFC", b.tobytes().decode(errors="ignore")) for b in beyond_ascii):
            return self
        codes, names = self.coded
        texts = column_of("", [normalize("NFC", name) for name in names])
        return replace(self, cells=texts.take(codes).cells)

    def _may_have(self, text: str) -> bool:
        """Return False if a quick look at the column's bytes shows that no cell contains `text`."""
        wanted = np.frombuffer(text.encode()[:3], np.int8)
        return all(any((chunk == byte).any() for chunk in self._bytes()) for byte in wanted)

    def _bytes(self) -> Iterator[Array]:
        buffers = (chunk.buffers()[2] for chunk in self.texts.chunks)
        return (np.frombuffer(buffer, np.int8) for buffer in buffers if buffer is not None)

    def replaced(self, pattern: str, by: str) -> "Column":
        """Return the column as text, with each match of a regular expression replaced."""
        return Column(self.name, pc.replace_substring_regex(self.texts, pattern, by))

    def with_texts(self, rows: Array, texts: list[str]) -> "Column":
        """Return a copy of the column as text, in which the cells at the ascending indices `rows`
        are replaced by `texts`."""
        order = np.arange(len(self))
        order[rows] = len(self) + np.arange(len(rows))
        return replace(self, cells=joined("", [self, column_of("", texts)]).take(order).cells)

    @property
    def lengths(self) -> Array:
        """The number of characters in each text."""
        return to_numpy(pc.utf8_length(self.texts))

    @property
    def empty(self) -> Mask:
        """Whether each cell holds nothing at all."""
        if self.is_text:
            return np.asarray(to_numpy(pc.binary_length(self.texts)) == 0)
        return to_numpy(self.cells.is_null())

    def among(self, rows: Array, pattern: str) -> Array:
        """Return which of the rows marked in `rows` match a regular expression. No others are
        tried."""
        found = np.zeros(len(self), bool)
        if rows.any():
            found[rows] = self.take(np.flatnonzero(rows)).matches(pattern)
        return found

    def numbers(self) -> Array:
        """Return the cells as numbers, with NaN for any that is none. A timestamp is its Unix
        seconds.

        A mark that could be read two ways is taken as decimal, which `Table` checks.
        """
        kind = self.cells.type
        if self.is_moment or pa.types.is_duration(kind):
            ticks = to_numpy(self.cells.cast(pa.int64()))
            whole, rest = np.divmod(ticks, _PER_SECOND[kind.unit])
            return np.asarray(whole + rest / _PER_SECOND[kind.unit])
        try:
            self.cells.slice(0, 100).cast(pa.float64(), safe=False)  # text fails quickly
            numbers = to_numpy(self.cells.cast(pa.float64(), safe=False))
        except pa.ArrowInvalid:
            codes, distinct = self.encoded
            numbers = distinct._spelled()[codes]
        numbers[np.isinf(numbers)] = np.nan
        return numbers

    def _spelled(self) -> Array:
        numbers = np.full(len(self), np.nan)
        signed = self.replaced("\N{MINUS SIGN}", "-")
        if len(wide := np.flatnonzero(signed.matches(numerals.FULL_WIDTH))):
            texts = [normalize("NFKC", text) for text in signed.take(wide).cells.to_pylist()]
            signed = signed.with_texts(wide, texts)
        simple = signed.matches(f"{numerals.PLAIN}|{numerals.DECIMAL_COMMA}")
        plain = signed.take(np.flatnonzero(simple)).replaced(",", ".")
        numbers[simple] = to_numpy(plain.cells.cast(pa.float64()))
        rows = np.flatnonzero(signed.among(~simple, numerals.MAYBE_GROUPED))
        numbers[rows] = [numerals.grouped(text) for text in signed.take(rows).cells.to_pylist()]
        return numbers


def column_of(name: str, values: Array | Sequence[str]) -> Column:
    """Build a column from an array of numbers, or from a list of texts."""
    cells = to_arrow(values) if isinstance(values, np.ndarray) else pa.array(values, pa.string())
    return Column(name, pa.chunked_array([cells]))


def joined(name: str, columns: Iterable[Column]) -> Column:
    """Build one column from the texts of several, joined end to end."""
    return Column(name, pa.chunked_array([c for x in columns for c in x.texts.chunks], pa.string()))


def to_numpy(cells: Any) -> Array:
    """Copy a chunked Arrow array of numbers or booleans to NumPy. A null becomes NaN."""
    if cells.null_count or not len(cells):
        is_float = cells.null_count or pa.types.is_floating(cells.type)
        kind = bool if pa.types.is_boolean(cells.type) else np.float64 if is_float else np.int32
        return np.array(cells.to_numpy() if len(cells) else (), kind)
    if pa.types.is_boolean(cells.type):
        return to_numpy(cells.cast(pa.uint8())).view(bool)
    return np.concatenate([np.from_dlpack(chunk) for chunk in cells.chunks if len(chunk)])


def to_arrow(numbers: Array) -> Any:
    """Wrap a NumPy array of numbers as an Arrow array, without a copy."""
    buffer = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, buffer])


def grouped(*keys: Array) -> Array:
    """Give each row a group number, the same for rows that are equal in all the `keys` arrays, and
    rising in the keys' sort order. Each key is an array of times, or of codes from 0. The numbers
    are below the count of rows."""
    ranks = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        codes = key if key.dtype.kind == "i" else np.unique(key, return_inverse=True)[1]
        ranks = ranks * (int(codes.max(initial=0)) + 1) + codes
        if ranks.max(initial=0) >= len(ranks):
            ranks = np.unique(ranks, return_inverse=True)[1]
    return ranks


def first_rows(groups: Array) -> Array:
    """Return, for each row, the index of the first row that has the same group number."""
    _, rows, places = np.unique(groups, return_index=True, return_inverse=True)
    return np.asarray(rows[places])
