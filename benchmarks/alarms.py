"""How often a scan cries wolf, and what it costs."""

import tracemalloc

import numpy as np

from benchmarks.common import peak_megabytes, timed
from benchmarks.histories import history
from graphvigil.runtime.progress import quietly
from graphvigil.scanstats.nodes import Nodes
from graphvigil.stream.detectors.scan.analysis.scanner import WARM_UP, Scanner
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings
from tests.support.inputs import streams


def alarms(seeds=1, statistics=("poisson",)):
    """The share of periods in which an incident opens, where 1% is asked for."""
    for kind in streams.KINDS:
        shares = []
        for statistic in statistics:
            runs = [
                streams.watch(streams.calm(kind, 1000, s), statistic=statistic)
                for s in range(seeds)
            ]
            opened = sum(alert.status == "firing" for alerts, _, _ in runs for alert in alerts)
            shares.append(f"{statistic} {opened / seeds / (1000 - WARM_UP):.2%}")
        print(f"{kind}: {', '.join(shares)}", flush=True)


def covid():
    scan, readings = history("us_covid")
    scanner, alerts, spent, textbook = Scanner.new("d", scan), [], 0.0, []
    for i, reading in enumerate(readings):
        with timed() as step:
            alerts += scanner.step(scan, reading, quietly)[0]
        spent += step.cpu
        if i % 12 == 11:
            textbook.append(_textbook(scanner, scan))
    slow = np.mean(textbook)
    first = next(alert.time for alert in alerts if "36061" in alert.nodes)
    opened, each = sum(alert.status == "firing" for alert in alerts), spent / len(readings)
    print(f"New York City from {first}; {opened} incidents and {len(alerts)} alerts in all")
    print(f"{each:.3f} s a period; textbook {slow:.2f} s; 1/{slow / each:.0f}")


def _textbook(scanner, settings):
    """One period's counts and 999 Poisson replicates, through the same search."""
    row = scanner.baseline.rows[-1]
    graph = scanner.layout(settings, row.period).whole
    nodes = Nodes(scanner.nodes.ids, graph, row.counts, row.means(0))
    with timed() as spent:
        settings.compiled.scan(nodes, settings.limit).null_scores(np.inf, 999, 0, quietly)
    return spent.cpu


def crowd(nodes=20_000, periods=70):
    """What the analysis of one large hourly scan holds, and its peak, in bytes a node."""
    settings, random = ScanSettings(stream="s", period="1h"), np.random.default_rng(0)
    ids, ring = [f"host-{node}" for node in range(nodes)], np.arange(nodes)
    edges = np.concatenate([np.c_[ring, np.roll(ring, step)] for step in (1, 500)])
    scanner, level = Scanner.new("d", settings), random.lognormal(1, 1, nodes)
    streams.watch(streams.calm("Poisson", 30))  # so that the kernels are loaded
    tracemalloc.start()
    with timed() as spent:
        for period in range(periods):
            counts = dict(zip(ids, random.poisson(level).astype(float).tolist(), strict=True))
            scanner.step(settings, Reading(period, counts, {}, ids, edges), quietly)
    del counts
    held, peak = (size / nodes for size in tracemalloc.get_traced_memory())
    print(
        f"{held:.0f} bytes a node, and {peak:.0f} at the peak; {peak_megabytes():.0f} MB in all; "
        f"{spent.cpu / periods:.2f} s a period"
    )
