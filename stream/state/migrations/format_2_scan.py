"""Migrates a scan detector's stored state from format 2 to format 3."""

import math
from typing import Any

import numpy as np

from graphvigil.stream.state.migrations.format_2_cases import migrate_cases

Plain = dict[str, Any]


def migrate_scan(scan: Plain, complete: float) -> None:
    """Convert a scan detector's saved state from format 2 to format 3, in place. `complete` is the
    event time up to which the engine had all its input.

    The converted scan is up to date with the events, but has yet to learn which nodes report to it
    and how late.
    """
    ledger = scan["ledger"]
    closed_from = min(ledger["closed"], default=ledger["open"] if ledger["counted"][0] else None)
    ledger["kept_from"] = -math.inf if closed_from is None else float(closed_from)
    ledger["too_late"] = {}
    reporters = {"ends": np.empty(0), "streaks": np.empty(0, np.int64), "delays": np.zeros(46)}
    ledger["progress"] |= {"front_place": math.inf, "reporters": reporters}
    scan["edges"]["pins"] = []
    migrate_cases(scan["cases"])
    counted = "ledger", "cases", "peers", "edges", "columns", "closable", "strata"
    intake = {key: scan.pop(key) for key in counted} | {"complete": complete, "flows": []}
    scan["feed"] = {"intake": intake, "started": True, "backlog": None}
    attendance = {"reporters": [], "latest": np.empty((3, 0)), "usual": 1.0}
    scan |= {"attendance": attendance, "withheld": None}
    _migrate_courses(scan["analyst"], scan["chronicle"]["slow"])
    _migrate_model(scan["analyst"])


def _migrate_model(model: Plain) -> None:
    """Convert a scan's baseline and calibration from format 2 to format 3, in place. Each node
    gains a yearly cycle, yet to be learnt. The calibration keeps only the cluster sizes that are
    still searched separately."""
    baseline, calibration = model["baseline"], model["calibration"]
    model["parts"] = {}
    model["wave"] = {"periods": np.zeros(1, np.int32), "sums": np.zeros((2, 2, 1), np.float32)}
    for row in baseline["rows"]:
        row["wide"] = False
    if (year := baseline["common"]["cycles"][-1]["periods"]) < 367:
        nodes, slots = len(baseline["ages"]), max(1, min(26, int(year)))
        sums = {"sums": np.zeros((2, slots, nodes), np.float32), "level": np.zeros((2, nodes))}
        season = {"periods": year, "phase": -1, "spread": 0.0, "first": None}
        baseline["cycles"].append(season | sums)
    for cycle in (*baseline["cycles"], *baseline["common"]["cycles"]):
        cycle["totals"] = cycle["sums"].sum(axis=1, dtype=float)
    del calibration["periods"]
    calibration["seen"] = np.nan_to_num(calibration["seen"])
    for name in ("simulated", "seen"):
        shapes = calibration[name].shape[-1]
        if (sizes := min(shapes - 2, 5)) > 2:  # They were 1, 2, 4, 8 and 16, up to `max_size`.
            calibration[name] = calibration[name][
                ..., [0, *sorted({2, sizes - 1}), *range(sizes, shapes)]
            ]


def _migrate_courses(model: Plain, slow: list[str]) -> None:
    """Convert the running totals of a scan's open incidents from state format 2 to format 3, in
    place. Each keeps its overall totals, and starts its totals by node after the last period that
    any incident covered. `slow` names the incidents found against the slowly adapting baseline."""
    rows = model["baseline"]["rows"]
    claimed = [row for row in rows if row["reported"].any()] or rows[:1]
    for name, course in model["courses"].items():
        last = claimed[-1]["calendar"][0]
        course["earlier"] = last + 1.0, course.pop("observed"), course.pop("expected")
        course |= {"reference": int(name in slow), "last": last, "everywhere": False}
        course |= {"parts": [], "totals": {}}
