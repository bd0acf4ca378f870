"""Turns the parsed conditions of a template or of `having` into expressions, and refuses those that
make no sense."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import lark

from graphvigil.runtime.dates import parse_time
from graphvigil.scoring.attributes import EXACT
from graphvigil.scoring.patterns.conditions import (
    ID,
    ITSELF,
    TIME,
    TYPE,
    UNARY,
    Aggregate,
    Expression,
    Feature,
    Operation,
    Part,
    Read,
    leaves,
    number_in,
    read_passes,
)
from graphvigil.scoring.patterns.functions import CALENDAR, check_regex
from graphvigil.scoring.patterns.networks import network
from graphvigil.scoring.patterns.syntax import NAME, TemplateText, nearest, unquoted

MAX_DEPTH = 40
MAX_REGEXES, MAX_REGEX_LENGTH = 16, 2000
"""RE2 limits the work of compiling one expression, and these that of a whole template."""
_OF_FIELDS = ("abs", "round", "size", "hour", "weekday", "lower", "prev")
"""The functions of a field's value. All but the last two give a number."""
_SETS = 'cidr("10.0.0.0/8") or list("name")'
_FUNCTIONS = ("count", "sum", "min", "max", "avg", "stddev")


def _is(node: Any, *kinds: str) -> bool:
    return (node.data if isinstance(node, lark.Tree) else node.type) in kinds


def _unwrapped(node: Any) -> tuple[list[str], Any]:
    """Split a tree such as that of `size(lower(a.id))` into its functions, the innermost first,
    and what they are applied to."""
    functions = []
    while _is(node, "call"):
        word, distinct, given = node.children
        if word.lower() not in _OF_FIELDS or distinct or given is None:
            break
        functions.append(word.lower())
        node = given
    return functions[::-1], node


def _is_value(node: Any) -> bool:
    """Whether a node of a condition's parse tree refers to a field that may hold text, perhaps
    inside calls of `lower` or `prev`."""
    functions, inner = _unwrapped(node)
    return _is(inner, "FIELD") and {*functions} <= {"lower", "prev"}


def _is_computed(node: Any) -> bool:
    return _is(node, "arithmetic", "call") and not _is_value(node)


def _is_gap(node: Any) -> bool:
    return _is(node, "NAME") and node.lower() == "gap"


class ConditionReader:
    """Turns the parse tree of a condition into expressions about a template's named nodes and
    edges, `parts`."""

    def __init__(self, source: TemplateText, parts: Mapping[str, Part]) -> None:
        self._source, self._parts = source, parts
        self._grouped = source.kind == "having"
        self._regexes = 0

    def conditions(self, node: Any, depth: int = 0) -> list[Expression]:
        """Turn a condition's parse tree into a list of expressions that must all hold."""
        self._check_depth(node, depth)
        if _is(node, "both"):
            return [each for child in node.children for each in self.conditions(child, depth + 1)]
        if _is(node, "either"):
            return [Operation("or", tuple(self._truth(c, depth + 1) for c in node.children))]
        if _is(node, "negated"):
            return [Operation("not", (self._truth(node.children[1], depth + 1),))]
        if _is(node, "comparison"):
            return [self._comparison(node, depth)]
        if _is(node, "membership") and (self._grouped or _is_computed(node.children[0])):
            return [self._among_numbers(node, depth)]
        if _is(node, "text_test", "membership", "null_test") and not self._grouped:
            return [self._test(*node.children)]
        raise self._source.error(node, f"a comparison belongs here, as in {self._example}")

    def among(self, part: Part, attribute: str, tokens: Iterable[Any]) -> Expression:
        """Build the condition that an attribute equals one of the constants in `tokens`."""
        return self._among(Read(part, Feature(attribute, "in")), tokens)

    def _among(self, read: Read, tokens: Iterable[Any]) -> Expression:
        textual = read.feature.attribute == (TYPE if read.part.is_edge else ID)
        return read_passes(read, [self._constant(token, textual) for token in tokens])

    def _among_numbers(self, node: Any, depth: int) -> Expression:
        """Read `in` after something that is computed, as in `hour(p.time) in [22, 23]`."""
        subject, word, given = node.children
        if _is(given, "call") and not self._grouped and _is(_unwrapped(subject)[1], "FIELD"):
            return self._test(subject, word, given)
        if not (_is(given, "items") and (items := given.children[1:])):
            raise self._source.error(given, "`in` takes a list of numbers here, such as [1, 2]")
        number = self._number(subject, depth)
        tests = (self._compared(node, "=", number, self._number(i, depth)) for i in items)
        found = Operation("or", tuple(tests))
        return Operation("not", (found,)) if "not" in word.lower() else found

    @property
    def _example(self) -> str:
        return "count >= 10" if self._grouped else "a.load > 0.5"

    def _truth(self, node: Any, depth: int) -> Expression:
        found = self.conditions(node, depth)
        return found[0] if len(found) == 1 else Operation("and", tuple(found))

    def _check_depth(self, node: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._source.error(node, f"it is nested more than {MAX_DEPTH} deep")

    def _comparison(self, node: Any, depth: int) -> Expression:
        left, sign, right = node.children
        operator = "=" if sign in ("=", "==", "!=", "<>") else str(sign)
        if _is(left, "NUMBER") and not _is(right, "FIELD", "arithmetic", "call"):
            name, _, attribute = left.partition(".")  # a node and an attribute named by digits
            left = left.update("FIELD") if name in self._parts and attribute else left
        left, right = self._dated(left, right), self._dated(right, left)
        if not _is_value(left) and _is_value(right) and operator == "=":
            left, right = right, left
        fields = not self._grouped and _is_value(left)
        both = fields and _is_value(right)
        found: Expression
        if both and operator == "=":
            found = Operation("=", (self._read(left, "identity"), self._read(right, "identity")))
        elif fields and operator == "=" and _is(right, "NUMBER", "NAME", "QUOTED"):
            found = self._among(self._read(left, "in"), [right])
        elif both and any(self._field(_unwrapped(side)[1])[1] == ID for side in (left, right)):
            raise self._source.error(
                node, "ids are text, and have no order; a match counts once however it maps"
            )
        else:
            numbers = self._number(left, depth), self._number(right, depth)
            found = self._compared(node, operator, *numbers)
        return Operation("not", (found,)) if sign in ("!=", "<>") else found

    def _compared(self, node: Any, operator: str, *sides: Expression) -> Expression:
        if not any(leaves(*sides)):
            raise self._source.error(node, f"it compares two constants; write {self._example}")
        match operator, *sides:
            case ("=", Read(_, feature), float(n)) | ("=", float(n), Read(_, feature)):
                last = "".join(feature.functions[-1:])
                if last in CALENDAR and n not in CALENDAR[last]:
                    cause = "an hour is 0 to 23, and a weekday 1 for Monday to 7 for Sunday"
                    raise self._source.error(node, cause)
        return Operation(operator, sides)

    def _dated(self, token: Any, other: Any) -> Any:
        """Read quoted text as a time if it is compared with an edge's time.

        Elsewhere "20200304" is a number, as it may be an amount or a code.
        """
        if _is(token, "QUOTED") and _is(other, "FIELD"):
            part, attribute = self._field(other)
            if part.is_edge and attribute == TIME:
                try:
                    return token.update("NUMBER", repr(float(parse_time(unquoted(token)))))
                except ValueError as error:
                    raise self._source.error(token, str(error)) from None
        return token

    def _test(self, subject: Any, word: lark.Token, given: Any = None) -> Expression:
        words = word.lower().split()
        if word.type == "NULL_TEST":
            present = read_passes(self._read(subject, "present"), ())
            return present if "not" in words else Operation("not", (present,))
        items = given.children[1:] if _is(given, "items") else [given]
        if word.type == "TEXT_TEST":
            texts = [self._regex(i) if word == "=~" else self._constant(i, True) for i in items]
            return read_passes(self._read(subject, " ".join(words)), texts)
        if not (items and _is(given, "items", "call")):
            raise self._source.error(given, f'`in` takes ["x", "y"], {_SETS}')
        tests: list[Expression] = []
        if constants := [item for item in items if not _is(item, "call")]:
            tests.append(self._among(self._read(subject, "in"), constants))
        sets = [self._set(item) for item in items if _is(item, "call")]
        if networks := [text for test, text in sets if test == "cidr"]:
            tests.append(read_passes(self._read(subject, "cidr"), networks))
        tests += [read_passes(self._read(subject, t), [name]) for t, name in sets if t == "list"]
        found = tests[0] if len(tests) == 1 else Operation("or", tuple(tests))
        return Operation("not", (found,)) if "not" in words else found

    def _regex(self, token: Any) -> str:
        pattern = str(self._constant(token, textual=True))
        self._regexes += 1
        if self._regexes > MAX_REGEXES or len(pattern) > MAX_REGEX_LENGTH:
            limits = f"{MAX_REGEXES} regular expressions of {MAX_REGEX_LENGTH:,} characters"
            raise self._source.error(token, f"it may have {limits} at most")
        if "\b" in pattern:
            raise self._source.error(token, r"between quotes \b is a backspace; write \\b")
        try:
            check_regex(pattern)
        except ValueError as error:
            cause = str(error).removeprefix("Invalid regular expression: ")[:100]
            raise self._source.error(token, f"RE2 cannot use that expression: {cause}") from None
        return pattern

    def _set(self, call: Any) -> tuple[str, str]:
        """Parse a call of `cidr` or `list`. Returns the function's name, and its argument: a
        network, or the name of a watch list."""
        function, distinct, given = call.children
        test = function.lower()
        if test not in ("cidr", "list") or distinct or given is None or not _is(given, "QUOTED"):
            raise self._source.error(call, f"write {_SETS}")
        try:
            return test, unquoted(given) if test == "list" else str(network(unquoted(given)))
        except ValueError:
            raise self._source.error(given, "that is not a network such as 10.0.0.0/8") from None

    def _constant(self, token: Any, textual: bool = False) -> float | str:
        """Read a constant. A numeral without quotes is a number, unless a float cannot hold its
        digits."""
        if not _is(token, "NUMBER", "NAME", "QUOTED"):
            raise self._source.error(token, "a number or a text belongs here")
        text = unquoted(token)
        if textual or token.type == "QUOTED":
            return text
        if text.lower() == "null":
            raise self._source.error(token, "nothing equals null; write `is null` or `is not null`")
        value = number_in(text)
        too_long = abs(value) >= EXACT and text.lstrip("+-").isdecimal()
        return text if math.isnan(value) or too_long else float(value)

    def _number(self, node: Any, depth: int) -> Expression:
        self._check_depth(node, depth)
        if _is(node, "arithmetic"):
            left, sign, right = node.children
            operands = self._number(left, depth + 1), self._number(right, depth + 1)
            return Operation(str(sign), operands)
        if self._grouped and _is(node, "NAME") and node.lower() == "count":
            return Aggregate("count", None)
        if self._grouped and _is_gap(node):
            return Aggregate("latest", None, of_gaps=True)
        functions, inner = _unwrapped(node)
        if _is(inner, "FIELD"):
            if self._grouped:
                raise self._source.error(node, f"put it in an aggregate, such as sum({inner})")
            return self._read(node, "number")
        if functions and functions[-1] in UNARY:
            return Operation(functions[-1], (self._number(node.children[2], depth + 1),))
        if _is(node, "call") and (word := node.children[0].lower()) in _OF_FIELDS:
            raise self._source.error(node, f"{word}() takes a field, such as a.name or p.time")
        if _is(node, "call"):
            return self._aggregate(node)
        if math.isnan(value := number_in(str(self._constant(node, textual=True)))):
            raise self._source.error(node, f"this needs a number, not {unquoted(node)[:40]!r}")
        return float(value)

    def _aggregate(self, call: Any) -> Expression:
        word, distinct, given = call.children
        function = word.lower()
        if function not in _FUNCTIONS:
            known = (*_FUNCTIONS, *_OF_FIELDS[:-1]) if self._grouped else _OF_FIELDS
            raise self._source.error(word, f"the functions are {', '.join(known)}")
        if not self._grouped:
            raise self._source.error(word, f"{function}() belongs in `having`")
        if function == "count" and not distinct and (given is None or _is(given, "STAR")):
            return Aggregate("count", None)
        if given is None or (distinct and function != "count"):
            raise self._source.error(call, "write it like count(distinct a) or sum(p.amount)")
        gaps = _is_gap(given) and not distinct and "gap" not in self._parts
        if function == "count" and not gaps:
            if _is(given, "NAME", "QUOTED", "NUMBER"):
                part = self._part(unquoted(given), given)
                read = Read(
                    part, Feature(ITSELF, "identity") if part.is_edge else Feature(ID, ITSELF)
                )
            else:
                read = self._read(given, "identity")
            return Aggregate("distinct" if distinct else "count", read)
        of = None if gaps else self._read(given, "number")
        if function == "avg":
            return Operation("/", (Aggregate("sum", of, gaps), Aggregate("count", of, gaps)))
        return Aggregate(function, of, gaps)

    def field(self, text: str) -> Read:
        """Read a field such as `p.port` as a value that is compared only for equality."""
        return self._read(lark.Token("FIELD", text, 0), "identity")

    def _read(self, token: Any, reading: str) -> Read:
        functions, inner = _unwrapped(token)
        self._check_depth(token, len(functions))
        if (previous := functions.count("prev")) > (not self._grouped):
            raise self._source.error(token, "prev() looks back one edge, in a template's `where`")
        part, attribute = self._field(inner)
        applied = tuple(function for function in functions if function != "prev")
        return Read(part, Feature(attribute, reading, functions=applied), bool(previous))

    def _field(self, token: Any) -> tuple[Part, str]:
        named = _is(token, "FIELD") and re.fullmatch(rf"({NAME})\s*\.\s*({NAME})", token)
        if not named or not unquoted(named[2]):
            raise self._source.error(token, "a field belongs here, such as a.load or p.amount")
        return self._part(unquoted(named[1]), token), unquoted(named[2])

    def _part(self, name: str, token: Any) -> Part:
        if name not in self._parts:
            hint = f"; the nearest is {nearest(name, self._parts)}" if self._parts else ""
            raise self._source.error(
                token, f"it names {name[:40]}, which is no node or edge of the template{hint}"
            )
        return self._parts[name]
