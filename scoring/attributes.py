"""Scales the nodes' raw attribute columns, so that outlier scoring can compare their values.

A raw column is an array by node: NaN where there is no value, a number as it is, and text as a code
too large to be a number. Scaled numbers lie in [0, 1] and scaled categories are whole numbers, so
min(|a - b|, 1) is the difference for both.
"""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers

Columns = Mapping[str, Array]

LABEL = ""
"""The name of the column that holds the nodes' labels. No attribute can have this name."""
TEXT = 2.0**1000
"""The least float that encodes a text. Digits with a leading zero are encoded from twice this."""
EXACT = 2.0**53
"""The size from which different whole numbers can be the same float."""
COMMONEST_SHARE = 0.9
"""An attribute with one value on more nodes than this hardly varies."""
_CLIPPED, _FEWEST = 0.05, 10
"""A scaling is fitted again once it clips this share of the nodes, and at least so many."""
_SQUEEZED = 10
"""A scaling is fitted again once a new one would spread an attribute so many times as wide."""
_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")


def digest(text: str) -> int:
    """Hash a text to 64 bits, the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


@lru_cache(maxsize=65536)
def text_code(text: str) -> float:
    return TEXT * (1 + (digest(unicodedata.normalize("NFC", text)) >> 12) / 2**52)


def raw_value(value: float | str | None) -> float:
    """Encode an attribute's value as one float: a number as it is, text as a code, and none as NaN.
    Text that spells a number is that number, unless a leading zero marks it as a code."""
    if not isinstance(value, str):
        return np.nan if value is None else value + 0.0
    if len(value) < 100 and _NUMBER.fullmatch(value):
        return float(value) + 0.0
    return text_code(value) * (2 if value.isdecimal() else 1) if value else np.nan


def numeral(number: float) -> str:
    """Write a number in the plainest way, such as `7` for 7.0."""
    return str(int(number)) if number.is_integer() and abs(number) < EXACT else repr(number)


def identity(text: str) -> float:
    """Encode a text as a float that differs for different texts, even if they spell the same
    number.

    Only a number's plainest spelling is encoded as that number.

    >>> identity("1.1") == 1.1 != identity("1.10")
    True
    """
    raw = raw_value(text)
    return text_code(text) if raw < TEXT and numeral(raw) != text else raw


@dataclass(frozen=True)
class Number:
    """A numeric attribute, scaled to [0, 1] by straight lines that take `knots` to `heights`."""

    name: str
    knots: tuple[float, ...]
    heights: tuple[float, ...] = (0.0, 1.0)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)

    def scaled(self, raw: Array) -> Array:
        return np.where(raw[0] < TEXT, np.interp(raw[0], self.knots, self.heights), np.nan)

    def clipped(self, raw: Array) -> int:
        return int(((raw < self.knots[0]) | ((raw > self.knots[-1]) & (raw < TEXT))).sum())

    def __str__(self) -> str:
        how = "quantiles" if len(self.knots) > 2 else "range"
        return f"{how} {_bound(self.knots[0])} to {_bound(self.knots[-1])}"


def _bound(number: float) -> str:
    """Format a number to six significant digits, but keep all the digits before the point."""
    return f"{number:.0f}" if 1e5 < abs(number) < EXACT else f"{number:g}"


@dataclass(frozen=True)
class Category:
    """A categorical attribute, whose values are equal or not. A one-hot one has several
    `columns`."""

    name: str
    columns: tuple[str, ...]

    def scaled(self, raw: Array) -> Array:
        if len(raw) > 1:
            codes = (raw == 1).argmax(axis=0) + (raw == 1).any(axis=0)
        else:
            bits = np.ascontiguousarray(raw[0]).view(np.uint64)
            codes = ((bits ^ (bits >> 32)) * np.uint64(0x9E3779B97F4A7C15)) >> 12
        return np.where(np.isnan(raw).all(axis=0), np.nan, codes)

    def clipped(self, raw: Array) -> int:
        return 0

    def __str__(self) -> str:
        return "category" + (f" of {len(self.columns)} one-hot columns" * (len(self.columns) > 1))


Attribute = Number | Category


@dataclass(frozen=True)
class Scaling:
    """The attributes that scoring uses, each with its scale, and why each other one is left out."""

    attributes: Sequence[Attribute] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [attribute.name for attribute in self.attributes]

    def apply(self, columns: Columns, nodes: NodeNumbers) -> tuple[Array, int]:
        """Return the scaled attributes of `nodes`, a row each, and how many values were clipped."""
        values, clipped = np.empty((len(nodes), len(self.attributes))), 0
        for d, attribute in enumerate(self.attributes):
            raw = np.array([raw_column(columns, name, nodes) for name in attribute.columns])
            values[:, d] = attribute.scaled(raw)
            clipped += attribute.clipped(raw)
        return values, clipped

    def report(self) -> dict[str, dict[str, str]]:
        return {"used": {a.name: str(a) for a in self.attributes}, "left_out": dict(self.left_out)}

    def __str__(self) -> str:
        used = [f"{attribute.name} ({attribute})" for attribute in self.attributes]
        shown = ", ".join(used[:12]) + (f" and {len(used) - 12} more" if len(used) > 12 else "")
        return "; ".join(
            [shown or "none", *(f"left out {name}: {why}" for name, why in self.left_out.items())]
        )


def raw_column(columns: Columns, name: str, nodes: NodeNumbers) -> Array:
    return columns[name][nodes] if name in columns else np.full(len(nodes), np.nan)


def hardly_varies(values: Array) -> bool:
    """Whether one value covers nearly all nodes. The LP would put all weight on such an
    attribute."""
    return bool(np.unique(values, return_counts=True)[1].max() > COMMONEST_SHARE * len(values))


def fit(columns: Columns, nodes: NodeNumbers) -> Scaling:
    """Choose the node attributes that outlier scoring will compare, and how to scale each so that
    differences lie in [0, 1], from the values that `nodes` have now."""
    raw = {name: column[nodes] for name, column in columns.items()}
    raw = {name: column for name, column in raw.items() if not np.isnan(column).all()}
    groups = {name: group for group in _one_hot_groups(raw) for name in group.columns}
    attributes: list[Attribute] = []
    left_out = {}
    for attribute in dict.fromkeys(groups.get(name) or _scale(name, raw[name]) for name in raw):
        values = attribute.scaled(np.array([raw[name] for name in attribute.columns]))
        values = values[~np.isnan(values)]
        if 2 * len(values) < len(nodes):
            left_out[attribute.name] = "most nodes have no value"
        elif hardly_varies(values):
            left_out[attribute.name] = "one value covers over 90% of the nodes"
        elif isinstance(attribute, Category) and (
            len(np.unique(values)) > COMMONEST_SHARE * len(values)
        ):
            # Every pair differs by 1, which attracts the weights just as a constant does.
            left_out[attribute.name] = "nearly every node has its own value"
        else:
            attributes.append(attribute)
    return Scaling(attributes, left_out)


def outgrown(old: Scaling, new: Scaling, columns: Columns, nodes: NodeNumbers) -> str | None:
    """Say why the `old` scaling no longer suits `nodes`, to which `new` is fitted, or return
    None."""
    fitted = {attribute.name: attribute for attribute in new.attributes}
    if gained := [name for name in fitted if name not in old.names]:
        return f"`{gained[0]}` can now be used"
    for attribute in old.attributes:
        name, better = attribute.name, fitted.get(attribute.name)
        if type(better) is not type(attribute) or better.columns != attribute.columns:
            return f"`{name}` has changed: {new.left_out.get(name, better or 'no node has it')}"
        if isinstance(attribute, Number):
            raw = raw_column(columns, name, nodes)[None]
            if (clipped := attribute.clipped(raw)) >= max(_FEWEST, _CLIPPED * len(nodes)):
                return f"{clipped:,} of {len(nodes):,} values of `{name}` are past its range"
            before, now = (np.nanstd(a.scaled(raw)) for a in (attribute, better))
            if now > _SQUEEZED * before:
                return f"the values of `{name}` have drawn together"
    return None


def _scale(name: str, column: Array) -> Attribute:
    numbers = column[column < TEXT]
    if (column >= TEXT).sum() > 0.05 * len(numbers) or (column >= 2 * TEXT).any():
        return Category(name, (name,))
    knots = np.quantile(numbers, np.linspace(0, 1, 101))
    low, high = float(knots[0]), float(knots[-1])
    if low >= 0 and high <= 1:
        return Number(name, (0.0, 1.0))
    fence = 5 * (knots[75] - knots[25])
    if high <= knots[75] + fence and low >= knots[25] - fence:
        return Number(name, (low, max(high, float(np.nextafter(low, np.inf)))))
    distinct, first, repeats = np.unique(knots, return_index=True, return_counts=True)
    ranks = first + repeats / 2
    heights = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
    return Number(name, tuple(distinct.tolist()), tuple(heights.tolist()))


def _one_hot_groups(raw: Columns) -> Iterator[Category]:
    """Find groups of 0/1 columns that encode one category. They exclude each other, and either
    share a prefix, or adjoin and cover every node."""
    flags = [name for name, c in raw.items() if ((c == 0) | (c == 1) | np.isnan(c)).all()]
    by_prefix = defaultdict(list)
    for name in flags:
        for prefix in re.finditer(r"[_=.: ]", name):
            by_prefix[name[: prefix.start()]].append(name)
    for stem, names in sorted(by_prefix.items(), key=lambda item: len(item[0])):
        free = all(name in flags for name in names)
        if free and len(names) > 1 and np.nansum([raw[n] for n in names], axis=0).max() <= 1:
            flags = [name for name in flags if name not in names]
            yield Category(f"{stem}_*", tuple(sorted(names)))
    while flags:
        total = np.zeros_like(raw[flags[0]])
        taken = 1
        for end, name in enumerate(flags, 1):
            total += raw[name]
            if (total > 1).any() or np.isnan(total).all():
                break
            if end > 1 and not (total == 0).any():
                taken = end
                yield Category("|".join(flags[:end]), tuple(flags[:end]))
                break
        flags = flags[taken:]
