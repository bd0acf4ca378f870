"""The settings of a subgraph detector."""

from typing import Literal, Self

import pydantic
from pydantic import Field

from graphvigil.scoring.neighbourhoods import MAX_NEIGHBOURHOOD
from graphvigil.stream.detectors.rule.settings import RuleSettings, TemplateSettings
from graphvigil.stream.events.times import format_duration
from graphvigil.stream.settings.base import Span

_OF_RULES = ("within", "in_order", "group_by", "having")


class ScoreSettings(TemplateSettings):
    """What to match, and how to score it."""

    c: float = Field(100.0, gt=0)
    deviations: float = Field(3.0, ge=0)
    max_neighbourhood: int = Field(MAX_NEIGHBOURHOOD, ge=10, le=5000)

    @property
    def scored(self) -> bool:
        """Whether the matches are to be scored."""
        return True

    @pydantic.model_validator(mode="after")
    def _scorable(self) -> Self:
        if self.scored and not self.template.plain:
            raise ValueError("direction, types and conditions on edges need `alert: any-match`")
        return self


class SubgraphSettings(RuleSettings, ScoreSettings):
    """A standing template: how often it is looked at, and which matches alert."""

    every: Span = 10.0
    threshold: float | None = None
    alert: Literal["outliers", "any-match"] = "outliers"

    @property
    def scored(self) -> bool:
        """Whether the matches are to be scored, and not all to alert."""
        return self.alert == "outliers"

    def rule_in_words(self) -> str:
        """What it asks beside its template."""
        parts = [
            self.within and f"within {format_duration(self.within)}",
            self.in_order and "in order",
            self.group_by and f"by {', '.join(self.group_by)}",
            self.having and f"having {self.having}",
        ]
        return ", ".join(str(part) for part in parts if part)

    @pydantic.model_validator(mode="after")
    def _fit_for_a_stream(self) -> Self:
        if self.scored and (given := [key for key in _OF_RULES if getattr(self, key)]):
            raise ValueError(f"`{given[0]}` goes with `alert: any-match`")
        if self.having and self.within is None:
            raise ValueError("`having` needs `within`, the time over which matches add up")
        return self
