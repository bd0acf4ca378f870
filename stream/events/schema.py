"""The events that change the graph, and their JSON form."""

import math
import re
from collections.abc import Callable
from itertools import accumulate
from typing import TYPE_CHECKING, Any, ClassVar
from zoneinfo import ZoneInfo

import msgspec

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.times import DAY, WallTime, format_time, in_zone, parse_time

MAX_EVENT_BYTES = 1_000_000
MAX_ID_LENGTH = 256
MAX_NAME = 100
MAX_NESTING = 100
MAX_ATTRS = 2000
MAX_NUMBER = 1e100
MAX_AHEAD = DAY
"""How far past the wall clock an event's time may lie."""
UNTIMED = math.nan
_NO_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]+', re.DOTALL)
_YEAR_1000 = -30_610_224_000.0

if TYPE_CHECKING:
    Id = str
    Time = float
else:  # What the decoder accepts; `__post_init__` narrows it to the types above.
    Id, Time = str | int, float | str | None


def _id(value: object, field: str) -> str:
    text = str(value)
    if not 0 < len(text) <= MAX_ID_LENGTH:
        raise ValueError(f"`{field}` must have 1 to {MAX_ID_LENGTH} characters")
    return text


def _check_number(value: object, field: str) -> None:
    if isinstance(value, float | int) and not abs(value) <= MAX_NUMBER:
        raise ValueError(f"`{field}` must be a number no larger than {MAX_NUMBER:g}")


class _Event(msgspec.Struct, tag_field="op", kw_only=True, omit_defaults=True, gc=False):
    op: ClassVar[str]
    time: Time = UNTIMED
    event_id: Id | None = None
    timestamp: Any = None
    ts: Any = None
    at_timestamp: Any = msgspec.field(name="@timestamp", default=None)
    date: Any = None
    """Other names of `time`."""

    def __post_init__(self) -> None:
        time: object = self.time
        if type(time) is not float:
            self.time = (
                UNTIMED
                if time is None
                else time
                if type(time) is WallTime
                else parse_time(str(time))
            )
        if self.event_id is not None:
            self.event_id = _id(self.event_id, "event_id")


class Node(_Event, tag="node"):
    op = "node"
    id: Id
    label: Id | None = None
    attrs: dict[str, float | str | bool | None] = {}
    name: Any = None
    """Only to be shown beside the id."""

    def __post_init__(self) -> None:
        _Event.__post_init__(self)
        self.id = _id(self.id, "id")
        if self.label is not None:
            self.label = str(self.label)
        if self.name is not None:
            self.name = str(self.name)[:MAX_NAME] if isinstance(self.name, str | int) else None
        if len(self.attrs) > MAX_ATTRS:
            raise ValueError(f"an event may have at most {MAX_ATTRS} attributes")
        for name, value in self.attrs.items():
            _check_number(value, _id(name, "attrs"))


class RemoveNode(_Event, tag="remove_node"):
    op = "remove_node"
    id: Id

    def __post_init__(self) -> None:
        _Event.__post_init__(self)
        self.id = _id(self.id, "id")


class _Pair(_Event):
    source: Id
    target: Id

    def __post_init__(self) -> None:
        _Event.__post_init__(self)
        self.source, self.target = _id(self.source, "source"), _id(self.target, "target")


class Edge(_Pair, tag="edge"):
    op = "edge"
    attrs: dict[str, Any] | None = None
    type: Id | None = None
    key: Id | None = None
    """Read only by a scan that counts one of them, so all but numbers become text."""

    def __post_init__(self) -> None:
        _Pair.__post_init__(self)
        for name, value in (self.attrs or {}).items():
            plain = isinstance(value, float | int) and abs(value) <= MAX_NUMBER
            self.attrs[name] = float(value) if plain else value and str(value)[:40]  # type: ignore[index]


class RemoveEdge(_Pair, tag="remove_edge"):
    op = "remove_edge"
    key: Id | None = None


class Count(_Event, tag="count"):
    op = "count"
    node: Id
    stream: str | None = None
    value: float | None = None
    total: float | None = None
    baseline: float | None = None
    denominator: float | None = None
    stratum: Id | None = None
    key: Id | None = None
    missing: bool = False
    count: Any = None
    """Only there to be refused: ignoring it would count 1 in silence."""

    def __post_init__(self) -> None:
        _Event.__post_init__(self)
        self.node = _id(self.node, "node")
        if self.total is not None:
            if self.value is not None:
                raise ValueError("a count has `value` or `total`, not both")
            _check_amount(self.total, "total")
        elif self.value is not None:
            _check_amount(self.value, "value")
        elif self.count is not None:
            raise ValueError("a count's number goes in `value` or `total`, not in `count`")
        self.count = None
        if self.baseline is not None:
            _check_amount(self.baseline, "baseline")
            if self.baseline < 0:
                raise ValueError("`baseline` cannot be negative")


def _check_amount(value: float, field: str) -> None:
    if not abs(value) <= 1e12:
        raise ValueError(f"`{field}` must be a number no larger than 1e12")


class Heartbeat(_Event, tag="heartbeat"):
    op = "heartbeat"
    stream: str | None = None
    """None stands for every stream."""


Event = Node | RemoveNode | Edge | RemoveEdge | Count | Heartbeat
OPS = tuple(kind.op for kind in (Node, Edge, Count, RemoveNode, RemoveEdge, Heartbeat))


class Clock(msgspec.Struct, gc=False):
    """Tells the core how far its input has come. The core has no other sense of time."""

    reached: float
    """The event time that merging has come to. Drives ticks and `edge_ttl`."""
    complete: float
    """The event time that every partition has vouched for. Drives periods and the horizon."""
    now: float
    """The wall clock, used only to mark alerts about the distant past."""


_decode = msgspec.json.Decoder(Event).decode
encode = msgspec.json.Encoder(enc_hook=float).encode


def decode(raw: bytes | None, now: float) -> Event:
    """Read one JSON event, or raise `EventError` with the reason."""
    event: Event = parsed(raw, _decode)
    check_time(event.time, now)
    return event


def parsed(raw: bytes | None, read: Callable[[bytes], Any]) -> Any:
    """What `read` makes of a record that is within the limits."""
    if not raw:
        raise EventError("the record is empty")
    if len(raw) > MAX_EVENT_BYTES:
        raise EventError(f"the event is larger than {MAX_EVENT_BYTES:,} bytes")
    if len(raw) > MAX_NESTING and raw.count(b"{") + raw.count(b"[") > MAX_NESTING:
        brackets = (1 if b in b"[{" else -1 for b in _NO_BRACKET.sub(b"", raw))
        if any(depth > MAX_NESTING for depth in accumulate(brackets)):
            raise EventError(f"the event is nested too deeply, past {MAX_NESTING} levels")
    try:
        return read(raw)
    except UnicodeDecodeError:
        raise EventError("the event is not UTF-8 text") from None
    except msgspec.DecodeError as error:
        hint = f"; `op` is one of {', '.join(OPS)}" if "$.op" in str(error) else ""
        raise EventError(f"{str(error)[:300]}{hint}") from None


def check_time(time: float, now: float) -> None:
    """A time far ahead would close periods early and outrank every later update."""
    if time > now + MAX_AHEAD:
        hint = "; is it in milliseconds?" if time > 50 * now else f" ({format_time(time)})"
        raise EventError(f"the time {time:.15g} is more than a day in the future{hint}")
    if time < _YEAR_1000:
        raise EventError(f"the time {time:.15g} is before the year 1000")


def stamp(event: Event, arrival: float, zone: ZoneInfo | None) -> float:
    """Give an untimed event its arrival time, and a time without an offset its zone.

    Returns how far the event moves the watermark. An untimed node does not: a node table has no
    times, and sending one must not turn the history that follows it late.
    """
    if type(event.time) is WallTime:
        event.time = in_zone(event.time, zone)
    if event.time == event.time:
        return event.time
    event.time = arrival
    return -math.inf if type(event) is Node else arrival
