"""Ranks and explains scored matches, for `score`, the API and alerts."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.progress import Progress, quietly
from graphvigil.scoring.outliers.explanation import explain
from graphvigil.scoring.outliers.matches import BOUNDED, DIRTY, SCORED, Slots
from graphvigil.scoring.outliers.scorer import PIECE, Scorer, outlier_threshold
from graphvigil.stream.detectors.matching.settings import ScoreSettings
from graphvigil.stream.detectors.outliers.values import ScaledValues
from graphvigil.stream.graph.live import LiveGraph

LISTED = 10
_PATIENCE = 3.0
"""The seconds for which a request for the top matches may keep a detector from its work. Such a
request changes no state, so unlike a job it may depend on the wall clock."""


@dataclass(frozen=True)
class Listing:
    """Ranks and describes the matches of a scorer that have exact scores. Of the live graph it
    reads only the ids, so a job may use it."""

    live: LiveGraph
    values: ScaledValues
    settings: ScoreSettings
    scorer: Scorer

    def solved(self, slots: Slots, progress: Progress = quietly) -> Self:
        """Score the matches at the indices `slots` exactly, in the whole graph, and return a new
        `Listing` of only those, numbered from 0. The detector's own scorer is left unchanged."""
        twin = self.scorer.twin(slots, whole=True)
        twin.score(self.values.graph, progress)
        return replace(self, scorer=twin)

    def highest(self, top: int) -> tuple[list[dict[str, Any]], int]:
        """Describe the `top` matches with the highest outlier scores, computing exact scores for
        those whose upper bounds might put them there. Also return how many such matches were left
        unsolved when time ran out."""
        matches, graph = self.scorer.matches, self.values.graph
        slots = matches.slots
        exact, bar = _nth_highest(self.scorer, slots, top)
        twin = self.scorer.twin(slots[(self.scorer.scores[slots] >= bar) | ~exact])
        status, every = twin.matches.status, twin.matches.slots
        deadline = time.monotonic() + _PATIENCE
        while True:
            exact, bar = _nth_highest(twin, every, top)
            rivals = np.flatnonzero((status == DIRTY) | ((status == BOUNDED) & (twin.scores > bar)))
            if not len(rivals) or time.monotonic() > deadline:
                break
            rivals = rivals[np.argsort(-twin.scores[rivals], kind="stable")]
            some = rivals[: twin.piece(graph, rivals, PIECE)]
            twin.settle(graph, twin.in_order(graph, some), bar)
        listing, best = replace(self, scorer=twin), every[exact]
        if len(best) > top:  # `ranked` would sort every tie by its ids
            best = best[np.argpartition(twin.scores[best], -top)[-top:]]
        return list(map(listing.describe, listing.ranked(best))), len(rivals)

    def of_node(self, node: int) -> tuple[int, dict[str, Any] | None]:
        """Return how many matches include a node, and a description of the highest scoring, or
        None. Only the few with the highest upper bounds are scored exactly and compared."""
        slots = self.scorer.matches.slots
        if not len(own := slots[(self.scorer.matches.nodes[slots] == node).any(axis=1)]):
            return 0, None
        listing = self.solved(own[np.argsort(-self.scorer.scores[own], kind="stable")[:LISTED]])
        return len(own), listing.describe(listing.ranked(listing.scorer.matches.slots)[0])

    def ids(self, nodes: NodeNumbers) -> list[str]:
        """Return the sorted ids of some node numbers."""
        return sorted(self.live.ids[node] for node in nodes.tolist())

    def ranked(self, slots: Slots, top: int | None = None) -> list[int]:
        """Sort the match indices `slots` by score, the highest first, and return the first `top`.
        Ties go by node ids, so that the result does not depend on the order of events."""
        scores, nodes = self.scorer.scores, self.scorer.matches.nodes
        if top and top < len(slots):
            slots = slots[scores[slots] >= np.partition(scores[slots], -top)[-top]]
        return sorted(slots.tolist(), key=lambda slot: (-scores[slot], self.ids(nodes[slot])))[:top]

    def ranking(self, top: int | None = None) -> dict[str, Any]:
        """Return what `score --format json` prints, with the `top` matches or all. Every match must
        have been scored."""
        slots = self.scorer.matches.slots
        scores = self.scorer.scores[slots]
        threshold = outlier_threshold(scores, self.settings.deviations)
        return {
            "match_count": len(slots),
            "mean": round(float(scores.mean()), 12) if len(slots) else 0.0,
            "deviation": round(float(scores.std()), 12) if len(slots) else 0.0,
            "threshold": threshold,
            "outlier_count": int((scores > threshold).sum()),
            "attributes": self.values.scaling.report(),
            "matches": list(self._entries(self.ranked(slots, top), threshold)),
        }

    def describe(self, slot: int) -> dict[str, Any]:
        """Return the node ids, score and attribute weights of the match at index `slot`, as a
        JSON-ready dictionary."""
        match = self.scorer.scored(slot)
        weights = match.weights.round(9).tolist()
        return {
            "nodes": self.ids(match.nodes),
            "score": match.score,
            "weights": dict(zip(self.values.scaling.names, weights, strict=False)),
            "sampled": match.sampled,
        }

    def chiefly(self, slot: int) -> str:
        """Return an aside such as " (chiefly load and team)", naming the attributes that weigh most
        in a match's score."""
        weights = self.describe(slot)["weights"]
        named = sorted((n for n in weights if weights[n] >= 0.1), key=weights.get, reverse=True)
        return f" (chiefly {' and '.join(named[:2])})" if named else ""

    def explain(self, slot: int, culprit: int | None = None) -> dict[str, Any]:
        """Return the explanation of a match's score: the node to blame, and the clearest few
        unexpected and missing edges. Without a known `culprit`, the blame goes by the graph as it
        stands."""
        scorer, ids, match = self.scorer, self.live.ids, self.scorer.scored(slot)
        found = explain(scorer.view(self.values.graph), scorer, match)
        blamed, listed = (
            found.blamed if culprit is None else culprit,
            list(found.unexpected[:LISTED]),
        )
        summary = f"Edges around {', '.join(self.ids(match.nodes))} agree with the attributes."
        if blamed is not None:
            summary = (
                f"{ids[blamed]} is most to blame that the edges around "
                f"{', '.join(self.ids(match.nodes))} defy the attributes{self.chiefly(slot)}: "
                f"{len(found.unexpected)} unexpected and {len(found.missing)} missing."
            )
            own = found.unexpected[(found.unexpected == blamed).any(axis=1)]
            if len(own) and not np.isin(blamed, listed):
                listed[-1] = own[0]
        return {
            "summary": summary,
            "blamed": None if blamed is None else ids[blamed],
            "unexpected_edges": [self.ids(pair) for pair in listed],
            "missing_edges": [self.ids(pair) for pair in found.missing[:LISTED]],
            "unexpected_count": len(found.unexpected),
            "missing_count": len(found.missing),
            "neighbourhood_size": len(found.members),
        }

    def _entries(self, slots: list[int], threshold: float) -> Iterator[dict[str, Any]]:
        for slot in slots:
            entry = self.describe(slot)
            entry["outlier"] = entry["score"] > threshold
            yield entry | self.explain(slot) if entry["outlier"] else entry


def _nth_highest(scorer: Scorer, slots: Slots, top: int) -> tuple[Array, float]:
    """Among the matches at the indices `slots`, return a mask of those with an exact score and not
    just a bound, and the `top`-th highest such score, or -inf if there are fewer."""
    exact = (scorer.matches.status[slots] == SCORED) & (scorer.known.cutoffs[slots] >= 0)
    scores = scorer.scores[slots[exact]]
    return exact, float(np.partition(scores, -top)[-top]) if len(scores) >= top else -np.inf
