"""What a scan finds in real streams that had no part in its design.

They come with the R package surveillance. `SURVEILLANCE_DATA` is its `data` folder, by default
where Debian's r-cran-surveillance puts it. Reading them takes `pip install rdata`.
"""

import os
import warnings
from datetime import date
from pathlib import Path

import numpy as np
import rdata

from benchmarks.histories import ramp, run, shares, step
from graphvigil.runtime.dates import parse_time
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings

FOLDER = Path(os.environ.get("SURVEILLANCE_DATA", "/usr/lib/R/site-library/surveillance/data"))
STARTS = {"salmNewport": date(2004, 1, 5), "ha.sts": date(2001, 1, 1), "fluBYBW": date(2001, 1, 1)}
OUTBREAKS = {"salmNewport": "2011-10-20", "ha.sts": "2006-06-19"}
"""When the known ones began."""


def weeks_of(name, settings):
    """A data set's readings, over the adjacency that it has, if any."""
    with warnings.catch_warnings(action="ignore"):
        series = rdata.read_rda(FOLDER / f"{name}.RData")[name]
    counts = np.asarray(series.observed, float)
    ids = [str(node) for node in series.observed.coords[series.observed.dims[1]].values]
    edges = np.argwhere(np.ma.filled(np.asarray(series.neighbourhood) == 1, False))
    first = int(settings.periods.holding(parse_time(STARTS[name].isoformat())))
    return [
        Reading(first + week, dict(zip(ids, row.tolist(), strict=True)), {}, ids, edges)
        for week, row in enumerate(counts)
    ]


def held_out(trials=50):
    settings = ScanSettings(stream="cases", period="7d")
    for name in STARTS:
        readings = weeks_of(name, settings)
        planted = {"ramp": ramp(settings, readings), "step": step(settings, readings, 2)}
        result = run(settings, readings, planted, trials)
        print(f"{name}: {len(readings)} weeks, opens {result.opens:.1%}; {shares(result)}")
        raised = (alert for alert in result.alerts if alert.status != "resolved")
        for alert in [alert for alert in raised if alert.time >= OUTBREAKS.get(name, "9")][:1]:
            print(f"  the known outbreak: {alert.time[:10]} {alert.status}, {alert.summary}")
