"""What the configuration that `init` writes finds in a real flow log."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import DATA
from benchmarks.histories import readings_of, run
from graphvigil.files.config import load_settings
from graphvigil.files.labels import read_labels
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.labels import matched
from graphvigil.stream.events.times import format_time

FLOWS, LABELS = DATA / "darpa/edges.csv.gz", DATA / "darpa/labels.csv"


def darpa():
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "graphvigil.yaml")
        command = [sys.executable, "-m", "graphvigil", "init", FLOWS, "-o", config]
        subprocess.run(command, check=True, capture_output=True)
        settings = load_settings(config)
    labels, scans = read_labels(LABELS, settings), readings_of(settings, [FLOWS])
    sizes = pd.read_csv(LABELS).groupby("name")["flows"].max().sort_values(ascending=False)
    floods, large, everything = sizes.index[:3], sizes.index[:10], []

    def report(name, alerts):
        match = matched(sorted(alerts, key=lambda alert: alert.time), labels)
        timely = sum(match.delays.get(flood, np.inf) <= 3600 for flood in floods)
        most = max(sum(flood in events for events in match.incidents.values()) for flood in floods)
        print(
            f"{name}: {timely} of 3 floods within their hour, at most {most} incidents for one; "
            f"{len(match.delays.keys() & large)} of 10 large attacks, {len(match.delays)} of "
            f"{len(sizes)} in all; {match.unmatched} incidents match no label",
            flush=True,
        )
        return match.unmatched

    for name, (scan, readings) in scans.items():
        alerts = run(scan, readings).alerts
        for alert in alerts:
            alert.incident += name
        report(name, alerts)
        everything += alerts
    unmatched = report("together", everything)
    ratios = [row for name in ("volume-out", "volume-in") for row in _log_ratios(*scans[name])]
    for bar in sorted((row[0] for row in ratios), reverse=True):
        if matched(alerts := _above(ratios, bar), labels).unmatched >= unmatched:
            report(f"log ratio above {bar:.2f}", alerts)
            break


def _log_ratios(settings, readings):
    """The baseline: each host's count over its own mean so far. Yields the high ones."""
    sums = {}
    for age, reading in enumerate(readings):
        for node, count in reading.counts.items():
            ratio = np.log((count + 10) / (sums.get(node, 0) / max(age, 1) + 10))
            if ratio > 2.5 and age >= 21:
                yield ratio, reading.period, node, settings
            sums[node] = sums.get(node, 0) + count


def _above(ratios, bar):
    """The hosts that are high at one end of the flows are one incident, until 3 hours are quiet."""
    alerts, last = [], {}
    for ratio, period, node, settings in ratios:
        if ratio >= bar:
            before, name = last.get(key := (settings.at, node), (-np.inf, ""))
            name = name if period - before <= 3 else f"{settings.at} {period}"
            last[key] = period, name
            start, end = (format_time(settings.periods.start(period + k)) for k in range(2))
            evidence = {"period_start": start}
            alerts.append(
                Alert(name, name, "firing", "", "cluster", end, [node], ratio, "", evidence)
            )
    return alerts
