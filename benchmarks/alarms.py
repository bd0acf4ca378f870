"""How often a scan cries wolf, what it finds in simulations, and what it costs."""

import tracemalloc

import numpy as np

from benchmarks.common import peak_megabytes, timed
from benchmarks.histories import history
from graphvigil import Monitor
from graphvigil.runtime.progress import quietly
from graphvigil.scanstats.nodes import Nodes
from graphvigil.stream.detectors.scan.analysis.scanner import WARM_UP, Scanner
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.times import DAY
from tests.support.inputs import streams


def alarms(seeds=4, statistics=("poisson", "kulldorff")):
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


def outbreaks():
    lasting, rare, patch = [], [], [14, 15, 20]
    for seed in range(50):
        random, counts = np.random.default_rng(seed), streams.calm("weekly", 80, seed)
        counts[60:70, patch] += random.poisson(2 * counts[:60, patch].mean(axis=0) + 3, (10, 3))
        own = [
            a
            for a in streams.watch(counts)[0]
            if a.time >= "1970-03-03" and set(a.nodes) & {"14", "15", "20"}
        ]
        ended = own and own[-1].status == "resolved" and own[-1].time <= "1970-03-17T00:00:00Z"
        lasting.append(bool(ended) and len({alert.incident for alert in own}) == 1)

        counts = streams.calm("0.1 cases a day", 207, seed)
        np.add.at(counts, (random.integers(200, 207, 5), [*patch, *random.choice(patch, 2)]), 1)
        alerts, problems, _ = streams.watch(counts)
        hit = any(a.time > "1970-07-20T1" and set(a.nodes) & {"14", "15", "20"} for a in alerts)
        rare.append((hit, len(problems)))
    print(f"10 periods: one incident, resolved within 5 of the end, in {np.mean(lasting):.0%}")
    print("rare disease: found in {:.0%}, {:g} health alerts a run".format(*np.mean(rare, axis=0)))
    for count in ("edges", "peers", "new-peers"):
        lateral = []
        for seed in range(10):
            events, chain = streams.flows(seed)
            monitor = Monitor(
                {"detectors": [{"name": "d", "scan": {"count": count, "period": "1h"}}]}
            )
            found = {
                n
                for a in monitor.feed(events) + monitor.finish()
                if chain & set(a["nodes"])
                for n in a["nodes"]
            }
            lateral.append((len(found & chain), len(found - chain)))
        print(
            f"lateral movement, {count}:",
            "{:.1f} of 6 hosts, {:.1f} others".format(*np.mean(lateral, 0)),
        )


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


def lasting():
    """What Python and NumPy hold, on flows among hosts that come and go."""
    scan = {"count": "new-peers", "period": "1d"}
    monitor = Monitor({"graph": {"edge_ttl": "7d"}, "detectors": [{"name": "d", "scan": scan}]})
    random = np.random.default_rng(0)
    for day in range(4001):
        pairs = (day + random.integers(60, size=(100, 2))).tolist()
        monitor.feed({"op": "edge", "time": day * DAY, "source": a, "target": b} for a, b in pairs)
        if day == 30:
            tracemalloc.start()
        if day in (400, 1000, 4000):
            print(f"after {day} periods: {tracemalloc.get_traced_memory()[0] / 1e6:.2f} MB")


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
