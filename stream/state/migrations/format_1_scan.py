"""Migrates a scan detector's stored state from format 1 to format 2."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from graphvigil.stream.detectors.scan.counting.entries import BASELINE, COUNT, ENTRY, Packed, packed
from graphvigil.stream.detectors.scan.counting.peers import directed, undirected
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.digests import digests
from graphvigil.stream.events.times import Periods
from graphvigil.stream.state.migrations.format_1_analyst import analyst_from

Plain = dict[str, Any]
Fact = tuple[str, float, float, int, bool]
"""A node or a pair of peers, a time, an amount, its field, and whether it replaces."""


def scan_from(old: Plain, options: Plain, settings: Plain, numbers: dict[str, int]) -> Plain:
    """Convert a scan's record to format 2. `numbers` has the graph's node numbers by id."""
    scan, book = ScanSettings.model_validate(options), old["book"]
    of_peers = scan.count in ("peers", "new-peers")
    met, recent = old["peers"]["last_met"], sorted(p for p in book["tallies"] if p < book["open"])
    order = np.argsort(pairs := undirected(*_digests(met)))
    counted = {
        p: directed(*_digests(book["tallies"][p]["counts"])) for p in recent[-8:] if of_peers
    }
    return {
        "analyst": analyst_from(old["analyst"], scan),
        "ledger": _ledger(book, scan, numbers),
        "cases": {"latest": {}, "mentions": {}, "told": {}, "retired": np.empty(0, np.uint64)},
        "standard": {"strata": {}, "people": {}},
        "chronicle": {"earlier": {}, "slow": []},
        "closable": -math.inf,
        "strata": [],
        "peers": {
            "pairs": pairs[order],
            "last_met": np.array(list(met.values()), float)[order],
            "counted": counted,
        },
        "edges": dict(zip(("retired", "start"), old["edges"], strict=True)),
        "columns": [],
    }


def _ledger(book: Plain, scan: ScanSettings, numbers: dict[str, int]) -> Plain:
    """Migrate a scan's saved counts by period, `book`, from storage format 1 to format 2. Format 1
    added a late count to its period at once; format 2 holds it until the next period closes."""
    periods, first, begun = scan.periods, book["open"], math.isfinite(book["due"])
    of_peers = scan.count in ("peers", "new-peers")
    facts = {p: list(_facts(tally, periods.start(p))) for p, tally in book["tallies"].items()}
    late: dict[tuple[int, int], list[Fact]] = {}
    for (period, node), before in book["amended"].items():
        tally, start = book["tallies"][period], periods.start(period)
        time, gain = tally["total_times"].get(node, start), tally["counts"][node] - before
        facts[period].append((node, time, -gain, COUNT, False))
        if not (of_peers and before):
            late.setdefault((first, period), []).append((node, time, gain, COUNT, False))
    for then_open, amounts in book["early_late"].items():
        for amount in amounts:
            key = then_open, int(periods.holding(amount[1]))
            late.setdefault(key, []).extend(_facts_of_amount(*amount))
    closed = [period for period in facts if period < first]

    def pack(some: Iterable[Fact]) -> Packed:
        return _packed(some, numbers, of_peers)

    return {
        "progress": _progress(book, periods, max(facts, default=None)),
        "open": first if begun else None,
        "counted": (max(3, len(closed)) * book["closed_any"], max(closed, default=first - 65)),
        "vouched": [(periods.start(first), book["heartbeat"])] if begun else [],
        "tallies": {period: pack(some) for period, some in facts.items() if period >= first},
        "closed": {period: pack(facts[period]) for period in closed if scan.stream},
        "late": [(*key, pack(some)) for key, some in late.items()],
    }


def _progress(book: Plain, periods: Periods, last: int | None) -> Plain:
    closable = periods.start(book["open"]) if book["closed_any"] else -math.inf
    return {
        "closable": closable,
        "front": -math.inf if last is None else periods.start(last),
        "front_end": -math.inf if last is None else periods.start(last + 1),
        "lateness": 0.0,
        "heartbeat": book["heartbeat"],
        "first_end": min(book["due"], closable) if book["closed_any"] else book["due"],
    }


def _facts(tally: Plain, start: float) -> Iterator[Fact]:
    for node, count in tally["counts"].items():
        times = tally["total_times"]
        yield node, times.get(node, start), count, COUNT, node in times
    for node, baseline in tally["baselines"].items():
        yield node, tally["baseline_times"][node], baseline, BASELINE, True


def _facts_of_amount(
    node: str, time: float, value: float | None, total: float | None, baseline: float | None
) -> Iterator[Fact]:
    amount = next(number for number in (total, value, 1.0) if number is not None)
    yield node, time, amount, COUNT, total is not None
    if baseline is not None:
        yield node, time, baseline, BASELINE, True


def _packed(facts: Iterable[Fact], numbers: dict[str, int], of_peers: bool) -> Packed:
    """Convert one period's count records from state format 1 to the compressed array of format 2.
    Those of nodes that are no longer in the graph's `numbers` are dropped, as they are too old for
    late events to correct."""
    rows = []
    for name, time, amount, field, replaces in facts:
        node, peer = _ends(name) if of_peers else (name, name)
        if node in numbers and peer in numbers:
            rows.append((time, amount, numbers[node], numbers[peer] * of_peers, field, replaces))
    return packed(np.array(rows, ENTRY))


def _ends(pair: str) -> tuple[str, str]:
    length, _, both = pair.partition("\x00")
    return both[: int(length)], both[int(length) :]


def _digests(pairs: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    ends = list(map(_ends, pairs))
    return digests([node for node, _ in ends]), digests([peer for _, peer in ends])
