"""`python -m benchmarks [NAME ...]` runs each named benchmark, or all, in a process of its own."""

import importlib
import subprocess
import sys
from pathlib import Path

BENCHMARKS = {
    "compiling": "compiling.compiling",
    "small": "compiling.small",
    "interfaces": "interfaces.interfaces",
    "matching": "matching.matching",
    "scoring": "speed.scoring",
    "dense": "speed.dense",
    "cycles": "rules.cycles",
    "floods": "rules.floods",
    "lists": "lists.main",
    "endurance": "rules.endurance",
    "many-rules": "rules.many",
    "book": "book.book",
    "large": "large.large",
    "arrivals": "arrivals.arrivals",
    "behind": "arrivals.behind",
    "decoys": "hiding.decoys",
    "absences": "hiding.absences",
    "yeast": "speed.yeast",
    "updates": "ticks.updates",
    "hub": "ticks.hub",
    "daily": "ticks.daily",
    "growth": "ticks.growth",
    "synthetic": "quality.synthetic",
    "tampering": "culprits.tampering",
    "culprits": "culprits.demo",
    "robustness": "quality.robustness",
    "disney": "quality.disney",
    "leukemia": "scans.leukemia",
    "search": "scans.search",
    "water": "scans.water",
    "sums": "scans.sums",
    "maps": "scans.maps",
    "uniform": "scans.uniform",
    "circles": "studies.circles",
    "new-mexico": "studies.new_mexico",
    "over-time": "studies.over_time",
    "line-lists": "studies.line_lists",
    "screening": "studies.screening",
    "uniform-over-time": "studies.uniform",
    "alarms": "alarms.alarms",
    "meningococcal": "epidemics.meningococcal",
    "held-out": "held_out.held_out",
    "planted": "steadiness.planted",
    "england": "steadiness.england",
    "starts": "steadiness.starts",
    "warm-up": "steadiness.warm_up",
    "river": "steadiness.river",
    "parts": "steadiness.parts",
    "farrington": "farrington.farrington",
    "darpa": "attacks.darpa",
    "flow-scans": "periods.flow_scans",
    "small-scans": "periods.small_scans",
    "closing": "periods.closing",
    "covid": "alarms.covid",
    "crowd": "alarms.crowd",
    "tables": "tables.tables",
    "feeding": "feeding.feeding",
    "replay": "feeding.replay",
    "ingest": "sources.ingest",
    "debezium": "sources.debezium",
    "latency": "service.latency",
    "busy": "resilience.busy",
    "killed": "resilience.killed",
    "ids": "resilience.ids",
    "alive": "resilience.alive",
    "wide": "resilience.wide",
    "archive": "state.archive",
    "incidents": "state.incidents",
    "episodes": "oncall.episodes",
    "episode-list": "oncall.episode_list",
    "takeover": "failover.takeover",
    "postgresql": "sources.postgresql",
    "restart": "state.restart",
    "dask": "state.dask",
    "cluster": "cluster.detectors",
    "memory": "service.memory",
}

names = sys.argv[1:] or list(BENCHMARKS)
if unknown := set(names) - set(BENCHMARKS):
    sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join(BENCHMARKS)}.")
if len(names) > 1:
    sys.exit(max(subprocess.call([sys.executable, "-m", "benchmarks", name]) for name in names))
# Compiling takes time and leaves memory behind, so a process of its own does that.
subprocess.run([sys.executable, "-m", "graphvigil", "compile"], check=True, capture_output=True)
module, function = BENCHMARKS[names[0]].split(".")
print(f"\n== {names[0]}", flush=True)
(file,) = Path(__file__).parent.rglob(f"{module}.py")
dotted = ".".join(file.relative_to(Path(__file__).parents[1]).with_suffix("").parts)
getattr(importlib.import_module(dotted), function)()
