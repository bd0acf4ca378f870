"""Converts data frames and Python values to Arrow tables, and Arrow tables to `Column`s."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from fractions import Fraction
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphvigil.files.formats.column import Column, column_of
from graphvigil.files.formats.header import tidy_name
from graphvigil.stream.errors import InputError

INDEX = "__index_level_0__"
"""The column name that an unnamed pandas index gets."""
OF_GRAPH = b"graph"
"""The key in an Arrow table's metadata that marks it as a graph's nodes or edges."""
_EDGE_OPS = {"", "edge", "remove_edge"}
_IDS = {"id", "node", "source", "target", "label", "type", "key", "stratum", "event_id"}
"""The fields of an event that hold ids, which pandas turns into floats if their column has a
gap."""
_GEOMETRY = b"geoarrow."


def is_frame(source: object) -> bool:
    """Whether `source` is a data frame of pandas or Polars, or any table that Arrow can take."""
    return hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns")


def arrow_table(frame: Any) -> Any:
    """Convert a data frame to an Arrow table. A pandas index becomes a column too."""
    if not hasattr(frame, "iloc"):
        return pa.table(frame)
    index = frame.index
    parts = [
        (INDEX if name is None else name, index.get_level_values(level).to_series())
        for level, name in enumerate(index.names)
        if name not in frame.columns
    ]
    parts += [(name, frame.iloc[:, at]) for at, name in enumerate(frame.columns)]
    parts = [(name, series) for name, series in parts if series.dtype.name != "geometry"]
    return pa.table([_series(series) for _, series in parts], [as_text(n) for n, _ in parts])


@contextmanager
def refusing_surrogates(name: str) -> Iterator[None]:
    """Turn a failure to encode text with a lone surrogate into an `InputError` about `name`."""
    try:
        yield
    except UnicodeEncodeError as error:
        text = ascii(error.object[max(0, error.start - 20) : error.end + 20])
        raise InputError(
            f"{name}: {text} is not Unicode text; was it read in the wrong encoding?"
        ) from None


@refusing_surrogates("`counts`")
def as_counts(counts: Any) -> Any:
    """Convert a mapping from nodes to counts into a table. Return anything else as it is."""
    if is_frame(counts) or not hasattr(counts, "keys"):
        return counts
    nodes = pa.array([as_text(node) for node, _ in counts.items()], pa.string())
    return pa.table({"node": nodes, "count": arrow_array([count for _, count in counts.items()])})


def has_event_rows(frame: Any) -> bool:
    """Whether a data frame must be read as events, and not as a table of edges. It has an `op`
    column, and also an `attrs` or `event_id` column, or an op other than blank, `edge` or
    `remove_edge`."""
    names = list(getattr(frame, "column_names", frame.columns))
    if "op" not in names:
        return False
    ops = frame["op"].to_pylist() if hasattr(frame, "column_names") else frame["op"].unique()
    return bool({"attrs", "event_id"} & {*names} or {*map(as_text, ops)} - _EDGE_OPS)


def as_events(events: Any) -> Iterable[Any]:
    """Return the events in one event, in an iterable of them, or in a frame with one in each
    row."""
    if not is_frame(events):
        return [events] if isinstance(events, Mapping) else events
    rows = events.to_dict("records") if hasattr(events, "iloc") else pa.table(events).to_pylist()
    return (without_gaps(row, in_frame=True) for row in rows)


def without_gaps(event: Any, *, in_frame: bool = False) -> Any:
    """Return an event dictionary without its NaN fields, and without its None fields too if
    `in_frame`.

    A count event that loses its `value` or `total` this way is marked `missing`, since one with
    neither field would count as 1.
    """
    if not isinstance(event, Mapping):
        return event
    kept = {
        key: int(value) if key in _IDS and _is_whole(value) else value
        for key, value in event.items()
        if isinstance(value, str) or as_text(value) or (value is None and not in_frame)
    }
    amounts = {"value", "total"}
    if kept.get("op") == "count" and amounts & event.keys() and not amounts & kept.keys():
        kept["missing"] = True
    return kept


def _is_whole(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer()


def plain(value: Any) -> Any:
    """Convert a NumPy scalar to Python's, and a date to ISO 8601. Return any other value as it
    is."""
    if isinstance(value, np.generic):
        return value.item()
    return value.isoformat() if isinstance(value, date) else value


def with_index_as(source: Any, name: str) -> Any:
    """Return a pandas frame with its index renamed to `name`, or None for any other source."""
    is_pandas = is_frame(source) and hasattr(source, "iloc")
    return source.rename_axis(name) if is_pandas and source.index.nlevels == 1 else None


def has_plain_index(frame: Any) -> bool:
    """Whether a pandas frame's index is unnamed integers, which may only number its rows."""
    return frame.index.name is None and frame.index.dtype.kind == "i"


def _series(series: Any) -> Any:
    if series.dtype.name.startswith("period"):
        series = series.dt.start_time
    if series.dtype.name == "category":  # whose categories may be intervals, or of mixed types
        codes, names = series.cat.codes.to_numpy(), map(as_text, series.cat.categories)
        return pa.DictionaryArray.from_arrays(codes, pa.array(names, pa.string()), mask=codes < 0)
    return arrow_array(series)


def arrow_array(values: Any) -> Any:
    """Convert Python values to an Arrow array of their type, or of text if their types differ."""
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        return pa.array(values, from_pandas=True)
    return pa.array([as_text(value) for value in values], pa.string())


def tabulated(records: Sequence[Mapping[Any, Any]], **first: Sequence[str]) -> Any:
    """Build an Arrow table from dictionaries, a row each and a column for each key. The keyword
    arguments give text columns to put first."""
    columns = {name: pa.array(texts, pa.string()) for name, texts in first.items()}
    for key in dict.fromkeys(key for record in records for key in record):
        name = as_text(key) + "_" * (as_text(key).lower() in first)
        columns[name] = arrow_array([record.get(key) for record in records])
    return pa.table(columns)


def as_text(value: Any) -> str:
    """Write a value as a cell of a CSV file would have it: 7.0 as `7`, and no value as nothing."""
    match value:
        case str():
            return value
        case bool() | np.bool_():
            return str(bool(value))
        case Integral():
            return str(value)
        case Real() | Fraction():
            number = float(value)
            whole = number.is_integer() and abs(number) < 2**53  # the id 7 is not 7.0
            return "" if math.isnan(number) else str(int(number) if whole else number)
        case _ if value is None or type(value).__name__ in ("NAType", "NaTType"):
            return ""
        case date():
            return value.isoformat().removesuffix("T00:00:00")
        case bytes():
            return value.decode(errors="backslashreplace")
    return str(value)


def columns_of(table: Any) -> Iterator[Column]:
    """Yield an Arrow table's columns, leaving out geometries. A list gives a column for each item,
    and a struct one for each field."""
    pandas = table.schema.pandas_metadata or {}
    shapes = json.loads((table.schema.metadata or {}).get(b"geo", "{}")).get("columns", ())
    categories = {c["name"] for c in pandas.get("columns", ()) if c["pandas_type"] == "categorical"}
    for index in pandas.get("index_columns", ()):
        if isinstance(index, dict) and index["name"]:  # pandas keeps a run of numbers only here
            run = np.arange(index["start"], index["stop"], index["step"])
            if len(run) == len(table):
                yield column_of(tidy_name(index["name"]), run)
    for field, cells in zip(table.schema, table.columns, strict=True):
        extension = (field.metadata or {}).get(b"ARROW:extension:name", b"")
        if field.name in shapes or extension.startswith(_GEOMETRY):
            continue
        name, kind = tidy_name(field.name), field.type
        if isinstance(kind, pa.StructType):
            yield from columns_of(pa.table([cells], [name]).flatten())
        elif isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            lists = cells.to_pylist()
            for i in range(max(len(items or ()) for items in [(), *lists])):
                item = pa.array([(items or ())[i:][:1] or [None] for items in lists]).flatten()
                yield Column(f"{name}[{i}]", _simple(pa.chunked_array([item])))
        else:
            yield Column(name, _simple(cells), pa.types.is_dictionary(kind) or name in categories)


def _simple(cells: Any) -> Any:
    """Cast Arrow cells to one of the few types that a `Column` holds."""
    kind, types = cells.type, pa.types
    if types.is_dictionary(kind):
        chunks = [chunk.dictionary.cast(pa.string()).take(chunk.indices) for chunk in cells.chunks]
        return _simple(pa.chunked_array(chunks, pa.string()))
    if types.is_date(kind):
        return cells.cast(pa.timestamp("ms"))
    if kind in (pa.uuid(), pa.binary(16)):
        uuids = (each and str(UUID(bytes=each)) for each in cells.cast(pa.binary(16)).to_pylist())
        return pa.chunked_array([pa.array(uuids, pa.string())])
    if types.is_decimal(kind) and not kind.scale:  # as databases export their ids
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64())
        return cells.cast(pa.string())
    if types.is_floating(kind) or types.is_decimal(kind):
        if kind != pa.float64():  # by way of text, or 0.1 would gain nine digits
            cells = cells.cast(pa.string()).cast(pa.float64())
        gaps = pc.is_nan(cells)
        return pc.if_else(gaps, None, cells) if pc.any(gaps).as_py() else cells
    kept = types.is_integer, types.is_boolean, types.is_timestamp, types.is_duration
    if any(is_kind(kind) for is_kind in kept):
        return cells
    try:
        return pc.utf8_trim_whitespace(cells.cast(pa.string()))
    except pa.ArrowException:
        return pa.chunked_array([pa.array(map(as_text, cells.to_pylist()), pa.string())])
