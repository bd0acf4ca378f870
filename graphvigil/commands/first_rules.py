"""The rules that `init` writes for payments and for network flows, with their thresholds.

Each threshold is about the lowest at which the rule would have fired on the user's own data at
most once in 100 periods.
"""

import json
import logging
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from graphvigil.api.match import MatchSettings, listed
from graphvigil.files.formats.messages import listed as quoted
from graphvigil.files.formats.messages import option
from graphvigil.files.survey.findings import Survey
from graphvigil.files.survey.periods import period_for
from graphvigil.files.survey.traffic import TimedEdges
from graphvigil.runtime.arrays import Array, Indices, Times
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import ABSENT, ATTRIBUTE, EDGE, Batch
from graphvigil.stream.events.times import DAY, format_duration

log = logging.getLogger(__name__)

_PERIODS_PER_ALERT = 100
_FEWEST_EDGES = 200
"""Fewer edges do not show what is rare."""
_FEWEST_PEERS = 10
"""No rule alerts on fewer distinct peers or ports, however calm the data."""
_SHARES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5)
"""The shares of the largest payments on which a rule with several edges is tried."""
_MOST_TRIED = 200_000
"""The most payments on which such a rule is tried."""


class FirstRule(NamedTuple):
    """A starter rule that `graphvigil init` writes into a new configuration: its name, purpose and
    settings."""

    name: str
    purpose: str
    options: dict[str, Any]
    """The keys under `subgraph`."""


def first_rules(found: Survey) -> list[FirstRule]:
    """Return the rules that fit the timed edges of a survey: none, unless they have amounts, or
    look like flows by their ports, bytes or addresses. Log why there are none, and which of the
    edges' attributes no rule reads."""
    rules = list(_fitting(found)) if found.edges_recur else []
    texts = " ".join(f"{r.options['template']} {r.options.get('having', '')} " for r in rules)
    read = {n for n in found.traffic.attributes if any(f".{_written(n)}{c}" in texts for c in " )")}
    if unread := sorted(found.traffic.attributes - read):
        log.info("No detector uses the edges' %s.", quoted(unread, 20))
    return rules


def _fitting(found: Survey) -> Iterator[FirstRule]:
    if (traffic := found.traffic).count < _FEWEST_EDGES:
        log.info("Wrote no rules: it takes %d timed edges to set their thresholds.", _FEWEST_EDGES)
        return
    edges, period = traffic.edges, period_for(found.edge_times)
    allowed = int(np.ptp(edges.times) / (_PERIODS_PER_ALERT * period))
    ports, sizes = traffic.quantity("port"), traffic.quantity("bytes")
    if amounts := traffic.quantity("amount"):
        for name, currencies in traffic.mixed_currencies().items():
            log.warning(
                "`%s` has %s, but the rules compare `%s` as if it were all in one currency. "
                "Convert the amounts, or watch one currency, as with %s.",
                *(name, quoted(currencies), amounts[0], option("where", f"{name}={currencies[0]}")),
            )
        yield from _for_payments(edges, *amounts, period, allowed)
    elif ports or sizes or found.has_addresses:
        yield from _for_flows(edges, ports, sizes, period, allowed)
    elif traffic.amount:
        log.warning(
            "Wrote no rules for payments: too few edges have a number as `%s`.", traffic.amount
        )
    elif traffic.attributes:
        log.warning(
            "Wrote no rules for payments, since no column of numbers is named like `amount`. "
            "If one holds amounts, give --column amount=NAME."
        )


def _for_payments(
    edges: TimedEdges, name: str, amounts: Array, period: float, allowed: int
) -> Iterator[FirstRule]:
    window, (payers, payees, times) = (7 if period >= DAY else 24) * period, edges
    for rule, purpose, role, other, groups, members in (
        ("fan-in", "An account that very many pay.", "payee", "payer", payees, payers),
        ("fan-out", "An account that pays very many.", "payer", "payee", payers, payees),
    ):
        most = _rare_count(groups, members, times, window, allowed)
        having = f"count(distinct {other}) > {most}"
        yield FirstRule(rule, purpose, _rule("(payer)-->(payee)", window, [role], having))
    p, q = f"p.{_written(name)}", f"q.{_written(name)}"
    ring = f"(a)-[p*3..4]->(a) where {p} >= "
    relay = f"(a)-[p]->(b)-[q]->(c) where {q} <= {p} and {q} >= 0.9 * {p} and {p} >= "
    for rule, purpose, template, within in (
        ("ring", "Large payments that come back to where they started.", ring, window),
        ("pass-through", "A large payment that is soon passed on nearly whole.", relay, period),
    ):
        least = _rare_amount(edges, name, amounts, template, within, allowed)
        if least is not None:
            yield FirstRule(rule, purpose, _rule(f"{template}{least:.15g}", within, in_order=True))
        else:
            largest = _rounded_up(np.nanquantile(amounts, 1 - _SHARES[0]))
            log.warning(
                "Wrote no rule `%s`, since it would fire too often even on the largest payments. "
                "To see where, give `graphvigil match` --in-order --within %s %s.",
                *(rule, format_duration(within), option("template", f"{template}{largest:.15g}")),
            )


def _for_flows(
    edges: TimedEdges,
    ports: tuple[str, Array] | None,
    sizes: tuple[str, Array] | None,
    period: float,
    allowed: int,
) -> Iterator[FirstRule]:
    (sources, targets, times), window = edges, max(300.0, period * (period >= DAY))
    flow, pairs, both = "(client)-[f]->(server)", sources << 32 | targets, ["client", "server"]
    having = f"count(distinct server) > {_rare_count(sources, targets, times, window, allowed)}"
    purpose = "A host that calls very many others at once."
    yield FirstRule("host-sweep", purpose, _rule(flow, window, ["client"], having))
    if ports:
        known = np.isfinite(ports[1])
        most = _rare_count(pairs[known], ports[1][known], times[known], window, allowed)
        having = f"count(distinct f.{_written(ports[0])}) > {most}"
        purpose = "A host that tries very many ports of another."
        yield FirstRule("port-scan", purpose, _rule(flow, window, both, having))
    if sizes and (sent := sizes[1] > 0).any():
        pairs, times = pairs[sent], times[sent]
        peak = _rare_peak(pairs, times, times + period, sizes[1][sent], period, allowed)
        having = f"sum(f.{_written(sizes[0])}) > {_rounded_up(peak):.15g}"
        purpose = "A host that sends very much to another."
        yield FirstRule("large-transfer", purpose, _rule(flow, period, both, having))


def _rule(
    template: str,
    within: float,
    group_by: list[str] | None = None,
    having: str | None = None,
    *,
    in_order: bool = False,
) -> dict[str, Any]:
    options = {"template": template, "alert": "any-match", "within": format_duration(within)}
    more = {"in_order": in_order, "group_by": group_by, "having": having}
    return options | {key: value for key, value in more.items() if value}


def _written(attribute: str) -> str:
    plain = attribute.isascii() and attribute.isidentifier()
    return attribute if plain else json.dumps(attribute, ensure_ascii=False)


def _rare_count(groups: Array, members: Array, times: Times, window: float, allowed: int) -> int:
    """Choose a threshold for the number of distinct members that a group has within `window`, so
    that the data exceeds it at most `allowed` times."""
    order = np.lexsort((times, members, groups))
    groups, members, times = groups[order], members[order], times[order]
    # A member counts from its first edge until a window after the last of an unbroken run.
    breaks = (np.diff(groups) != 0) | (np.diff(members) != 0) | (np.diff(times) > window)
    first, last = np.append(True, breaks), np.append(breaks, True)
    ones = np.ones(first.sum())
    peak = _rare_peak(groups[first], times[first], times[last] + window, ones, window, allowed)
    return max(_FEWEST_PEERS - 1, int(_rounded_up(peak)))


def _rare_peak(
    groups: Array, starts: Array, ends: Array, weights: Array, window: float, allowed: int
) -> float:
    """Return a level that a group's total exceeds in at most `allowed` windows.

    Each weight counts towards its group's total from its start to its end, both included.
    """
    groups, times = np.tile(groups, 2), np.concatenate([starts, ends])
    order = np.lexsort((times, groups))  # It is stable, so at equal times starts come first.
    totals = np.concatenate([weights, -weights])[order].cumsum()
    groups, windows = groups[order], times[order] // window
    cells = np.flatnonzero(np.append(True, (np.diff(groups) != 0) | (np.diff(windows) != 0)))
    peaks = np.sort(np.maximum.reduceat(totals, cells))[::-1]
    return float(peaks[min(allowed, len(peaks) - 1)])


def _rare_amount(
    edges: TimedEdges, name: str, amounts: Array, template: str, within: float, allowed: int
) -> float | None:
    """Choose a threshold amount to append to `template`: the lowest tried with which the edges have
    at most `allowed` matches. Return None if even the largest payments have more."""
    positive, lowest = amounts[amounts > 0], None
    tried = map(_rounded_up, np.quantile(positive, 1 - np.array(_SHARES))) if len(positive) else ()
    for least in dict.fromkeys(tried):
        if len(rows := np.flatnonzero(amounts >= 0.9 * least)) > _MOST_TRIED:
            break
        options = {"template": f"{template}{least:.15g}", "within": within, "in_order": True}
        settings = MatchSettings.model_validate(options | {"max_matches": 100 * (allowed + 10)})
        try:
            count = len(rows) and listed([_batch(edges, name, amounts, rows)], settings, 1)
        except InputError:  # It has more than `max_matches`.
            break
        if count and count["match_count"] > allowed:
            break
        lowest = least
    return lowest


def _batch(edges: TimedEdges, name: str, amounts: Array, rows: Indices) -> Batch:
    """Build a batch of edge events from the `edges` at the indices `rows`, each with its value from
    `amounts` as the attribute `name`."""
    nodes, codes = np.unique([edges.sources[rows], edges.targets[rows]], return_inverse=True)
    batch = Batch.blank(len(rows), EDGE, [*map(str, nodes.tolist()), name])
    (batch["node"][:], batch["target"][:]) = codes.reshape(2, -1)
    batch["time"][:] = edges.times[rows]
    attrs = batch.attrs = np.empty(len(rows), ATTRIBUTE)
    attrs["number"], attrs["row"] = amounts[rows], np.arange(len(rows))
    attrs["name"], attrs["text"] = len(nodes), ABSENT
    return batch


def _rounded_up(number: float) -> float:
    """Round a positive number up to two significant digits."""
    digits = 1 - math.floor(math.log10(max(number, 1e-12)))
    return round(math.ceil(round(number * 10.0**digits, 6)) / 10.0**digits, digits)
