"""Keeps a template's matches up to date in the outlier detector's own copy of the graph."""

from array import array
from functools import partial
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import kernel
from graphvigil.runtime.progress import Progress, quietly
from graphvigil.scoring.arrays import distinct
from graphvigil.scoring.outliers.changes import Recent
from graphvigil.scoring.outliers.lp.solving import Solver
from graphvigil.scoring.outliers.matches import Slots
from graphvigil.scoring.outliers.scorer import Scorer
from graphvigil.scoring.outliers.shared_nodes import turning
from graphvigil.scoring.outliers.staleness import Known
from graphvigil.stream.detectors.matching.narrowing import Narrowing
from graphvigil.stream.detectors.matching.settings import ScoreSettings
from graphvigil.stream.detectors.outliers.records import QueryRecord
from graphvigil.stream.detectors.outliers.values import ScaledValues
from graphvigil.stream.graph.edges import EdgeJournal
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.graph.reading import node_reader

_NO_NODES = np.empty(0, np.int32)


class PendingChanges(NamedTuple):
    """The changes of the live graph that have yet to be applied to an outlier detector's own copy
    of it. They are applied in the order of these fields."""

    revalued: NodeNumbers = _NO_NODES
    """Nodes whose scaled values changed."""
    recast: Array = _NO_NODES
    """Nodes that may now fit other roles of the template. `roles` has those, as a bit mask for
    each."""
    roles: Array = np.empty(0, np.uint8)
    edges: Array = np.empty((0, 3), np.int32)
    """Rows of (u, v, 1 if added or 0 if removed), each pair at most once, removals first."""


class StandingQuery:
    """A template's matches in a copy of the live graph, with their scores or bounds on them.

    `take` gathers the live graph's changes on the engine's thread. All else may run on another. A
    template with directions, types or conditions on edges gets its matches from the `narrowing`.
    """

    def __init__(
        self,
        live: LiveGraph,
        values: ScaledValues,
        settings: ScoreSettings,
        solver: Solver,
        narrowing: Narrowing | None = None,
    ) -> None:
        self._narrowing = narrowing
        self.live, self.values, self.settings, self.graph = live, values, settings, values.graph
        self.scorer = Scorer(
            settings.template, settings.c, settings.max_neighbourhood, settings.max_matches, solver
        )
        self.recent = Recent()
        """The graph's changes since the caller last cleared this, from which culprits are named.
        The first load is left out."""
        self._backlog = PendingChanges()
        u, v = live.edges.adjacency.edges().astype(np.int64).T
        self._flips = array("q", (u << 32 | v << 1 | 1).tobytes())
        """Each edge that appeared or vanished, packed as u << 32 | v << 1 | appeared."""
        self._touched: list[Array] = []
        self._witness = 0
        self._note_nodes(np.flatnonzero(live.present()).astype(np.int32))
        live.edge_listeners.append(self._note_edges)
        live.node_listeners.append(self._note_nodes)

    def close(self) -> None:
        """Stop listening to the graph."""
        self.live.edge_listeners.remove(self._note_edges)
        self.live.node_listeners.remove(self._note_nodes)
        self.values.close()

    @property
    def pending(self) -> bool:
        """Whether the live graph has changes that `take` has not yet collected for the outlier
        detector's own copy of it."""
        narrowed = self._narrowing is not None and self._narrowing.pending
        return bool(self._flips) or self.values.pending or narrowed

    @property
    def following(self) -> bool:
        """Whether some changes gathered from the live graph have yet to be applied to the
        detector's copy of the graph and its matches."""
        return any(map(len, self._backlog)) or bool(self._narrowing and self._narrowing.following)

    def take(self) -> str | None:
        """Collect the live graph's changes since the last call, for `follow` to apply to the
        detector's copy. The previous changes must have been applied. Return the reason if the
        attributes' scales were fitted again, or else None."""
        refresh, touched = self.values.refresh(), distinct(_NO_NODES, *self._touched)
        roles = self.settings.template.playable(node_reader(self.live, touched), len(touched))
        flips, self._flips, self._touched = np.frombuffer(self._flips, np.int64), array("q"), []
        flips.sort()
        if self._narrowing:
            self._narrowing.take()
        self._backlog = PendingChanges(refresh.revalued, touched, roles, _net(flips))
        if len(self.scorer.matches) or self.graph.adjacency.degrees.any():
            moves = refresh.moves.reshape(len(refresh.moved), self.graph.values.shape[1])
            self.recent = self.recent.then(Recent(self._backlog.edges, refresh.moved, moves))
        return refresh.refitted

    def follow(self, work: float = np.inf, progress: Progress = quietly) -> Slots:
        """Apply the live graph's pending changes to the outlier detector's own copy of it, and
        update the matches, with about that much `work` for each kind of change. Return the indices
        of the new matches. Once this has raised `TooManyMatches`, the object is of no more use."""
        scorer, graph, pause = self.scorer, self.graph, partial(progress, 0, 0)
        revalued, recast, roles, edges = self._backlog
        scorer.view(graph)
        if len(revalued := revalued[~scorer.shared[revalued]]):
            revalued = revalued[scorer.revalue(graph, revalued, work) :]
        if len(recast) and not len(revalued):
            degrees = graph.adjacency.degrees[recast]
            costs = 20 * degrees * (degrees / 2 + 4) ** (self.settings.template.size - 2)
            done = int(costs.cumsum().searchsorted(work)) + 1
            scorer.matcher.recast(graph.adjacency, recast[:done], roles[:done], pause)
            recast, roles = recast[done:], roles[done:]
        while len(edges) and not len(revalued) and not len(recast):
            some, edges = edges[: (done := scorer.relink(graph, edges, work))], edges[done:]
            scorer.matcher.follow(graph.adjacency, some, pause)
            if work < np.inf:
                break
        self._backlog = PendingChanges(revalued, recast, roles, edges)
        while self._narrowing and self._narrowing.following and not any(map(len, self._backlog)):
            self._narrowing.follow(scorer.matches, self.live.numbers)
            if work < np.inf:
                break
        return scorer.admit()

    def find_shared(self) -> None:
        """Leave the nodes that are linked to much of the graph out of the scores, and take back
        those that no longer are."""
        if len(nodes := turning(self.graph.adjacency, self.scorer.shared)):
            self.scorer.shared[nodes] ^= True
            self.scorer.revalue(self.graph, nodes.astype(np.int32))

    def blindness(self) -> str | None:
        """Return a sentence on why no match can score above 0, or None if one can or there are no
        matches."""
        if not len(self.scorer.matches):
            return None
        why, graph = self.values.blindness(), self.graph
        if not (why or self._sighted()):
            complete = graph.complete[: len(graph.adjacency.rows)][graph.adjacency.degrees > 0]
            if complete.mean() < 0.5:
                why = f"most nodes lack a value for one of {', '.join(self.values.scaling.names)}"
            elif (self.scorer.known.cutoffs[self.scorer.matches.slots] < 0).all():
                node = min(self.live.ids[n] for n in np.flatnonzero(self.scorer.shared))
                why = f"each holds a node that is linked to much of the graph, such as {node}"
        return why and f"No match can stand out, because {why}."

    def record(self, slots: Slots) -> QueryRecord:
        """Return the detector's copy of the graph, its pending changes, and its matches and scores,
        as a record for a checkpoint. The matches are in the order of the indices `slots`."""
        scorer, recent = self.scorer, self.recent
        return QueryRecord(
            values=self.values.record(),
            edges=self.graph.adjacency.edges(),
            roles=scorer.matcher.roles.copy(),
            shared=np.flatnonzero(scorer.shared),
            flips=np.array(self._flips, np.int64),
            touched=distinct(_NO_NODES, *self._touched),
            backlog=self._backlog._asdict(),
            recent={"edges": recent.edges, "nodes": recent.nodes, "moves": recent.moves},
            nodes=scorer.matches.nodes[slots],
            status=scorer.matches.status[slots],
            known={name: column[slots] for name, column in scorer.known._asdict().items()},
        )

    def restore(self, record: QueryRecord) -> Array:
        """Load a saved copy of the graph with its matches and scores, which must be for the same
        template and graph. Return the matches' indices in the scorer's arrays."""
        scorer, adjacency = self.scorer, self.graph.adjacency
        self.values.restore(record.values)
        adjacency.apply(np.insert(record.edges, 2, 1, axis=1))
        self._flips, self._touched = array("q", record.flips.tobytes()), [record.touched]
        self._backlog, self.recent = PendingChanges(**record.backlog), Recent(**record.recent)
        scorer.view(self.graph)
        scorer.shared[record.shared] = True
        slots = scorer.matcher.restore(adjacency, record.roles, record.nodes)
        scorer.admit()
        if record.known["weights"].shape[1] == self.graph.values.shape[1]:
            scorer.matches.status[slots] = record.status
            for column, rows in zip(scorer.known, Known(**record.known), strict=True):
                column[slots] = rows
        return slots

    def _sighted(self) -> bool:
        """Return whether any current match has an outlier score, or an upper bound on it, above 0.
        The match that had one last time is checked first, since it usually still does."""
        scores, status = self.scorer.scores, self.scorer.matches.status
        if not (scores[self._witness] and status[self._witness]):
            self._witness = int(np.argmax((scores != 0) & (status != 0)))
        return bool(scores[self._witness] and status[self._witness])

    def _note_nodes(self, nodes: NodeNumbers) -> None:
        if self.settings.template.selective:
            self._touched.append(nodes)

    def _note_edges(self, journal: EdgeJournal) -> None:
        if len(journal.flips):
            u, v, added = journal.flips[:, :3].astype(np.int64).T
            self._flips.frombytes((u << 32 | v << 1 | added).tobytes())


@kernel
def _net(flips: Array) -> Array:
    """Return the node pairs that were linked or unlinked on balance, as rows of (u, v, 1 if
    linked), the removals first. `flips` has each change as u << 32 | v << 1 | linked, sorted, and
    is overwritten."""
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
