"""Runs an APDL program on symbols, and gathers its distributions, constraints and objective.

The program runs once under each hypothesis, and a `for` runs twice: for a node in S, and for one
outside it. So only the meaning of the statements is left, and nothing of their names or order.
"""

from dataclasses import dataclass, field
from typing import Any

from lark import Token

from graphvigil.scanstats.apdl import algebra
from graphvigil.scanstats.apdl.algebra import (
    EVERY_NODE,
    Field,
    Members,
    Parameter,
    Polynomial,
    S,
    Truth,
)
from graphvigil.scanstats.apdl.expressions import Expressions
from graphvigil.scanstats.apdl.fields import BASELINES, COUNTS
from graphvigil.scanstats.apdl.syntax import ApdlError, Location, Node, place_of
from graphvigil.scanstats.apdl.values import (
    Distribution,
    Hypothesis,
    LoadedEdges,
    LoopNode,
    NodeColumn,
    Rule,
    Rules,
    constant,
    need,
)

_LOADED = EVERY_NODE, LoadedEdges(), NodeColumn(COUNTS), NodeColumn(BASELINES)


@dataclass(frozen=True)
class Law:
    """A statement that an observed quantity follows a distribution."""

    observed: Polynomial
    distribution: Distribution
    place: Location = field(compare=False)


@dataclass
class ProgramFacts:
    """All that an APDL program states: its distributions, constraints and objective."""

    laws: dict[tuple[int, bool], Law] = field(default_factory=dict)
    """The stated distributions, by hypothesis and by whether the node is in S."""
    hypotheses: Location | None = None
    rules: dict[Rule, None] = field(default_factory=dict)
    objective: tuple[Polynomial, Location] | None = None
    inferred: Location | None = None
    ids: dict[str, Location] = field(default_factory=dict)


def run(program: Node) -> ProgramFacts:
    facts = ProgramFacts()
    for hypothesis in (0, 1):
        _Run(facts, hypothesis).block(program)
    return facts


class _Run(Expressions):
    def __init__(self, facts: ProgramFacts, hypothesis: int) -> None:
        super().__init__()
        self._facts, self._hypothesis, self.ids = facts, hypothesis, facts.ids
        self._guard: Truth = True
        """The condition that picks the nodes to which the present statement applies."""
        self._varying = False
        """Whether the data decides if the present statement runs."""
        self._sought: Token | None = None

    def block(self, at: Node) -> None:
        for statement in at.children:
            self.value(statement)

    def _bind(self, name: Token, value: object) -> None:
        if self._varying:
            cause = "a name cannot be bound under a condition on the data"
            raise ApdlError(name, cause, "bind it before the `if`")
        self.names[name] = value

    def _declare(self, at: Node, kind: Token, *rest: Any) -> None:
        if not isinstance(rest[-1], Token):
            name, value = rest[0], self.value(rest[1])
            need(Members if kind == "set" else Polynomial, value, rest[1])
            if kind == "int" and value.constant is not None and constant(value, rest[1]) % 1:
                raise ApdlError(rest[1], "this is not a whole number", "declare it as `real`")
            return self._bind(name, value)
        for name in rest:
            self._outside_loops(at)
            if kind == "set" and self._sought:
                cause = f"`{self._sought}` is already the set to infer, and there can be only one"
                raise ApdlError(name, cause, f"give it members, as in set {name} = {{1, 2}}")
            self._sought = name if kind == "set" else self._sought
            unknown = Polynomial.of(Parameter(place_of(name), str(name), kind == "int"))
            self._bind(name, S if kind == "set" else unknown)

    def _assign(self, at: Node, *parts: Any) -> None:
        *names, right = parts
        words = [item.children[0] for item in right.children if getattr(item, "data", 0) == "name"]
        if right.data == "call" and words[:1] == ["LoadGraphData"]:
            return self._load(right, names)
        if len(names) > 1:
            raise ApdlError(
                names[1], "only LoadGraphData gives several values", "assign them in turn"
            )
        if right.data == "listed" and words and not any(word in self.names for word in words):
            return self._state_hypotheses(right, names[0], words)
        self._bind(names[0], self.value(right))

    def _load(self, at: Node, names: list[Token]) -> None:
        if [argument.data for argument in at.children[1:]] not in ([], ["name"]):
            cause = "a program opens no file: its data is what the command or the service gives it"
            raise ApdlError(at.children[1], cause, "write LoadGraphData(FileName)")
        if not 2 <= len(names) <= len(_LOADED):
            cause = "this gives the nodes, the edges, the counts and the baselines, in that order"
            raise ApdlError(
                names[-1], cause, 'for any other column, write N = column("population")'
            )
        for name, value in zip(names, _LOADED, strict=False):
            self._bind(name, value)

    def _state_hypotheses(self, at: Node, name: Token, words: list[Token]) -> None:
        if (
            len(set(words)) != 2
            or len(at.children) != 2
            or self._facts.hypotheses not in (None, place_of(at))
        ):
            hint = 'write hypothesis = {null, alternative} once; ids go in quotes, as in {"a", "b"}'
            raise ApdlError(at, "bare names in braces are the two hypotheses", hint)
        self._facts.hypotheses = place_of(at)
        self._bind(name, Hypothesis(self._hypothesis))
        for number, word in enumerate(words):
            self._bind(word, Hypothesis(number))

    def _constrain(self, at: Node, condition: Node) -> None:
        value = self.value(condition)
        if isinstance(value, Rules):
            self._outside_loops(at)
        elif isinstance(value, bool | Field):
            value = algebra.either(algebra.negated(self._guard), value)
        self._facts.rules |= dict.fromkeys(self.rules(value, condition).parts)

    def _follows(self, at: Node, left: Node, right: Node) -> None:
        if not self.cursor:
            raise ApdlError(at, "a distribution is stated for nodes", "put it under `for v in V:`")
        if self._guard is not True:
            cause = "a distribution for only some of the nodes cannot be solved"
            raise ApdlError(at, cause, "state one for `v in S` and one for `v not in S`")
        observed = need(Polynomial, self.value(left), left)
        if not observed.known or observed.constant is not None:
            raise ApdlError(left, "this must be something observed", "write C(v)")
        law = Law(observed, need(Distribution, self.value(right), right), place_of(right))
        first = self._facts.laws.setdefault((self._hypothesis, self.cursor.inside), law)
        if first != law:
            cause = f"these nodes have a distribution already, on line {first.place.line}"
            raise ApdlError(
                at, cause, "state one for each hypothesis, under `if hypothesis == null:`"
            )

    def _infer(self, at: Node, name: Token) -> None:
        self._outside_loops(at)
        if self.names.get(name) != S:
            raise ApdlError(name, f"`{name}` is not the unknown set", f"declare it by `set {name}`")
        self._facts.inferred = place_of(at)

    def _maximize(self, at: Node, expression: Node) -> None:
        self._outside_loops(at)
        objective = need(Polynomial, self.value(expression), expression), place_of(expression)
        if self._facts.objective not in (None, objective):
            raise ApdlError(at, "there is a `maximize` already", "join the two by `+`")
        self._facts.objective = objective

    def _outside_loops(self, at: Node) -> None:
        if self.cursor or self._varying:
            cause = "this cannot stand in a `for`, or under a condition on the data"
            raise ApdlError(at, cause, "move it out of the block")

    def _branch(self, at: Node, *parts: Node) -> None:
        guard, varying, left = self._guard, self._varying, self._guard
        for i in range(0, len(parts), 2):
            truth = self.truth(parts[i]) if i + 1 < len(parts) else True
            self._varying |= not isinstance(truth, bool)
            self._guard, left = (
                algebra.both(left, truth),
                algebra.both(left, algebra.negated(truth)),
            )
            if self._guard is not False:
                self.block(parts[min(i + 1, len(parts) - 1)])
        self._guard, self._varying = guard, varying

    def _loop(self, at: Node, name: Token, *rest: Any) -> None:
        members, guard, outer, rebound = self.domain(at), self._guard, self.names, set[str]()
        for inside, truth in ((True, members.inside), (False, members.outside)):
            self._guard, self.cursor = algebra.both(guard, truth), LoopNode(inside)
            self.names = outer | {name: self.cursor}
            if self._guard is not False:
                self.block(rest[-1])
            rebound |= {key for key in outer if key != name and self.names[key] is not outer[key]}
        if rebound:
            cause = f"`{min(rebound)}` would have a value for each node after this `for`"
            raise ApdlError(at, cause, "use a new name inside the block")
        self._guard, self.cursor, self.names = guard, None, outer
