"""Random rules and streams, and what they match, worked out the slow and obvious way."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise, product

import msgspec

from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import Event

START = 900_000_000
NODES = ["n0", "n1", "n2", "n3", "m4"]
ON_NODES = {
    "{}.id starts with 'n'": lambda node, facts: node.startswith("n"),
    "{}.risk > 0": lambda node, facts: (facts.get("risk") or 0) > 0,
    "lower({}.id) =~ '[mn][0-24]'": lambda node, facts: node != "n3",
    "not {}.risk in [2]": lambda node, facts: facts.get("risk") in (0, 1),
}
ON_EDGES = {
    "{}.amount >= 2": lambda edge: edge["attrs"].get("amount", 0) >= 2,
    "round({}.amount / 2) % 2 = 1": lambda edge: edge["attrs"].get("amount") in (1, 2),
    "hour({0}.time) + size({0}.type) in [17] and abs({0}.n - 20) > 2": lambda edge: (
        abs(edge["attrs"]["n"] - 20) > 2
    ),
    "not {0}.amount = 1 or {0}.type = X": lambda edge: (
        edge["attrs"].get("amount", 1) != 1 or edge["type"] == "X"
    ),
}
CHAINED = "abs(round((prev({0}.amount) - {0}.amount) % 5 - 0.6)) + {0}.amount / 9 < 1"
"""Rounding -0.6 gives -1 and 0.4 gives 0, so this holds only if an amount falls by 1."""


def batch_from(events):
    return batch_of(msgspec.convert(list(events), list[Event]))


@dataclass
class Link:
    left: str
    right: str
    way: int
    type: str | None = None
    hops: tuple = (1,)
    absent: bool = False
    test: str | None = None
    chained: bool = False
    """Each edge of the path has an amount that is 1 less than the one before."""

    def fits(self, edge):
        return self.type in (None, edge["type"]) and (not self.test or ON_EDGES[self.test](edge))

    def drawn(self, name):
        hops = f"*{self.hops[0]}..{self.hops[-1]}" * (self.hops != (1,))
        inside = name + f":{self.type}" * bool(self.type) + hops
        return f"{'!' * self.absent}{'<' * (self.way < 0)}-[{inside}]-{'>' * (self.way > 0)}"


@dataclass
class Case:
    links: list
    tests: dict = field(default_factory=dict)
    labelled: list = field(default_factory=list)
    rising: bool = False
    """The last link's amounts are at least those of the first."""
    differing: bool = False
    """a and b have different risks."""
    within: float | None = None
    in_order: bool = False
    group_by: list = field(default_factory=list)
    having: tuple | None = None
    ttl: float = math.inf

    @property
    def settings(self):
        chains = [f"({k.left}){k.drawn(f'e{i}')}({k.right})" for i, k in enumerate(self.links)]
        where = [test.format(role) for role, test in self.tests.items()]
        where += [f"({k.test.format(f'e{i}')})" for i, k in enumerate(self.links) if k.test]
        where += [f"e{self.last}.amount >= e0.amount"] * self.rising
        where += [CHAINED.format(f"e{i}") for i, k in enumerate(self.links) if k.chained]
        where += ["a.risk != b.risk"] * self.differing
        template = ", ".join(chains + [f"({role}:bank)" for role in self.labelled])
        return {
            "template": template + " where " * bool(where) + " and ".join(where),
            "within": self.within,
            "in_order": self.in_order,
            "group_by": self.group_by,
            "having": self.having and self.having[0],
        }

    @property
    def last(self):
        return max(i for i, link in enumerate(self.links) if not link.absent)


def _amounts(found):
    amounts = {(m.edges, e["n"]): e["attrs"].get("amount") for m in found for e in m.played[0]}
    return [amount for amount in amounts.values() if amount is not None]


HAVING = [
    ("count >= 3", lambda found: len({m.edges for m in found}) >= 3),
    ("round(sum(abs(e0.amount)) / 2) >= 3", lambda found: sum(_amounts(found)) >= 5),
    ("count = 2", lambda found: len({m.edges for m in found}) == 2),
    ("count(distinct b) >= 2", lambda found: len({m.roles["b"] for m in found}) >= 2),
    ("sum(e0.amount) > 4", lambda found: sum(_amounts(found)) > 4),
    (
        "max(e0.amount) - min(e0.amount) = 1 or count(distinct b) > 2",
        lambda found: (
            max(_amounts(found), default=0) - min(_amounts(found), default=0) == 1
            or len({m.roles["b"] for m in found}) > 2
        ),
    ),
]


def random_case(draw, grouped=False):
    roles = "abcd"[: draw.choice([2, 2, 3, 3, 4])]
    pairs = [
        (role, draw.choice(roles[:i]))[:: draw.choice([1, -1])] for i, role in enumerate(roles) if i
    ]
    pairs += [draw.sample(roles, 2) for _ in range(draw.random() < 0.5)]
    types, ways = draw.choice([[None], [None, "X", "Y"]]), draw.choice([[0], [1], [-1, 0, 1]])
    case = Case([Link(*pair, draw.choice(ways), draw.choice(types)) for pair in pairs])
    for link in case.links:
        link.test = draw.choice([None] * 8 + list(ON_EDGES))
    if len(roles) == 2 and draw.random() < 0.5:
        case.links[-1].hops = draw.choice([(2,), (1, 2), (2, 3)])
        case.links[-1].chained = draw.random() < 0.5
    case.within = draw.choice([2, 5, 9] + [None] * 3 * (not grouped))
    case.in_order, case.ttl = draw.random() < 0.4, draw.choice([math.inf, math.inf, 7])
    case.rising = len(pairs) > 1 and draw.random() < 0.2
    case.tests = {role: draw.choice(list(ON_NODES)) for role in roles if draw.random() < 0.15}
    case.labelled = [role for role in roles if draw.random() < 0.1]
    case.differing = draw.random() < 0.1
    case.group_by = draw.choice([[], ["a"], ["a"], ["a", "b"]] if grouped else [[], [], ["a"]])
    if grouped:
        case.having = draw.choice([*HAVING, None])
    if not case.having and draw.random() < 0.25:
        case.links.append(Link(*draw.sample(roles, 2), draw.choice(ways), "Z", absent=True))
    return case


def random_events(draw, case, count=45):
    """In the order of their times. With `having`, nodes are described once, at the start."""

    def described(node):
        facts = {"attrs": {"risk": draw.choice([0, 1, 1, 2, None])}}
        return {"op": "node", "id": node} | draw.choice([facts, facts | {"label": "x; bank"}])

    events, time = [described(node) | {"time": START} for node in NODES], START
    for n in range(count):
        time += draw.choice([0, 0, 1, 1, 2] * 6 + [12])
        ends = {"source": draw.choice(NODES), "target": draw.choice(NODES)}
        key, chance = {"key": f"k{draw.randrange(4)}"}, draw.random()
        if chance < 0.78:
            attrs = {"n": n} | ({"amount": draw.randint(1, 3)} if draw.random() < 0.9 else {})
            event = {"op": "edge", **ends, "type": draw.choice("XXYZ"), "attrs": attrs}
            event |= key if draw.random() < 0.25 else {}
        elif chance < 0.9:
            event = {"op": "remove_edge"} | draw.choice([ends, key])
        elif chance < 0.92:
            event = {"op": "remove_node", "id": ends["source"]}
        elif not case.having:
            event = described(ends["source"])
        else:
            continue
        events.append(event | {"time": time})
    return events


def disordered(draw, events, by):
    """Each event up to `by` late. Those of one time keep their order."""
    delays = {}
    for event in events:
        delays[event["time"]] = min(by, delays.get(event["time"], 0) + draw.random() * by / 2)
        event["arrives"] = event["time"] + delays[event["time"]]
    return sorted(events, key=lambda event: event.pop("arrives"))


@dataclass
class Mapping:
    roles: dict
    nodes: frozenset
    played: list
    """The edges of each link."""
    edges: frozenset
    time: float
    group: object


def _mappings(case, edges, facts, since):
    required = [link for link in case.links if not link.absent]
    for lengths in product(*(link.hops for link in required)):
        steps = [
            (i, a, b)
            for i, (link, length) in enumerate(zip(required, lengths, strict=True))
            for a, b in pairwise([link.left, *((i, j) for j in range(length - 1)), link.right])
        ]
        partial = [({}, [])]
        for i, a, b in steps:
            partial = [
                (cast | {a: u, b: v}, [*used, edge])
                for edge in edges
                if required[i].fits(edge) and edge["time"] >= since
                for u, v in _ways(edge, required[i].way)
                for cast, used in partial
                if cast.get(a, u) == u and cast.get(b, v) == v and edge not in used
            ]
        for cast, used in partial:
            played = [[] for _ in required]
            for (i, _, _), edge in zip(steps, used, strict=True):
                played[i].append(edge)
            times, nodes = [edge["time"] for edge in used], frozenset(cast.values())
            if len(nodes) == len(cast) and _holds(case, cast, played, times, edges, facts):
                group = tuple(cast[role] for role in case.group_by) or nodes
                yield Mapping(
                    cast, nodes, played, frozenset(e["n"] for e in used), max(times), group
                )


def _ways(edge, way):
    ends = edge["source"], edge["target"]
    return [ends] * (way >= 0) + [ends[::-1]] * (way <= 0)


def _holds(case, cast, played, times, edges, facts):
    risks = {facts[cast[role]].get("risk") for role in "ab"}
    amounts = [[edge["attrs"].get("amount", math.nan) for edge in some] for some in played]
    return (
        max(times) - min(times) <= (case.within or math.inf)
        and (not case.in_order or times == sorted(times))
        and all(ON_NODES[test](cast[r], facts[cast[r]]) for r, test in case.tests.items())
        and all("label" in facts[cast[role]] for role in case.labelled)
        and (not case.differing or len(risks - {None}) == 2)
        and all(
            a - b == 1
            for link, some in zip(case.links, amounts, strict=False)
            if link.chained
            for a, b in pairwise(some)
        )
        and (not case.rising or all(b >= a for a, b in product(amounts[0], amounts[-1])))
        and not any(
            link.fits(edge) and (cast[link.left], cast[link.right]) in _ways(edge, link.way)
            for link in case.links
            if link.absent
            for edge in edges
        )
    )


def history(case, events, disorder=0):
    """After each event, and each expiry: its time, and all mappings that there are."""
    edges, facts = [], defaultdict(dict)

    def now(time):
        since = time - 2 * (case.within or math.inf) - disorder
        return time, list(_mappings(case, edges, facts, since))

    for event in events:
        while edges and edges[0]["time"] + case.ttl <= event["time"]:
            yield now(edges.pop(0)["time"] + case.ttl)
        ends = {event.get("source"), event.get("target")}
        if "key" in event:
            edges = [edge for edge in edges if edge.get("key") != event["key"]]
        elif event["op"] == "remove_edge":
            edges = [edge for edge in edges if {edge["source"], edge["target"]} != ends]
        if event["op"] == "edge" and len(ends) == 2:
            edges.append(event | {"n": event["attrs"]["n"]})
        elif event["op"] == "node":
            facts[event["id"]] |= event["attrs"] | ({"label": 1} if "label" in event else {})
        elif event["op"] == "remove_node":
            edges = [e for e in edges if event["id"] not in (e["source"], e["target"])]
            facts.pop(event["id"], None)
        yield now(event["time"])


def births(case, events, disorder=0):
    """The time and the mapping of each match as it comes about, once for each of its groups."""
    before = set()
    for time, found in history(case, events, disorder):
        present = {(m.edges if case.within else m.nodes, m.group): m for m in found}
        yield from ((time, m) for key, m in present.items() if key not in before)
        before = set(present)


def episodes(case, events, disorder=0):
    """For a rule with a window: each group's episodes, as (group, start, matches, nodes)."""
    born, ended, current = defaultdict(list), [], {}
    for time, match in births(case, events, disorder):
        born[time].append(match)
    for time, found in dict(history(case, events, disorder)).items():
        for group in {match.group for match in born[time]}:
            if group in current and current[group]["last"] + case.within < time:
                ended.append(current.pop(group))
            counted = [match for match in born[time] if match.group == group]
            if case.having:
                counted = [m for m in found if m.group == group and m.time >= time - case.within]
                if not (any(m.time == time for m in counted) and case.having[1](counted)):
                    counted = []
            if counted:
                blank = {"group": group, "start": time, "matches": set(), "nodes": set()}
                episode = current.setdefault(group, blank)
                episode["matches"] |= {(m.edges, 0 if case.having else time) for m in counted}
                episode["nodes"] |= {node for match in counted for node in match.nodes}
            if group in current:
                current[group]["last"] = time
    return [*ended, *current.values()]


def edges_in(match):
    """The occurrences of a listed match, as `Mapping.edges` names them."""
    return frozenset(edge["attrs"]["n"] for edge in match["edges"])
