"""The settings of a subgraph detector."""

from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator

from graphvigil.scoring.matching import MAX_MATCHES
from graphvigil.scoring.neighbourhoods import MAX_NEIGHBOURHOOD
from graphvigil.scoring.templates import Template, template_from
from graphvigil.stream.settings.base import Section, Span


def _template(value: Any) -> Template:
    return template_from(value if hasattr(value, "edges") else str(value))


class ScoreSettings(Section):
    """What to match, and how to score it."""

    template: Annotated[
        Template, PlainValidator(_template), PlainSerializer(lambda template: template.text)
    ]
    c: float = Field(100.0, gt=0)
    deviations: float = Field(3.0, ge=0)
    max_neighbourhood: int = Field(MAX_NEIGHBOURHOOD, ge=10, le=5000)
    max_matches: int = Field(MAX_MATCHES, ge=1, le=100_000_000)


class SubgraphSettings(ScoreSettings):
    """A standing template: how often it is scored, and which matches alert."""

    every: Span = 10.0
    threshold: float | None = None
    alert: Literal["outliers", "any-match"] = "outliers"
