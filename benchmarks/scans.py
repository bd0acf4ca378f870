"""How good and how fast the search is, and whether its p-values hold."""

import csv
import tracemalloc
from itertools import product

import numpy as np
from scipy import stats

from benchmarks.common import DATA, timed
from benchmarks.greedy import greedy
from graphvigil.files.studies.reading import read_scan_data
from graphvigil.files.studies.settings import OneScan
from graphvigil.runtime.progress import quietly
from graphvigil.scanstats.apdl.model import Model
from graphvigil.scanstats.arrays import map_from
from graphvigil.scanstats.nodes import Nodes
from tests.support.oracles import scans

_PROVEN = {5: (9.825831, 10.122775), 10: (16.356820, 17.263561), 12: (17.875079, 19.080311)}


def _read(name, counts="counts", **choice):
    return read_scan_data(DATA / name / "edges.csv", DATA / name / f"{counts}.csv", **choice)


def _best(nodes, statistic, size, exact=None):
    with timed() as spent:
        best = next(Model.named(statistic).scan(nodes, size).clusters(exact))
    return best, spent.cpu


def leukemia():
    nodes = _read("ny_leukemia")
    _best(nodes, "poisson", 3, 60)
    for size, optima in _PROVEN.items():
        for statistic, optimum in zip(("poisson", "kulldorff"), optima, strict=True):
            proven, seconds = _best(nodes, statistic, size, 60)
            print(
                f"K = {size}, {statistic}: found {_best(nodes, statistic, size)[0].score:.6f} of "
                f"{optimum:.6f}; gap {proven.bound - proven.score:g} after {seconds:.2f} s"
            )
    scan, random = Model.named("kulldorff").scan(nodes, 15), np.random.default_rng(0)
    means = scan.statistic.expected
    plainly = greedy(*nodes.graph, nodes.counts, means, 15)
    print(f"K = 15: {next(scan.clusters()).score:.3f}; greedy growth {plainly:.3f}")
    times = []
    for _ in range(5):
        with timed() as theirs:
            for counts in random.multinomial(round(means.sum()), means / means.sum(), 999):
                greedy(*nodes.graph, counts.astype(float), means, 15)
        with timed() as ours:
            scan.null_scores(np.inf, 999, 0, quietly)
        times.append((ours.cpu, theirs.cpu, ours.cpu / theirs.cpu))
    print("999 replicates: {:.2f} s, greedy {:.2f} s, ratio {:.1f}".format(*np.median(times, 0)))


def search():
    """The default search as a share of the exact one, or of its bound where that is unproven."""
    for nodes, most in ((14, 5), (200, 8)):
        shares = []
        for problem in scans.problems(630, nodes, most):
            best = problem.found(exact=True, time_limit=5)
            if best and best["score"] > 0:
                found = problem.found() or {"score": 0}
                shares.append((found["score"] / best["score"], best["optimal"]))
        ratios, proven = np.array(shares).T
        print(
            f"{nodes} nodes, K = {most}: {ratios.mean():.2%} on average, the optimum in "
            f"{np.mean(ratios > 1 - 1e-9):.1%} of {len(ratios)}; {proven.mean():.1%} were proven"
        )


def water():
    with (DATA / "water/truth.csv").open() as file:
        truth = list(csv.DictReader(file))
    results = []
    for noise, hour in [(2, 3), *product((2, 4, 6, 8, 10), (3, 4, 5))]:  # the first one compiles
        nodes = _read(
            "water", f"counts_noise_{noise:02}", time=hour, settings=OneScan(baseline=0.5)
        )
        best, seconds = _best(nodes, "poisson", None)
        found = {nodes.ids[node] for node in best.nodes}
        plume = {row["node"] for row in truth if row["time"] == str(hour)}
        results.append((best.score, 2 * len(found & plume) / (len(found) + len(plume)), seconds))
    print("mean score {:.2f}, F-measure {:.3f}, {:.2f} s".format(*np.mean(results[1:], axis=0)))


def sums():
    for name, optimum in (("lymphoma", 70.166), ("hcmv", 7.554), ("mice_1", 544.948)):
        nodes = _read(f"connected_sum/{name}")
        proven, longer = _best(nodes, "sum", None, 60)
        best, seconds = _best(nodes, "sum", None)
        print(
            f"{name}: {best.score / optimum:.2%} of the optimum in {seconds:.2f} s; "
            f"exact {proven.score:.3f}, gap {proven.bound - proven.score:g}, in {longer:.1f} s"
        )


def maps():
    """Square grids with Poisson(2) counts. Memory is the peak of the search's own arrays."""
    for side, size in product((20, 316, 1000), (15, None)):
        grid = np.arange(side * side).reshape(side, side)
        ends = [np.c_[grid[:, 1:].flat, grid[:, :-1].flat], np.c_[grid[1:].flat, grid[:-1].flat]]
        counts = np.random.default_rng(0).poisson(2, grid.size).astype(float)
        graph = map_from(np.concatenate(ends), grid.size)
        nodes = Nodes([""] * grid.size, graph, counts, np.full(grid.size, 2.0))
        tracemalloc.start()
        seconds, peak = _best(nodes, "poisson", size)[1], tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        if side > 20:
            print(f"{grid.size:,} nodes, size limit {size}: {seconds:.2f} s, {peak / 1e6:.0f} MB")


def uniform():
    for statistic in scans.NULLS:
        values = scans.null_p_values(statistic, 1000, 39)
        shares = ", ".join(f"{np.mean(values <= level):.3f}" for level in (0.05, 0.1, 0.25, 0.5))
        counts = np.bincount(np.ceil(values * 10 - 1e-9).clip(1).astype(int) - 1, minlength=10)
        fit = stats.chisquare(counts).pvalue
        print(f"{statistic}: at or below 0.05, 0.1, 0.25, 0.5: {shares}; χ² by tenths {fit:.2f}")
