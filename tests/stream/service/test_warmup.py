import json
import subprocess
import sys

import pytest

from graphvigil.stream.config import Settings
from graphvigil.stream.service.warmup import rehearsals_for

OUTLIERS = {"name": "o", "subgraph": {"template": "triangle"}}
DIRECTED = {"name": "d", "subgraph": {"template": "(a)-->(b)-->(c)"}}
RULE = {"name": "r", "subgraph": {"template": "(a)-->(b)", "alert": "any-match"}}
SCAN = {"name": "s", "scan": {"stream": "s"}}
WIDE = {"attributes": {f"a{n}": [0, 1] for n in range(33)}}

LATE = """
import json
from graphvigil import Monitor
from graphvigil.runtime import compiler
from graphvigil.simulation import CALM, SETTINGS, Simulation
from graphvigil.stream.config import Settings
from graphvigil.stream.service.warmup import warm_up

warm_up(Settings.model_validate(SETTINGS))
late, load = set(), compiler.Kernel.compile
compiler.Kernel.compile = lambda own, sig: late.add(own.py_func.__module__) or load(own, sig)
monitor, simulation = Monitor(SETTINGS), Simulation(0, 1.6e9)
alerts = [alert for n in range(CALM + 9) for alert in monitor.feed(simulation.period(n)[0])]
print(json.dumps([len(alerts), list(late)]))
"""


@pytest.mark.parametrize(
    ("detectors", "graph", "expected"),
    [
        ([SCAN], {}, []),
        ([RULE, SCAN], WIDE, ["rules"]),
        ([OUTLIERS], {}, ["margins"]),
        ([OUTLIERS], WIDE, ["margins", "wide-margins"]),
        ([DIRECTED], {}, ["margins", "rules"]),
    ],
)
def test_only_what_a_configuration_needs_is_compiled_aside(detectors, graph, expected):
    assert rehearsals_for(Settings(detectors=detectors, graph=graph)) == expected


@pytest.mark.slow
def test_after_the_warm_up_only_rules_and_scans_have_kernels_to_load():
    alerts, late = json.loads(subprocess.check_output([sys.executable, "-c", LATE]))
    assert alerts >= 3
    scanned_nodes = "graphvigil.stream.detectors.scan.nodes"  # which only a scan's jobs call
    theirs = "graphvigil.scoring.rules.", "graphvigil.scanstats.", scanned_nodes
    assert [module for module in late if not module.startswith(theirs)] == []
