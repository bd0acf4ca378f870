"""A trial: matching a rule, as it is and with a change, in the newest part of a service's archive.

A trial runs in a process of its own, at a low priority and for a limited time, so that no rule can
hold up the service or bring it down. Run as a program, this module is that process.
"""

import logging
import math
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from logging.handlers import BufferingHandler
from threading import Event
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from graphvigil.api.match import MatchSettings, listed
from graphvigil.files.config import SettingError, checked
from graphvigil.stream.config import DetectorSettings, Settings
from graphvigil.stream.detectors.matching.settings import SubgraphSettings
from graphvigil.stream.detectors.matching.templates import RuleSettings
from graphvigil.stream.detectors.rule.evidence import dated
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import EDGE, Batch
from graphvigil.stream.settings.lists import Lists
from graphvigil.stream.settings.state import StateLocation
from graphvigil.stream.state.past import ArchiveReader
from graphvigil.stream.state.store import StateError, open_store

SECONDS = 60
_NICENESS = 5
_COMPARED, _SHOWN = 5000, 20
"""Up to so many matches are compared one by one, and so many of each list are returned."""


class _Trial(NamedTuple):
    state: StateLocation
    detector: DetectorSettings
    zone: ZoneInfo | None
    lists: Lists
    changes: Mapping[str, Any]
    events: int


def try_rule(
    settings: Settings, name: str, changes: Mapping[str, Any], events: int, stopping: Event
) -> dict[str, Any]:
    """Try the rule `name` with some of its keys changed, on about the newest `events` of the
    archive. Raises `InputError` if the rule is faulty or takes too long."""
    detector = next(each for each in settings.detectors if each.name == name)
    trial = _Trial(settings.state, detector, settings.timezone, settings.listed, changes, events)
    command, pipe = [sys.executable, "-P", "-m", __name__, str(SECONDS)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as process:
        os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + _NICENESS)
        assert process.stdin
        with suppress(BrokenPipeError):
            pickle.dump(tuple(trial), process.stdin)
        while process.returncode is None:
            if stopping.is_set():
                process.kill()
            with suppress(subprocess.TimeoutExpired):
                output, _ = process.communicate(timeout=0.2)
    if process.returncode == -signal.SIGALRM:
        raise InputError(f"the trial took over {SECONDS} s; try fewer events or a narrower rule")
    if process.returncode:
        raise StateError("the trial was cut short")
    answer: dict[str, Any] = msgspec.json.decode(output)
    if "refused" in answer:
        raise InputError(answer["refused"])
    return answer


def _compare(trial: _Trial) -> dict[str, Any]:
    """Match a rule in the archived events with and without the trial's changes. Return the changed
    rule's matches, those added and dropped, and the time span that was read."""
    present = trial.detector.options
    try:
        given = present.model_dump(exclude_unset=True) | dict(trial.changes)
        changed = checked(SubgraphSettings, given).given(trial.zone, trial.lists)
    except SettingError as error:
        raise InputError("".join(f"{key}: " for key in error.keys) + error.cause) from None
    except ValueError as error:
        raise InputError(str(error)) from None
    rules = [_for_listing(each, trial) for each in (changed, present)]
    read = {f.attribute for each in rules for f in each.rule(each.ignore).node_features}
    times: list[float] = []
    logging.getLogger().addHandler(warnings := BufferingHandler(1000))
    with closing(open_store(trial.state, owner=False)) as store:
        archive = ArchiveReader(store, read, newest=trial.events)
        if not archive.has_edges:
            raise InputError("the archive holds no edge to try it on")
        after = listed(_noting_times(archive.batches(), times), rules[0], _COMPARED)
        said = [record.getMessage() for record in warnings.buffer]
        try:
            before = listed(archive.batches(), rules[1], _COMPARED)
        except InputError as error:  # which may be just what the change is to mend
            before = {"match_count": None, "matches": []}
            said.append(f"As it is now, {error}")
    old, new = ({_identity(each): each for each in r["matches"]} for r in (before, after))
    comparable = all(r["match_count"] == len(r["matches"]) for r in (before, after))
    added = [each for key, each in new.items() if key not in old]
    dropped = [each for key, each in old.items() if key not in new]
    return {
        "present_count": before["match_count"],
        "changed": _some(after["matches"], after["match_count"]),
        "added": _some(added, len(added)) if comparable else None,
        "dropped": _some(dropped, len(dropped)) if comparable else None,
        "start": dated(min(times, default=-math.inf)),
        "end": dated(max(times, default=-math.inf)),
        "complete": archive.complete,
        "warnings": said,
    }


def _for_listing(rule: SubgraphSettings, trial: _Trial) -> MatchSettings:
    own = rule.model_dump(include=set(RuleSettings.model_fields))
    return MatchSettings(**own, ignore=trial.detector.ignore).given(trial.zone, trial.lists)


def _noting_times(batches: Iterator[Batch], times: list[float]) -> Iterator[Batch]:
    for batch in batches:
        own = batch["time"][(batch["op"] == EDGE) & np.isfinite(batch["time"])]
        times += [float(own.min()), float(own.max())] if len(own) else []
        yield batch


def _identity(entry: dict[str, Any]) -> str:
    """Return a key by which to compare the results of two rules: a match's edges, or a group's
    values, whatever the pattern's variables are called."""
    parts = entry["roles"].values() if "aggregates" in entry else entry["edges"]
    return repr(sorted(map(repr, parts)))


def _some(entries: list[dict[str, Any]], count: int) -> dict[str, Any]:
    first = [{key: e[key] for key in ("time", "summary", "roles")} for e in entries[:_SHOWN]]
    return {"count": count, "first": first}


if __name__ == "__main__":
    signal.setitimer(signal.ITIMER_REAL, float(sys.argv[1]))  # even if the service dies
    try:
        outcome = _compare(_Trial(*pickle.load(sys.stdin.buffer)))
    except InputError as refusal:
        outcome = {"refused": str(refusal)}
    sys.stdout.buffer.write(msgspec.json.encode(outcome))
