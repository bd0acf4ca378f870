"""Scoring all matches of real graphs."""

import os
import subprocess
import sys

import numpy as np
from ortools.linear_solver.python import model_builder_helper as glop
from scipy import sparse

from benchmarks.common import files_of, peak_megabytes, scored, timed
from benchmarks.graphs.ticks import triangles, warm
from graphvigil.files.tables.events import graph_batches
from graphvigil.scoring.outliers.lp.solving import Solver
from graphvigil.scoring.outliers.matches import DIRTY
from graphvigil.stream.detectors.matching.settings import ScoreSettings
from graphvigil.stream.detectors.outliers.query import StandingQuery
from graphvigil.stream.detectors.outliers.values import ScaledValues
from graphvigil.stream.graph.live import LiveGraph, as_starting
from tests.support.engines import engine_of


def printed_lp(graph, match):
    """The LP as the paper prints it, in GLOP with its defaults. Returns score and solving time."""
    nodes = np.unique(np.concatenate([graph.adjacency.neighbours(node) for node in match]))
    first, second = np.triu_indices(len(nodes), 1)
    linked = np.array([np.isin(nodes, graph.adjacency.neighbours(n)) for n in nodes])[first, second]
    if linked.all():
        return 0.0, 0.0
    x = np.minimum(np.abs(graph.values[nodes[first]] - graph.values[nodes[second]]), 1)
    pairs, size = x.shape
    k = min(pairs / 100, linked.sum() / 2, (~linked).sum() / 2) * (1 + 1e-6)
    left = np.c_[np.where(linked[:, None], x, -x), -1.0 * linked, ~linked]
    last = np.r_[np.ones(size), 0, 0][None]
    matrix = sparse.csr_matrix(sparse.bmat([[left, -sparse.eye(pairs)], [last, None]]))
    model, solver = glop.ModelBuilderHelper(), glop.ModelSolverHelper("glop")
    with timed() as spent:
        model.fill_model_from_sparse_data(
            np.r_[np.zeros(size), -np.inf, -np.inf, np.zeros(pairs)],
            np.full(size + 2 + pairs, np.inf),
            np.r_[np.zeros(size), 1, -1, np.full(pairs, 1 / k)],
            np.r_[np.full(pairs, -np.inf), 1],
            np.r_[np.zeros(pairs), 1],
            matrix,
        )
        solver.solve(model)
    return solver.variable_value(size) - solver.variable_value(size + 1), spent.cpu


def _command(name, *options):
    """The resources that `graphvigil score` uses, from start to exit."""
    nodes, edges = files_of(name)
    command = [sys.executable, "-m", "graphvigil", "score", f"--nodes={nodes}", f"--edges={edges}"]
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([*command, "--template=triangle", *options], **silent)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    return usage.ru_utime + usage.ru_stime, peak_megabytes(usage)


def _as_printed(listing, count):
    """The CPU time that the LP as printed would take for all matches, from that many."""
    scorer = listing.scorer
    sample = np.random.default_rng(0).choice(scorer.matches.slots, count, replace=False)
    graph, nodes = listing.values.graph, scorer.matches.nodes
    scores, times = np.array([printed_lp(graph, nodes[slot]) for slot in sample]).T
    total = times.mean() * len(scorer.matches)
    print(f"LP as printed: {times.mean() * 1000:.1f} ms a triangle, so {total:.0f} s in all")
    print(f"  largest difference in score: {np.abs(scores - scorer.scores[sample]).max():.1e}")
    return total


def scoring():
    """four_area, from its files."""
    warm()
    nodes, edges = files_of("four_area")
    with timed() as watching:
        monitor = triangles({"nodes": nodes, "edges": edges})
        monitor.tick()
    with timed() as exact:
        listing = scored(nodes, edges)
    printed, (cpu, megabytes) = _as_printed(listing, 1000), _command("four_area")
    for work, spent in (
        ("A detector, until all outliers are known", watching.cpu),
        ("Every score", exact.cpu),
        (f"`score`, start to exit, in {megabytes:.0f} MB", cpu),
    ):
        print(f"{work}: {spent:.2f} s of CPU, ratio {printed / spent:.0f}")
    detector, threshold = engine_of(monitor).detectors["d"], listing.ranking(1)["threshold"]
    print(
        f"The detector's threshold is {detector.threshold / threshold - 1:+.1%} off the exact one; "
        f"GLOP solved {detector.work.solved:,} LPs for it"
    )

    walls, scorer = {}, listing.scorer
    for workers in (1, 2):
        scorer.solver, scorer.known.weights[:] = Solver(workers), 0
        scorer.matches.status[scorer.matches.slots] = DIRTY
        with timed() as spent:
            work = scorer.score(listing.values.graph)
        walls[workers] = spent.wall
    print(f"Every score takes {work.dirtied:,} distinct LPs, {work.solved:,} solved by GLOP")
    print(f"Two cores are {walls[1] / walls[2]:.2f} times as fast as one")


def dense():
    """uci_messages, whose neighbourhoods are large."""
    warm()
    cpu, megabytes = _command("uci_messages", "--all")
    printed = _as_printed(scored(*files_of("uci_messages")), 10)
    print(f"`score --all`: {cpu:.1f} s of CPU in {megabytes:.0f} MB, ratio {printed / cpu:.0f}")


def yeast(count=500):
    warm()
    live = LiveGraph()
    query = StandingQuery(
        live, ScaledValues(live, None), ScoreSettings(template="triangle"), Solver()
    )
    for batch in graph_batches(*files_of("yeast")):
        live.apply(live.number(as_starting(batch)))
    query.take()
    query.follow()
    graph, scorer = query.graph, query.scorer
    sample = np.random.default_rng(0).choice(scorer.matches.slots, 500, replace=False)
    for some in (sample[:1], sample[:count], sample[:10]):
        twin = scorer.twin(some)
        with timed() as ours:
            twin.score(graph)
        print(f"{len(some)} of {len(scorer.matches):,} triangles: {ours.cpu:.1f} s of CPU")
    scores, times = np.array([printed_lp(graph, nodes) for nodes in twin.matches.nodes]).T
    print(
        f"Those as printed: {times.sum():.0f} s, ratio {times.sum() / ours.cpu:.0f}; largest "
        f"difference in score {np.abs(scores - twin.scores).max():.1e}"
    )
