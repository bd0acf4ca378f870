"""Reads the columns that have no role as attributes: numbers, or categories."""

import re
from collections.abc import Collection
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from graphvigil.files.formats.column import MISSING, Column
from graphvigil.files.formats.header import key_of
from graphvigil.files.tables.batches import Attribute, Texts
from graphvigil.files.tables.table import Table
from graphvigil.runtime.arrays import Array, Codes
from graphvigil.scoring.attributes import EXACT, text_code
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.checks import MAX_ATTRS, MAX_ID_LENGTH, MAX_NUMBER

_CATEGORIES = 1000
"""The most distinct values of a column that are compared for near-identical spellings."""
_CODE = r"0\d+|\d{16,}"
"""A pattern for digits that a number would spoil: with a leading zero, or too many of them."""
_OF_CODES = re.compile(r"(.*[_.])?(ver|icd\d*)|.*(version|release|code)")
_VERSION = r"\d+(\.\d+){2,}"
_SPACE = r"\s\x{a0}\x{202f}"
_DRESSED_NUMBER = rf"[-+\x{{2212}}($€£{_SPACE}]*\d[\d.,{_SPACE}]*[%$€£){_SPACE}]*"
_UNDRESSED = r"[-+(]*[\d.]*\)*"
_FORMULA_ERROR = r"#[A-Z][A-Z/0]+[!?]"


def attributes_of(table: Table, columns: list[Column], *, strict: bool) -> list[Attribute]:
    """Read a table's columns as node or edge attributes, numeric or categorical. Text in a column
    of numbers is an error if `strict`.

    Otherwise it stays text, with a warning, as the column may never be used.
    """
    if len(columns) > MAX_ATTRS:
        raise table.error(f"it has {len(columns):,} attributes, and may have at most {MAX_ATTRS:,}")
    return [_attribute(table, column, strict) for column in columns]


def _attribute(table: Table, column: Column, strict: bool) -> Attribute:
    def fault(error: InputError) -> None:
        if strict:
            raise error
        table.warn(f"{str(error).removeprefix(table.name).lstrip(', ')}. It is read as text.")

    if len(column.name) > MAX_ID_LENGTH:
        raise table.error(f"a column's name has over {MAX_ID_LENGTH} characters")
    if _holds_codes(column):
        column = replace(column, is_category=True)
    numbers = np.full(len(column), np.nan) if column.is_category else table.read_numbers(column)
    if pa.types.is_integer(column.cells.type):
        numbers[abs(numbers) >= EXACT] = np.nan
    elif column.is_text:
        numbers[column.among(column.starts_with("0") | (numbers >= EXACT), _CODE)] = np.nan
    table.refuse(abs(numbers) > MAX_NUMBER, f"`{column.name}` is larger than {MAX_NUMBER:g}")
    if not (rest := np.isnan(numbers) & ~column.empty).any():
        return Attribute(column.name, numbers, None)
    codes, distinct = column.encoded
    words = np.zeros(len(distinct), bool)
    words[codes[rest]] = True
    words &= ~distinct.among(words, MISSING)
    if column.is_category:  # With a code for its number, text such as `10` stays a category.
        numbers = np.where(words, [text_code(word) for word in distinct.coded.names], np.nan)[codes]
    else:
        if (stray := _stray(distinct, words, codes, int((~np.isnan(numbers)).sum()))) is not None:
            fault(table.error(table.not_a_number(column, stray), stray))
        for number, word in enumerate(("(?i)false", "(?i)true")):
            flags = distinct.among(words, word)
            numbers[flags[codes]], words[flags] = number, False
    if strict:
        warn_of_near_twins(table, distinct, words)
    return Attribute(column.name, numbers, Texts.among(codes, distinct, words))


def _holds_codes(column: Column) -> bool:
    """Whether a column's cells such as `1.10` are versions or codes, by its name or its other
    cells."""
    if not column.is_text or not (dotted := column.contains(".")).any():
        return False
    if _OF_CODES.fullmatch(key_of(column.name)):
        return bool(column.among(dotted, rf"\d+\.\d+0|{_VERSION}").any())
    top = column.head(_CATEGORIES)
    others = top.matches(rf"{_VERSION}|[A-Za-z]+\d+\.\d+") & np.isnan(top.numbers())
    return bool(5 * others.sum() > len(top) and column.among(dotted, r"\d+\.\d*0").any())


def _stray(distinct: Column, words: Array, codes: Codes, numbers: int) -> int | None:
    """Find the first row that has a number such as `5%`, or a word in a column of mostly numbers.

    One such typo would make a category of the whole column.
    """
    dressed = distinct.among(words, f"{_DRESSED_NUMBER}|{_FORMULA_ERROR}")
    dressed &= ~distinct.among(dressed, _UNDRESSED)
    if dressed.any():
        return int(dressed[codes].argmax())
    strays = (words & ~distinct.among(words, _CODE))[codes]
    return int(strays.argmax()) if 0 < 4 * strays.sum() <= numbers else None


def warn_of_near_twins(table: Table, distinct: Column, used: Array) -> None:
    """Warn if two of a column's `distinct` texts differ only by case or by a final full stop."""
    words: Collection[str] = distinct.take(np.flatnonzero(used)[:_CATEGORIES]).cells.to_pylist()
    spellings: dict[str, str] = {}
    for word in sorted(words):
        twin = spellings.setdefault(normalize("NFKC", word).casefold().rstrip("."), word)
        if twin != word:
            table.warn(f"in `{distinct.name}`, {twin!r} and {word!r} are two categories.")
            return
