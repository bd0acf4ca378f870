"""Circles, and scans over time: their speed, and whether their p-values hold."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import stats

import graphvigil
from benchmarks.common import DATA, timed
from graphvigil.files.studies.reading import read_scan_data
from graphvigil.runtime.progress import quietly
from graphvigil.scanstats.apdl.model import Model, compile_model
from graphvigil.scanstats.intervals import Intervals
from graphvigil.scanstats.search import Search
from tests.support.oracles import studies
from tests.support.oracles.scans import Case
from tests.support.programs.broker import ROOT
from tests.support.running import cli


class _OneByOne(Search):
    """Scores every circle of every replicate."""

    def sweeps(self, statistic):
        return False


def circles():
    folder, model = DATA / "ny_leukemia", compile_model(studies.CIRCLES)
    nodes = read_scan_data(*(folder / f"{name}.csv" for name in ("edges", "counts", "nodes")))

    def run(plainly):
        with timed() as spent:
            scan = model.scan(nodes)
            if plainly:
                scan.search = _OneByOne(scan.search.space, scan.search.terms, scan.search.shapes)
            scores = [next(scan.clusters()).score, *scan.null_scores(np.inf, 999, 0, quietly)]
        return spent.cpu, scores

    times = []
    for _ in range(4):
        (theirs, slow), (ours, fast) = run(True), run(False)
        assert np.allclose(slow, fast, rtol=1e-9)
        times.append((ours, theirs, theirs / ours))
    print("swept {:.2f} s, one by one {:.2f} s, ratio {:.1f}".format(*np.median(times[1:], 0)))


def over_time():
    """The tenth is the counties nearest to Chicago. The first run of each compiles."""
    names, ids = (
        ("nodes", "edges", "counts"),
        dict.fromkeys(["id", "source", "target", "node"], str),
    )
    whole = {name: pd.read_csv(DATA / f"us_covid/{name}.csv", dtype=ids) for name in names}
    nodes, edges, counts = whole.values()
    near = nodes.loc[np.hypot(nodes.lat - 41.8, nodes.lon + 87.7).nsmallest(314).index]
    inside = edges.source.isin(near.id) & edges.target.isin(near.id)
    tenth = {"nodes": near, "edges": edges[inside], "counts": counts[counts.node.isin(near.id)]}
    searches = {"connected": {}, "circles to 100 km": {"model": studies.CIRCLES, "max_radius": 100}}
    for name, search in searches.items():
        seconds = []
        for tables, replicates in (tenth, 20), (tenth, 0), (tenth, 999), (whole, 999):
            with timed() as spent:
                graphvigil.scan(
                    **tables, **search, over_time=True, period="1w", replicates=replicates
                )
            seconds.append(spent.cpu)
        _, plain, small, large = seconds
        print(
            f"{name}: a tenth {small:.1f} s, which is {small / plain:.1f} times the {plain:.2f} s "
            f"with no replicates; all {large:.1f} s, or {large / small:.1f} times the tenth"
        )


def new_mexico():
    """SaTScan's study in a process that has done it before. The baseline only draws the replicates'
    cases by census and county, with NumPy's multinomial."""
    folder, model = DATA / "new_mexico", (ROOT / "configs/circles.apdl").read_text()
    files = {"counts": "nm.cas", "nodes": "nm.geo", "population": "nm.pop"}
    study = {name: folder / file for name, file in files.items()}
    strata, read = ["age", "sex"], partial(pd.read_csv, sep=r"\s+")
    people = read(study["population"], names=["county", "year", "people", *strata])
    people = people.pivot_table("people", strata, ["county", "year"], "sum", 0)
    cases = read(study["counts"], names=["county", "cases", "year", *strata])
    cases = cases.groupby(strata).cases.sum().reindex(people.index, fill_value=0).to_numpy()
    shares, times = people.div(people.sum(axis=1), axis=0).to_numpy(), []
    for _ in range(8):
        with timed() as ours:
            graphvigil.scan(**study, model=model, over_time=True, period="1y")
        with timed() as theirs:
            np.random.default_rng(0).multinomial(cases, shares, (999, len(cases)))
        times.append((ours.cpu, theirs.cpu, ours.cpu / theirs.cpu))
    print("{:.3f} s, NumPy's draws {:.3f} s, ratio {:.2f}".format(*np.median(times[1:], 0)))


def screening():
    """What the search behind the p-values finds of what the search of every interval does."""
    case, random, shares = Case(1, 150), np.random.default_rng(0), []
    calm = studies.nodes_of(case, 24, baselines=np.tile(case.baseline / 6, (24, 1)))
    for _ in range(100):
        place = np.argsort(case.hops[random.integers(150)], kind="stable")[: random.integers(2, 12)]
        first, means = random.integers(15), calm.baselines.copy()
        cells = slice(first, first + random.integers(1, 10)), place
        means[cells] *= 1 + 10 / means[cells].sum() ** 0.5
        nodes = replace(calm, counts=1.0 * random.poisson(means))
        best = next(Model.named("poisson").scan(nodes, 15, None, Intervals(24, 12)).clusters())
        shares.append(best.tested / best.score)
    print(
        f"{np.mean(shares):.1%} on average, all of it in {np.mean(np.array(shares) > 1 - 1e-9):.0%}"
    )


def uniform():
    for expected in ("strata", "permutation"):
        for name, text in ("connected", studies.CONNECTED), ("circles", studies.CIRCLES):
            values = studies.null_p_values(expected, text, 500, 19)
            tenths = np.bincount(np.ceil(values * 10 - 1e-9).clip(1).astype(int) - 1, minlength=10)
            low, fit = np.mean(values <= 0.05), stats.chisquare(tenths).pvalue
            print(f"{expected}, {name}: {low:.3f} at or below 0.05; χ² by tenths {fit:.2f}")


def line_lists():
    """From the file to the result, beside pandas, which only reads it and counts by cell."""
    random, nodes = np.random.default_rng(0), pd.DataFrame({"id": range(300)})
    nodes["x"], nodes["y"] = random.random((2, 300))
    study = {"over_time": True, "period": "1w", "permutation": True, "strata": "age"}
    with TemporaryDirectory() as folder:
        path, config = Path(folder, "cases.csv"), Path(folder, "graphvigil.yaml")
        config.write_text("detectors: [{name: d, scan: {stream: s, period: 1w}}]")
        for count in (1000, 50_000, 500_000):  # The first one compiles.
            dates = np.datetime64("2020-01-06") + random.integers(56, size=count)
            cases = {"node": random.integers(300, size=count), "date": dates}
            cases |= {"case_id": range(count), "age": random.integers(18, size=count)}
            pd.DataFrame(cases).to_csv(path, index=False)
            with timed() as plain:
                pd.read_csv(path, dtype=str).value_counts(["node", "date", "age"])
            with timed() as scanning:
                graphvigil.scan(counts=path, nodes=nodes, replicates=0, top=1, **study)
            with timed() as replaying:
                cli("replay", config, path)
            if count > 1000:
                print(
                    f"{count:,} cases: pandas {plain.cpu:.2f} s, scan {scanning.cpu:.2f} s, "
                    f"replay {replaying.cpu:.2f} s"
                )
