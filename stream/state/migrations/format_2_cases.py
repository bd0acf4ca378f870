"""Migrates a scan's stored cases from format 2, which has a tuple for each, to columns."""

from typing import Any

import numpy as np


def migrate_cases(cases: dict[str, Any]) -> None:
    """Rewrite the record of a scan's cases in place."""
    latest = [(key, node, time, *rest) for key, (time, node, *rest) in cases["latest"].items()]
    cases["latest"] = _table(latest, 4)
    for period, mentions in cases["mentions"].items():
        rows = [(key, node, time, value, seen) for seen, key, time, node, value in mentions]
        cases["mentions"][period] = _table(rows, 3)


def _table(rows: list[tuple[Any, ...]], width: int) -> dict[str, Any]:
    keys, nodes = [row[0] for row in rows], [row[1] for row in rows]
    numbers = np.array([row[2:] for row in rows], float).reshape(-1, width)
    return {"keys": keys, "nodes": nodes, "numbers": numbers}
