"""Reads the YAML files of `graphvigil test`: tests, each with events and the alerts it expects."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from pydantic import BeforeValidator, Field

from graphvigil.files.config import Keys, SettingError, checked, place_of, read_yaml
from graphvigil.runtime.dates import parse_time
from graphvigil.stream.alerts import Status
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.schema import OTHER_TIMES, Event
from graphvigil.stream.events.times import format_time, in_zone, parse_duration
from graphvigil.stream.settings.base import File, Name, Names, Section, UnknownKeyError, listed

_START = "2024-01-01T00:00"
_MOST_REPEATS = 1_000_000
_EVENT_KEYS = {
    kind.op: [name for name in kind.__struct_fields__ if name not in OTHER_TIMES]
    for kind in get_args(Event)
}


class _WrittenAlert(Section):
    """The fields that a test may expect of an alert."""

    detector: Name | None = None
    status: Status = "firing"
    kind: Literal["subgraph", "cluster", "health"] | None = None
    time: str | None = None
    nodes: Annotated[list[str], BeforeValidator(listed)] | None = None
    score: float | None = None
    summary: str | None = None
    evidence: dict[str, Any] | None = None


class _WrittenTest(Section):
    """The schema of one test in a YAML file for `graphvigil test`: its input and the alerts that it
    expects."""

    name: Name
    detectors: Names | None = None
    start: str = _START
    events: list[dict[str, Any]] = Field([])
    files: list[File] = Field([])
    until: str | None = None
    alerts: list[_WrittenAlert]


class _WrittenFile(Section):
    """A whole file of tests."""

    tests: list[_WrittenTest] = Field(min_length=1)


@dataclass(frozen=True)
class RuleTest:
    """Some input for a configuration's detectors, and all the alerts that they should raise."""

    name: str
    place: str
    """The file and the line of the test."""
    detectors: list[str]
    events: list[tuple[str, dict[str, Any]]]
    """Each event with its place in the file, in the order of their times."""
    files: list[Path]
    alerts: list[dict[str, Any]]
    """For each expected alert, the fields that it must have, in the form of an alert's JSON."""


def read_tests(path: Path, settings: Settings) -> list[RuleTest]:
    """Read a file of tests for a configuration. Raises `InputError` for the first mistake."""
    document = read_yaml(path)
    if not isinstance(document, Mapping):
        raise InputError(f"{path}: a file of tests is a YAML mapping with a `tests` list")
    try:
        written = checked(_WrittenFile, dict(document), path.parent).tests
        return [_Reader(path, document, at, settings).read(test) for at, test in enumerate(written)]
    except SettingError as error:
        raise InputError(f"{place_of(path, document, error.keys)}: {error}") from None


class _Reader:
    """Turns one written test into a `RuleTest`, and says where in the file a mistake is."""

    def __init__(self, path: Path, document: Any, number: int, settings: Settings) -> None:
        self._path, self._document, self._keys = path, document, ("tests", number)
        self._settings, self._start = settings, 0.0

    def read(self, test: _WrittenTest) -> RuleTest:
        """Convert a test from a YAML file to a `RuleTest`: check its detectors against the
        configuration, resolve its times, and expand repeated events."""
        known = [detector.name for detector in self._settings.detectors]
        with self._at("detectors"):
            detectors = [_among(known, name) for name in test.detectors or known]
        with self._at("start"):
            self._start = in_zone(parse_time(test.start), self._settings.timezone)
        with self._at():
            if not (test.events or test.files):
                raise ValueError("a test needs `events` or `files`")
        alerts = []
        for at, alert in enumerate(test.alerts):
            with self._at("alerts", at):
                alerts.append(self._expected(alert, detectors))
        return RuleTest(test.name, self._place(), detectors, self._events(test), test.files, alerts)

    def _events(self, test: _WrittenTest) -> list[tuple[str, dict[str, Any]]]:
        events, time = [], self._start
        for at, written in enumerate(test.events):
            with self._at("events", at):
                event = _plain({"op": "edge"} | written)
                time = self._time(event["time"]) if "time" in event else time
                place, copies = self._place("events", at), list(_repeated(event, time))
                events += [(place, copy) for copy in copies]
                time = copies[-1]["time"]
        events.sort(key=lambda placed: placed[1]["time"])
        if test.until is None and test.files:
            return events
        with self._at("until"):
            last = events[-1][1]["time"] if events else -math.inf
            if (end := last if test.until is None else self._time(test.until)) < last:
                raise ValueError("this is before the last event")
        # A leap of time could be a mistyped date, so it counts only when later events agree.
        return events + [(self._place("until"), {"op": "heartbeat", "time": end})] * 2

    def _expected(self, alert: _WrittenAlert, detectors: list[str]) -> dict[str, Any]:
        if alert.detector is None and len(detectors) > 1:
            raise ValueError("name the alert's `detector`, since the test runs several")
        fields = {"detector": _among(detectors, alert.detector or detectors[0])}
        expected = fields | alert.model_dump(exclude_none=True)
        expected |= {"nodes": sorted(alert.nodes)} if alert.nodes is not None else {}
        expected |= {"time": format_time(self._time(alert.time))} if alert.time else {}
        return dict(_plain(expected))

    def _time(self, written: object) -> float:
        """Return the Unix seconds of a time, or of a duration after the test's start."""
        text = str(written)
        if text == "0" or text[-1:].isalpha():
            with suppress(ValueError):
                return self._start + parse_duration(text)
        if re.fullmatch(r"\d{1,7}(\.\d+)?", text):
            raise ValueError(f"{text} needs a unit, as in {text}s or {text}m")
        return in_zone(parse_time(text), self._settings.timezone)

    def _place(self, *keys: str | int) -> str:
        return place_of(self._path, self._document, (*self._keys, *keys))

    @contextmanager
    def _at(self, *keys: str | int) -> Iterator[None]:
        """Turn a `ValueError` into a `SettingError` about these keys of the test."""
        where: Keys = (*self._keys, *keys)
        try:
            yield
        except (ValueError, OverflowError, RecursionError, TypeError) as error:
            raise SettingError(where, str(error)) from None


def _among(detectors: Collection[str], name: str) -> str:
    if name not in detectors:
        raise ValueError(f"`{name}` is not among the detectors: {', '.join(detectors)}")
    return name


def _repeated(written: dict[str, Any], time: float) -> Iterator[dict[str, Any]]:
    """Expand one event of a YAML test into `repeat` copies, `every` so long apart, the first at
    `time`. Without `repeat`, yield it once.

    An unknown key is refused. The service would ignore it, so a test could pass by a misspelling.
    """
    event = {key: value for key, value in written.items() if key not in ("repeat", "every")}
    if not (known := _EVENT_KEYS.get(str(event["op"]))):
        raise ValueError(f"`op` is one of {', '.join(_EVENT_KEYS)}")
    if unknown := [key for key in event if key not in ("op", *known)]:
        error = UnknownKeyError(unknown[0], [*known, "op", "repeat", "every"])
        raise ValueError(f"{error}{'. An attribute goes under `attrs`' * ('attrs' in known)}")
    if "repeat" not in written:
        if "every" in written:
            raise ValueError("`every` goes with `repeat`")
        yield event | {"time": time}
        return
    count, every = written["repeat"], parse_duration(written.get("every", "1s"))
    if type(count) is not int or not 1 <= count <= _MOST_REPEATS:
        raise ValueError(f"`repeat` is a whole number from 1 to {_MOST_REPEATS:,}")
    for number in range(1, count + 1):
        yield _numbered(event, number) | {"time": time + (number - 1) * every}


def _numbered(value: Any, number: int) -> Any:
    """Replace `$n` by a number in each text of a value."""
    if isinstance(value, dict):
        return {key: _numbered(item, number) for key, item in value.items()}
    if isinstance(value, str):
        return number if value == "$n" else value.replace("$n", str(number))
    return value


def _plain(value: Any) -> Any:
    """Copy a YAML value as JSON would have it."""

    def scalar(item: Any) -> Any:
        for kind in (str, float, int):
            if isinstance(item, kind):
                return kind(item)
        raise TypeError(f"{item!r} has no JSON form")

    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=scalar))
