"""A standing template: gathers the graph's changes, and on request brings its scores up to date."""

from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphvigil.kernels import Array, kernel
from graphvigil.scoring.arrays import distinct
from graphvigil.scoring.explanation import explain
from graphvigil.scoring.matches import FREE, SCORED
from graphvigil.scoring.scorer import Changes, Scorer, Work, outlier_threshold
from graphvigil.scoring.solving import Progress, Solver, quietly
from graphvigil.stream.detectors.subgraph.settings import ScoreSettings
from graphvigil.stream.detectors.subgraph.values import ScaledValues
from graphvigil.stream.graph.edges import EdgeJournal
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.graph.reading import node_reader

_NO_NODES = np.empty(0, np.int32)
_LISTED = 10
_BULK, _MANY = 100_000, 1000
"""A tick with more changes is a load, in which no single update tipped anything. For the second
number, they must also come to half of the graph."""


class StandingQuery:
    """A template's matches and their scores, in a copy of the live graph.

    `take` gathers what has changed since the last time. `match` and `score` then follow that, and
    may run on another thread.
    """

    def __init__(
        self, live: LiveGraph, values: ScaledValues, settings: ScoreSettings, solver: Solver
    ) -> None:
        self.live, self.values, self.settings = live, values, settings
        self.scorer = Scorer(
            settings.template, settings.c, settings.max_neighbourhood, settings.max_matches, solver
        )
        self.changes = Changes(np.empty((0, 3), np.int32), _NO_NODES, _NO_NODES, _NO_NODES)
        """What `take` last gathered."""
        u, v = live.edges.adjacency.edges().astype(np.int64).T
        self._flips = array("q", (u << 32 | v << 1 | 1).tobytes())
        """Each edge that appeared or vanished, packed as u << 32 | v << 1 | appeared."""
        self._touched: list[Array] = []
        self._revalued: list[Array] = []
        self._witness = 0
        if live.numbers:
            self._note_nodes(np.flatnonzero(live.present()).astype(np.int32))
        live.edge_listeners.append(self._note_edges)
        live.node_listeners.append(self._note_nodes)
        values.listeners.append(self._revalued.append)

    def close(self) -> None:
        """Stop listening to the graph."""
        self.live.edge_listeners.remove(self._note_edges)
        self.live.node_listeners.remove(self._note_nodes)
        self.values.close()

    @property
    def pending(self) -> bool:
        """Whether the graph has changed since the last `take`."""
        return bool(self._flips or self._touched or any(map(len, self._revalued)))

    def take(self) -> None:
        """Gather the graph's changes, for `match` to follow."""
        self.values.refresh()
        template, touched = self.settings.template, _drain(self._touched)
        roles = template.playable(node_reader(self.live, touched), len(touched))
        self.changes = Changes(self._net_flips(), _drain(self._revalued), touched, roles)

    def match(self, progress: Progress = quietly) -> Array:
        """Follow the changes that were taken. Returns the slots of the new matches."""
        self.values.graph.adjacency.apply(self.changes.edges)
        return self.scorer.match(self.values.graph, self.changes, progress)

    def score(self, progress: Progress = quietly) -> Work:
        """Solve the LPs that `match` has left dirty."""
        return self.scorer.score(self.values.graph, progress)

    def unaffected(self) -> Array:
        """The slots whose scores no pending change can have touched."""
        matches, adjacency = self.scorer.matches, self.values.graph.adjacency
        flips, changed = np.frombuffer(self._flips, np.int64), np.zeros(self.live.capacity, bool)
        for nodes in (flips >> 32, flips >> 1 & 0x7FFFFFFF, *self._revalued, *self.values.touched):
            changed[nodes] = True
        if changed.any():
            edges = adjacency.edges()
            changed[edges[changed[edges].any(axis=1)]] = True
        slots = np.flatnonzero(matches.status == SCORED)
        return slots[~changed[matches.nodes[slots]].any(axis=1)]

    def adopt(self, nodes: Array, results: list[Array]) -> None:
        """Match a restored graph, and take those matches' results as they were."""
        self.take()
        self.match()
        slots = self.scorer.matches.slots_of(nodes)
        if len(slots):
            self.scorer.adopt(slots[slots >= 0], [column[slots >= 0] for column in results])

    def blindness(self) -> str | None:
        """A sentence on why no match can score above 0, if there are matches and that is so."""
        if not len(self.scorer.matches):
            return None
        why, graph = self.values.blindness(), self.values.graph
        if not (why or self._sighted()):
            complete = graph.complete[: len(graph.adjacency.rows)][graph.adjacency.degrees > 0]
            if complete.mean() < 0.5:
                why = f"most nodes lack a value for one of {', '.join(self.values.scaling.names)}"
        return why and f"No match can stand out, because {why}."

    def _sighted(self) -> bool:
        """Whether some score is not 0. The last such match usually still is one."""
        scores, status = self.scorer.scores, self.scorer.matches.status
        if not (scores[self._witness] and status[self._witness] != FREE):
            self._witness = int(np.argmax((scores != 0) & (status != FREE)))
        return bool(scores[self._witness] and status[self._witness] != FREE)

    def ids(self, nodes: Array) -> list[str]:
        """The ids of some nodes, sorted."""
        return sorted(self.live.ids[node] for node in nodes.tolist())

    def ranked(self, slots: Array, top: int | None = None) -> list[int]:
        """Highest score first. Ties go by node ids, so that the order of events does not show."""
        scores, nodes = self.scorer.scores, self.scorer.matches.nodes
        if top and top < len(slots):
            slots = slots[scores[slots] >= np.partition(scores[slots], -top)[-top]]
        return sorted(slots.tolist(), key=lambda slot: (-scores[slot], self.ids(nodes[slot])))[:top]

    def ranking(self, top: int | None = None) -> dict[str, Any]:
        """The result of `score`: the `top` matches, or all of them."""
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
        """A match's nodes, score and weights."""
        scorer = self.scorer
        weights = scorer.weights[slot].round(9).tolist() if scorer.has_pairs(slot) else []
        return {
            "nodes": self.ids(scorer.matches.nodes[slot]),
            "score": float(scorer.scores[slot]),
            "weights": dict(zip(self.values.scaling.names, weights, strict=False)),
            "sampled": scorer.sampled(slot),
        }

    def explain(self, slot: int) -> dict[str, Any]:
        """Why a match scores as it does. Lists hold the clearest few, the clearest first."""
        found, ids = explain(self.values.graph, self.scorer, slot), self.live.ids
        weights = self.describe(slot)["weights"]
        named = sorted((n for n in weights if weights[n] >= 0.1), key=weights.get, reverse=True)
        summary = f"Edges around {', '.join(self.ids(self.scorer.matches.nodes[slot]))} "
        if found.blamed is None:
            summary += "agree with the attributes."
        else:
            chiefly = f" (chiefly {' and '.join(named[:2])})" if named else ""
            summary += (
                f"defy the attributes{chiefly}: "
                f"{len(found.unexpected)} unexpected and {len(found.missing)} missing, "
                f"with {ids[found.blamed]} most to blame."
            )
        listed = list(found.unexpected[:_LISTED])
        if found.blamed is not None and not np.isin(found.blamed, listed):
            listed[-1] = next(pair for pair in found.unexpected if found.blamed in pair)
        return {
            "summary": summary,
            "blamed": None if found.blamed is None else ids[found.blamed],
            "unexpected_edges": [self.ids(pair) for pair in listed],
            "missing_edges": [self.ids(pair) for pair in found.missing[:_LISTED]],
            "unexpected_count": len(found.unexpected),
            "missing_count": len(found.missing),
            "neighbourhood_size": len(found.members),
        }

    def recent_updates(self, slot: int) -> list[dict[str, Any]]:
        """The changes of the last tick that lie in a match's neighbourhood, as events."""
        adjacency, nodes = self.values.graph.adjacency, self.scorer.matches.nodes[slot]
        near = np.concatenate([adjacency.neighbours(node) for node in nodes])
        changes = self.changes
        changed = len(changes.edges) + len(changes.revalued)
        if changed > _BULK or (changed > _MANY and 4 * changed > adjacency.degrees.sum()):
            return []
        edges = changes.edges
        inside, own = np.isin(edges[:, :2], near), np.isin(edges[:, :2], nodes).any(axis=1)
        edges = np.concatenate([edges[own], edges[inside.all(axis=1) & ~own]])
        revalued = np.intersect1d(np.union1d(changes.revalued, changes.recast), near)
        ordered = revalued[np.argsort(~np.isin(revalued, nodes), kind="stable")]
        updates: list[dict[str, Any]] = [
            {"op": "node", "id": self.live.ids[node]} for node in ordered[:_LISTED]
        ]
        for edge in edges[:_LISTED]:
            source, target = self.ids(edge[:2])
            op = "edge" if edge[2] else "remove_edge"
            updates.append({"op": op, "source": source, "target": target})
        return updates

    def _entries(self, slots: list[int], threshold: float) -> Iterator[dict[str, Any]]:
        for slot in slots:
            entry = self.describe(slot)
            entry["outlier"] = entry["score"] > threshold
            yield entry | self.explain(slot) if entry["outlier"] else entry

    def _note_nodes(self, nodes: Array) -> None:
        self._touched.append(nodes if self.settings.template.selective else _NO_NODES)

    def _note_edges(self, journal: EdgeJournal) -> None:
        if len(journal.flips):
            u, v, added = journal.flips[:, :3].astype(np.int64).T
            self._flips.frombytes((u << 32 | v << 1 | added).tobytes())

    def _net_flips(self) -> Array:
        flips, self._flips = np.frombuffer(self._flips, np.int64), array("q")
        flips.sort()
        return _net(flips)


@kernel
def _net(flips: Array) -> Array:
    """From sorted flips, the pairs that have changed, as `Changes.edges`. Overwrites `flips`."""
    count, removals, balance = 0, 0, 0
    for i in range(len(flips)):
        pair = flips[i] >> 1
        balance += 2 * (flips[i] & 1) - 1
        if balance and (i + 1 == len(flips) or flips[i + 1] >> 1 != pair):
            flips[count] = pair << 1 | (balance > 0)
            count, removals, balance = count + 1, removals + (balance < 0), 0
    edges, rows = np.empty((count, 3), np.int32), np.array([0, removals])
    for flip in flips[:count]:
        row = rows[flip & 1]
        edges[row, 0], edges[row, 1], edges[row, 2] = flip >> 32, (flip >> 1) & 0x7FFFFFFF, flip & 1
        rows[flip & 1] += 1
    return edges


def _drain(batches: list[Array]) -> Array:
    nodes = distinct(_NO_NODES, *batches)
    batches.clear()
    return nodes
