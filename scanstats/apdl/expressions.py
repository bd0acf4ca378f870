"""Evaluates the expressions of an APDL program to symbols, and checks the types of their parts."""

import difflib
import math
from itertools import pairwise
from typing import Any

from lark import Token

from graphvigil.scanstats.apdl import algebra, functions
from graphvigil.scanstats.apdl.algebra import ONE, Field, Members, Polynomial, S, Truth
from graphvigil.scanstats.apdl.fields import COMPARISONS
from graphvigil.scanstats.apdl.syntax import ApdlError, Location, Node, place_of
from graphvigil.scanstats.apdl.values import (
    Bound,
    Everywhere,
    Function,
    Hypothesis,
    LoopNode,
    NodeColumn,
    Rules,
    ShapeRule,
    constant,
    kind_of,
    need,
)

SHAPES = ("connected", "circle", "rectangle")
_PLAIN = {
    **{"≤": "<=", "≥": ">=", "≠": "!=", "⊆": "subset", "⊇": "superset", "∈": "in", "∉": "not in"},
    **{"×": "*", "·": "*", "^": "**", "\u2212": "-", "\\": "minus", "\u222a": "union"},
    **{"∩": "intersect", "&": "intersect"},
}


def spelt(tokens: list[Any]) -> str:
    text = " ".join(tokens)
    return _PLAIN.get(text, text)


class Expressions:
    """The evaluator of APDL expressions, with a method named for each rule of the grammar. A name
    means its latest binding."""

    def __init__(self) -> None:
        self.names: dict[str, Any] = {name: Function(name) for name in functions.SIGNATURES}
        self.names["label"] = NodeColumn(functions.LABEL)
        self.ids: dict[str, Location] = {}
        """The node ids that the program names, each with where it first does."""
        self.cursor: LoopNode | None = None

    def value(self, at: Node) -> Any:
        try:
            return getattr(self, f"_{at.data}")(at, *at.children)
        except algebra.TooComplexError:
            raise ApdlError(at, "this has too many parts", "simplify it") from None
        except ArithmeticError:
            cause = "this divides by 0, or gives too large a number"
            raise ApdlError(at, cause, "numbers must stay below 1e100") from None

    def truth(self, at: Node) -> Truth:
        value = self.value(at)
        return value if isinstance(value, bool) else need(Field, value, at)

    def domain(self, at: Node) -> Members:
        """Evaluate the set that `v in X` runs over, in a loop or in braces."""
        if self.cursor:
            raise ApdlError(at, "this runs over nodes inside another `for`", "write them in turn")
        members = need(Members, self.value(at.children[-2]), at.children[-2])
        return members if spelt(at.children[1:-2]) == "in" else ~members

    def _number(self, at: Node, token: Token) -> Polynomial:
        return Polynomial.of(float(token))

    def _text(self, at: Node, token: Token) -> str:
        return token[1:-1]

    def _name(self, at: Node, token: Token) -> object:
        name = token.replace("-", "_")
        if name not in self.names:
            near = [known for known in self.names if known.lower() == name.lower()]
            near += difflib.get_close_matches(name[:50], self.names, n=1)
            hint = f"did you mean `{near[0]}`?" if near else "declare it first"
            raise ApdlError(
                at,
                f"`{name[:50]}` is not defined here",
                hint + "; text goes in quotes" * (not near),
            )
        return self.names[name]

    def _call(self, at: Node, callee: Node, *arguments: Node) -> object:
        called = self.value(callee)
        if isinstance(called, Function):
            loading = called.name == "LoadGraphData"
            return functions.call(
                called.name, [] if loading else list(map(self.value, arguments)), at
            )
        if not isinstance(called, NodeColumn):
            raise ApdlError(at, f"{kind_of(called)} cannot be called", "to multiply, write `*`")
        argument = self.value(arguments[0]) if len(arguments) == 1 else None
        if isinstance(argument, Members):
            return argument.total(Polynomial.of(called.field))
        if not isinstance(argument, LoopNode):
            raise ApdlError(
                at, "a column takes one node of a `for`, or a set", "write B(v) or B(S)"
            )
        return Polynomial.of(called.field)

    def _size(self, at: Node, inner: Node) -> Polynomial:
        return need(Members, self.value(inner), inner).total(ONE)

    def _listed(self, at: Node, *items: Node) -> Members:
        field = Field("listed", (tuple(sorted(set(map(self._id, items)))),))
        return Members(field, field)

    def _id(self, at: Node) -> str:
        """Evaluate a node's id. A number is taken as it is written, so 01001 keeps its zero."""
        value = str(at.children[0]) if at.data == "number" else self.value(at)
        if isinstance(value, Polynomial) and constant(value, at) % 1 == 0:
            value = str(int(constant(value, at)))
        self.ids.setdefault(need(str, value, at), place_of(at))
        return str(value)

    def _chosen(self, at: Node, name: Token, *rest: Any) -> Members:
        members, outer, truths = self.domain(at), dict(self.names), []
        for inside in (True, False):
            self.names[name] = self.cursor = LoopNode(inside)
            truths.append(self.truth(rest[-1]))
        self.names, self.cursor = outer, None
        return members & Members(*truths)

    def _signed(self, at: Node, _: Token, inner: Node) -> Polynomial:
        return algebra.ZERO - need(Polynomial, self.value(inner), inner)

    def _operation(self, at: Node, first: Node, token: Token, second: Node) -> object:
        sign, left, right = spelt([token]), self.value(first), self.value(second)
        if sign.isalpha() or (isinstance(left, Members) and sign in "+-"):
            a, b = need(Members, left, first), need(Members, right, second)
            return a & b if sign == "intersect" else a | b if sign in ("+", "union") else a & ~b
        x, y = need(Polynomial, left, first), need(Polynomial, right, second)
        if sign == "/":
            if (inverse := algebra.inverse(y)) is None:
                raise ApdlError(second, "dividing by this cannot be solved", "multiply it out")
            return x * inverse
        if sign == "**":
            return functions.applied("power", math.pow, [x, y], at)
        return x + y if sign == "+" else x - y if sign == "-" else x * y

    def _negation(self, at: Node, inner: Node) -> Truth:
        return algebra.negated(self.truth(inner))

    def _either(self, at: Node, first: Node, second: Node) -> Truth:
        return algebra.either(self.truth(first), self.truth(second))

    def _both(self, at: Node, first: Node, second: Node) -> object:
        return self._all([(self.value(part), part) for part in (first, second)])

    def _all(self, parts: list[tuple[Any, Node]]) -> object:
        if any(isinstance(value, Rules) for value, _ in parts):
            return Rules(tuple(dict.fromkeys(r for part in parts for r in self.rules(*part).parts)))
        truth: Truth = True
        for value, at in parts:
            truth = algebra.both(
                truth, value if isinstance(value, bool) else need(Field, value, at)
            )
        return truth

    def rules(self, value: object, at: Node) -> Rules:
        """Turn a condition into a constraint. In a `for`, it binds only the nodes of that loop."""
        if isinstance(value, Rules):
            return value
        truth = value if isinstance(value, bool) else need(Field, value, at)
        inside = self.cursor and self.cursor.inside
        members = Members(truth if inside is not False else True, truth if not inside else True)
        return Rules((Everywhere(place_of(at), members),))

    def _shaped(self, at: Node, subject: Node, *words: Token) -> Rules:
        if len(words) > 1 or words[0] not in SHAPES or self.value(subject) != S:
            hint = f"write `S is` and one of {', '.join(SHAPES)}; without it, S has any shape"
            raise ApdlError(words[0], "this shape cannot be asked for", hint)
        return Rules((ShapeRule(place_of(at), str(words[0])),))

    def _comparison(self, at: Node, *parts: Any) -> object:
        operands = [i for i, part in enumerate(parts) if not isinstance(part, Token)]
        links = ((parts[i], spelt(list(parts[i + 1 : j])), parts[j]) for i, j in pairwise(operands))
        return self._all([(self._related(*link), link[0]) for link in links])

    def _related(self, first: Node, relation: str, second: Node) -> object:
        left, right = self.value(first), self.value(second)
        if relation.endswith("in"):
            members = (
                need(Members, right, second) if relation == "in" else ~need(Members, right, second)
            )
            if isinstance(left, LoopNode):
                return members.inside if left.inside else members.outside
            return self._related_sets(first, self._listed(first, first), "subset", members)
        if isinstance(left, Members) or relation.endswith("set"):
            sets = need(Members, left, first), need(Members, right, second)
            return self._related_sets(first, sets[0], relation, sets[1])
        if relation in ("==", "!=") and not (
            isinstance(left, Polynomial) and isinstance(right, Polynomial)
        ):
            same = self._same(first, left, right)
            return same if relation == "==" else algebra.negated(same)
        x, y = need(Polynomial, left, first), need(Polynomial, right, second)
        if x.constant is not None and y.constant is not None:
            return bool(COMPARISONS[relation](x.constant, y.constant))
        if x.known and y.known:
            return Field(relation, (x, y))
        return Rules((Bound(place_of(first), x - y, relation),))

    def _same(self, at: Node, left: Any, right: Any) -> Truth:
        if type(left) is type(right) and isinstance(left, Hypothesis | str):
            return bool(left == right)
        for node, text in ((left, right), (right, left)):
            if isinstance(node, Polynomial) and isinstance(text, str):
                for atom in node.atoms:
                    if (
                        isinstance(atom, Field)
                        and atom.operation == "column"
                        and node == Polynomial.of(atom)
                    ):
                        return Field("is", (*atom.arguments, text))
        cause = f"{kind_of(left)} cannot be compared with {kind_of(right)}"
        raise ApdlError(at, cause, 'for a node, write `v in {7}` or `label(v) == "host"`')

    def _related_sets(self, at: Node, left: Members, relation: str, right: Members) -> Rules:
        within, around = ~left | right, left | ~right
        options = {"subset": within, "<=": within, "superset": around, ">=": around}
        if (members := (options | {"==": within & around}).get(relation)) is None:
            raise ApdlError(at, f"sets cannot be compared by `{relation}`", "use `⊆`, `⊇` or `==`")
        return Rules((Everywhere(place_of(at), members),))
