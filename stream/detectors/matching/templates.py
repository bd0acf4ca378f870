"""The settings that say what a template matches, and how a rule gathers its matches."""

from dataclasses import replace
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

import pydantic
from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from graphvigil.scoring.outliers.matching import MAX_MATCHES
from graphvigil.scoring.patterns.conditions import Feature, with_features
from graphvigil.scoring.patterns.functions import CALENDAR
from graphvigil.scoring.patterns.templates import Template, template_from
from graphvigil.scoring.rules.plan import MAX_WORK
from graphvigil.scoring.rules.rule import Rule, rule_from
from graphvigil.stream.settings.base import Name, Section, Span, listed
from graphvigil.stream.settings.ignoring import NOBODY, Ignored


def _template(value: Any) -> Template:
    return template_from(value if hasattr(value, "edges") else str(value))


class TemplateSettings(Section):
    """A template, and the limits on matching it."""

    template: Annotated[
        Template, PlainValidator(_template), PlainSerializer(lambda template: template.text)
    ]
    max_matches: int = Field(MAX_MATCHES, ge=1, le=100_000_000)
    max_work: int = Field(MAX_WORK, ge=1000, le=1_000_000_000)
    _zone: ZoneInfo | None = None

    def given(self, zone: ZoneInfo | None) -> Self:
        """Return these settings with the time zone that their conditions read."""
        copy = self.model_copy()
        copy._zone = zone
        return copy

    def rule(self, ignore: Ignored) -> Rule:
        """Return the rule that the settings describe."""
        return with_features(self._rule(ignore), self._completed)

    def _rule(self, ignore: Ignored) -> Rule:
        return Rule(self.template, ignored=ignore.condition)

    def _completed(self, feature: Feature) -> Feature:
        timed = not CALENDAR.keys().isdisjoint(feature.functions)
        return replace(feature, zone=self._zone) if timed else feature


class RuleSettings(TemplateSettings):
    """A template with a window and groups."""

    within: Span | None = None
    in_order: bool = False
    group_by: Annotated[list[Name], BeforeValidator(listed)] = Field([])
    having: str | None = None

    def _rule(self, ignore: Ignored) -> Rule:
        said = self.within, self.in_order, self.group_by, self.having
        return rule_from(self.template, *said, ignore.condition)

    @pydantic.model_validator(mode="after")
    def _readable(self) -> Self:
        self.rule(NOBODY)
        return self
