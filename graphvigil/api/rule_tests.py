"""Runs a test of `graphvigil test`, and says how the alerts differ from those that it expects."""

import json
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from scipy.optimize import linear_sum_assignment

from graphvigil.api import loading
from graphvigil.files.inputs import Inputs
from graphvigil.files.rule_tests import RuleTest
from graphvigil.stream.config import Settings
from graphvigil.stream.driver import Driver
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.decoding import decode
from graphvigil.stream.state.shelves import ScratchShelf

Fields = dict[str, Any]
"""An alert as JSON, or the part of one that a test expects."""
_LISTED = 10
"""The most unexpected alerts that a difference lists."""


def differences(test: RuleTest, settings: Settings) -> list[str]:
    """Run a test. Return lines that say how its alerts differ from the expected, or none.

    `firing` alerts are always compared. A detector's `updated`, `resolved` or `health` alerts are
    compared only if the test expects one of that sort from it.
    """
    raised = _alerts_of(test, settings)
    sorts = {(name, "firing", False) for name in test.detectors} | set(map(_sort, test.alerts))
    lines = list(_compare(test.alerts, [alert for alert in raised if _sort(alert) in sorts]))
    problems = [a for a in raised if _sort(a)[1:] == ("firing", True) and _sort(a) not in sorts]
    return lines and lines + [f"note: {a['detector']}: {a['summary']}" for a in problems]


def _alerts_of(test: RuleTest, settings: Settings) -> list[Fields]:
    """Replay a test's input through its detectors, from the starting graph and with no history."""
    detectors = [detector for detector in settings.detectors if detector.name in test.detectors]
    settings = settings.model_copy(update={"detectors": detectors, "history": []})
    lines = [msgspec.json.encode(event) for _, event in test.events]
    for row, reason in decode(lines, time.time(), settings.timezone).faults().items():
        raise InputError(f"{test.events[row][0]}: {reason}")
    driver, alerts = Driver(Engine(settings, shelf=ScratchShelf())), []
    with tempfile.TemporaryDirectory() as folder:
        (events := Path(folder, "events.jsonl")).write_bytes(b"\n".join(lines))

        class StrictInputs(Inputs):
            """Inputs in which a record that is set aside is an error."""

            def reject(self, name: object, line: object, reason: str) -> None:
                """Refuse the test, since it would not test what it says."""
                own = str(name) == str(events)
                place = test.events[int(str(line)) - 1][0] if own else f"{name}, line {line}"
                raise InputError(f"{place}: {reason}")

        inputs = StrictInputs([*test.files, *[events] * bool(lines)], settings)
        loading.replay(driver, inputs, lambda: alerts.extend(driver.take().alerts))
    return [msgspec.json.decode(alert.json()) for alert in alerts]


def _sort(alert: Fields) -> tuple[str, str, bool]:
    return alert["detector"], alert["status"], alert.get("kind") == "health"


def _compare(expected: list[Fields], raised: list[Fields]) -> Iterator[str]:
    """Yield lines that describe missing, differing and unexpected alerts. Expected and raised
    alerts of one detector and status are first paired so that as many as possible agree."""
    wrong = [[list(_mismatches(wanted, alert)) for alert in raised] for wanted in expected]
    costs = np.zeros((len(expected), len(raised)))
    for row, column in np.ndindex(costs.shape):
        count = len(wrong[row][column])
        alike = _sort(expected[row]) == _sort(raised[column])
        costs[row, column] = (1e4 + count if alike else 1e8) if count or not alike else 0
    pairs = zip(*linear_sum_assignment(costs), strict=True)
    partners = {int(row): int(column) for row, column in pairs if costs[row, column] < 1e8}
    for row, wanted in enumerate(expected):
        if row not in partners:
            yield f"missing: {_in_words(wanted)}"
        elif mismatches := wrong[row][partners[row]]:
            yield f"differs: {_in_words(raised[partners[row]])}"
            yield from (f"  {line}" for line in mismatches)
    extra = [alert for column, alert in enumerate(raised) if column not in partners.values()]
    yield from (f"unexpected: {_in_words(alert)}" for alert in extra[:_LISTED])
    if len(extra) > _LISTED:
        yield f"unexpected: {len(extra) - _LISTED:,} more"


def _mismatches(wanted: Any, found: Any, path: str = "") -> Iterator[str]:
    """Yield a line for each place at which a value is not as wanted. Further keys are allowed."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        for key, item in wanted.items():
            inner = f"{path}.{key}".lstrip(".")
            if key in found:
                yield from _mismatches(item, found[key], inner)
            else:
                yield f"{inner}: expected {_json(item)}, but there is only {', '.join(found)}"
    elif _objects(wanted) and _objects(found) and len(wanted) == len(found):
        for at, pair in enumerate(zip(wanted, found, strict=True)):
            yield from _mismatches(*pair, f"{path}[{at}]")
    elif not _same(wanted, found):
        yield f"{path}: expected {_json(wanted)}, got {_json(found)}"


def _objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _same(wanted: Any, found: Any) -> bool:
    """Whether an expected value equals the one found. Floats are compared to six digits, and an
    expected integer also matches its text, as an id does."""
    if isinstance(wanted, float) and isinstance(found, int | float):
        return math.isclose(wanted, found, rel_tol=1e-6)
    if isinstance(wanted, list) and isinstance(found, list):
        return len(wanted) == len(found) and all(map(_same, wanted, found))
    return bool(wanted == found or (isinstance(wanted, int) and str(wanted) == found))


def _in_words(alert: Fields) -> str:
    parts = [alert["detector"], "health" * (alert.get("kind") == "health"), alert["status"]]
    parts += [f"at {alert['time']}"] if "time" in alert else []
    parts += [f"on {_json(alert['nodes'])}"] if alert.get("nodes") else []
    return " ".join(filter(None, parts)) + (f": {alert['summary']}" if "summary" in alert else "")


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 300 else f"{text[:300]}…"
