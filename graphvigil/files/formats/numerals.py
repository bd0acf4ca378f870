"""Patterns for the ways that people write numbers, with decimal commas or grouped thousands."""

import math
import re

PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
DECIMAL_COMMA = r"[+-]?\d+,\d+([eE][+-]?\d+)?"
TWO_WAYS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
"""A pattern for numbers such as 1,234, whose one mark could be for decimals or for thousands."""
FULL_WIDTH = r"[\x{ff0d}\x{ff0e}\x{ff10}-\x{ff19}]+"
_MARK = "[,.' \u00a0\u202f\u2019]"
MAYBE_GROUPED = rf"[+-]?\d{{1,3}}({_MARK}\d{{2,3}})+([.,]\d+)?"
_GROUPED = re.compile(
    rf"(?P<whole>[+-]?[1-9]\d{{0,2}}(?P<mark>{_MARK})(\d\d,)*\d{{3}}((?P=mark)\d{{3}})*)"
    r"((?!(?P=mark))[.,](?P<decimals>\d+))?",
    re.ASCII,
)
ADDRESS = r"\d+(\.\d+){3}"


def grouped(text: str) -> float:
    """Read a number with marks between its thousands, as 1,234.5 or 1,23,456, or return NaN."""
    if (found := _GROUPED.fullmatch(text)) and not re.fullmatch(ADDRESS, text):
        return float(f"{found['whole'].replace(found['mark'], '')}.{found['decimals'] or 0}")
    return math.nan
