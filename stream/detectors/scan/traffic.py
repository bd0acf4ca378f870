"""Counts that a scan makes of edge events: the events, a field of theirs, or peers."""

import math
from dataclasses import dataclass, field

from graphvigil.scoring.attributes import raw_value
from graphvigil.stream.detectors.scan.ledger import Amount
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.errors import EventError
from graphvigil.stream.events.schema import Edge

_APART = "\x00"
_KNOWN_FOR = 30
"""Periods for which a peer stays known, if the horizon is shorter."""


def counts_of(edge: Edge, settings: ScanSettings) -> list[Amount]:
    """Raises `EventError` if the field is not a number. Peers are counted under a pair's name."""
    ends = [(edge.source, edge.target)] * (settings.at != "target")
    ends += [(edge.target, edge.source)] * (settings.at != "source")
    if settings.count != "edges":
        return [Amount(_pair(*pair), edge.time) for pair in ends]
    value = ((edge.attrs or {}).get(settings.field) or 0.0) if settings.field else 1.0
    value = raw_value(value) if isinstance(value, str) else value
    if not abs(value) <= 1e12:
        raise EventError(f"`{settings.field}` must be a number no larger than 1e12")
    return [Amount(node, edge.time, value) for node, _ in ends]


def _pair(node: str, peer: str) -> str:
    return f"{len(node)}{_APART}{node}{peer}"


def _ends(pair: str) -> tuple[str, str]:
    length, _, both = pair.partition(_APART)
    return both[: int(length)], both[int(length) :]


@dataclass
class Peers:
    """Turns a period's pairs into counts by node. An answer to a known peer is nothing new."""

    last_met: dict[str, float] = field(default_factory=dict)
    """By pair, with its ends in order, the last period; kept only for `new-peers`."""
    tidied: float = -math.inf

    def know(self, edge: Edge) -> None:
        """An edge of the starting graph is never new."""
        self.last_met[_pair(*sorted((edge.source, edge.target)))] = math.inf

    def count(
        self, pairs: list[str], period: int, settings: ScanSettings, horizon: float
    ) -> dict[str, float]:
        counts: dict[str, float] = {}
        met, memory = [], max(_KNOWN_FOR, horizon / settings.period)
        for pair in pairs:
            ends, new = _ends(pair), True
            if settings.count == "new-peers":
                met.append(_pair(*sorted(ends)))
                new = self.last_met.get(met[-1], -math.inf) < period - memory
            counts[ends[0]] = counts.get(ends[0], 0.0) + new
        for pair in met:
            self.last_met[pair] = max(period, self.last_met.get(pair, period))
        if period > self.tidied + memory / 4:
            self.last_met = {
                p: last for p, last in self.last_met.items() if last >= period - memory
            }
            self.tidied = period
        return counts
