"""The JSON form of an event. Its limits are in `checks`, which holds a whole batch to them."""

from typing import Any, ClassVar

import msgspec

Id = str | int
OTHER_TIMES = ("timestamp", "ts", "at_timestamp", "date")
"""The fields that are other names of `time`."""


class _Event(msgspec.Struct, tag_field="op", kw_only=True, omit_defaults=True, gc=False):
    op: ClassVar[str]
    time: float | str | None = None
    event_id: Id | None = None
    timestamp: Any = None
    ts: Any = None
    at_timestamp: Any = msgspec.field(name="@timestamp", default=None)
    date: Any = None


class Node(_Event, tag="node"):
    """Declares a node, and sets the label and the attributes that it names."""

    op = "node"
    id: Id
    label: Id | list[str] | msgspec.UnsetType | None = msgspec.UNSET
    """`null`, like an empty label, takes the node's label away."""
    attrs: dict[str, int | float | str | bool | None] = {}
    name: Any = None
    """A name for people, which is only shown beside the id."""


class RemoveNode(_Event, tag="remove_node"):
    """Removes a node, with its edges and attributes."""

    op = "remove_node"
    id: Id


class Edge(_Event, tag="edge"):
    """An occurrence of an edge. One with a `key` replaces the earlier one with that key."""

    op = "edge"
    source: Id
    target: Id
    attrs: dict[str, Any] | None = None
    type: Id | None = None
    key: Id | None = None


class RemoveEdge(_Event, tag="remove_edge"):
    """Removes the occurrence with a `key`, or without one every edge between two nodes."""

    op = "remove_edge"
    source: Id | None = None
    target: Id | None = None
    key: Id | None = None


class Count(_Event, tag="count"):
    """Adds a `value` to a node's count in a period, or replaces that count by a `total`.

    A `value` with a `key`, such as a case's id, replaces the last one with that key.
    """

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
    """A likely mistake for `value`, declared so that it is refused. Ignoring it would silently
    count 1."""


class Heartbeat(_Event, tag="heartbeat"):
    """Says that a stream, or without one every stream, is complete up to its time."""

    op = "heartbeat"
    stream: str | None = None


Event = Node | RemoveNode | Edge | RemoveEdge | Count | Heartbeat
encode = msgspec.json.Encoder(enc_hook=float).encode
