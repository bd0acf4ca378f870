"""The graph, and its subgraph detectors."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from graphvigil.scoring.attributes import Attribute, Category, Number
from graphvigil.scoring.matching import MAX_MATCHES
from graphvigil.scoring.neighbourhoods import MAX_NEIGHBOURHOOD
from graphvigil.scoring.templates import Template, template_from
from graphvigil.stream.settings.base import File, Optional, Section, Span, listed


def _template(value: Any) -> Template:
    return template_from(value if hasattr(value, "edges") else str(value))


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
    attributes: Annotated[
        list[Literal["degree", "volume", "outgoing"]],
        BeforeValidator(listed),
        AfterValidator(lambda names: list(dict.fromkeys(names))),
    ] = Field(["degree", "volume"], min_length=1)
    every: Span = 3600.0


class GraphSettings(Section):
    nodes: File | None = None
    edges: File | None = None
    attributes: (
        Annotated[tuple[Attribute, ...], PlainValidator(_declared), PlainSerializer(_as_written)]
        | None
    ) = None
    derived: DerivedSettings | None = None
    max_nodes: int = Field(default=20_000_000, ge=1, le=2**30)
    max_edges: int = Field(default=100_000_000, ge=1, le=250_000_000)
    edge_ttl: Annotated[Span | None, Optional] = None


class ScoreSettings(Section):
    template: Annotated[
        Template, PlainValidator(_template), PlainSerializer(lambda template: template.text)
    ]
    c: float = Field(100.0, gt=0)
    deviations: float = Field(3.0, ge=0)
    max_neighbourhood: int = Field(MAX_NEIGHBOURHOOD, ge=10, le=5000)
    max_matches: int = Field(MAX_MATCHES, ge=1, le=100_000_000)


class SubgraphSettings(ScoreSettings):
    every: Span = 10.0
    threshold: float | None = None
    alert: Literal["outliers", "any-match"] = "outliers"
