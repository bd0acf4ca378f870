"""The limits that every event is held to, whatever it was read from."""

import numpy as np

from graphvigil.stream.events.batch import ABSENT, EDGE, NODE, REMOVE_EDGE, REMOVE_NODE, Batch
from graphvigil.stream.events.times import DAY, format_time

MAX_ID_LENGTH = 256
NO_ID = frozenset(
    {"", "-", "--", "\u2013", "\u2014", "?", "N/A", "n/a", "#N/A", "null", "NULL", "(null)", "\\N"}
    | {"NaN", "nan", "<NA>", "None", "(empty)"}
)
"""What logs and exports write where they have no id. `NA` is not among them: it is Namibia."""
MAX_ATTRS = 2000
MAX_NUMBER = 1e100
MAX_AMOUNT = 1e12
MAX_AHEAD = DAY
"""How far past the wall clock an event's time may lie."""
_YEAR_1000 = -30_610_224_000.0
_FIELDS = {NODE: "id", REMOVE_NODE: "id", EDGE: "source", REMOVE_EDGE: "source"}


def check(batch: Batch, now: float) -> Batch:
    """Mark the events that are past a limit as refused, and return the batch."""
    _check_ids(batch)
    for name in ("value", "total", "baseline", "denominator"):
        past = np.flatnonzero(np.abs(batch[name]) > MAX_AMOUNT)
        batch.refuse(past, f"`{name}` must be a number no larger than 1e12")
    both = ~np.isnan(batch["value"] + batch["total"])
    batch.refuse(np.flatnonzero(both), "a count has `value` or `total`, not both")
    batch.refuse(np.flatnonzero(batch["baseline"] < 0), "`baseline` cannot be negative")
    if len(batch.attrs):
        _check_attributes(batch)
    times = batch["time"]
    off = np.flatnonzero((times > now + MAX_AHEAD) | (times < _YEAR_1000))
    batch.refuse(off, lambda row: str(fault_of_time(times[row], now)))
    return batch


def _check_ids(batch: Batch) -> None:
    lengths = np.fromiter(map(len, batch.texts), np.int64, len(batch.texts))
    unfit = np.append((lengths == 0) | (lengths > MAX_ID_LENGTH), False)
    if not unfit.any():
        return
    limit, ops = f"must have 1 to {MAX_ID_LENGTH} characters", batch["op"]
    rows = np.flatnonzero(unfit[batch["node"]])
    batch.refuse(rows, lambda row: f"`{_FIELDS.get(ops[row], 'node')}` {limit}")
    for name in ("target", "key", "event_id"):
        batch.refuse(np.flatnonzero(unfit[batch[name]]), f"`{name}` {limit}")
    batch.refuse(_of_nodes(batch)[unfit[_of_nodes(batch)["name"]]]["row"], f"`attrs` {limit}")


def _check_attributes(batch: Batch) -> None:
    attrs = _of_nodes(batch)
    crowded = np.flatnonzero(np.bincount(attrs["row"]) > MAX_ATTRS)
    batch.refuse(crowded, f"an event may have at most {MAX_ATTRS} attributes")
    for attribute in attrs[(np.abs(attrs["number"]) > MAX_NUMBER) & (attrs["text"] == ABSENT)]:
        name = batch.texts[attribute["name"]]
        batch.refuse([attribute["row"]], f"`{name}` must be a number no larger than {MAX_NUMBER:g}")


def _of_nodes(batch: Batch) -> np.ndarray:
    """Return the attributes of a batch's node events. An edge's are not checked, since no rule may
    read them."""
    return np.asarray(batch.attrs[batch["op"][batch.attrs["row"]] == NODE])


def fault_of_time(time: float, now: float) -> str | None:
    """Return the reason why an event's time is too far in the past or the future, or None."""
    if not time > now + MAX_AHEAD and not time < _YEAR_1000:
        return None
    if time < now:
        return f"the time {time:.15g} is before the year 1000"
    hint = "; is it in milliseconds?" if time > 50 * now else f" ({format_time(time)})"
    return f"the time {time:.15g} is more than a day in the future{hint}"
