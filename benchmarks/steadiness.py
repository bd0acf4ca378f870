"""Whether a scan's answers hold wherever its history starts, and in rare or divided counts."""

import csv
import json
import subprocess
import sys
import tempfile
from itertools import permutations
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from benchmarks.common import DATA
from benchmarks.histories import WEEKLY, history, ramp, readings_of, run, shares, step
from graphvigil.cli import main
from graphvigil.runtime.dates import parse_time
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.scan.analysis.scanner import WARM_UP
from graphvigil.stream.detectors.scan.reading import part_name
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.times import DAY, format_time
from tests.support.inputs import streams

LEICESTER, RIVER = "E06000016", {"D05", "D09", "D12", "D14", "D16"}
REAL = (*WEEKLY, "england_covid", "berlin_norovirus")


def planted(trials=30, periods=100):
    """Ramps at one node and steps at four, in each real stream, at a recurrence of so many
    `periods`."""
    found, incidents = [], 0
    for name in REAL:
        settings, readings = history(name, recurrence=f"{periods}{'d' if 'covid' in name else 'w'}")
        outbreaks = {"ramp": ramp(settings, readings), "step": step(settings, readings, 2)}
        result = run(settings, readings, outbreaks, trials)
        print(f"{name}: {shares(result)}; {len(result.opened)} incidents, open {result.open:.0%}")
        found, incidents = (
            [*found, *map(np.mean, result.found.values())],
            incidents + len(result.opened),
        )
    print(f"{1 - np.mean(found):.1%} missed, with {incidents} incidents")


def england(skipped=(0, 20, 45, 70, 88)):
    settings, readings = history("england_covid")
    columns = {"node": "AreaCode", "count": "TotalCases", "time": "Date"}
    totals = Settings(
        detectors=[{"name": "d", "scan": {"stream": "s"}}], cumulative=True, columns=columns
    )
    published = readings_of(totals, [DATA / "england_covid/as_published.csv.gz"])["d"][1]
    for name, own in {"as published": published, **{n: readings[n:] for n in skipped}}.items():
        result = run(settings, own)
        named = result.local["2020-06-20"]
        print(f"{name}: {len(result.opened)} incidents. On 20 June {len(named)} nodes", end="")
        print(
            f" are in a local one, and Leicester is{' not' * (LEICESTER not in named)}", flush=True
        )


def starts(names=REAL, count=10):
    """Of one start's incidents, the share whose nodes are in an incident of another start within
    four periods. The starts span 26 periods. The comparison begins a year after the last of them,
    or 100 periods after it in a daily stream."""
    for name in names:
        settings, readings = history(name)
        results = [run(settings, readings[at:]) for at in np.linspace(0, 26, count, dtype=int)]
        days, both = (
            list(results[-1].firing)[(100 if settings.period == DAY else 52) - WARM_UP :],
            [],
        )
        for one, other in permutations(results, 2):
            opened = [(days.index(a.time[:10]), a.nodes) for a in one.opened if a.time[:10] in days]
            both += [
                any(other.local[day].intersection(nodes) for day in days[max(0, at - 4) : at + 5])
                for at, nodes in opened
            ]
        each = len(both) / count / (count - 1)
        print(f"{name}: {np.mean(both or 1):.0%} of {each:.1f} incidents a start", flush=True)


def _replayed(folder, *arguments):
    """The alerts of `replay`, with the configuration that `init` writes."""
    config, runner = str(Path(folder, "graphvigil.yaml")), CliRunner()
    runner.invoke(main, ["init", *map(str, arguments), "-o", config], catch_exceptions=False)
    result = runner.invoke(main, ["replay", config, str(arguments[0])], catch_exceptions=False)
    return [a for a in map(json.loads, result.stdout.splitlines()) if a["kind"] == "cluster"]


def warm_up(seeds=20):
    with tempfile.TemporaryDirectory() as folder:
        for alert in _replayed(folder, DATA / "hus/cases.csv")[:1]:
            print(f"hus is raised on {alert['raised']}: {alert['summary']}")
    runs = [streams.watch(streams.calm(k, 21, s))[0] for k in streams.KINDS for s in range(seeds)]
    opened = sum(alert.status == "firing" for alerts in runs for alert in alerts)
    print(f"calm streams: incidents open in {opened / len(runs) / 21:.2%} of the first 21 periods")


def river(seeds=20):
    """The river's rates are five times the usual ones from June to August 2023."""
    held, ratios, others = 0, [], 0
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as name:
            folder, script = Path(name), Path(__file__).parents[1] / "configs/study/simulate.py"
            subprocess.run(
                [sys.executable, script, name, str(seed)], check=True, capture_output=True
            )
            files = folder / "cases.csv", folder / "population.csv", folder / "districts.geojson"
            alerts = _replayed(folder, *files, "--column=id=district", "--strata=age")
            rates, usual = {"0-39": 4e-5, "40-69": 2e-4, "70+": 1.4e-3}, {}
            for row in csv.DictReader(files[1].read_text().splitlines()):
                daily = rates[row["age"]] * float(row["population"]) / 2 / 365.25
                usual[row["district"]] = usual.get(row["district"], 0) + daily
        for end in (a for a in alerts if "total_by_node" in a["evidence"]):
            totals, until = end["evidence"]["total_by_node"], end["evidence"]["total_until"]
            during = end["evidence"]["opened"] < "2023-09-15" and end["time"] >= "2023-09-01"
            if not (during and len(RIVER & totals.keys()) > 2):
                others += 1
                continue
            days = {
                n: (parse_time(until) - parse_time(own["from"])) / DAY for n, own in totals.items()
            }
            truth = sum(usual[node] * days[node] for node in totals)
            held, ratios = held + 1, [*ratios, end["evidence"]["total_expected"] / truth]
    print(f"{held} of {seeds}; expected over true {np.round(ratios, 2)}; {others} other incidents")


def parts(trials=20):
    """Rises of four periods at two adjacent nodes, after 40 calm ones."""

    def found(counts, **options):
        result = run(ScanSettings(**options), list(streams.in_parts(counts)))
        late = (a for a in result.alerts if a.time > format_time(40 * DAY))
        return any({"14", "15"} & {*a.nodes} for a in late if a.status != "resolved")

    def drawn(random, mean, rise):
        means = np.full((44, len(streams.IDS)), float(mean))
        means[40:, 14:16] *= rise
        return random.poisson(means) * 1.0

    children, together, apart = [], [], []
    for random in map(np.random.default_rng, range(trials)):
        ages = {"children": drawn(random, 1, 5), "adults": drawn(random, 200, 1)}
        children.append(found(ages, stream="s"))
        three = {part_name("", name): drawn(random, 10, 1.35) for name in "xyz"}
        together.append(found(three, streams=[*"xyz"]))
        apart.append(any(found({"": one}, stream="s", recurrence="300d") for one in three.values()))
    print(
        f"children {np.mean(children):.0%}; three streams together {np.mean(together):.0%}", end=""
    )
    print(f", and by three scans {np.mean(apart):.0%}")
