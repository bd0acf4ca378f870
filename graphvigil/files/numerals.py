"""Numbers as people spell them."""

import re

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
TWO_WAYS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
"""Its one mark could stand before decimals, or between thousands."""
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(
    r"(?P<whole>[+-]?[1-9]\d{0,2}(?P<mark>[,.' \u00a0\u202f\u2019])\d{3}((?P=mark)\d{3})*)"
    r"((?!(?P=mark))[.,](?P<decimals>\d+))?",
    re.ASCII,
)
_ADDRESS = re.compile(r"\d+(\.\d+){3}")


def number_in(text: str) -> float | None:
    """A mark that could be read two ways is taken as decimal."""
    if _PLAIN.fullmatch(text):
        return float(text)
    text = text.replace("\N{MINUS SIGN}", "-")
    if _PLAIN.fullmatch(text) or _DECIMAL_COMMA.fullmatch(text):
        return float(text.replace(",", "."))
    if (found := _GROUPED.fullmatch(text)) and not _ADDRESS.fullmatch(text):
        return float(f"{found['whole'].replace(found['mark'], '')}.{found['decimals'] or 0}")
    return None


def shows_decimal(mark: str, text: str) -> bool:
    """Whether `mark` is in it, and can only stand before decimals."""
    spelling = _DECIMAL_COMMA if mark == "," else _PLAIN
    return mark in text and bool(spelling.fullmatch(text)) and not TWO_WAYS.fullmatch(text)
