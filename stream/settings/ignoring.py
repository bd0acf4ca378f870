"""`ignore`: the nodes that a detector does not see."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.patterns.conditions import (
    ID,
    Expression,
    Operation,
    Reader,
    has_label,
    holds,
    passes,
)
from graphvigil.scoring.patterns.networks import network
from graphvigil.scoring.patterns.templates import NODE

_KINDS = ("id", "label", "cidr")
_HOW = "write `ignore` like [treasury, {label: bank}, {cidr: 10.9.0.0/16}]"


@dataclass(frozen=True)
class Ignored:
    """The nodes that a detector ignores, given by id, by label, or by the IP network of their id.
    It is false if there are none."""

    entries: frozenset[tuple[str, str]] = frozenset()
    """Pairs of a kind, which is `id`, `label` or `cidr`, and a value."""

    def __bool__(self) -> bool:
        return bool(self.entries)

    @cached_property
    def condition(self) -> Expression | None:
        """The condition that is true of an ignored node, or None if no node is ignored."""
        ids, labels, networks = ([v for k, v in self.entries if k == kind] for kind in _KINDS)
        tests = [passes(NODE, ID, "in", ids)] * bool(ids) + [has_label(NODE, labels)] * bool(labels)
        tests += [passes(NODE, ID, "cidr", networks)] * bool(networks)
        return Operation("or", tuple(tests)) if tests else None

    @property
    def reads_labels(self) -> bool:
        """Whether nodes are ignored by label, so that a node can become ignored or cease to be."""
        return any(kind == "label" for kind, _ in self.entries)

    def covers(self, read: Reader, count: int) -> Array:
        """Return a boolean mask that says which of `count` nodes are ignored. `read` supplies their
        ids and labels."""
        return holds([self.condition or 0.0], read, count)


NOBODY = Ignored()


def _read(given: Any) -> Ignored:
    if isinstance(given, Ignored):
        return given
    entries = set()
    for item in _listed(given):
        for kind, values in item.items() if isinstance(item, dict) else [("id", item)]:
            for value in _listed(values):
                if kind not in _KINDS or type(value) not in (str, int) or value == "":
                    raise ValueError(_HOW)
                entries.add((kind, _network(str(value)) if kind == "cidr" else str(value)))
                if item is value and "/" in str(value):  # a network that stands by itself
                    with suppress(ValueError):
                        entries.add(("cidr", _network(str(value))))
    return Ignored(frozenset(entries))


def _listed(given: Any) -> Iterable[Any]:
    return given if isinstance(given, list | tuple | set) else [given]


def _network(text: str) -> str:
    try:
        return str(network(text))
    except ValueError:
        raise ValueError(f"{text[:60]!r} is not a network such as 10.9.0.0/16") from None


def _as_written(ignored: Ignored) -> list[dict[str, str]]:
    return [{kind: value} for kind, value in sorted(ignored.entries)]


Ignore = Annotated[Ignored, PlainValidator(_read), PlainSerializer(_as_written)]
