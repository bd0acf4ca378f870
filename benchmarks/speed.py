"""Scoring on real graphs."""

import copy
import os
import random
import subprocess
import sys

import numpy as np
from ortools.linear_solver.python import model_builder_helper as glop
from scipy import sparse

from benchmarks.common import DATA, events_of, peak_megabytes, scored, timed
from graphvigil import Monitor
from graphvigil.scoring.matches import DIRTY, NEW, SCORED
from graphvigil.scoring.solving import Solver
from graphvigil.stream.detectors.subgraph.query import StandingQuery
from graphvigil.stream.detectors.subgraph.settings import ScoreSettings
from graphvigil.stream.detectors.subgraph.values import ScaledValues
from graphvigil.stream.events.schema import Edge, Node, RemoveEdge
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.service.warmup import warm_up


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


def scoring():
    warm_up(True, [], lambda: None)
    files = [f"--{name}={DATA / 'four_area' / name}.csv" for name in ("nodes", "edges")]
    command = [sys.executable, "-m", "graphvigil", "score", *files, "--template=triangle"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    cpu = usage.ru_utime + usage.ru_stime

    events = events_of("four_area")
    with timed() as loaded:
        query = scored(events)
    graph, matches = query.values.graph, query.scorer.matches
    sample = np.random.default_rng(0).choice(matches.slots, 1000, replace=False)
    scores, times = np.array([printed_lp(graph, matches.nodes[slot]) for slot in sample]).T
    printed = times.mean() * len(matches)
    print(f"LP as printed: {times.mean() * 1000:.1f} ms a triangle, so {printed:.0f} s in all")
    print(
        f"  largest difference in score: {np.abs(scores - query.scorer.scores[sample]).max():.1e}"
    )
    print(
        f"Building, matching, scoring: {loaded.cpu:.1f} s of CPU, ratio {printed / loaded.cpu:.0f}"
    )
    print(f"`score`, start to exit: {cpu:.1f} s of CPU, ratio {printed / cpu:.0f}")
    print(f"  {peak_megabytes(usage):.0f} MB")

    walls = {1: [], 2: []}
    for workers in (1, 2) * 3:
        query.scorer.solver, query.scorer.weights[:] = Solver(workers), 0
        matches.status[matches.slots] = DIRTY
        with timed() as spent:
            work = query.score()
        walls[workers].append(spent.wall)
    one, two = np.median(walls[1]), np.median(walls[2])
    print(f"{work.dirtied:,} distinct LPs, {work.solved:,} solved by GLOP")
    print(f"Scoring alone: {one:.1f} s on one core, {two:.1f} s on two, ratio {one / two:.2f}")


def _copies(events, count):
    yield from events
    for number in range(1, count):
        for event in map(copy.copy, events):
            if isinstance(event, Node):
                event.id = f"{number}/{event.id}"
            else:
                event.source, event.target = f"{number}/{event.source}", f"{number}/{event.target}"
            yield event


def updates():
    """500 random edges are each deleted and put back, as events, with a tick after each."""
    warm_up(True, [], lambda: None)
    events = events_of("four_area")
    edges = random.Random(0).sample([e for e in events if isinstance(e, Edge)], 500)
    means = []
    for copies in (1, 10):
        monitor = Monitor({"detectors": [{"name": "d", "subgraph": {"template": "triangle"}}]})
        core = monitor._replay.core
        core.start_from(_copies(events, copies))
        with timed() as full:
            monitor.tick()
        detector, times = core.subgraphs[0], []
        dirtied, solved = detector.dirtied, detector.solved
        for edge in edges:
            for kind in (RemoveEdge, Edge):
                with timed() as spent:
                    core.apply(kind(edge.source, edge.target, time=0.0))
                    monitor.tick()
                times.append(spent.cpu)
        dirtied, solved = detector.dirtied - dirtied, detector.solved - solved
        means.append(np.mean(times))
        median, high = np.percentile(times, [50, 99]) * 1000
        print(
            f"{copies} x four_area: full scoring {full.cpu:.1f} s of CPU; "
            f"an update {means[-1] * 1000:.1f} ms (1/{full.cpu / means[-1]:.0f}), "
            f"median {median:.1f} ms, 99th percentile {high:.0f} ms; "
            f"{dirtied / len(times):.0f} LPs dirtied, {1 - solved / dirtied:.0%} settled unsolved"
        )
    print(f"Ten copies cost {means[1] / means[0]:.2f} times as much an update")


def yeast():
    warm_up(True, [], lambda: None)
    live = LiveGraph()
    values = ScaledValues(live, None, ())
    query = StandingQuery(live, values, ScoreSettings(template="triangle"), Solver())
    for event in events_of("yeast"):
        event.time = 0.0
        live.apply(event)
    live.flush()
    query.match()
    matches = query.scorer.matches
    sample = np.random.default_rng(0).choice(matches.slots, 500, replace=False)
    matches.status[np.isin(matches.status, (NEW, DIRTY))] = SCORED
    matches.status[sample] = DIRTY
    with timed() as ours:
        query.score()
    print(
        f"500 of {len(matches):,} triangles, {len(values.scaling.names)} attributes: "
        f"{ours.cpu:.1f} s of CPU, {peak_megabytes():.0f} MB"
    )
    few = sample[:10]
    query.scorer.weights[:], matches.status[few] = 0, DIRTY
    with timed() as ours:
        query.score()
    scores, times = np.array([printed_lp(values.graph, matches.nodes[slot]) for slot in few]).T
    print(
        f"The first 10: {ours.cpu:.1f} s, as printed {times.sum():.0f} s, ratio "
        f"{times.sum() / ours.cpu:.0f}; largest difference in score "
        f"{np.abs(scores - query.scorer.scores[few]).max():.1e}"
    )
