"""Migrates a subgraph detector's saved state from storage format 1 to format 2."""

import math
from typing import Any

import numpy as np

Plain = dict[str, Any]


def subgraph_from(old: Plain, options: Plain, saved: Plain) -> tuple[str, Plain]:
    """Convert a subgraph detector's saved state from storage format 1 to format 2, and return its
    kind and its new record. In format 1 all such detectors shared one scaling of node attributes,
    which is taken from `saved`."""
    if options.get("alert") == "any-match":
        return "rule", _rule(old, saved)
    stopped = old["matches"] is None
    halt = {"time": -math.inf, "wait": options.get("every", 10.0), "load": math.inf}
    return "subgraph", {
        "fit": _fit(saved["fit"]),
        "due": old["due"] + saved["settings"].get("grace", 10.0),
        "pending": old["pending"],
        "tick_at": None,
        "asked_at": -math.inf,
        "taken_at": -math.inf,
        "watch": None,
        # How large the graph was when it stopped is not known, so it tries once more.
        "halt": halt | {"peak": 0.0, "eased": False} if stopped else None,
        "inherited": None if stopped else _inherited(old),
        "narrowing": None,
        "health": None,
    }


def _inherited(old: Plain) -> Plain:
    """Convert an outlier detector's matches and scores from format 1 to format 2. Format 1 scored
    every match exactly, so the result has an empty sample."""
    weights, levels, sizes, _, cutoffs = old["results"]
    sample = {"planned_for": 0, "target": 1000, "rate": math.inf, "sampling": False, "anew": False}
    blank = dict.fromkeys(("waits", "sizes", "draws"), np.empty(0))
    return {
        "nodes": old["matches"],
        "rule": old["rule"] | sample | blank,
        "scored": old["scored"],
        "weights": weights,
        "levels": levels,
        "sizes": sizes,
        "cutoffs": cutoffs,
    }


def _rule(old: Plain, saved: Plain) -> Plain:
    """Make the record of a rule that will find its matches again in the live graph, and keep the
    open incidents that they support."""
    return {
        "follower": None,
        "episodes": [],
        "health": None,
        "matches": 0 if old["matches"] is None else len(old["matches"]),
        "began": saved["memory"]["clock"]["reached"],
        "until": -math.inf,
        "pending": True,
        "flush": (-math.inf, False, False),
    }


def _fit(old: Plain) -> Plain:
    blank: Plain = {"knots": [], "heights": [], "columns": []}
    by_name = {each["name"]: blank | each for each in (*old["numbers"], *old["categories"])}
    rest = {key: old[key] for key in ("left_out", "settled", "fitted_to", "unfitted")}
    return {"attributes": [by_name[name] for name in old["order"]], **rest}
