"""The grammar of templates and of `having`, and errors that point into their text."""

import difflib
import re
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import lark

from graphvigil.runtime.grammars import lalr_parser

MAX_LENGTH = 100_000
_QUOTED = r""""(?:[^"\\]|\\[\s\S])*+"|'(?:[^'\\]|\\[\s\S])*+'|(?:`[^`]*+`)++"""
NAME = rf"\w++|{_QUOTED}"
_ESCAPE = re.compile(
    r"""\\[\\'"tbnrf]|(?:\\u[0-9a-fA-F]{4})+|\\U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}"""
)
"""Cypher's escapes. A backslash that begins none of them stands for itself."""
_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?"
"""The dates that a condition can have without quotes."""
_GRAMMAR = rf"""
template: chain ("," chain)* [_WHERE either]
chain: node (link node)*
node: name labels* property_list? | "(" name? labels* property_list? ")"
link: LINK | LINK OPEN name? labels? HOPS? property_list? "]" LINK
labels: ":" name ("|" ":"? name)*
property_list: "{{" property ("," property)* "}}"
property: name ":" (NUMBER | NAME | QUOTED)
name: NAME | QUOTED

having: either
?either: both (_OR both)*
?both: negation (_AND negation)*
?negation: NOT negation -> negated
    | sum COMPARISON sum -> comparison
    | sum TEXT_TEST operand -> text_test
    | sum IN operand -> membership
    | sum NULL_TEST -> null_test
    | sum
?sum: sum PLUS product -> arithmetic | product
?product: product TIMES operand -> arithmetic | operand
?operand: FIELD | NUMBER | NAME | QUOTED | "(" either ")"
    | OPEN (operand ("," operand)*)? "]" -> items
    | NAME "(" [DISTINCT] [sum | STAR] ")" -> call

_WHERE.4: /where\b/i
_AND.4: /and\b/i
_OR.4: /or\b/i
NOT.4: /not\b(?!\s*+\.)/i
IN.4: /(not\s++)?in\b/i
DISTINCT.4: /distinct\b(?!\s*+\.)/i
TEXT_TEST.4: /(starts\s++with|ends\s++with|contains)\b|=~/i
NULL_TEST.4: /is\s++(not\s++)?null\b/i
NUMBER.3: /({_DATE}|[+-]?(\d++\.?\d*+|\.\d++)([eE][+-]?\d\d?)?)(?![\w.])/
FIELD.2: /({NAME})\s*+\.\s*+({NAME})/
LINK: /!?<?--?>?/
HOPS: /\*\s*+\d*+\s*+(\.\.\s*+\d*+)?/
COMPARISON: /[<>!=]=|<>|[<>=]/
PLUS: /[+-]/
TIMES: /[*\/%]/
STAR: "*"
OPEN: "["
NAME: /\w+/
QUOTED: /{_QUOTED}/
%ignore /\s+/
"""
KEYWORDS = ("where", "and", "or", "not", "in", "distinct", "contains")
_EXAMPLES = {
    "template": "(a:host)-b-c, a!-c where b.load > 0.5 or (a)-[p:PAYS]->(b) where p.amount > 9",
    "having": "count(distinct a) >= 10 and sum(p.amount) > 1000",
}


class TemplateError(ValueError):
    """A template or a rule that cannot be read or matched."""


class TemplateText(NamedTuple):
    """The text of a `template` or of a `having`, which can be parsed, and pointed into by
    errors."""

    text: str
    kind: str

    def tree(self) -> Any:
        """Parse the text, and return its tree. Raises `TemplateError` if it does not fit the
        grammar."""
        if len(self.text) > MAX_LENGTH:
            raise self.error(MAX_LENGTH, f"it may have {MAX_LENGTH:,} characters at most")
        try:
            return _parser().parse(self.text, start=self.kind)
        except lark.UnexpectedInput as error:
            ended = isinstance(error, lark.UnexpectedToken) and error.token.type == "$END"
            place = len(self.text) if ended else error.pos_in_stream or 0
            raise self.error(place, f"write it like {_EXAMPLES[self.kind]}") from None

    def error(self, where: Any, cause: str) -> TemplateError:
        """Build an error that points at a subtree, a token or a position in the text."""
        if isinstance(where, lark.Tree):
            where = getattr(where.meta, "start_pos", 0)
        at = where if isinstance(where, int) else where.start_pos
        line, column = self.text.count("\n", 0, at) + 1, at - self.text.rfind("\n", 0, at)
        place = f"line {line}, column {column}" if "\n" in self.text else f"column {column}"
        shown = self.text if len(self.text) <= 200 else self.text[:200] + "…"
        what = "the template" if self.kind == "template" else f"`{self.kind}`"
        place = "its end" if at >= len(self.text) else place
        return TemplateError(f"cannot read {what} {shown!r} at {place}: {cause}")


@cache
def _parser() -> lark.Lark:
    return lalr_parser(_GRAMMAR, __file__, start=list(_EXAMPLES))


def unquoted(token: str) -> str:
    """Return the name or the text that a token of a template spells. Between backticks nothing is
    an escape, and two backticks stand for one."""
    if token[0] == "`":
        return token[1:-1].replace("``", "`")
    return _ESCAPE.sub(_unescaped, token[1:-1]) if token[0] in "\"'" else str(token)


def quoted(text: str) -> str:
    """Return a text as a quoted string of the template language, with backslashes and quotes
    escaped."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _unescaped(escape: re.Match[str]) -> str:
    """Decode an escape. Two surrogates make one character, and one alone becomes U+FFFD."""
    units = escape[0].encode().decode("unicode_escape").encode("utf-16", "surrogatepass")
    return units.decode("utf-16", "replace")


def nearest(name: str, known: Iterable[str], cutoff: float = 0.0) -> str | None:
    """Return the `known` name that is spelt most like `name`, if it is at least `cutoff` alike."""
    folded = {each[:100].casefold(): each for each in sorted(known)}
    close = difflib.get_close_matches(name[:100].casefold(), folded, n=1, cutoff=cutoff)
    return folded[close[0]] if close else None
