"""Random rules and streams, and what they match, worked out the slow and obvious way."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise, product

import msgspec

from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import Event

START = 900_000_000
NODES = ["n0", "n1", "n2", "n3", "m4"]
LISTS = {"watched": ["n1", "m4", "n2", 1, 3]}
ON_NODES = {
    "{}.id in list('watched')": lambda node, facts: node in LISTS["watched"],
    "{}.id starts with 'n'": lambda node, facts: node.startswith("n"),
    "{}.risk > 0": lambda node, facts: (facts.get("risk") or 0) > 0,
    "lower({}.id) =~ '[mn][0-24]'": lambda node, facts: node != "n3",
    "not {}.risk in [2]": lambda node, facts: facts.get("risk") in (0, 1),
}
ON_EDGES = {
    "{}.amount not in list('watched')": lambda edge: edge["attrs"].get("amount") == 2,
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
    followed: tuple | None = None
    preceded: tuple | None = None
    """Each an item of `ABSENT`, and its time."""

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
        } | {
            key: {"template": absent[0], "within": absent[-1]}
            for key, absent in (
                ("not_followed_by", self.followed),
                ("not_preceded_by", self.preceded),
            )
            if absent
        }

    @property
    def wait(self):
        return self.followed[-1] if self.followed else 0

    @property
    def lasting(self):
        return max(self.within, self.wait)

    @property
    def settles(self):
        return bool(self.having) and self.having[0] in SETTLING

    @property
    def last(self):
        return max(i for i, link in enumerate(self.links) if not link.absent)


def _amounts(found):
    amounts = {e["n"]: e["attrs"].get("amount") for m in found for e in m.played[0]}
    return [amount for amount in amounts.values() if amount is not None]


def _gaps(found):
    return [b - a for a, b in pairwise(sorted({m.edges: m.time for m in found}.values()))]


def _count(found):
    return len({m.edges for m in found})


def _range(values):
    return max(values, default=0) - min(values, default=0)


RISING = {
    "count >= 3": lambda found: _count(found) >= 3,
    "round(sum(abs(e0.amount)) / 2) >= 3": lambda found: sum(_amounts(found)) >= 5,
    "count(distinct b) >= 2": lambda found: len({m.roles["b"] for m in found}) >= 2,
    "sum(e0.amount) > 4": lambda found: sum(_amounts(found)) > 4,
    "not max(e0.amount) - min(e0.amount) < 1": lambda found: _range(_amounts(found)) >= 1,
}
SETTLING = {
    "count = 2": lambda found: _count(found) == 2,
    "count < 2": lambda found: _count(found) < 2,
    "avg(e0.amount) > 2": lambda found: statistics.fmean(_amounts(found) or [0]) > 2,
    "stddev(e0.amount) > 0.6": lambda found: (
        len(_amounts(found)) > 1 and statistics.stdev(_amounts(found)) > 0.6
    ),
    "max(gap) > 1.5 and min(gap) < 1.5": lambda found: (
        max(_gaps(found), default=0) > 1.5 > min(_gaps(found), default=9)
    ),
    "stddev(gap) < 0.55 or gap > 1.5": lambda found: (
        (len(_gaps(found)) > 1 and statistics.stdev(_gaps(found)) < 0.55)
        or [0, *_gaps(found)][-1] > 1.5
    ),
}
"""More matches can make these false."""
HAVING = [*RISING.items(), *SETTLING.items()]
ABSENT = [
    ("(b)-[:Y]->(a)", [Link("b", "a", 1, "Y")], lambda own, other: True),
    ("(a)--(x)", [Link("a", "x", 0)], lambda own, other: True),
    ("(b)-->(x)-->(a)", [Link("b", "x", 1), Link("x", "a", 1)], lambda own, other: True),
    (
        "(x)-[q:Y]->(y) where q.amount = e0.amount and y.id != a.id",
        [Link("x", "y", 1, "Y")],
        lambda own, other: (
            other.played[0][0]["attrs"].get("amount", -1) == own.played[0][0]["attrs"].get("amount")
            and other.roles["y"] != own.roles["a"]
        ),
    ),
]
"""Templates that must be absent, with their links and their conditions on two mappings."""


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
        case.having = draw.choice([*HAVING, *RISING.items(), None])
    single = case.links[0].hops == (1,)
    if single and draw.random() < 0.15:
        case.group_by = [*case.group_by, draw.choice(["e0.amount", "b.risk"])]
    if draw.random() < 0.1:
        case.links.append(Link(*[draw.choice(roles)] * 2, 1))
    if case.within and draw.random() < 0.3:
        for key in draw.choice(
            [["followed"], ["followed"], ["preceded"], ["followed", "preceded"]]
        ):
            setattr(case, key, (*draw.choice(ABSENT[: 3 + single]), draw.choice([1, 3, 6])))
        case.ttl = math.inf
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
    first: float


def _mappings(case, edges, facts, since=-math.inf):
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
                if cast.get(a, u) == u
                and cast.get(b, v) == v
                and (a == b) == (u == v)
                and edge not in used
            ]
        for cast, used in partial:
            played = [[] for _ in required]
            for (i, _, _), edge in zip(steps, used, strict=True):
                played[i].append(edge)
            times, nodes = [edge["time"] for edge in used], frozenset(cast.values())
            if len(nodes) == len(cast) and _holds(case, cast, played, times, edges, facts):
                values = {"e0.amount": played[0][0]["attrs"].get("amount")}
                values |= {"b.risk": facts[cast.get("b")].get("risk")}
                group = tuple((cast | values)[part] for part in case.group_by) or nodes
                numbers = frozenset(edge["n"] for edge in used)
                yield Mapping(cast, nodes, played, numbers, max(times), group, min(times))


def _ways(edge, way):
    ends = edge["source"], edge["target"]
    return [ends] * (way >= 0) + [ends[::-1]] * (way <= 0)


def _holds(case, cast, played, times, edges, facts):
    risks = {facts[cast.get(role)].get("risk") for role in "ab"}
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
        since = time - 2 * (case.within or math.inf) - case.wait - disorder
        return time, list(_mappings(case, edges, facts, since))

    for event in events:
        while edges and edges[0]["time"] + case.ttl <= event["time"]:
            yield now(edges.pop(0)["time"] + case.ttl)
        ends = {event.get("source"), event.get("target")}
        if "key" in event:
            edges = [edge for edge in edges if edge.get("key") != event["key"]]
        elif event["op"] == "remove_edge":
            edges = [edge for edge in edges if {edge["source"], edge["target"]} != ends]
        if event["op"] == "edge":
            edges.append(event | {"n": event["attrs"]["n"]})
        elif event["op"] == "node":
            facts[event["id"]] |= event["attrs"] | ({"label": 1} if "label" in event else {})
        elif event["op"] == "remove_node":
            edges = [e for e in edges if event["id"] not in (e["source"], e["target"])]
            facts.pop(event["id"], None)
        yield now(event["time"])


def _new_mappings(states, name):
    before = set()
    for time, found in states:
        yield from ((time, mapping) for mapping in found if name(mapping) not in before)
        before = set(map(name, found))


def _answers(absent, events):
    """Each mapping of an absent template, with the time when it came about."""
    states = history(Case(absent[1], within=absent[-1]), events)
    return list(_new_mappings(states, lambda m: (m.edges, tuple(m.roles.values()))))


def _answered(absent, answers, mapping, low, high):
    """The times at which answers came about that lie in a span."""
    return [
        time
        for time, other in answers
        if low <= other.first
        and other.time <= high
        and other.edges.isdisjoint(mapping.edges)
        and all(mapping.roles[role] == other.roles.get(role, mapping.roles[role]) for role in "ab")
        and absent[2](mapping, other)
    ]


def births(case, events, disorder=0):
    """The time and the mapping of each match as it is reported, once for each of its groups."""

    def name(mapping):
        return mapping.edges if case.within else mapping.nodes, mapping.group

    after, before = (each and _answers(each, events) for each in (case.followed, case.preceded))
    found = {}
    for time, m in _new_mappings(history(case, events, disorder), name):
        time = max(time, m.time + case.wait)
        if case.followed and _answered(case.followed, after, m, m.time, m.time + case.wait):
            continue
        low = m.first - (case.preceded[-1] if case.preceded else math.inf)
        if case.preceded and (
            low < events[0]["time"] or _answered(case.preceded, before, m, low, m.first - 1e-4)
        ):
            continue
        if time <= events[-1]["time"]:
            found.setdefault((time, name(m)), []).append(m)
    for (time, _), mappings in sorted(found.items(), key=lambda item: item[0][0]):
        yield from ((time, m) for m in (mappings if case.having else mappings[:1]))


def streaks(case, events, disorder=0):
    """For a rule with a window: each group's streaks, with their matches, nodes and times."""
    born, states, found = defaultdict(list), list(history(case, events, disorder)), []
    for time, match in births(case, events, disorder):
        born[match.group].append((time, match))
    for group, own in born.items():
        current = None
        for time, counted, met in _moments(case, own, states, events[-1]["time"] - disorder):
            if current and current["last"] + case.lasting + 1e-6 < time:
                current = None
            if met and not current:
                last = [match for at, match in own if at <= time][-1:]
                found.append(current := {"group": group, "start": time, "matches": set()})
                current["nodes"], counted = set(), counted or last
            if current and (met or not case.settles):
                current["last"] = time
            if met:
                current["matches"] |= {(m.edges, 0 if case.having else time) for m in counted}
                current["nodes"] |= {node for match in counted for node in match.nodes}
    return found


def _moments(case, own, states, end):
    """Each time that a group is tested, its matches then, and whether it meets the rule.
    A match leaves its window just after the time that it is last in it."""
    times = {time for time, _ in own}
    if not case.having:
        yield from ((t, [m for at, m in own if at == t], True) for t in sorted(times))
        return

    def window(time):
        alive = {m.edges for m in [found for at, found in states if at <= time][-1]}
        since = time - case.within - case.wait
        return [m for at, m in own if at <= time and m.time >= since and m.edges in alive]

    def age(time):
        dates = sorted(m.time + case.wait for at, m in own if at <= time)
        return time - max(b for a, b in pairwise([-math.inf, *dates]) if b - a > case.within)

    if case.settles:
        leaving = {m.time + case.wait + case.within for _, m in own}
        times |= {time + 1e-7 * 3 for time in leaving} | {
            t for t in leaving if age(t) == case.within
        }
        times |= {
            t
            for t, _ in states
            if len(window(t)) < len(window(t - 1e-7 * 2) if t > states[0][0] else ())
        }
    for time in sorted(time for time in times if time <= end + 1e-7 or not case.settles):
        counted = window(time)
        due = (
            age(time) >= case.within
            if case.settles
            else any(m.time + case.wait == time for m in counted)
        )
        yield time, counted, due and case.having[1](counted)


def edges_in(match):
    """The occurrences of a listed match, as `Mapping.edges` names them."""
    return frozenset(edge["attrs"]["n"] for edge in match["edges"])
