"""From format 1 to format 2: a subgraph detector."""

from typing import Any

Plain = dict[str, Any]


def subgraph_from(old: Plain, options: Plain, saved: Plain) -> tuple[str, Plain]:
    """What the detector is stored as, and its record. All shared one fit in format 1."""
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


def _fit(old: Plain) -> Plain:
    blank: Plain = {"knots": [], "heights": [], "columns": []}
    by_name = {each["name"]: blank | each for each in (*old["numbers"], *old["categories"])}
    rest = {key: old[key] for key in ("left_out", "settled", "fitted_to", "unfitted")}
    return {"attributes": [by_name[name] for name in old["order"]], **rest}
