"""Conditions on the nodes and edges of a match.

A condition is arithmetic and logic over *features*. A feature turns one attribute's value into one
number, or NaN if it has no answer, so whatever needs text is settled once for each distinct text
and the rest runs on floats. Truth has three values, as in Cypher: a comparison with NaN is unknown,
and stays so under `not`. Only a true condition holds.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import numpy as np

from graphvigil.runtime.arrays import Array, Codes
from graphvigil.runtime.dates import WallTime, is_seconds, parse_time
from graphvigil.scoring.attributes import LABEL, TEXT, identity, numeral, raw_value, text_code
from graphvigil.scoring.patterns.functions import CALENDAR, calendar, local, matches_regex
from graphvigil.scoring.patterns.lists import WatchList
from graphvigil.scoring.patterns.networks import address, network
from graphvigil.scoring.patterns.programs import UNKNOWN

ID, TIME, TYPE = "id", "time", "type"
"""The names of a node's built-in field and an edge's two. They hide attributes of the same name."""
ITSELF = ""
"""The name of a field or reading that tells every edge, or every node, from all the others."""
COMPARISONS: dict[str, Any] = {
    "=": np.equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
UNARY: dict[str, Any] = {
    "not": lambda truth: 1 - truth,
    "abs": np.abs,
    "round": lambda x: np.trunc(x) + np.sign(x) * (np.abs(x - np.trunc(x)) >= 0.5),
}
_FOLDS: dict[str, Any] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%": np.fmod,
    "and": np.minimum,
    "or": np.maximum,
}
_T = TypeVar("_T")
_TRUTHS = {"true": 1.0, "false": 0.0}
_YEAR = re.compile(r"\d{4}")


class Values(NamedTuple):
    """The values of one attribute for some nodes or edges, as floats and as any original text."""

    raw: Array
    """Each value encoded as one float by `raw_value`."""
    codes: Codes
    """For a value that was sent as text, its place in `texts`. Otherwise -1."""
    texts: Sequence[str]

    @classmethod
    def of(cls, given: Iterable[float | str | None]) -> "Values":
        """Build from Python values: numbers, texts, and None for no value."""
        given, texts = list(given), dict[str, int]()
        codes = [texts.setdefault(v, len(texts)) if isinstance(v, str) else -1 for v in given]
        raw = np.fromiter(map(raw_value, given), float, len(given))
        return cls(raw, np.array(codes, np.int32), list(texts))

    @classmethod
    def of_numbers(cls, numbers: Array) -> "Values":
        """Build from an array of numbers, with NaN for no value."""
        return cls(numbers, np.full(len(numbers), -1), ())


@dataclass(frozen=True)
class Feature:
    """A recipe that turns one attribute of a node or edge into a number, for a condition to use. A
    test, such as `contains`, gives 1 or 0."""

    attribute: str
    reading: str
    """`number`; `size`; `identity`, which is equal for equal values; or one of the tests `in`,
    `label`, `starts with`, `ends with`, `contains`, `=~`, `cidr`, `list` and `present`."""
    constants: frozenset[float | str] = frozenset()
    functions: tuple[str, ...] = ()
    """The functions, such as `lower` and `hour`, that are applied in turn before the reading."""
    zone: ZoneInfo | None = None
    """The time zone of `hour` and `weekday`, if it is not UTC."""
    entries: WatchList | None = None
    """For the test `list`, the list whose name is the one constant."""

    @property
    def needs_number(self) -> bool:
        """Whether the feature needs a number or a date, and so has no value for any other text."""
        first = next((f for f in self.functions if f != "lower"), self.reading)
        return first in ("number", "abs", "round", *CALENDAR)

    def applied_to(self, field: str) -> str:
        """Return a field's name wrapped in the feature's functions, as in `hour(p.time)`."""
        return reduce(lambda inner, function: f"{function}({inner})", self.functions, field)

    @property
    def blank(self) -> float:
        """The number that a condition sees when a node or edge lacks the attribute: 0 (false) for a
        test of its label or of the attribute's presence, and otherwise NaN (unknown)."""
        return 0.0 if self.reading in ("label", "present") else np.nan

    def of(self, values: Values) -> Array:
        """Compute the feature for each of an attribute's `values`."""
        for function in self.functions:
            values = self._after(function, values)
        raw = values.raw
        found = np.full(len(raw), self.blank)
        given = ~np.isnan(raw)
        numbers = raw < TEXT if self.reading == "number" else given & (values.codes < 0)
        if numbers.any():
            found[numbers] = self._of_numbers(raw[numbers])
        if (texts := given & ~numbers & (values.codes >= 0)).any():
            codes, places = np.unique(values.codes[texts], return_inverse=True)
            found[texts] = self._of_texts([values.texts[code] for code in codes.tolist()])[places]
        if self.reading in ("in", "label"):  # a store may hold a text's code and not all of it
            found[np.isin(raw, self._codes)] = 1
        return found

    def of_texts(self, texts: Sequence[str]) -> Array:
        """Compute the feature for each of some distinct texts."""
        return self.of(Values.of(texts)) if self.functions else self._of_texts(texts)

    def _after(self, function: str, values: Values) -> Values:
        """Apply a function of the rule language, named by `function`, to an attribute's values:
        `size`, `abs`, `round`, `lower`, or one that takes a calendar field from a time."""
        if function in ("size", "abs", "round"):
            numbers = Feature(self.attribute, "size" if function == "size" else "number").of(values)
            return Values.of_numbers(UNARY[function](numbers) if function in UNARY else numbers)
        spelt = (values.codes >= 0) & ~np.isnan(values.raw)
        codes, places = np.unique(values.codes[spelt], return_inverse=True)
        texts = [values.texts[code] for code in codes.tolist()]
        if function == "lower":
            lowered, raw = Values.of(map(str.lower, texts)), values.raw.copy()
            codes = np.full(len(raw), -1)
            raw[spelt], codes[spelt] = lowered.raw[places], lowered.codes[places]
            return Values(raw, codes, lowered.texts)
        given = list(map(number_in, texts))
        times, as_written = values.raw.copy(), np.zeros(len(spelt), bool)
        times[spelt] = np.array(given, float)[places]
        as_written[spelt] = np.array([isinstance(time, WallTime) for time in given], bool)[places]
        clocks = np.where(as_written, times, local(times, self.zone))
        return Values.of_numbers(calendar(function, clocks))

    def _of_texts(self, texts: Sequence[str]) -> Array:
        texts = [unicodedata.normalize("NFC", text) for text in texts]
        if self.reading == "list":
            return np.array(self._list.has_texts(texts), float)
        if self.reading == "=~":
            found = [matches_regex(str(pattern), texts) for pattern in self.constants]
            return np.array(np.any([np.zeros(len(texts)), *found], axis=0), float)
        return np.fromiter(map(self._of_text, texts), float, len(texts))

    def _of_numbers(self, numbers: Array) -> Array:
        if self.reading in ("identity", "number"):
            return numbers
        if self.reading == "list":
            return self._list.has_numbers(numbers)
        if self.reading == "in":
            return np.isin(numbers, self._raw_constants)
        distinct, places = np.unique(numbers, return_inverse=True)
        return self._of_texts(list(map(numeral, distinct.tolist())))[places]

    def _of_text(self, text: str) -> float:
        wanted = self.constants
        match self.reading:
            case "number":
                return number_in(text)
            case "size":
                return len(text)
            case "identity":
                return identity(text)
            case "in":
                return text in wanted or (self._has_numbers and number_in(text) in wanted)
            case "label":
                return not wanted.isdisjoint(labels_in(text))
            case "starts with":
                return any(text.startswith(str(part)) for part in wanted)
            case "ends with":
                return any(text.endswith(str(part)) for part in wanted)
            case "contains":
                return any(str(part) in text for part in wanted)
            case "cidr":
                found = address(text)
                return found is not None and any(found in each for each in self._networks)
        return True

    @property
    def _list(self) -> WatchList:
        assert self.entries is not None, "a rule is given its lists before it is matched"
        return self.entries

    @cached_property
    def _raw_constants(self) -> Array:
        spelt = [number_in(each) for each in self.constants if isinstance(each, str)]
        return np.array([*map(raw_value, self.constants), *spelt])

    @cached_property
    def _codes(self) -> Array:
        return np.array([text_code(each) for each in self.constants if isinstance(each, str)])

    @cached_property
    def _has_numbers(self) -> bool:
        return any(isinstance(constant, float) for constant in self.constants)

    @cached_property
    def _networks(self) -> list[Any]:
        return [network(str(text)) for text in self.constants]


class Part(NamedTuple):
    """A node or an edge of a template, by its number among those."""

    is_edge: bool
    number: int


@dataclass(frozen=True)
class Read:
    """A leaf of a condition: a feature of one node or edge of the template, such as `p.amount`."""

    part: Part
    feature: Feature
    previous: bool = False
    """Whether it is of the edge before each edge of a path."""


@dataclass(frozen=True)
class Aggregate:
    """A leaf of `having`: `count`, `distinct`, `sum`, `min`, `max`, `stddev` or `latest` over a
    group's matches."""

    function: str
    read: Read | None
    """The value that is aggregated, or None to count the matches themselves."""
    of_gaps: bool = False
    """Whether it is of the seconds between successive matches, in place of a `read`."""


@dataclass(frozen=True)
class Operation:
    """A comparison, one of `UNARY`, or arithmetic or logic that is folded over its operands."""

    operator: str
    operands: tuple["Expression", ...]


Expression = Operation | Read | Aggregate | float
Reader = Callable[[str], Values]
"""A function that gives an attribute's values, by its name, for a fixed list of nodes or edges."""


def passes(part: Part, attribute: str, test: str, constants: Iterable[float | str]) -> Operation:
    """Build the condition that an attribute of a template's node or edge passes a test, such as
    `in`."""
    return read_passes(Read(part, Feature(attribute, test)), constants)


def read_passes(read: Read, constants: Iterable[float | str]) -> Operation:
    """Build the condition that a node's or edge's attribute passes the test that `read` names, such
    as `in` or `contains`, against `constants`."""
    wanted = (unicodedata.normalize("NFC", c) if isinstance(c, str) else c for c in constants)
    feature = replace(read.feature, constants=frozenset(wanted))
    return Operation("=", (replace(read, feature=feature), 1.0))


def has_label(part: Part, labels: Iterable[str]) -> Operation:
    """Build the condition that a template's node has one of `labels`."""
    return passes(part, LABEL, "label", labels)


def demanded(conditions: Iterable[Expression], attribute: str) -> list[frozenset[Any]]:
    """Return the allowed values of each condition that only limits `attribute` to a list of
    values."""
    found = []
    for condition in conditions:
        match condition:
            case Operation("=", (Read(_, Feature(name, "in" | "label", constants, ())), 1.0)):
                found += [constants] * (name == attribute)
    return found


def number_in(text: str) -> float:
    """Return the number that a text spells, or NaN.

    A truth value is 1 or 0. A date is its Unix seconds, which without an offset are a `WallTime`
    in UTC. Since any text may come here, a date needs its year in full: 1.2.10 is more likely a
    version.

    >>> number_in("1.10"), number_in("True"), number_in("1970-01-02")
    (1.1, 1.0, 86400.0)
    """
    if (number := _TRUTHS.get(text.lower(), raw_value(text))) < TEXT:
        return number
    if _YEAR.search(text) and not is_seconds(text.strip()):
        with suppress(ValueError):
            return parse_time(text)
    return np.nan


def labels_in(text: str) -> set[str]:
    """Split a node's `label` into its labels: the whole text, and each part between semicolons."""
    return {text, *map(str.strip, text.split(";"))} - {""}


def leaves(*expressions: Expression) -> Iterator[Read | Aggregate]:
    """Yield every `Read` and `Aggregate` in some expressions, with repeats."""
    for expression in expressions:
        if isinstance(expression, Operation):
            yield from leaves(*expression.operands)
        elif not isinstance(expression, float):
            yield expression


def reads(*expressions: Expression) -> list[Read]:
    """List every `Read` in some expressions, including those inside aggregates."""
    found = (leaf if isinstance(leaf, Read) else leaf.read for leaf in leaves(*expressions))
    return [read for read in found if read]


def moved(expression: Expression, place: Callable[[Part], Part]) -> Expression:
    """Rewrite an expression to read other nodes and edges of a template, as `place` maps them. A
    read of a path's previous edge goes to the edge that is numbered one lower."""
    if isinstance(expression, Operation):
        return Operation(expression.operator, tuple(moved(e, place) for e in expression.operands))
    if isinstance(expression, Read):
        is_edge, number = place(expression.part)
        return Read(Part(is_edge, number - expression.previous), expression.feature)
    return expression


def with_features(whole: _T, change: Callable[[Feature], Feature]) -> _T:
    """Copy a rule, a template or a condition, applying `change` to every `Feature` in it: each
    recipe by which a condition turns an attribute into a number."""
    if isinstance(whole, Feature):
        return change(whole)  # type: ignore[return-value]
    if is_dataclass(whole) and not isinstance(whole, type):
        parts = {f.name: with_features(getattr(whole, f.name), change) for f in fields(whole)}
        return replace(whole, **parts)
    if isinstance(whole, tuple | frozenset):
        build: Any = getattr(whole, "_make", type(whole))
        return build(with_features(each, change) for each in whole)  # type: ignore[no-any-return]
    return whole


def holds(conditions: Iterable[Expression], read: Reader, count: int) -> Array:
    """Test conditions that read one node or edge on `count` of them. Returns whether each meets
    all."""
    found = np.ones(count, bool)
    with np.errstate(all="ignore"):
        for condition in conditions:
            found &= evaluated(condition, lambda r: r.feature.of(read(r.feature.attribute))) == 1
    return found


def evaluated(expression: Expression, leaf: Callable[[Read], Array]) -> Any:
    """Compute an expression on arrays, given the values of each of its leaves."""
    if isinstance(expression, Read):
        return leaf(expression)
    if not isinstance(expression, Operation):
        return expression
    operands = [evaluated(operand, leaf) for operand in expression.operands]
    if expression.operator in UNARY:
        return UNARY[expression.operator](operands[0])
    if expression.operator in COMPARISONS:
        unknown = np.isnan(operands[0]) | np.isnan(operands[1])
        return np.where(unknown, UNKNOWN, COMPARISONS[expression.operator](*operands))
    return reduce(_FOLDS[expression.operator], operands)
