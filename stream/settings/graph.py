"""The settings of the live graph."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from graphvigil.scoring.attributes import Attribute, Category, Number
from graphvigil.stream.settings.base import File, Optional, Section, Span, listed


def _declared(given: object) -> tuple[Attribute, ...]:
    if not isinstance(given, dict) or not given:
        raise ValueError("write attributes like {load: [0, 1], team: category}")
    return tuple(_attribute(str(name), scale) for name, scale in given.items())


def _as_written(attributes: tuple[Attribute, ...]) -> dict[str, Any]:
    return {a.name: list(a.knots) if isinstance(a, Number) else "category" for a in attributes}


def _attribute(name: str, scale: Any) -> Attribute:
    if scale == "category":
        return Category(name, (name,))
    try:
        low, high = (float(bound) for bound in ([] if isinstance(scale, str) else scale))
    except (TypeError, ValueError):
        raise ValueError(f"`{name}` must be `category` or a range such as [0, 1]") from None
    if not -1e100 <= low < high <= 1e100:
        raise ValueError(f"the range of `{name}` must run from a lower to a higher number")
    return Number(name, (low, high))


class DerivedSettings(Section):
    """The node attributes, such as the degree, that are computed from the edges, and how often."""

    attributes: Annotated[
        list[Literal["degree", "volume", "outgoing"]],
        BeforeValidator(listed),
        AfterValidator(lambda names: list(dict.fromkeys(names))),
    ] = Field(["degree", "volume"], min_length=1)
    every: Span = 3600.0


class GraphSettings(Section):
    """The `graph` section: the files that the graph starts from, its attributes and its limits."""

    nodes: File | None = None
    edges: File | None = None
    boundaries: File | None = None
    near_neighbours: bool = False
    attributes: (
        Annotated[tuple[Attribute, ...], PlainValidator(_declared), PlainSerializer(_as_written)]
        | None
    ) = None
    derived: DerivedSettings | None = None
    max_nodes: int = Field(default=20_000_000, ge=1, le=2**30)
    max_edges: int = Field(default=100_000_000, ge=1, le=250_000_000)
    edge_ttl: Annotated[Span | None, Optional] = None

    @property
    def declared(self) -> tuple[Attribute, ...] | None:
        """The node attributes that outlier scores read, derived ones included, or None if they are
        to be fitted from the data."""
        if not self.derived:
            return self.attributes
        given = (a for a in self.attributes or () if a.name not in self.derived.attributes)
        return (*given, *(Number(name, (0.0, 1.0)) for name in self.derived.attributes))
