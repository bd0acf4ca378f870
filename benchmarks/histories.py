"""The real streams as a scan reads them, and outbreaks planted into them."""

from dataclasses import dataclass, field
from itertools import filterfalse

import numpy as np

from benchmarks.common import DATA
from graphvigil.api import loading
from graphvigil.api.backtest import KeptPeriods
from graphvigil.files.inputs import Inputs
from graphvigil.runtime.progress import quietly
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.scan.analysis.backtest import USUAL_OVER, patch, trial
from graphvigil.stream.detectors.scan.analysis.scanner import Scanner
from graphvigil.stream.detectors.scan.detector import ScanDetector
from graphvigil.stream.detectors.scan.reporting.incidents import is_wide
from graphvigil.stream.driver import Driver
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.times import format_time

WEEKLY = ("measles_de", "measles_weser", "meningococcal", "chickenpox", "ilinet")


def readings_of(settings, files):
    """By scan, its settings and its periods."""
    driver, scans = Driver(engine := Engine(settings)), {}
    for scan in engine.detectors.of(ScanDetector):
        scans[scan.name] = scan.settings, KeptPeriods()
        scan.divert = scans[scan.name][1].keep
    loading.replay(driver, Inputs(files, settings), driver.take)
    return scans


def history(name, **scan):
    """A data set's counts, with the default settings but for its period."""
    tables, files = {}, [DATA / name / "counts.csv"]
    scan["period"] = "1d" if name.endswith("covid") else "7d"
    if name == "ilinet":
        scan["origin"], tables["columns"] = "2010-10-03", {"denominator": "patients"}
    tables |= {"strata": ["age"]} if name == "berlin_norovirus" else {}
    files += [DATA / name / "corrections.csv"] * (name == "us_covid")
    detectors = [{"name": "d", "scan": {"stream": "s", **scan}}]
    graph = {"edges": edges} if (edges := DATA / name / "edges.csv").exists() else {}
    settings = Settings(graph=graph, detectors=detectors, **tables)
    return readings_of(settings, files)["d"]


@dataclass
class Run:
    alerts: list = field(default_factory=list)
    firing: dict = field(default_factory=dict)
    """By the date of each period that could alert, the nodes that were then in an incident."""
    local: dict = field(default_factory=dict)
    """The same, without any incident that reports a rise of all nodes."""
    found: dict = field(default_factory=dict)
    """By kind of outbreak, whether each was found."""

    @property
    def opened(self):
        return [alert for alert in self.alerts if alert.status == "firing"]

    @property
    def opens(self):
        """The share of periods in which an incident opened."""
        return len({alert.time for alert in self.opened}) / len(self.firing)

    @property
    def open(self):
        """The share of periods in which an incident was open."""
        return np.mean(list(map(bool, self.firing.values())))


def run(settings, readings, outbreaks=None, trials=0, start=0):
    """`outbreaks` are functions by name. Given the scanner, a period's place and a generator, each
    gives the extra cases by period and node."""
    scanner, result = Scanner.new("d", settings), Run(found={name: [] for name in outbreaks or ()})
    starts = np.linspace(max(start, 22), len(readings) - 4, trials).round()
    for i, reading in enumerate(readings):
        for number in np.flatnonzero(starts == i).tolist():
            for name, outbreak in outbreaks.items():
                extra = outbreak(scanner, i, np.random.default_rng(number))
                if extra and extra[0] and i + len(extra) <= len(readings):
                    hit = trial(scanner, settings, readings[i:], extra)
                    result.found[name].append(hit is not None)
        result.alerts += scanner.step(settings, reading, quietly)[0]
        if scanner.ready:
            day = format_time(settings.periods.start(reading.period + 1))[:10]
            result.firing[day] = {node for i in scanner.incidents.open for node in i.nodes}
            local = filterfalse(is_wide, scanner.incidents.open)
            result.local[day] = {node for incident in local for node in incident.nodes}
    return result


def usual(readings, i, node):
    return float(
        np.nan_to_num([r.counts.get(node, 0) for r in readings[i - USUAL_OVER : i]]).mean()
    )


def ramp(settings, readings):
    """One node's extra cases start at 1 plus a tenth of its usual count, and grow 1.2 to 2 times a
    period, until they pass five times that count plus 10."""

    def outbreak(scanner, i, random):
        for node in patch(scanner, settings, 1, random):
            mean, growth = usual(readings, i, node), random.uniform(1.2, 2)
            cases = [1 + mean / 10]
            while cases[-1] <= 5 * mean + 10:
                cases.append(cases[-1] * growth)
            return [{node: round(more)} for more in cases]
        return []

    return outbreak


def step(settings, readings, size):
    """For one period, 4 adjacent nodes get Poisson(size × (their usual count + 3)) more."""

    def outbreak(scanner, i, random):
        nodes = patch(scanner, settings, 4, random)
        return [{n: random.poisson(size * (usual(readings, i, n) + 3)) for n in nodes}]

    return outbreak


def shares(result):
    return ", ".join(f"{name} {np.mean(hits):.0%}" for name, hits in result.found.items())
