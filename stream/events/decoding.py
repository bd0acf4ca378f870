"""Reads JSON records into a batch, in which each bad record is refused alone."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.batch import OPS, Batch
from graphvigil.stream.events.checks import check
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import Event

MAX_EVENT_BYTES = 1_000_000
MAX_NESTING = 100
FRAME_SIZES = {0: 5, 1: 17}
"""By its first byte, the length of the frame with which a schema registry's clients start a record:
a 0 and a schema's number, or a 1 and a schema's GUID."""
_NO_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]+', re.DOTALL)
_event = msgspec.json.Decoder(Event).decode

Outcome = Sequence[Event] | EventError
"""The events that one record has made, or the error that it raised."""


def decode(records: Sequence[Any], now: float, zone: ZoneInfo | None = None) -> Batch:
    """Decode records that are each one JSON event into a batch, with each record's index as
    `offset`."""
    with suppress(EventError, msgspec.DecodeError, UnicodeDecodeError, TypeError):
        for raw in (raw for raw in records if len(raw) > 2 * MAX_NESTING):
            _check_size(raw)
        return _numbered(batch_of(list(map(_event, records)), zone), now)
    return gathered([attempt(lambda raw: [parsed(raw, _event)], r) for r in records], now, zone)


def convert(
    mappings: Sequence[Mapping[str, Any]],
    as_json: Callable[[Any], bytes],
    now: float,
    zone: ZoneInfo | None = None,
) -> Batch:
    """Convert events given as Python dictionaries into a batch. `as_json` encodes any that is not
    plain data."""
    with suppress(msgspec.ValidationError, UnicodeEncodeError):
        batch = batch_of(msgspec.convert(mappings, list[Event]), zone)
        "".join(batch.texts).encode()  # Python's text may hold half a character, and JSON's not.
        return _numbered(batch, now)
    outcomes = [attempt(lambda one: [parsed(as_json(one), _event)], one) for one in mappings]
    return gathered(outcomes, now, zone)


def attempt(read: Callable[[Any], Sequence[Event]], record: Any) -> Outcome:
    """Return the events that `read` makes of a record, or the `EventError` that it raises."""
    try:
        return read(record)
    except EventError as error:
        return error.with_traceback(None)


def gathered(outcomes: Sequence[Outcome], now: float, zone: ZoneInfo | None = None) -> Batch:
    """Build a checked batch from each record's outcome. A record has at least one row, whose
    `offset` is the record's index.

    A record is refused whole if one of its events is.
    """
    made: list[Sequence[Event | None]] = [
        (None,) if isinstance(outcome, EventError) or not outcome else outcome
        for outcome in outcomes
    ]
    batch = check(batch_of([event for events in made for event in events], zone), now)
    offsets = np.repeat(np.arange(len(made)), list(map(len, made)))
    batch["offset"][:] = offsets
    reasons = {int(offsets[row]): reason for row, reason in batch.faults().items()}
    reasons |= {i: str(error) for i, error in enumerate(outcomes) if isinstance(error, EventError)}
    refused = np.flatnonzero(np.isin(offsets, list(reasons)))
    batch.refuse(refused, lambda row: reasons[offsets[row]])
    return batch


def parsed(raw: bytes | None, read: Callable[[bytes], Any]) -> Any:
    """Parse a record's JSON with `read`. Raises `EventError` if it is empty, malformed, too large
    or nested too deeply."""
    if not raw:
        raise EventError("the record is empty")
    if raw[0] in FRAME_SIZES and not (raw := raw[len(frame_of(raw)) :]).startswith(b"{"):
        raise EventError(
            "it is not JSON, and starts as a schema registry's records do; for Avro, give its "
            "Kafka source a `schema_registry`"
        )
    _check_size(raw)
    try:
        return read(raw)
    except UnicodeDecodeError:
        raise EventError("the event is not UTF-8 text") from None
    except msgspec.DecodeError as error:
        hint = f"; `op` is one of {', '.join(OPS)}" if "$.op" in str(error) else ""
        raise EventError(f"{str(error)[:300]}{hint}") from None


def frame_of(raw: bytes | None) -> bytes:
    """Return the bytes that name a record's schema in a registry, or none if it has no frame."""
    size = FRAME_SIZES.get(raw[0], 0) if raw else 0
    return raw[:size] if raw and len(raw) >= size else b""


def _numbered(batch: Batch, now: float) -> Batch:
    batch["offset"][:] = np.arange(len(batch))
    return check(batch, now)


def _check_size(raw: bytes) -> None:
    if len(raw) > MAX_EVENT_BYTES:
        raise EventError(f"the event is larger than {MAX_EVENT_BYTES:,} bytes")
    opened = raw.count(b"{") + raw.count(b"[") if len(raw) > MAX_NESTING else 0
    # The next object of a list, such as a schema's next column, lies no deeper.
    if opened > MAX_NESTING and opened - raw.count(b"},{") > MAX_NESTING:
        brackets = (1 if b in b"[{" else -1 for b in _NO_BRACKET.sub(b"", raw))
        if any(depth > MAX_NESTING for depth in accumulate(brackets)):
            raise EventError(f"the event is nested too deeply, past {MAX_NESTING} levels")
