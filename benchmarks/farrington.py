"""A scan beside R's `farringtonFlexible`, in a simulation after Noufaily and others (2013).

It needs `Rscript` with the package surveillance. The series are nodes of one scan, with no edges.
Each method ranks every week of a series, and all are held to 1% of the weeks without an outbreak.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

from graphvigil.runtime.progress import quietly
from graphvigil.stream.detectors.scan.analysis.scanner import Scanner
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings

WEEKS, TESTED = 6 * 52, 49
SCENARIOS = [
    (0.1, 0.6, 1.5),
    (-2, 0.3, 2),
    (1.5, 0.4, 1),
    (0.5, 0.5, 5),
    (2.5, 1, 3),
    (5, 0.1, 1.2),
]
"""The log of the mean, the amplitude of the season, and the dispersion."""
_R = """
suppressMessages(library(surveillance)); files <- commandArgs(TRUE)
counts <- as.matrix(read.table(files[1])); last <- nrow(counts)
control <- list(range = (last - 48):last, b = 5, w = 3, noPeriods = 10, weightsThreshold = 2.58,
  pastWeeksNotIncluded = 26, pThresholdTrend = 1, thresholdMethod = "nbPlugin", limit54 = c(0, 4))
scores <- apply(counts, 2, function(y) farringtonFlexible(sts(y), control)@control$pvalue)
write.table(scores, files[2], row.names = FALSE, col.names = FALSE)
"""


def farrington(series=192):
    random, weeks = np.random.default_rng(0), np.arange(WEEKS)[:, None]
    logs, amplitudes, noise = np.array(SCENARIOS)[np.arange(series) // 2 % len(SCENARIOS)].T
    seasonal, noise = np.arange(series) % 2 == 1, noise + 1e-6
    waves = np.cos(2 * np.pi * (weeks / 52.18 + random.random(series)))
    means = np.exp(logs + seasonal * amplitudes * waves)
    calm = random.negative_binomial(means / (noise - 1), 1 / noise)
    extra = np.zeros_like(calm)
    for node, start in enumerate(random.integers(WEEKS - TESTED, WEEKS - 8, series)):
        size = random.poisson(random.integers(2, 9) * np.sqrt(noise[node] * means[start, node]))
        np.add.at(extra[:, node], start + random.lognormal(0, 0.5, size).astype(int).clip(0, 7), 1)
    counts, outbreak = calm + extra, extra[-TESTED:] > 0
    before = np.cumsum(outbreak, axis=0) == 0
    known = -stats.nbinom.logsf(counts - 1, means / (noise - 1), 1 / noise)[-TESTED:]
    methods = {"graphvigil": _scan(counts), "farringtonFlexible": _in_r(counts), "true mean": known}
    for name, scores in methods.items():
        found = ((scores > np.quantile(scores[before], 0.99)) & outbreak).any(axis=0)
        print(f"{name}: flat {found[~seasonal].mean():.0%}, seasonal {found[seasonal].mean():.0%}")


def _scan(counts):
    """Each node's highest score in any window, by either reference."""
    settings = ScanSettings(stream="s", period="7d")
    scanner, ids, scores = (
        Scanner.new("d", settings),
        [f"{n:04}" for n in range(counts.shape[1])],
        [],
    )
    for week, row in enumerate(counts.tolist()):
        edges = np.empty((0, 2), int)
        scanner.step(
            settings, Reading(week, dict(zip(ids, row, strict=True)), {}, [], edges), quietly
        )
        if week >= WEEKS - TESTED:
            scanner.baseline.resume(settings.design)
            windows = scanner.windows(settings)
            sums = (windows.adjusted(r, n) for r in range(2) for n in windows.lengths)
            highest = np.max([windows.ratios(*own) for own in sums], axis=0)
            scores.append(np.where(windows.rows[-1].reported, 1e9, highest))
    return np.array(scores)


def _in_r(counts):
    with tempfile.TemporaryDirectory() as folder:
        script, given, result = (Path(folder, name) for name in ("run.R", "counts", "p"))
        script.write_text(_R)
        np.savetxt(given, counts, "%d")
        subprocess.run(["Rscript", script, given, result], check=True, capture_output=True)
        return -np.log(np.nan_to_num(np.genfromtxt(result), nan=1.0) + 1e-300)
