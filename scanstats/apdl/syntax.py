"""APDL's grammar, and errors that point into a program."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken
from lark.indenter import Indenter

from graphvigil.runtime.grammars import lalr_parser
from graphvigil.scanstats.errors import ScanError

MAX_LENGTH = 1_000_000
MAX_DEPTH = 100
Node = Tree[Any]

_GRAMMAR = r"""
start: _NL? _statement*
_statement: _simple _NL | branch | loop
_simple: declare | assign | constrain | follows | infer | maximize
declare: (REAL | INT | SET) NAME (("," NAME)* | "=" test)
assign: NAME ("," NAME)* "=" test
constrain: "constrain" "(" test ")"
follows: sum ("~" | "\u223c" | "follows") sum
infer: ("Infer" | "infer") NAME
maximize: ("maximize" | "maximise") sum
branch: "if" test block (("elif" | "else" "if"?) test block)* ("else" block)?
loop: "for" NAME _member sum block
block: ":" (_simple _NL | _NL _INDENT _statement+ _DEDENT)

?test: both | test "or" both -> either
?both: negation | both "and" negation
?negation: comparison | "not" negation -> negation
?comparison: sum (_relation sum)* | sum "is" NOT? NAME -> shaped
_relation: RELATION | SUBSET "of"? | _member
_member: IN | NOT IN | ELEMENT
?sum: product | sum (PLUS | MINUS | UNION | WITHOUT | CUP) product -> operation
?product: signed | product (TIMES | INTERSECT) signed -> operation
?signed: power | MINUS signed
?power: atom | atom POWER signed -> operation
?atom: NUMBER -> number
    | STRING -> text
    | (NAME | HYPHENED) -> name
    | atom "(" (test ("," test)*)? ")" -> call
    | "(" test ")"
    | "|" sum "|" -> size
    | "{" (test ("," test)* ","?)? "}" -> listed
    | "{" NAME _member sum ":" test "}" -> chosen

REAL: "real"
INT: "int"
SET: "set"
IN: "in"
NOT: "not"
SUBSET: "subset"
UNION: "union"
WITHOUT: "minus"
INTERSECT: "intersect"
ELEMENT: "∈" | "∉"
RELATION: "==" | "!=" | "<=" | ">=" | "<" | ">" | "≤" | "≥" | "≠" | "⊆" | "⊇"
PLUS: "+"
MINUS: "-" | "\u2212"
CUP: "\u222a" | "\\"
POWER.2: "**" | "^"
TIMES: "*" | "/" | "×" | "·" | "∩" | "&"
HYPHENED.2: /(elevated-mean|berk-jones|higher-criticism|rank-truncated)\b/
NAME: /[^\W\d]\w*/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
STRING: /"[^"\n]*"|'[^'\n]*'/
_NL: /(\n[\t ]*(#[^\n]*)?)+/
%ignore /[^\S\n]+/
%ignore /#[^\n]*/
%declare _INDENT _DEDENT
"""
_HINTS = {
    "=": "to compare, write `==`",
    "“": 'use plain quotes, as in "host"',
    "”": 'use plain quotes, as in "host"',
    "\u2018": 'use plain quotes, as in "host"',
    '"': "close the quote on the same line",
    "⊂": "write `⊆` or `subset`",
    ";": "write one statement on each line",
    "[": "write a set in braces, as in {1, 3, 5}",
    "%": "write a share as a fraction, as in 0.1 * B(V)",
}
_SPELLINGS = {"COLON": "`:`", "RPAR": "`)`", "RBRACE": "`}`", "VBAR": "`|`", "LPAR": "`(`"}


@dataclass(frozen=True)
class Location:
    """A line and a column in an APDL program, both counted from 1."""

    line: int
    column: int


class ApdlError(ScanError):
    """An error in an APDL program. It prints the place, the cause, the line with a caret, and a
    hint."""

    def __init__(self, at: Node | Token | Location, cause: str, hint: str) -> None:
        super().__init__(cause)
        self.place, self.cause, self.hint = place_of(at), cause, hint
        self.source, self.name = "", "the model"

    def __str__(self) -> str:
        line, column = self.place.line, self.place.column
        text = "".join(self.source.split("\n")[line - 1 : line])
        start = max(0, column - 70)
        shown = "".join(c if c.isprintable() else " " for c in text[start : start + 100])
        return (
            f"{self.name}, line {line}, column {column}: {self.cause}\n"
            f"    {shown}\n    {' ' * (column - 1 - start)}^\nhint: {self.hint}"
        )


def place_of(at: Node | Token | Location) -> Location:
    where = at.meta if isinstance(at, Tree) else at
    return Location(getattr(where, "line", None) or 1, getattr(where, "column", None) or 1)


class _Blocks(Indenter):
    NL_type = "_NL"
    OPEN_PAREN_types = ["LPAR", "LBRACE"]  # noqa: RUF012
    CLOSE_PAREN_types = ["RPAR", "RBRACE"]  # noqa: RUF012
    INDENT_type = "_INDENT"
    DEDENT_type = "_DEDENT"
    tab_len = 4

    def handle_NL(self, token: Token) -> Any:  # noqa: N802
        indent = token.rpartition("\n")[2]
        width = indent.count(" ") + self.tab_len * indent.count("\t")
        if (
            not self.paren_level
            and width < self.indent_level[-1]
            and width not in self.indent_level
        ):
            place = Location(token.end_line or 1, len(indent) + 1)
            raise ApdlError(
                place, "this indentation matches no block", "line it up with a line above"
            )
        return super().handle_NL(token)


@cache
def _parser() -> Lark:
    return lalr_parser(_GRAMMAR, __file__, lexer="basic", postlex=_Blocks())


def normalised(text: str) -> str:
    """Replace a program's unusual line ends and spaces by plain ones, keeping every column."""
    return re.sub(r"[^\S\n\t]", " ", re.sub(r"\r\n?", "\n", text))


def parse(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise ApdlError(
            Location(1, 1), f"it has over {MAX_LENGTH:,} characters", "is it a program?"
        )
    try:
        tree = _parser().parse(text + "\n")
    except UnexpectedInput as error:
        raise _explained(error, text) from None
    level = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in node.children if isinstance(child, Tree)]
    if level:
        raise ApdlError(level[0], "this is nested too deeply", "give its parts names of their own")
    return tree


def _explained(error: UnexpectedInput, text: str) -> ApdlError:
    place = Location(max(1, error.line or 1), max(1, error.column or 1))
    if not isinstance(error, UnexpectedToken):
        found = text[error.pos_in_stream or 0]
        return ApdlError(place, f"{found!r} has no meaning here", _HINTS.get(found, "remove it"))
    token, expected = error.token, error.accepts or error.expected
    closers = [_SPELLINGS[name] for name in _SPELLINGS if name in expected]
    hint = "see the statements in the APDL reference"
    if token.type == "_INDENT":
        place = Location(token.end_line or 1, token.end_column or 1)
        return ApdlError(
            place, "this line is indented for no reason", "only `if` and `for` open a block"
        )
    if "_INDENT" in expected:
        return ApdlError(place, "a block is missing", "indent the lines after a `:`")
    if "NUMBER" in expected and "IF" not in expected:
        hint = "a name, a number or a set must come here"
    elif "TILDE" in expected:
        hint = "a statement declares, assigns, constrains, or gives a distribution with `~`"
    elif closers and (closers != ["`(`"] or len(expected) == 1):
        hint = f"is a {closers[0]} missing before it?"
    elif "_NL" in expected:
        hint = "the statement should end here; is an operator such as `*` missing?"
    elif "NAME" in expected and "IF" not in expected:
        hint = "a name must come here"
    ends = {"$END": "the program", "_NL": "the line", "_DEDENT": "the program"}
    cause = (
        f"{ends[token.type]} ends too early"
        if token.type in ends
        else f"`{token[:40]}` is out of place"
    )
    return ApdlError(place, cause, _HINTS.get(token, hint))
