"""How a rule's matches are shown: who played which role, each edge, and a line of words."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.dates import parse_time
from graphvigil.scoring.rules.matcher import RuleMatcher
from graphvigil.scoring.rules.rule import Rule
from graphvigil.stream.detectors.matching.details import Details
from graphvigil.stream.events.times import format_time

Shown = dict[str, Any]
_QUANTITIES = ("amount", "value", "bytes")
"""A summary adds up the first of these that all the edges have."""
_seconds = lru_cache(maxsize=1024)(parse_time)
_UNITS = (("d", 86400.0), ("h", 3600.0), ("min", 60.0), ("s", 1.0))


def shown(matcher: RuleMatcher, details: Details, matches: Array) -> list[Shown]:
    """Describe some matches as alerts and `match` list them: each with its nodes, roles and
    edges."""
    if not len(matches):
        return []
    ids, names, (occurrences, places) = matcher.ids, matcher.rule.names, matcher.edges(matches)
    columns = (occurrences[name].tolist() for name in ("source", "target", "time"))
    edges: list[Shown] = [
        {"source": ids[one], "target": ids[other], "time": dated(time), "type": None, "attrs": {}}
        for one, other, time in zip(*columns, strict=True)
    ]
    details.fill(edges, occurrences["serial"])
    cast = matcher.cast(matches)
    found: list[Shown] = [
        {
            "nodes": sorted(nodes),
            "roles": dict(zip(names.values(), roles, strict=True)),
            "edges": own,
        }
        for nodes, roles, own in zip(
            _picked(ids, cast),
            _picked(ids, cast[:, list(names)]),
            _picked(edges, places),
            strict=True,
        )
    ]
    rule = matcher.rule
    for match, row in zip(
        found, matcher.facts(matches).values.tolist() if rule.group_values else (), strict=False
    ):
        match["values"] = {
            (name := rule.spelt(read)): match["roles"].get(name) or details.spelt(value)
            for read, value in zip(rule.group_values, row, strict=False)
        }
    return found


def _picked(items: list[Any], places: Array) -> Iterator[list[Any]]:
    """Yield the items at each row of `places`, which is padded with -1. Lists of all the rows at
    once would keep the garbage collector busy."""
    given = places >= 0
    flat = [items[place] for place in places[given].tolist()]
    return (flat[start:end] for start, end in pairwise([0, *given.sum(axis=1).cumsum().tolist()]))


@lru_cache(maxsize=1024)
def dated(time: float) -> str | None:
    """Write a time in RFC 3339, or return None for the time of an untimed edge."""
    return format_time(time) if time > -math.inf else None


def times_in(match: Shown) -> list[float]:
    """Return the times of a listed match's edges, leaving out untimed ones."""
    return [_seconds(edge["time"]) for edge in match["edges"] if edge["time"]]


def group_of(rule: Rule, match: Shown) -> dict[str, Any]:
    """The nodes and the values that a match has for the parts of `group_by`."""
    roles = {name: match["roles"][name] for name in map(rule.names.__getitem__, rule.group_by)}
    return roles | dict(match.get("values", {}))


def aggregates_of(rule: Rule, values: Array) -> dict[str, float | None]:
    """Return a group's aggregates by how `having` writes them, such as "sum(p.amount)"."""
    return {
        rule.written(term): None if math.isnan(value) else int(value) if value % 1 == 0 else value
        for term, value in zip(rule.terms, values.tolist(), strict=False)
    }


def totals_of(rule: Rule, values: Array) -> dict[str, float]:
    """Return the totals by field of a group's run of matches, from a row of `values` that has the
    group's aggregates and then those totals."""
    totals: dict[str, float] = {}
    for read, value in zip(rule.totals, values[len(rule.terms) :].tolist(), strict=False):
        totals[rule.spelt(read)] = int(value) if value % 1 == 0 else float(f"{value:.13g}")
    return totals


def absences_in_words(rule: Rule) -> str:
    """Describe, for an alert's summary, the patterns that a rule requires not to occur, such as ",
    not followed by (b)-->(a) within 30 min"."""
    return "".join(
        f", not {'followed' if each.follows else 'preceded'} by {each.rule.template.text} "
        f"within {duration(each.within)}"
        for each in rule.absences
    )


def in_words(match: Shown) -> str:
    """Describe a match in one line, such as "a → b → c → a: 3 PAYS edges of 4,200 in all (amount),
    within 5 h"."""
    edges = match["edges"]
    types = {edge["type"] for edge in edges}
    kind = f"{types.pop()} " if len(types) == 1 and None not in types else ""
    words = f"{_drawn(edges)}: {len(edges)} {kind}edge{'s' * (len(edges) > 1)}"
    for name in _QUANTITIES if edges[0]["attrs"] else ():
        amounts = [edge["attrs"].get(name) for edge in edges]
        if all(isinstance(amount, int | float) for amount in amounts):
            total = figure(math.fsum(amounts))
            words += f" of {total} in all ({name})" if len(edges) > 1 else f" with {name} {total}"
            break
    times = times_in(match)
    if len(times) == len(edges) > 1:
        span = max(times) - min(times)
        words += f", within {duration(span)}" if span else ", at one time"
    return words


def group_in_words(rule: Rule, group: dict[str, Any], aggregates: dict[str, float | None]) -> str:
    """Describe a group in one line, such as "payee x: count(distinct payer) is 12 within 7 d"."""
    who = ", ".join(f"{name} {'unknown' if node is None else node}" for name, node in group.items())
    facts = " and ".join(f"{term} is {figure(value)}" for term, value in aggregates.items())
    window = f" within {duration(rule.within)}" if (rule.within or math.inf) < math.inf else ""
    return f"{who}{': ' * bool(who)}{facts}{window}"


def figure(number: float | None) -> str:
    """A number with its thousands marked, and no more digits than a reader wants."""
    if number is None:
        return "unknown"
    return f"{number:,.2f}".removesuffix(".00") if 1 <= abs(number) < 1e15 else f"{number:.4g}"


@lru_cache(maxsize=1024)
def duration(seconds: Any) -> str:
    """Format seconds as text such as "1.5 h", rounded up to a tenth of the unit."""
    unit, length = next((each for each in _UNITS if seconds >= each[1]), _UNITS[-1])
    return f"{math.ceil(round(10 * seconds / length, 4)) / 10:,g} {unit}"


def _drawn(edges: list[Shown]) -> str:
    """Draw some edges as text with arrows. Edges that follow on from each other make one chain."""
    ends = [(edge["source"], edge["target"]) for edge in edges]
    chains, last = list[str](), None
    for (source, target), coming in pairwise([*ends, ()]):
        if last not in (source, target):
            last = target if source in coming and target not in coming else source
            chains.append(last)
        chains[-1] += f" → {target}" if last == source else f" ← {source}"
        last = target if last == source else source
    return ", ".join(chains)
