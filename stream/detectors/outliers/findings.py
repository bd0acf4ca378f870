"""Blames each outlying match on a node, its culprit, and reports one incident for each such
node."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, cast

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.arrays import extended
from graphvigil.scoring.outliers.blame import Blame, Cause, Change, odd_edges
from graphvigil.scoring.outliers.matches import SCORED, Slots
from graphvigil.scoring.outliers.scorer import PIECE
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Finding, Incident, Incidents
from graphvigil.stream.detectors.outliers.listing import LISTED, Listing
from graphvigil.stream.detectors.outliers.picture import of_match
from graphvigil.stream.detectors.outliers.query import StandingQuery
from graphvigil.stream.detectors.outliers.records import BlameRecord, CauseRecord
from graphvigil.stream.detectors.outliers.threshold import Thresholding
from graphvigil.stream.graph.pictures import Picture

_SHOWN = 5
_NAMED = 3
_PROBED = 20
_BULK, _MANY = 100_000, 1000
"""A tick with more changes than `_BULK` is a load, for which alerts list no single updates. So is
one with more than `_MANY`, if they come to half of the graph."""


class CulpritFindings:
    """Names the culprit of each outlying match, which is the node most to blame for its score, and
    writes the alerts about each culprit."""

    def __init__(self, query: StandingQuery, thresholding: Thresholding) -> None:
        self._query, self._thresholding = query, thresholding
        self._scorer, self._ids = query.scorer, query.live.ids
        self.listing = Listing(query.live, query.values, query.settings, query.scorer)
        self._blame, self._found = Blame(), dict[int, Finding]()
        self._blamed: Array = np.empty(0, bool)
        """For each match's slot, whether its culprits have been named."""
        self._stale: Array = np.empty(0, bool)
        """For each match's slot, whether it has been scored again since its culprits were named."""
        self._reported = False
        """Whether the open incidents are known to agree with the present findings."""

    @property
    def unexplained(self) -> int:
        """The number of outliers that have no culprit, and so no incident."""
        return sum(not culprits for culprits in self._blame.culprits.values())

    def review(self) -> None:
        """Have the next `report` check the incidents against the outliers, even if none has
        changed."""
        self._reported = False

    def accuse(self, nodes: Collection[int]) -> None:
        """Prefer these nodes when choosing which node to blame for an outlier that no recent change
        explains, so that their open incidents go on."""
        self._blame.accused = nodes

    def admit(self, new: Array) -> None:
        """Make room to record which nodes are to blame for the newly found matches at the indices
        `new`. Indices are reused, so any blame left from their former matches is dropped."""
        room = len(self._scorer.scores)
        self._blamed, self._stale = extended(self._blamed, room), extended(self._stale, room)
        self._drop(new[self._blamed[new]])

    def rescored(self, slots: Slots) -> None:
        """Note that the matches at the indices `slots` have new scores, so that the nodes to blame
        for the outliers among them are worked out again."""
        for slot in slots[self._blamed[slots]].tolist():
            self._stale[slot] = True
            self._blame.changed.update(self._blame.culprits[slot])

    def blame(self, outliers: Array, *, refitted: bool) -> bool:
        """Find the nodes to blame for the outlying matches, the highest scores first, for as many
        as fit one job. Return whether no scored outlier is left to do."""
        query, scorer, room = self._query, self._scorer, len(self._scorer.scores)
        self._drop(np.flatnonzero(self._blamed[:room] & ~self._thresholding.flagged[:room]))
        due = outliers[self._stale[outliers] | ~self._blamed[outliers]]
        if not len(due := due[scorer.matches.status[due] == SCORED]):
            return True
        due, view = scorer.in_order(query.graph, due), scorer.view(query.graph)
        due = due[np.argsort(-scorer.scores[due], kind="stable")]
        some, threshold = due[: scorer.piece(view, due, PIECE / 10)], self._thresholding.threshold
        for slot in some.tolist():
            self._blame.judge(view, scorer, slot, threshold, query.recent, refitted=refitted)
        self._blamed[some], self._stale[some] = True, False
        return len(some) == len(due)

    def report(
        self, incidents: Incidents, time: float, *, done: bool, rebuilding: bool
    ) -> tuple[Incidents, list[Alert]]:
        """Open, update and resolve one incident for each node that is blamed for outliers. Return
        the resulting incidents and their alerts.

        Until the round of scoring is `done`, an incident may open or resolve, but is not updated
        for each node that it gains. While the detector is `rebuilding` its matches, none resolves.
        """
        blame, shared = self._blame, np.flatnonzero(self._scorer.shared).tolist()
        if self._reported and not blame.changed and not shared:
            return incidents, []  # most ticks, which must not cost more for other incidents
        inherited = frozenset[str]().union(*(i.nodes for i in incidents.open if i.keys is None))
        if inherited and not done:
            return incidents, []
        blame.tidy()
        for node in blame.changed | (self._found.keys() ^ blame.causes.keys()):
            self._found.pop(node, None)
            if node in blame.causes:
                self._found[node] = self._finding(node)
        findings, held = dict(self._found), {k: i for i in incidents.open for k in i.keys or ()}
        for node, victims in blame.absorbed.items():
            if node in findings:
                beside = frozenset(self._ids[n] for n in victims if n not in blame.causes)
                findings[node] = replace(findings[node], beside=beside)
        for node, finding in findings.items() if inherited or not done else ():
            beside, clear = finding.beside | finding.nodes & inherited, frozenset[str]()
            findings[node] = replace(finding, beside=beside, clear=clear)
        for node in shared:
            if self._ids[node] in held:
                findings[node] = _holding(held[self._ids[node]])
            elif done and (found := self._of_shared(node)):
                findings[node] = found
        every = sorted(findings.values(), key=lambda finding: min(finding.identity))
        if rebuilding and not done:
            met = frozenset[str]().union(*(finding.identity for finding in every))
            every += [_holding(i) for i in incidents.open if met.isdisjoint(i.identity)]
        blame.changed.clear()
        blame.absorbed.clear()
        incidents, self._reported = incidents.copy(), done and not shared
        return incidents, incidents.step(every, time)

    def record(self, slots: Slots) -> BlameRecord:
        """Return the nodes blamed for each outlying match, as a record for a checkpoint. Matches
        are numbered by their positions in the sorted `slots`."""
        blame = self._blame
        rows = [(slot, node) for slot, nodes in blame.culprits.items() for node in nodes or [-1]]
        culprits = np.array(rows, np.int64).reshape(-1, 2)
        culprits = culprits[np.isin(culprits[:, 0], slots)]
        culprits[:, 0] = slots.searchsorted(culprits[:, 0])
        causes = [
            CauseRecord(node, cause.change, list(cause.partners), cause.attribute)
            for node, cause in blame.causes.items()
        ]
        return BlameRecord(causes, culprits, self._stale[slots])

    def restore(self, record: BlameRecord, slots: Slots) -> None:
        """Load the saved nodes to blame for each outlying match. `slots` has each saved match's
        present index, for which `admit` must have been called."""
        blame = self._blame
        for c in record.causes:
            blame.causes[c.node] = Cause(cast(Change | None, c.change), c.partners, c.attribute)
        for row, node in record.culprits.tolist():
            slot = int(slots[row])
            blame.assign(slot, blame.culprits.get(slot, []) + [node] * (node >= 0))
        blame.changed.update(blame.causes)
        self._blamed[list(blame.culprits)], self._stale[slots] = True, record.stale

    def _drop(self, slots: Slots) -> None:
        for slot in slots.tolist():
            self._blame.drop(slot)
        self._blamed[slots] = False

    def _finding(self, culprit: int) -> Finding:
        scorer, cause = self._scorer, self._blame.causes[culprit]
        slots = np.fromiter(cause.slots, np.int64)
        nodes = {culprit, *scorer.matches.nodes[slots].ravel().tolist()}
        return Finding(
            frozenset(map(self._ids.__getitem__, nodes)),
            float(scorer.scores[slots].max()),
            partial(self._describe, self.listing, slots, culprit, cause),
            draw=self._draw,
            keys=frozenset([self._ids[culprit]]),
        )

    def _of_shared(self, node: int) -> Finding | None:
        """Return a finding for a node that is linked to much of the graph, and so left out of the
        scores, if putting it back would make outliers of a quarter of the matches near it."""
        graph, matches = self._query.graph, self._scorer.matches
        recent, near = self._query.recent, np.append(graph.adjacency.neighbours(node), node)
        if len(recent.edges) + len(recent.nodes) and not (
            (recent.edges[:, :2] == node).any() or (recent.nodes == node).any()
        ):
            return None
        slots = matches.slots
        slots = slots[np.isin(matches.nodes[slots], near).any(axis=1)]
        lots = graph.ranks[matches.nodes[slots]].sum(axis=1) & 0xFFFFFFFF
        listing = self.listing.solved(slots[np.argsort(lots)[:_PROBED]])
        outliers = np.flatnonzero(listing.scorer.scores > self._thresholding.threshold)
        if 4 * len(outliers) < max(1, min(len(slots), _PROBED)) or not graph.complete[node]:
            return None
        nodes = listing.ids(np.append(listing.scorer.matches.nodes[outliers], node))
        score, keys = float(listing.scorer.scores.max()), frozenset([self._ids[node]])
        describe = partial(self._describe, listing, outliers, node, None)
        return Finding(frozenset(nodes), score, describe, draw=self._draw, keys=keys)

    def _describe(
        self, listing: Listing, slots: Slots, culprit: int, cause: Cause | None, _: float
    ) -> tuple[str, dict[str, Any]]:
        """Return the summary and the evidence of an alert on `culprit`, the node blamed for the
        outlying matches at the indices `slots`. Without a `cause`, it is reported as a hub that is
        linked to much of the graph."""
        count, scorer, graph = len(slots), listing.scorer, self._query.graph
        if not (exact := scorer.matches.status[slots] == SCORED).any():
            listing, slots = listing.solved(scorer.in_order(graph, slots)[:1]), np.arange(1)
            scorer, exact = listing.scorer, np.ones(1, bool)
        top, threshold = listing.ranked(slots[exact], _SHOWN), self._thresholding.threshold
        evidence, match, others = listing.explain(top[0], culprit), scorer.scored(top[0]), []
        if len(match.weights):
            odd = odd_edges(scorer.view(graph), scorer, match, threshold)
            others = odd.others[odd.ends == culprit].tolist()
        named = cause.partners if cause and cause.change == "linked" else others
        linked = np.isin(named := named[:_NAMED], graph.adjacency.neighbours(culprit))
        own = [listing.ids(np.array([culprit, n])) for n in compress(named, linked)]
        _include(evidence, own or [listing.ids(np.array([culprit, n])) for n in others[:1]])
        if cause is None:
            degree = graph.adjacency.degrees[culprit]
            story = f"is linked to {degree:,} nodes, many unlike it{listing.chiefly(top[0])}."
            story += " Its edges are left out of all other scores, so that it hides nothing."
        else:
            story = self._story(cause, others) + f"{listing.chiefly(top[0])}."
            story += f" It spoils {count:,} matches." if count > 1 else " It spoils 1 match."
        del evidence["summary"]
        matches = [listing.describe(slot) for slot in top]
        return f"{self._ids[culprit]} {story}", evidence | {
            "change": cause.change if cause else "shared",
            "threshold": threshold,
            "weights": matches[0]["weights"],
            "updates": self._updates(match.nodes, culprit),
            "match_count": count,
            "matches": matches,
        }

    def _story(self, cause: Cause, others: list[int]) -> str:
        """Return the words for what a culprit did. `others` are the far ends of its unexpected
        edges."""
        if cause.change == "linked":
            verb = "are" if len(cause.partners) > 1 else "is"
            return f"has linked to {self._some(cause.partners)}, which {verb} unlike it"
        if not others:
            return "is in a match that scores above the threshold"
        if cause.change == "moved":
            names = self._query.values.scaling.names
            name = names[min(cause.attribute, len(names) - 1)]
            return f"has changed, most in {name}, and is now unlike {self._some(others)}"
        return f"is linked to nodes that are unlike it: {self._some(others)}"

    def _some(self, nodes: list[int]) -> str:
        *first, last = [self._ids[node] for node in nodes[:_NAMED]] + ["others"] * (
            len(nodes) > _NAMED
        )
        return f"{', '.join(first)} and {last}" if first else last

    def _updates(self, match: Array, culprit: int) -> list[dict[str, Any]]:
        """Return the recent changes in a match's neighbourhood as events, the culprit's first."""
        adjacency, recent = self._query.graph.adjacency, self._query.recent
        changed = len(recent.edges) + len(recent.nodes)
        if changed > _BULK or (changed > _MANY and 4 * changed > adjacency.degrees.sum()):
            return []
        near = np.concatenate([adjacency.neighbours(node) for node in match])
        ends, nodes = recent.edges[:, :2], np.intersect1d(recent.nodes, near)
        nearness = np.isin(ends, near).all(axis=1) + 2 * np.isin(ends, match).any(axis=1)
        nearness += 4 * (ends == culprit).any(axis=1)
        edges = recent.edges[np.argsort(-nearness, kind="stable")[: np.count_nonzero(nearness)]]
        nodes = nodes[np.lexsort((~np.isin(nodes, match), nodes != culprit))]
        updates = [{"op": "node", "id": self._ids[node]} for node in nodes[:LISTED]]
        for edge in edges[:LISTED]:
            source, target = self.listing.ids(edge[:2])
            op = "edge" if edge[2] else "remove_edge"
            updates.append({"op": op, "source": source, "target": target})
        return updates

    def _draw(self, _: Collection[str], evidence: dict[str, Any]) -> Picture:
        return of_match(self._query.live, self._query.values, evidence["matches"][0] | evidence)


def _include(evidence: dict[str, Any], own: list[list[str]]) -> None:
    """Make sure that the culprit's `own` edges, which the summary names, are among the unexpected
    edges of the evidence. They displace the least clear of the others."""
    edges = evidence["unexpected_edges"]
    spare = [edge for edge in edges if edge not in own][LISTED - len(own) :]
    edges = [e for e in edges if e not in spare] + [edge for edge in own if edge not in edges]
    count = max(evidence["unexpected_count"], len(edges))
    evidence |= {"unexpected_edges": edges, "unexpected_count": count}


def _holding(incident: Incident) -> Finding:
    """Return a finding that keeps an incident open and causes no alert."""
    nothing = frozenset[str]()
    return Finding(
        incident.nodes,
        incident.score,
        lambda _: ("", {}),
        clear=nothing,
        tested=False,
        keys=incident.keys,
    )
