"""From format 1 to format 2: a subgraph detector."""

import math
from typing import Any

Plain = dict[str, Any]


def subgraph_from(old: Plain, options: Plain, saved: Plain) -> tuple[str, Plain]:
    """What the detector is stored as, and its record. All shared one fit in format 1."""
    if options.get("alert") == "any-match":
        return "rule", _rule(old, saved)
    matches = None
    if old["matches"] is not None:
        matches = {"nodes": old["matches"], **{k: old[k] for k in ("rule", "scored", "results")}}
    return "subgraph", {
        "fit": _fit(saved["fit"]),
        "due": old["due"] + saved["settings"].get("grace", 10.0),
        "pending": old["pending"],
        "tick_at": None,
        "matches": matches,
    }


def _rule(old: Plain, saved: Plain) -> Plain:
    """It finds its matches again in the live graph, and holds its open incidents to them."""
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
