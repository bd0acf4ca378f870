"""Reads a column of numbers as people write them: with a currency, or in another country's way."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc

from graphvigil.files.formats.column import Column
from graphvigil.files.formats.numerals import ADDRESS, DECIMAL_COMMA, PLAIN, TWO_WAYS
from graphvigil.runtime.arrays import Array

_SAMPLED, _MARKED = 10_000, 200
"""A decimal mark is judged by so many rows, and in each column by so many cells that have it."""
CURRENCY_CODES = (
    "AED ARS AUD BDT BGN BHD BRL BTC CAD CHF CLP CNY COP CRC CZK DKK DOP DZD EGP ETB ETH EUR GBP "
    "GEL GHS GTQ HKD HUF IDR ILS INR IQD ISK JOD JPY KES KRW KWD KZT LKR MAD MUR MXN MYR NGN NOK "
    "NPR NZD OMR PEN PHP PKR PLN QAR RMB RON RSD RUB SAR SEK SGD THB TND TRY TWD TZS UAH UGX USD "
    "USDC USDT UYU UZS VND XAF XOF ZAR ZMW Bs "
    "Fr Ft KSh Ksh Kč RM Rp Rs S/ SFr TL kr lei zł грн лв руб 円 元 원"  # noqa: RUF001
)
_CURRENCY = rf"[A-Z]{{0,3}}\p{{Sc}}|(?:{'|'.join(sorted(CURRENCY_CODES.split(), reverse=True))})\.?"
_MINUS = r"\-\x{2212}\x{2013}"
_AMOUNT = (
    rf"[+({_MINUS}]?(?:{_CURRENCY})?\pZ?[({_MINUS}]?\d[\d.,'\x{{2019}}\pZ]*([.,][{_MINUS}])?\)?"
    rf"\pZ?(?:{_CURRENCY})?[)-]?"
)
_HEX = r"0[xX][0-9a-fA-F]{1,13}"


def undressed(column: Column, gaps: Array) -> tuple[Column, list[str]]:
    """Rewrite as plain numbers the cells marked in `gaps`, and list the currencies that they had.

    Brackets or a final hyphen are a minus sign. Hexadecimal is a number only beside ordinary ones,
    as a column of it holds codes. A column that is mostly words is left as it is.
    """
    top = column.take(np.flatnonzero(~column.empty)[:_MARKED])
    if not top.matches(_AMOUNT).any() or 2 * top.matches(f"{_AMOUNT}|{_HEX}|\\D?").mean() < 1:
        return column, []
    codes, distinct = column.take(rows := np.flatnonzero(gaps)).encoded
    amounts = distinct.take(np.flatnonzero(distinct.matches(_AMOUNT)))
    currencies = amounts.replaced(rf"^.*?({_CURRENCY}).*$|^.*$", r"\1").coded.names
    bare = distinct.replaced(rf"\pZ?(?:{_CURRENCY})\pZ?", "")
    bare = bare.replaced(f"[{_MINUS}]", "-").replaced(r"([.,])-(\)?)$", r"\100\2")  # no cents
    bare = bare.replaced(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2").texts
    texts = np.array(
        pc.if_else(distinct.matches(_AMOUNT), bare, distinct.texts).to_pylist(), object
    )
    for at in np.flatnonzero(distinct.matches(_HEX)):
        texts[at] = str(int(texts[at], 16))
    return column.with_texts(rows, texts[codes].tolist()), list(filter(None, currencies))


def decimal_marks(columns: Iterable[Column]) -> set[str]:
    """Return the decimal marks that some columns show, by numbers that can be read only one way."""
    shown = set()
    for column in (column for column in columns if column.is_text):
        top = column.head(_SAMPLED)
        for mark, other, simple in (".", ",", PLAIN), (",", ".", DECIMAL_COMMA):
            marked = top.take(np.flatnonzero(top.contains(mark))[:_MARKED])
            clear = ~marked.matches(f"{TWO_WAYS}|{ADDRESS}")
            ending = rf"{simple}|[+-]?\d{{1,3}}([{other}'\x{{2019}}\pZ]\d{{2,3}})+[{mark}]\d+"
            groups = rf"[+-]?\d{{1,3}}({re.escape(mark)}\d{{2,3}})+{re.escape(mark)}\d{{3}}"
            shown |= {
                m for m, p in ((mark, ending), (other, groups)) if marked.among(clear, p).any()
            }
    return shown
