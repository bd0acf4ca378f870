"""Finds the rows that are no part of a table: blank rows, comments, repeated headers and notes."""

import re

import numpy as np

from graphvigil.files.formats.column import Column
from graphvigil.runtime.arrays import Array, Indices

_FOOTER = 500
"""The most rows in a footer."""
_NOTE = re.compile(
    r"[\W_]{3,}|[^\w\s]+ .*|\(.* .*\)|\D+: .*|(\S+ ){5}.*|\d+ (row|record)s?\b.*|(?i:copyright) .*"
    r"|[^\0-\x7f]+[:\uff1a].*|[※\x1a].*"
)
"""A pattern for what no id looks like: a rule, a footnote, `Source: …` or a sentence."""


def asides_of(columns: list[Column], ragged: Array, *, is_text: bool) -> tuple[Array, Array]:
    """Find the rows of a table that hold no data: blank rows, comments, repeated headers and notes.
    Return a mask of them, and the indices of the notes, which the user should hear of. `ragged`
    marks the rows with the wrong number of cells."""
    filled = sum((~column.empty for column in columns), np.zeros(len(ragged), np.int32))
    aside, notes, first = filled == 0, np.zeros(len(ragged), bool), columns[0]
    if is_text:
        comments = first.among(first.starts_with("#") | first.starts_with("%"), r"(?s)[#%]( .*)?")
        again = first.starts_with(first.name) & (not first.name.isdecimal())
        for column in columns:
            again = column.among(again, re.escape(column.name))
        # A comment that fills every column may be a row.
        notes = comments & (filled == len(columns))
        aside |= comments | again
    if len(columns) > 1:
        for row in (np.flatnonzero(aside) + 1).tolist():  # A note may stand alone after a gap.
            while row < len(aside) and filled[row] == 1 and " " in "".join(_cells(columns, row)):
                notes[row], row = notes[row] or not aside[row], row + 1
        if is_text:
            notes[_footer(columns, np.flatnonzero(~aside)[-_FOOTER:], filled, ragged)] = True
    return aside | notes, np.flatnonzero(notes)


def _footer(columns: list[Column], rows: Indices, filled: Array, ragged: Array) -> Array:
    """Return those of a table's last `rows` that are its footer.

    A footer starts with a note, or with a lone word that heads a summary, and has no row that looks
    like the table's last.
    """
    for at in np.flatnonzero((filled[rows] == 1) | ragged[rows]).tolist():
        row, below = rows[at], rows[at + 1 :]
        words = next(filter(None, _cells(columns, row)), "")
        is_apart = filled[row] == 1 and (ragged[row] or row > rows[at - 1] + 1)
        heads = is_apart and words[0].isalpha() and (filled[below] > 1).any()
        is_note = _NOTE.fullmatch(words) or (ragged[row] and re.fullmatch(r"\D.* .*", words))
        if at and (heads or (is_note and (filled[row] == 1 or ":" in words))):
            last = _cells(columns, rows[at - 1])
            whole = below[(filled[below] > 1) & ~ragged[below]].tolist()
            if not any(_are_alike(_cells(columns, other), last) for other in whole):
                return rows[at:]
    return rows[:0]


def _are_alike(cells: list[str], others: list[str]) -> bool:
    """Whether two rows have the same kind of value (number, word, or both) in half their cells."""
    kinds = (
        {(bool(re.search(r"\d", cell)), bool(re.search(r"[^\d.,]|\..*\.", cell))) for cell in pair}
        for pair in zip(cells, others, strict=True)
        if all(pair)
    )
    same = [len(kind) == 1 for kind in kinds]
    return 2 * sum(same) >= len(same)


def _cells(columns: list[Column], row: int) -> list[str]:
    return [column.at(row) for column in columns]
