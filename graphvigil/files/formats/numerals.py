"""Numbers as people spell them. The patterns in capitals are for `Column.matches`."""

import math
import re

PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
DECIMAL_COMMA = r"[+-]?\d+,\d+([eE][+-]?\d+)?"
TWO_WAYS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
"""Its one mark could stand before decimals, or between thousands."""
_MARK = "[,.' \u00a0\u202f\u2019]"
MAYBE_GROUPED = rf"[+-]?\d{{1,3}}({_MARK}\d{{3}})+([.,]\d+)?"
_GROUPED = re.compile(
    rf"(?P<whole>[+-]?[1-9]\d{{0,2}}(?P<mark>{_MARK})\d{{3}}((?P=mark)\d{{3}})*)"
    r"((?!(?P=mark))[.,](?P<decimals>\d+))?",
    re.ASCII,
)
ADDRESS = r"\d+(\.\d+){3}"


def grouped(text: str) -> float:
    """The number that has one kind of mark between its thousands, or NaN."""
    if (found := _GROUPED.fullmatch(text)) and not re.fullmatch(ADDRESS, text):
        return float(f"{found['whole'].replace(found['mark'], '')}.{found['decimals'] or 0}")
    return math.nan
