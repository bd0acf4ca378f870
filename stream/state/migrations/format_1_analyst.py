"""Migrates a scan's saved baselines and alert calibration from state format 1 to format 2.

Format 1 forecast the graph's total count, and each node as a share of it. The total's long-run
level becomes the unit of the factor that all nodes share. Every period had been learnt at once, so
none starts out held back from the slow baseline. Past best scores were of one size of cluster, on
another scale, so of the calibration only the count of alarms is kept.
"""

from typing import Any

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.stream.detectors.scan.calendar import calendar_of, rhythm_of
from graphvigil.stream.detectors.scan.settings import ScanSettings

Plain = dict[str, Any]
_NONE = np.empty(0)
_SETTLED, _LONG_AGO = 7, 64


def analyst_from(old: Plain, scan: ScanSettings) -> Plain:
    """Convert the baselines and calibration of a scan from format 1 to format 2."""
    recent, calibration, nodes = old["recent"], old["calibration"], len(old["recent"]["ids"])
    last_seen, rows = recent["last_seen"], recent["rows"]
    spans = [{"first": r["period"], "last": r["period"], "edges": r["edges"]} for r in rows]
    return {
        "roster": {
            "ids": recent["ids"],
            "counted": np.array([last_seen - 2 * _LONG_AGO, last_seen]),
            "present": float(nodes),
            "spans": spans,
        },
        "baseline": _baseline(old["expectation"], rows, nodes, scan),
        "calibration": {
            "simulated": np.empty((0, 0, 0), np.float32),
            "seen": np.empty((0, 0, 0, 0), np.float32),
            "periods": np.empty(0, np.int64),
            "extent": [],
            "alarms": calibration["alarms"],
            "due": calibration["due"],
        },
        "stays": {
            "periods": np.zeros(nodes, np.int32),
            "sums": np.zeros((2, 2, nodes), np.float32),
        },
        "courses": {},
        "ready": old["ready"],
        "trace": old["trace"],
    }


def _baseline(old: Plain, rows: list[Plain], nodes: int, scan: ScanSettings) -> Plain:
    learnt, tide, rhythm = old["baselines"], old["tide"], rhythm_of(scan.period)
    total, own, periods = learnt["total"], learnt["nodes"], learnt["periods"]
    unit = (total["counts"][-1, 0] + 0.5) / (total["exposures"][1, -1, 0] + 1e-9) if periods else 1
    first = (old["learnt"] or [0])[-1] + 1 - periods if periods else None
    lengths = [length for _, length in rhythm.cycles]
    common_lengths = [*lengths, *lengths[1:], rhythm.year]
    spread = max(0.0, tide["spread"]) if tide["weight"] else 0.1
    return {
        "levels": _levels(own, own["exposures"][0] / unit, own["losses"][0]),
        "cycles": [
            _cycle(cycle, length, first, 1 / unit, False)
            for cycle, length in zip(own["cycles"][:-1], lengths, strict=True)
        ],
        "common": {
            "levels": _levels(total, total["exposures"][1] * unit, total["losses"][1]),
            "cycles": [
                _cycle(cycle, length, first, unit, cycle is total["cycles"][-1])
                for cycle, length in zip(total["cycles"], common_lengths, strict=True)
            ],
            "errors": np.array([[spread, max(1.0, spread)], [max(1.0, tide["weight"]), 1.0]]),
            "fits": np.zeros(2),
            "hours": np.full((rhythm.cycles[0][0] if len(lengths) > 1 else 0, 9), np.nan),
            "noise": 1.0 + float(learnt["total_spread"]["terms"] @ [1, unit**0.5, unit]),
        },
        "spreads": [_dispersion(learnt["spread"]) for _ in range(2)],
        "peaks": old["peaks"],
        "dips": old["dips"],
        "lateness": {
            "sums": old["lateness"]["sums"].astype(np.float32),
            "batches": old["lateness"]["batches"],
            "periods": periods,
        },
        "silence": old["silence"],
        "denominators": np.full(nodes, np.nan),
        "volumes": np.full(nodes, np.nan),
        "ages": np.full(nodes, _LONG_AGO, np.int32),
        "arrivals": np.zeros(2),
        "running": np.zeros(nodes, bool),
        "rows": [_row(row, scan, max(0, old["outage"] - 1) * (row is rows[-1])) for row in rows],
        "guarded": 0,
        "past": {},
        "periods": periods,
    }


def _levels(old: Plain, exposures: Array, losses: Array) -> Plain:
    sums = np.array([np.maximum(old["counts"], 0), exposures])
    return {"rates": old["rates"], "sums": sums, "losses": losses.astype(np.float32)}


def _cycle(old: Plain, periods: float, first: int | None, unit: float, yearly: bool) -> Plain:
    sums = old["sums"].copy()
    sums[:, old["slot"]] += old["pending"]
    return {
        "periods": float(periods),
        "phase": -1 if yearly else old["phase"],
        "sums": sums.astype(np.float32),
        "level": old["level"] * [[1], [unit]],
        "spread": float(old["factors"].var()) if old["factors"].size else 0.0,
        "first": first,
    }


def _dispersion(old: Plain) -> Plain:
    return old | {"own": old["own"].astype(np.float32)}


def _row(old: Plain, scan: ScanSettings, backlog: int) -> Plain:
    counts, missing = old["counts"], old["missing"]
    return {
        "calendar": list(calendar_of(scan.periods, old["period"])),
        "outlook": [1.0, 1.0, 1.0],
        "counts": counts,
        "denominators": _NONE,
        "base": np.ones(len(counts), np.float32),
        "levels": np.array([old["means"]] * 2, np.float32),
        "stated": _NONE,
        "reported": old["reported"],
        "unknown": missing & (counts == 0),
        "lesson": np.where(missing, np.nan, counts).astype(np.float32),
        "common": np.ones(2),
        "factor": 1.0,
        "ratio": [1.0, np.inf, 1.0],
        "total": [0.0, 0.0],
        "turned_out": 1.0,
        "everywhere": False,
        "missing": missing,
        "backlog": backlog,
        "number": _SETTLED,
    }
